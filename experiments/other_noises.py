"""The paper's MLP on MNIST under each kind of input noise.

Uniform and Laplace noise certify L1, and each has a model trained with it. The discrete noise is
compared with the Gaussian on one model, which at paper scale is pretrained:mnist-mlp.
"""

import functools

import numpy as np

import smoothjax as sj
from common import runner
from common.published import SIGMA
from common.recipes import adamw
from smoothjax.results import Log, compare, metrics, plots
from smoothjax.results.groups import Row
from smoothjax.training import defaults

RADII = (0.25, 0.5, 0.75, 1.0, 1.5)
PANELS = {"L2": ("gaussian", "discrete"), "L1": ("uniform", "laplace")}
# Epochs, test images, votes.
SIZES = {"smoke": (1, 100, 1000), "small": (10, 1000, 10_000), "paper": (60, None, 100_000)}


def certified(run: runner.Experiment, noise: str) -> Log:
    dataset, (epochs, examples, n) = run.options.data or "mnist", SIZES[run.scale]
    training, test = (sj.data.load_dataset(dataset, split) for split in ("train", "test"))
    own, source = "gaussian" if noise == "discrete" else noise, "pretrained:mnist-mlp"
    if (own, dataset, run.scale) != ("gaussian", "mnist", "paper"):
        model = defaults.new_model("mlp", dataset, training, SIGMA)
        source = str(run.folder(dataset) / f"noise-{own}")
        recipe = adamw("consistency", epochs).replace(noise=own)
        sj.train(defaults.key_for("train", 0), model, training, recipe, out=source)
    model, params, info = sj.load_model(source)
    rows = test.evenly_spaced(examples)
    x = np.round(255 * test.inputs(rows)).astype(np.uint8)  # MNIST is on this grid already.
    return sj.certify_dataset(
        defaults.key_for("certify", 0),
        model,
        params,
        (x, test.labels[rows]),
        run.folder(dataset) / f"noise-{noise}.tsv",
        sigma=SIGMA,
        weight_sigma=info["weight_sigma"],
        n=n,
        noise=noise,
        progress=run.progress,
    )


def draw(run: runner.Experiment) -> None:
    figure, axes = plots.panels(2)
    figure.set_figheight(4.6)
    table: list[list[object]] = [["noise", "norm", *(f"r={radius:g}" for radius in RADII), "ACR"]]
    name = runner.title_of(run.options.data or "mnist")
    for (norm, noises), panel in zip(PANELS.items(), axes, strict=True):
        logs = [certified(run, noise) for noise in noises]
        for log, look in zip(logs, plots.styles(2), strict=True):
            plots.draw_curve(
                panel, [Row("", [log], False)], plots.radius_grid(logs), look | {"gid": log.noise}
            )
            shares = (f"{100 * share:.2f}" for share in metrics.certified_accuracy(log, RADII))
            table.append([log.noise, norm, *shares, f"{metrics.average_radius(log):.4f}"])
        plots.explain_caps(panel)
        plots.style_accuracy(panel, f"{name}, σ = {SIGMA}", f"{norm} radius")
    gap = compare(certified(run, "gaussian"), certified(run, "discrete"), RADII)
    gaps = (f"{100 * share:.2f}" for share in gap["certified_accuracy"])
    table.append(["discrete minus gaussian", "L2", *gaps, f"{gap['acr']:.4f}"])
    caption = (
        f"MLP under weight noise, {len(log):,} test images, n = {SIZES[run.scale][2]:,}, "
        "bands: 95% intervals"
    )
    run.publish(figure, caption, {k: v for k, v in gap.items() if k != "baseline"}, table)


def plan(run: runner.Experiment) -> runner.Steps:
    steps = {
        noise: functools.partial(certified, run, noise)
        for pair in PANELS.values()
        for noise in pair
    }
    return steps | {"figure": lambda: draw(run)}


if __name__ == "__main__":
    runner.main("other_noises", __doc__, "small", plan)
