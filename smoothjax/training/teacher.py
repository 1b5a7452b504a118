"""A teacher's vote rates on the training examples, for objectives that learn from one."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from smoothjax import _schemas, _trees, devices
from smoothjax._progress import progress_bar
from smoothjax._types import Key, Model, Params
from smoothjax.certification.smoothed import Smoothed
from smoothjax.checkpoints import folders, store
from smoothjax.data import Split, overlap
from smoothjax.noise import as_noise
from smoothjax.training import estimates
from smoothjax.training.objectives.base import Teacher
from smoothjax.training.recipes import Recipe
from smoothjax.training.start import Start

_SIGMA = 0.25  # of the CAT-RS authors' teachers


class Lesson(NamedTuple):
    """What a student takes from its teacher."""

    rates: np.ndarray  # (examples, classes)
    training_data: overlap.Marks


def consult(
    key: Key,
    teacher: Teacher,
    student: Start,
    recipe: Recipe,
    train: Callable[[Key, Recipe], Params],
    folder: Path | None,
    progress: bool,
) -> Lesson:
    """Open or train the teacher, and count its votes. They are kept in `folder` for a resume."""
    sigma = min(_SIGMA, recipe.sigma) if teacher.sigma is None else teacher.sigma
    kind = recipe.noise if as_noise(recipe.noise).additive else "gaussian"
    train_key, vote_key = (jax.random.fold_in(key, tag) for tag in range(2))
    if teacher.source is None:
        plain = recipe.replace(
            objective="gaussian", objective_options={}, s2o="none", focus_from=None
        )
        params = train(train_key, plain.replace(sigma=sigma, weight_sigma=0, penalty_weight=0))
        g = Smoothed(
            student.classifier.model, params, sigma, 0, kind, feature_scale=student.feature_scale
        )
    else:
        g = Smoothed(
            *_open(teacher.source, student), sigma, 0, kind, feature_scale=student.feature_scale
        )
    seen, split = g.classifier.training_data, student.split
    identity = [_trees.digest([vote_key, g.classifier.variables]), overlap.digest(split)]
    wanted = {"of": [*identity, sigma, teacher.votes]}
    manifest, stored = folder and folder / "votes/votes.json", None
    if manifest and manifest.exists():
        stored = store.read_manifest(manifest, _schemas.Versioned)
    if manifest and stored and not devices.agree(stored.get("of") != wanted["of"]):
        return Lesson(store.read_arrays(manifest, stored)["rates"], seen)
    pair = split.inputs(np.zeros(2, int))
    if (own := g.voter(pair).num_classes) != (classes := student.output_shape[0]):
        raise ValueError(f"The teacher has {own} classes, and the model in training {classes}.")
    rates = _rates(vote_key, g, split, teacher.votes, progress)
    if manifest and devices.is_writer():
        store.write(manifest, wanted, {"rates": rates})
    return Lesson(rates, seen)


def _open(source: str, student: Start) -> tuple[Model, Params]:
    try:
        return folders.load_model(source)[:2]
    except folders.NeedsModelError:  # A user's own teacher has the student's code.
        classifier = student.classifier
        return folders.load_model(source, *classifier.export(classifier.variables))[:2]


def _rates(key: Key, g: Smoothed, split: Split, votes: int, progress: bool) -> np.ndarray:
    found = []
    with progress_bar("teacher's votes", len(split), progress) as advance:
        for counts in estimates.tallies(key, g, split, np.arange(len(split)), votes):
            found.append(counts)
            advance(len(counts))
    return (np.concatenate(found) / votes).astype(np.float32)
