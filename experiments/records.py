"""The best recipes beside the published records, and an attack on their certificates.

At paper scale these are the models of `smoothjax train DATASET ARCH OUT --sigma 0.5 --recipe best`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import smoothjax as sj
from common import published, runner
from smoothjax.results import Log, metrics, plots
from smoothjax.training import defaults

SIGMA = 0.5
# Share of the recipe's epochs, MLP images and votes, LeNet images and most votes, attacked images.
SIZES = {
    "smoke": (0, 100, 1000, 20, 512, 16),
    "small": (0.2, 2000, 10_000, 200, 4096, 100),
    "paper": (1, None, 100_000, 1000, 20_000, 250),
}


def trained(run: runner.Experiment, dataset: str, arch: str) -> tuple[Any, Any, Any]:
    """The model, its weights and its weight noise."""
    split, recipe = (
        sj.data.load_dataset(dataset, "train"),
        sj.training.best_recipe(dataset, arch, SIGMA),
    )
    if run.scale == "smoke":
        split = split.subset(split.evenly_spaced(2048))
    recipe = recipe.replace(epochs=max(1, round(recipe.epochs * SIZES[run.scale][0])))
    model, out = (
        defaults.new_model(arch, dataset, split, SIGMA),
        run.folder(dataset) / f"best-{arch}",
    )
    info = {"dataset": defaults.dataset_name(dataset)}
    params = sj.train(defaults.key_for("train", 0), model, split, recipe, out=out, info=info).params
    return model, params, recipe.weight_sigma


def certified(run: runner.Experiment, dataset: str, arch: str) -> Log:
    """The MLP's full log. LeNet's votes cost far more, so it decides radius 1 alone."""
    model, params, level = trained(run, dataset, arch)
    examples, n = SIZES[run.scale][1:3] if arch == "mlp" else SIZES[run.scale][3:5]
    test = sj.data.load_dataset(dataset, "test")
    return sj.certify_dataset(
        defaults.key_for("certify", 0),
        model,
        params,
        test,
        run.folder(dataset) / f"best-{arch}.tsv",
        sigma=SIGMA,
        weight_sigma=level,
        n=n,
        n0=100 if arch == "mlp" else 32,
        radius=None if arch == "mlp" else 1.0,
        indices=test.evenly_spaced(examples),
        progress=run.progress,
    )


def attacked(run: runner.Experiment, dataset: str) -> dict[str, Any]:
    """Attack the MLP at each image's certified radius, and search for where it first succeeds."""

    def compute() -> dict[str, Any]:
        (model, params, level), log = trained(run, dataset, "mlp"), certified(run, dataset, "mlp")
        rows = np.arange(count := min(SIZES[run.scale][5], len(log))) * len(log) // count
        x, y = sj.data.load_dataset(dataset, "test").inputs(log["idx"][rows]), log["label"][rows]
        noise = {"sigma": SIGMA, "weight_sigma": sj.relative_sigma(params, float(level[:-1]) / 100)}
        keys = jax.random.split(defaults.key_for("attack", 0), 3)
        radius, correct = log["radius"][rows], log["correct"][rows]
        edge = sj.attack(keys[0], model, params, x, y, radius, steps=40, **noise)
        answers = sj.predict(keys[1], model, params, edge, n=SIZES[run.scale][2], **noise)[correct]
        upper = sj.attack_radius(keys[2], model, params, x, y, n=10_000, rounds=8, **noise)
        return {
            "certified_images": int(correct.sum()),
            "changed_at_certified_radius": int(((answers != y[correct]) & (answers >= 0)).sum()),
            "abstained_at_certified_radius": int((answers < 0).sum()),
            "changed_inside": int((upper < radius)[correct].sum()),
            "changed_further_out": int((np.isfinite(upper) & (upper >= radius))[correct].sum()),
            "median_ratio": float(np.median((upper / np.where(correct, radius, 1))[correct])),
            "lower": np.where(correct, radius, -1).round(4).tolist(),
            "upper": np.minimum(upper, 10 * SIGMA).round(4).tolist(),
        }

    return run.remember(run.folder(dataset) / "best-mlp-attack.json", compute)


def draw(run: runner.Experiment, cases: list[tuple[str, str]]) -> None:
    table: list[list[object]] = [
        ["data", "model", "images", *(f"r={r:g}" for r in published.RADII), "ACR"]
    ]
    numbers: dict[str, Any] = {}
    for dataset, arch in cases:
        summary = metrics.summarize(certified(run, dataset, arch), published.RADII)
        numbers[f"{dataset} {arch}"] = {
            k: v for k, v in summary.items() if k not in ("log", "per_class")
        }
        shares = ["" if s is None else f"{100 * s:.1f}" for s in summary["certified_accuracy"]]
        acr = "" if summary["acr"] is None else f"{summary['acr']:.3f}"
        table.append([dataset, f"{arch} (ours)", summary["examples"], *shares, acr])
    for dataset, methods in published.LENET.items():
        table += [
            [dataset, f"lenet, {name} (published)", 10_000, *row] for name, row in methods.items()
        ]
    result = attacked(run, cases[0][0])
    figure, axes = plots.panels(width=6.4)
    grid = np.linspace(0, 3.5, 400)
    axes.plot(
        grid,
        (np.array(result["upper"])[:, None] > grid).mean(0),
        "C1--",
        gid="survives the attack (upper bound)",
    )
    axes.plot(
        grid, (np.array(result["lower"])[:, None] >= grid).mean(0), gid="certified (lower bound)"
    )
    plots.style_accuracy(
        axes, f"The paper's MLP with the best recipe, on {len(result['lower'])} test images"
    )
    axes.set(ylabel="accuracy")
    numbers["attack"] = {
        name: value for name, value in result.items() if not isinstance(value, list)
    }
    print(numbers["attack"])
    run.publish(
        figure, f"{run.folder(cases[0][0]).name}, sigma {SIGMA}, 5% weight noise", numbers, table
    )


def plan(run: runner.Experiment) -> runner.Steps:
    cases = [("mnist", "mlp"), ("mnist", "lenet"), ("fashion_mnist", "lenet")]
    if run.options.data or run.scale == "smoke":
        cases = [(run.options.data or "mnist", "mlp")]
    steps: dict[str, Callable[[], object]] = {}
    for arch in dict.fromkeys(arch for _, arch in cases):
        datasets = [dataset for dataset, own in cases if own == arch]
        jobs = {dataset: functools.partial(trained, run, dataset, arch) for dataset in datasets}
        steps[f"train-{arch}"] = functools.partial(run.in_parallel, jobs)
        for dataset in datasets:
            steps[f"certify-{arch}-{run.folder(dataset).name}"] = functools.partial(
                certified, run, dataset, arch
            )
    return steps | {
        "attack": lambda: attacked(run, cases[0][0]),
        "figure": lambda: draw(run, cases),
    }


if __name__ == "__main__":
    runner.main("records", __doc__, "small", plan)
