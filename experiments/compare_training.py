"""Each training objective with and without each regularizer, on the paper's MLP under weight noise.

With --validate, models train on five sixths of the training set and are scored on the rest. Use
that to choose settings, so that the test set plays no part in the choice.
"""

import argparse
import functools
import itertools

import numpy as np

import smoothjax as sj
from common import published, runner
from common.intervals import seeds_margin
from common.recipes import adamw
from smoothjax.results import metrics, plots
from smoothjax.training import defaults

SIGMA = 0.5
OBJECTIVES = ("gaussian", "consistency", "smoothadv")
PENALTIES = {"none": 0.0, "correlation": 0.1, "cosine": 0.1, "spectral": 0.001}
# Epochs, test images, votes, seeds.
SIZES = {
    "smoke": (1, 100, 1000, 1),
    "small": (4, 2000, 10_000, 3),
    "paper": (60, None, 100_000, 3),
}


@functools.cache
def splits(dataset: str, validate: bool, smoke: bool) -> tuple[sj.data.Split, sj.data.Split]:
    training = sj.data.load_dataset(dataset, "train")
    if smoke:
        training = training.subset(training.evenly_spaced(4096))
    if not validate:
        return training, sj.data.load_dataset(dataset, "test")
    cut = len(training) * 5 // 6
    return training.subset(slice(cut)), training.subset(slice(cut, None))


def score(run: runner.Experiment, objective: str, penalty: str, seed: int) -> list[float]:
    """Certified accuracy in % at the published radii, then the ACR."""
    dataset, (epochs, examples, n, _) = run.options.data or "mnist", SIZES[run.scale]
    folder = (
        run.folder(dataset)
        / f"{'validate' if run.options.validate else 'compare'}-{objective}-{penalty}-seed{seed}"
    )

    def compute() -> list[float]:
        training, test = splits(dataset, run.options.validate, run.scale == "smoke")
        recipe = adamw(objective, epochs).replace(weight_sigma="5%")
        if penalty != "none":
            recipe = recipe.replace(penalty=penalty, penalty_weight=PENALTIES[penalty])
        model = defaults.new_model("mlp", dataset, training, SIGMA)
        params = sj.train(
            defaults.key_for("train", seed), model, training, recipe, out=folder
        ).params
        log = sj.certify_dataset(
            defaults.key_for("certify", seed),
            model,
            params,
            test,
            folder / "log.tsv",
            sigma=SIGMA,
            weight_sigma=recipe.weight_sigma,
            n=n,
            indices=test.evenly_spaced(examples),
        )
        shares = metrics.certified_accuracy(log, published.RADII)
        return [*(100 * shares).tolist(), metrics.average_radius(log) or 0.0]

    return run.remember(folder / "score.json", compute)


def draw(run: runner.Experiment, penalties: list[str], seeds: range) -> None:
    figure, axes = plots.panels(width=7)
    radii = (f"r={radius:g}" for radius in published.RADII)
    table: list[list[object]] = [["objective", "regularizer", *radii, "ACR", "ACR gain", "±"]]
    numbers = {}
    for (row, objective), (column, penalty) in itertools.product(
        enumerate(OBJECTIVES), enumerate(penalties)
    ):
        values, base = (
            np.array([score(run, objective, name, seed) for seed in seeds])
            for name in (penalty, "none")
        )
        numbers[f"{objective}, {penalty}"] = values.tolist()
        mean, half = values.mean(0), seeds_margin(values)
        gain = values[:, -1] - base[:, -1]  # Equal seeds share their start and their batches.
        cells = [f"{m:.1f} ± {h:.1f}" for m, h in zip(mean[:-1], half[:-1], strict=True)]
        cells.append(f"{mean[-1]:.3f} ± {half[-1]:.3f}")
        cells += [f"{value:.3f}" if column else "" for value in (gain.mean(), seeds_margin(gain))]
        table.append([objective, penalty, *cells])
        label = None if row else penalty
        axes.errorbar(
            row + 0.15 * column - 0.22,
            mean[-1],
            half[-1],
            fmt=f"C{column}{'osD^'[column]}",
            capsize=3,
            label=label,
        )
    dataset = run.options.data or "mnist"
    for result in published.results(dataset):
        theirs = (result.percent[radius] for radius in published.RADII)
        table.append([result.name, "none", *theirs, result.acr, "", ""])
    axes.set_xticks(range(len(OBJECTIVES)), OBJECTIVES)
    title = f"{runner.title_of(dataset)}, σ = {SIGMA}"
    axes.set(title=title, xlabel="objective", ylabel="average certified radius")
    axes.legend(title="regularizer", fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    axes.grid(alpha=0.3, axis="y")
    epochs, examples, n, _ = SIZES[run.scale]
    caption = (
        f"MLP, sigma {SIGMA}, 5% weight noise, {epochs or 'all'} epochs, {examples or 'all'} "
        f"{'validation' if run.options.validate else 'test'} images, n = {n:,}, "
        f"{len(seeds)} seeds, 95% intervals"
    )
    run.publish(figure, caption, numbers, table)


def plan(run: runner.Experiment) -> runner.Steps:
    seeds = range(SIZES[run.scale][-1])
    penalties = list(PENALTIES)[: 2 if run.scale == "smoke" else None]
    steps = {}
    for objective in OBJECTIVES:
        scores = {
            f"{penalty}, seed {seed}": functools.partial(score, run, objective, penalty, seed)
            for seed, penalty in itertools.product(seeds, penalties)
        }
        steps[objective] = functools.partial(run.in_parallel, scores)
    return steps | {"figure": functools.partial(draw, run, penalties, seeds)}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--validate", action="store_true", help="score on held-out training images")


if __name__ == "__main__":
    runner.main("compare_training", __doc__, "small", plan, add_options)
