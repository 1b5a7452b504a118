"""Candidates for the best recipes, trained on five sixths of a training set and scored on the rest.

The test set plays no part. To be quick, a score is not certified: it is the share of images whose
observed vote rate would give the radius, and the mean of those radii up to the cap of n = 100,000.
"""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

import smoothjax as sj
from common import runner
from common.candidates import CANDIDATES, TEACHER
from common.distilling import Distilled
from smoothjax.training import defaults

RADII, CAP = (0, 1, 2, 3), 3.81  # In sigmas. The cap is the largest radius at n = 100,000.


def sample_size(dataset: str, arch: str) -> tuple[int | None, int]:
    """How many images a score takes, and how many votes on each."""
    if arch == "mlp":
        return None, 20_000
    return 4000, 128 if dataset == "cifar10" else 512


def folder_of(run: runner.Experiment, dataset: str, arch: str, name: str) -> Path:
    return run.folder(run.options.data or dataset) / f"choose-{arch}-{name}"


def score(run: runner.Experiment, dataset: str, arch: str, name: str) -> list[float]:
    """Shares in % at the radii, then the mean radius."""
    data, smoke = run.options.data or dataset, run.scale == "smoke"
    folder, recipe = folder_of(run, dataset, arch, name), CANDIDATES[dataset, arch][name]
    if recipe.objective is Distilled:
        score(run, *TEACHER)
        options = recipe.objective_options | {"teacher": folder_of(run, *TEACHER)}
        recipe = recipe.replace(objective_options=options)

    def compute() -> list[float]:
        whole, sigma = sj.data.load_dataset(data, "train"), recipe.sigma
        cut = len(whole) * 5 // 6
        training = whole.subset(slice(min(cut, 1024) if smoke else cut))
        held = whole.subset(slice(cut, None))
        examples, n = (64, 100) if smoke else sample_size(dataset, arch)
        model, rows = defaults.new_model(arch, data, training, sigma), held.evenly_spaced(examples)
        chosen = recipe.replace(epochs=1) if smoke else recipe
        params = sj.train(defaults.key_for("train", 0), model, training, chosen, out=folder).params
        noise, key = recipe.weight_sigma, defaults.key_for("certify", 0)
        counts = sj.sample_votes(key, model, params, held.inputs(rows), sigma, noise, n)
        rates = counts[np.arange(len(rows)), held.labels[rows]] / n
        radius = special.ndtri(rates).clip(0, CAP)
        shares = [100 * float(np.mean(radius > r)) for r in RADII]
        print("  " + ", ".join(f"{share:.1f}%" for share in shares))
        return [*shares, sigma * float(radius.mean())]

    return run.remember(folder / "score.json", compute)


def publish(run: runner.Experiment, dataset: str, cases: list[tuple[str, str]]) -> None:
    radii = [f"r={radius} sigma" for radius in RADII]
    rows: list[list[object]] = [["model", "recipe", "sigma", "epochs", *radii, "mean radius"]]
    for arch, name in cases:
        recipe, (*shares, radius) = CANDIDATES[dataset, arch][name], score(run, dataset, arch, name)
        cells = [f"{share:.1f}" for share in shares]
        rows.append([arch, name, recipe.sigma, recipe.epochs, *cells, f"{radius:.3f}"])
    caption = f"On the last sixth of {runner.title_of(dataset)}'s training set"
    run.part(dataset).publish(None, caption, rows[1:], rows)


def plan(run: runner.Experiment) -> runner.Steps:
    cases = [(*case, name) for case, recipes in CANDIDATES.items() for name in recipes]
    cases = cases[:1] if run.scale == "smoke" else cases
    steps: dict[str, Any] = {"-".join(case): functools.partial(score, run, *case) for case in cases}
    for dataset in dict.fromkeys(case[0] for case in cases):
        own = [(arch, name) for data, arch, name in cases if data == dataset]
        steps[f"table-{dataset}"] = functools.partial(publish, run, dataset, own)
    return steps


if __name__ == "__main__":
    runner.main("choose_recipe", __doc__, "small", plan, scales=("smoke", "small"))
