"""A bound on a LeNet's robust error on MNIST that uses no test image.

The PAC-Bayes bound and the prior's held-out bound use the same examples, and hold together with
probability 0.95. The test set only shows how much room they leave.
"""

from typing import Any

import numpy as np

import smoothjax as sj
from common import runner
from common.published import SIGMA
from common.recipes import adamw
from smoothjax.results import metrics, plots
from smoothjax.training import Posterior, defaults, train_posterior

RADII = [0.0, 0.25, 0.5, 0.75]
# Fewer than 64 recipes and two sizes of group have been scored on images that the bound also uses.
TRIED = 128
# A LeNet's vote is dear beside a draw of its weights, so small groups tighten the bound cheaply.
GROUP = 32
# The prior's epochs, training images, votes, test images.
SIZES = {
    "smoke": (1, 512, 256, 32),
    "small": (4, 10_000, 512, 500),
    "paper": (16, None, 1024, 2000),
}


def posterior(run: runner.Experiment) -> Posterior:
    dataset, (epochs, examples, _, _) = run.options.data or "mnist", SIZES[run.scale]
    split = sj.data.load_dataset(dataset, "train")
    return train_posterior(
        defaults.key_for("train", 0),
        sj.models.LeNet(),
        split.subset(split.evenly_spaced(examples)),
        adamw("consistency", epochs),
        prior_fraction=0.8,
        radius=0.5,
        epochs=1,
        out=run.folder(dataset) / "pac-bayes-convnet",
        progress=run.progress,
    )


def evaluate(run: runner.Experiment) -> dict[str, Any]:
    dataset, (_, _, n, examples) = run.options.data or "mnist", SIZES[run.scale]

    def compute() -> dict[str, Any]:
        chosen, test = posterior(run), sj.data.load_dataset(dataset, "test")
        key = defaults.key_for("bound", 0)
        own, plain = chosen.both_bounds(
            key, RADII, n=n, tried=TRIED, group=GROUP, progress=run.progress
        )
        log = sj.certify_dataset(
            defaults.key_for("certify", 0),
            chosen.model,
            chosen.params,
            test,
            run.folder(dataset) / "pac-bayes-convnet.tsv",
            sigma=SIGMA,
            weight_sigma=chosen.weight_sigma,
            n=n,
            indices=test.evenly_spaced(examples),
        )
        return {
            "PAC-Bayes": [bound._asdict() for bound in own],
            "the prior, held out": [bound._asdict() for bound in plain],
            "observed": (1 - metrics.certified_accuracy(log, RADII)).tolist(),
        }

    return run.remember(run.folder(dataset) / "pac-bayes-convnet.json", compute)


def draw(run: runner.Experiment) -> None:
    found, (figure, axes) = evaluate(run), plots.panels(width=6)
    # A bound is rounded up, so that the printed figure holds too.
    curves = {
        name: np.ceil([1e4 * bound["value"] for bound in found[name]]) / 1e4
        for name in ("PAC-Bayes", "the prior, held out")
    }
    curves["test images that are not certified"] = found["observed"]
    table: list[list[object]] = [["", *(f"r={radius:g}" for radius in RADII)]]
    for (name, values), look in zip(curves.items(), plots.styles(3), strict=True):
        axes.plot(RADII, values, gid=name, **look)
        table.append([name, *(f"{value:.4f}" for value in values)])
    terms = [bound["terms"] for bound in found["PAC-Bayes"]]
    table.append(["k and j", *(f"{each['k']}, {each['j']}" for each in terms)])
    title = f"{runner.title_of(run.options.data or 'mnist')}, σ = {SIGMA}"
    axes.set(xlabel="L2 radius", ylabel="robust error", ylim=(0, None), title=title)
    axes.grid(alpha=0.3)
    plots.legend(axes)
    examples, n, kl = (terms[0][name] for name in ("examples", "n", "kl"))
    caption = f"LeNet, {examples:,} examples, n = {n:,}, KL = {kl:.2g}, 95% confidence in all"
    run.publish(figure, caption, found, table)


def plan(run: runner.Experiment) -> runner.Steps:
    return {"bound": lambda: evaluate(run), "figure": lambda: draw(run)}


if __name__ == "__main__":
    runner.main("bounds_convnet", __doc__, "paper", plan)
