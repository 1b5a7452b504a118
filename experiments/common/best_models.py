"""Training a model by its best recipe, certifying it, and attacking its certificates."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

import smoothjax as sj
from common import published, runner
from smoothjax.checkpoints import pretrained
from smoothjax.results import Log
from smoothjax.training import defaults

CURVE = np.linspace(0, 3, 13)  # A curve's radii, in sigmas


class Size(NamedTuple):
    """The share of the recipe's epochs, and the most test images and votes."""

    epochs: float
    examples: int
    votes: int


SIZES = {
    "smoke": Size(0, 100, 8192),
    "small": Size(0.1, 200, 20_000),
    "paper": Size(1, 10_000, 100_000),
}


class Case(NamedTuple):
    """A model, and how many test images are certified and attacked.

    Without `radii` to stop early for, each image takes every vote.
    """

    name: str
    dataset: str
    arch: str
    sigma: float = published.SIGMA
    radii: Sequence[float] | None = published.RADII
    examples: int = 10_000
    attacked: int = 100


def is_shipped(run: runner.Experiment, case: Case) -> bool:
    wanted = run.scale == "paper" and not run.options.train and not run.options.data
    return wanted and case.name in pretrained.names()


def path(run: runner.Experiment, case: Case, ending: str = "") -> Path:
    origin = "pretrained" if is_shipped(run, case) else "best"
    return run.folder(case.dataset) / f"{origin}-{case.name}{ending}"


def opened(run: runner.Experiment, case: Case) -> tuple[Any, Any, dict[str, Any]]:
    """The model, its weights and its record."""
    if is_shipped(run, case):
        return sj.load_model(f"pretrained:{case.name}")
    split = sj.data.load_dataset(case.dataset, "train")
    split = split.subset(split.evenly_spaced(2048)) if run.scale == "smoke" else split
    recipe = sj.training.best_recipe(case.dataset, case.arch, case.sigma)
    recipe = recipe.replace(epochs=max(1, round(recipe.epochs * SIZES[run.scale].epochs)))
    model = defaults.new_model(case.arch, case.dataset, split, case.sigma)
    key, out = defaults.key_for("train", 0), path(run, case)
    info = {"dataset": defaults.dataset_name(case.dataset)}
    sj.train(key, model, split, recipe, out=out, info=info, progress=run.progress)
    return sj.load_model(out)


def certified(run: runner.Experiment, case: Case, ending: str = ".tsv") -> Log:
    (model, params, info), test = opened(run, case), sj.data.load_dataset(case.dataset, "test")
    return sj.certify_dataset(
        defaults.key_for("certify", 0),
        model,
        params,
        test,
        path(run, case, ending),
        sigma=case.sigma,
        weight_sigma=info["weight_sigma"],
        n=SIZES[run.scale].votes,
        radii=case.radii,
        indices=test.evenly_spaced(min(SIZES[run.scale].examples, case.examples)),
        progress=run.progress,
    )


def seconds_to_certify(run: runner.Experiment, case: Case) -> int:
    """The time that `certified` took, over all the runs that wrote its log."""
    times = pd.read_csv(path(run, case, ".tsv"), sep="\t")["time"]
    return round(pd.to_timedelta(times).sum().total_seconds())


def curve(run: runner.Experiment, case: Case) -> Log:
    """The log of many radii, on fewer images."""
    radii = tuple((case.sigma * CURVE).tolist())
    return certified(run, case._replace(radii=radii, examples=1000), "-curve.tsv")


def attacked(run: runner.Experiment, case: Case) -> dict[str, int]:
    """Attack certified images at their radius, and at twice that to show that the attack works."""

    def compute() -> dict[str, int]:
        (model, params, info), log = opened(run, case), certified(run, case)
        rows = np.flatnonzero(log["correct"])
        count = min(len(rows), 16 if run.scale == "smoke" else case.attacked)
        rows = rows[np.arange(count) * len(rows) // max(count, 1)]
        x = sj.data.load_dataset(case.dataset, "test").inputs(log["idx"][rows])
        y = log["label"][rows]
        noise = {"sigma": case.sigma, "weight_sigma": info["weight_sigma"]}
        found, keys = {"attacked": count}, jax.random.split(defaults.key_for("attack", 0))
        for name, factor in (("changed_inside", 1), ("changed_at_twice", 2)):
            moved = sj.attack(keys[0], model, params, x, y, factor * log["radius"][rows], **noise)
            answers = sj.predict(keys[1], model, params, np.asarray(moved), n=2000, **noise)
            found[name] = int(((answers != y) & (answers != sj.ABSTAIN)).sum())
        return found

    return run.remember(path(run, case, "-attacked.json"), compute)
