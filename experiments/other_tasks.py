"""Certificates beyond the top class: top-k, regression and segmentation.

At paper scale, the step top-k-imagenet needs the extra `hf`, and in $SMOOTHJAX_DATA_DIR the folders
imagenet_sample and photos. At smoke scale, digits stands in for every set of images.
"""

import functools
from typing import Any

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingRegressor

import smoothjax as sj
from common import runner, shelf
from smoothjax.procedures import CertifyPositions, CertifyTopK, CertifyValues
from smoothjax.results import Log, groups, plots, reports
from smoothjax.results.forms.base import Request
from smoothjax.training import defaults

KEY, TRAINING_KEY = defaults.key_for("certify", 0), defaults.key_for("train", 0)


def publish(
    run: runner.Experiment, name: str, logs: list[Log], caption: str, **options: Any
) -> None:
    """A report's table and picture, under a name of their own. `drawn` are the picture's logs."""
    figure = plots.plot_curves(options.pop("drawn", logs), data=options.pop("data", None))
    contents = reports.contents_of(groups.rows_of(logs), Request(**options))
    with_paths = ("log", "paired")
    numbers = [
        {k: v for k, v in each.items() if k not in with_paths} for each in contents.summaries
    ]
    run.part(name).publish(figure, caption, numbers, contents.table)


def top_k(run: runner.Experiment) -> None:
    if run.scale == "smoke":
        data, (examples, n) = "digits", (20, 100)
        training, model = sj.data.load_dataset(data, "train"), sj.models.MLP((16,))
        recipe, out = sj.training.Recipe(0.5), run.folder(data) / "top-k"
        pair = model, sj.train(TRAINING_KEY, model, training, recipe, out=out).params
    else:
        data, (examples, n), pair = "cifar10", (500, 1000), sj.load_model("pretrained:cifar10")[:2]
    g, test = sj.Smoothed(*pair, 0.5, "2%"), sj.data.load_dataset(data)
    options: dict[str, Any] = {"indices": test.evenly_spaced(examples), "progress": run.progress}
    logs = [
        g.run_dataset(CertifyTopK(k, n), KEY, test, run.folder(data) / f"top-{k}.tsv", **options)
        for k in (1, 3)
    ]
    caption = f"{runner.title_of(data)}, {examples} test images, sigma 0.5, n = {n:,}"
    publish(run, "top_k", logs, caption, radii=[0, 0.25, 0.5, 1])


def top_k_imagenet(run: runner.Experiment) -> None:
    model, params, info = shelf.adapted_resnet50(run.folder("shelf") / "resnet50-0.5", 0.5)
    g, sample = (
        sj.Smoothed(model, params, 0.5, denoiser="pretrained:photos"),
        shelf.imagenet_sample(info),
    )
    options: dict[str, Any] = {"indices": sample.evenly_spaced(42), "progress": run.progress}
    log = g.run_dataset(
        CertifyTopK(5, 100), KEY, sample, run.folder("shelf") / "top-5.tsv", **options
    )
    caption = "42 images of a sample that is easier than ImageNet, sigma 0.5, n = 100"
    publish(run, "top_k_imagenet", [log], caption, radii=[0, 0.25, 0.5])


def values(run: runner.Experiment) -> None:
    """Both models learn from noisy rows. Sex is fixed, and the rest is in standard deviations."""
    sigma, frame, folder = (
        0.5,
        load_diabetes(as_frame=True, scaled=False).frame,
        run.folder("diabetes"),
    )
    training, test = (
        sj.data.load_dataset(frame, split, task="values", standardize=True, fixed="sex")
        for split in ("train", "test")
    )
    network = defaults.new_model("mlp", "diabetes", training, sigma)
    recipe = sj.training.task_recipe(sigma, len(training))
    params = sj.train(TRAINING_KEY, network, training, recipe, out=folder / "mlp").params
    rows = np.tile(training.inputs(slice(None)), (30, 1))
    noise = sigma * ~np.asarray(training.fixed) * np.random.default_rng(0).normal(size=rows.shape)
    trees = HistGradientBoostingRegressor(max_depth=3, early_stopping=False, random_state=0)
    trees.fit(rows + noise, np.tile(training.labels, 30))
    n, logs = 200 if run.scale == "smoke" else 10_000, []
    for name, pair in {"MLP": (network, params), "boosting": (trees, None)}.items():
        for radius in (0.25, 0.5):
            g, path = sj.Smoothed(*pair, sigma), folder / f"{name}-{radius}.tsv"
            logs.append(g.run_dataset(CertifyValues(radius, n), KEY, test, path))
    caption = f"Diabetes progression, {len(test)} patients, sigma {sigma}, n = {n:,}"
    publish(run, "values", logs, caption, tolerance=75, drawn=logs[:1])


def scenes(digits: sj.data.Split, count: int) -> sj.data.ArraySplit:
    """Three digits each, anywhere on a square of twice their side. A digit's class is 1 more."""
    rng, side = np.random.default_rng(count), digits.input_shape[0]
    images = np.zeros((count, 2 * side, 2 * side), np.float32)
    masks = np.zeros(images.shape, int)
    for image, mask in zip(images, masks, strict=True):
        for index, cell in zip(rng.integers(len(digits), size=3), rng.permutation(4), strict=False):
            corner = side * np.array(divmod(cell, 2)) + rng.integers(-side // 4, side // 4, 2)
            top, left = corner.clip(0, side)
            place, digit = (
                np.s_[top : top + side, left : left + side],
                digits.inputs([index])[0, ..., 0],
            )
            mask[place][digit > np.maximum(image[place], 0.5)] = digits.labels[index] + 1
            image[place] = np.maximum(image[place], digit)
    return sj.data.ArraySplit(images[..., None], masks, classes=("background", *"0123456789"))


def positions(run: runner.Experiment) -> None:
    data, sizes, epochs = (
        ("digits", (64, 4), 1) if run.scale == "smoke" else ("mnist", (6000, 100), 5)
    )
    training, test = (
        scenes(sj.data.load_dataset(data, split), size)
        for split, size in zip(("train", "test"), sizes, strict=True)
    )
    model, folder = (
        sj.models.UNet(11, (24, 48, 64), patch=2, mean=0.1, std=0.4),
        run.folder("scenes"),
    )
    recipe = sj.training.task_recipe(0.25, len(training))
    recipe = recipe.replace(epochs=epochs, optimizer="muon", learning_rate=0.01)
    sj.train(TRAINING_KEY, model, training, recipe, out=folder / "unet", progress=run.progress)
    g = sj.Smoothed(*sj.load_model(folder / "unet")[:2], 0.25)
    logs = [
        g.run_dataset(CertifyPositions(r), KEY, test, folder / f"r={r}.tsv", progress=run.progress)
        for r in (0, 0.125, 0.25)
    ]
    caption = f"{len(test)} scenes of digits, sigma 0.25, n = 300"
    publish(run, "positions", logs, caption, data=test, drawn=logs[-1:])


def plan(run: runner.Experiment) -> runner.Steps:
    steps = {"values": values, "positions": positions, "top-k": top_k}
    if run.scale == "paper":
        steps["top-k-imagenet"] = top_k_imagenet
    return {name: functools.partial(step, run) for name, step in steps.items()}


if __name__ == "__main__":
    runner.main("other_tasks", __doc__, "paper", plan, scales=("smoke", "paper"))
