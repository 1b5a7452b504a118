"""The six objectives for smoothing, at equal training time, on the paper's MLP under weight noise.

Each gets as many epochs as fit into the time, by a measurement of its steps on this machine. The
time of CAT-RS includes its teacher's training. All keep their default options.
"""

import functools
import time
from typing import Any

import jax
import numpy as np

import smoothjax as sj
from common import estimates, published, runner
from common.published import SIGMA
from common.recipes import adamw
from smoothjax.results import Log, metrics, plots
from smoothjax.results.groups import Row
from smoothjax.training import defaults
from smoothjax.training.start import Start

OBJECTIVES = {
    "gaussian": "Gaussian",
    "consistency": "Consistency",
    "smoothadv": "SmoothAdv",
    "macer": "MACER",
    "smoothmix": "SmoothMix",
    "catrs": "CAT-RS",
}
BASE = adamw("gaussian", 1)
# Seconds of training, test images, votes, seeds.
SIZES = {
    "smoke": (0, 100, 1000, 1),
    "small": (10, 2000, 10_000, 3),
    "paper": (60, None, 100_000, 3),
}


def dataset_of(run: runner.Experiment) -> str:
    return run.options.data or "mnist"


def epochs(run: runner.Experiment, objective: str) -> int:
    """How many fit into the time."""

    def compute() -> int:
        split = sj.data.load_dataset(dataset_of(run), "train")
        model = defaults.new_model("mlp", dataset_of(run), split, SIGMA)
        start = Start.of(jax.random.key(0), model, None, split)
        start = start._replace(targets=np.eye(split.num_classes, dtype=np.float32)[split.labels])
        recipes = [
            BASE.replace(objective=objective),
            *[BASE.replace(weight_sigma=0)] * (objective == "catrs"),
        ]
        seconds = sum(estimates.step_seconds(start, recipe, 1000) for recipe in recipes)
        return max(1, round(SIZES[run.scale][0] / (seconds * (len(split) // BASE.batch_size))))

    path = run.folder(dataset_of(run)) / f"objective-{objective}-epochs.json"
    return run.remember(path, compute) if SIZES[run.scale][0] else 1


def result(run: runner.Experiment, objective: str, seed: int) -> tuple[Log, float]:
    """The log, and the seconds that training took with its compilation."""
    dataset, (_, examples, n, _) = dataset_of(run), SIZES[run.scale]
    folder = run.folder(dataset) / f"objective-{objective}-seed{seed}"

    def train() -> float:
        split, began = sj.data.load_dataset(dataset, "train"), time.monotonic()
        split = split.subset(split.evenly_spaced(2048)) if run.scale == "smoke" else split
        model = defaults.new_model("mlp", dataset, split, SIGMA)
        recipe = BASE.replace(objective=objective, epochs=epochs(run, objective))
        sj.train(defaults.key_for("train", seed), model, split, recipe, out=folder)
        return time.monotonic() - began

    epochs(run, objective)
    seconds, test = run.remember(folder / "seconds.json", train), sj.data.load_dataset(dataset)
    options: dict[str, Any] = {"sigma": SIGMA, "weight_sigma": BASE.weight_sigma, "n": n}
    key, rows = defaults.key_for("certify", seed), test.evenly_spaced(examples)
    model, params, _ = sj.load_model(folder)
    log = sj.certify_dataset(key, model, params, test, folder / "log.tsv", indices=rows, **options)
    return log, seconds


def draw(run: runner.Experiment, objectives: list[str], seeds: range) -> None:
    figure, axes = plots.panels(width=6.4)
    figure.set_figheight(4.8)
    radii = (f"r={radius:g}" for radius in published.RADII)
    table: list[list[object]] = [["objective", "epochs", "seconds", *radii, "ACR"]]
    numbers = {}
    for objective, look in zip(objectives, plots.styles(len(objectives)), strict=True):
        logs, seconds = zip(*(result(run, objective, seed) for seed in seeds), strict=True)
        row = Row(OBJECTIVES[objective], list(logs), True)
        plots.draw_curve(axes, [row], plots.radius_grid(logs), look | {"gid": row.label})
        values = np.c_[
            100 * row.curves(published.RADII), [metrics.average_radius(log) for log in logs]
        ]
        spread = values.std(0, ddof=len(values) > 1)
        digits = zip(values.mean(0), spread, (1, 1, 1, 3), strict=True)
        cells = [f"{mean:.{d}f} ± {sd:.{d}f}" for mean, sd, d in digits]
        table.append([row.label, epochs(run, objective), f"{np.mean(seconds):.0f}", *cells])
        numbers[objective] = values.tolist()
    plots.explain_caps(axes)
    plots.style_accuracy(
        axes, f"{runner.title_of(dataset_of(run))}, σ = {SIGMA}, equal training time"
    )
    caption = (
        f"MLP, 2% weight noise, {len(logs[0]):,} test images, n = {SIZES[run.scale][2]:,}, "
        f"bands and ±: standard deviation over {len(seeds)} seeds"
    )
    run.publish(figure, caption, numbers, table)


def plan(run: runner.Experiment) -> runner.Steps:
    seeds = range(SIZES[run.scale][-1])
    objectives = list(OBJECTIVES)[: 2 if run.scale == "smoke" else None]
    steps = {
        f"{objective}-seed{seed}": functools.partial(result, run, objective, seed)
        for objective in objectives
        for seed in seeds
    }
    return steps | {"figure": functools.partial(draw, run, objectives, seeds)}


if __name__ == "__main__":
    runner.main("compare_objectives", __doc__, "small", plan)
