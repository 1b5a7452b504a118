"""A few votes of a model in training, on many examples."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from smoothjax._types import Key, Variables
from smoothjax.certification.smoothed import Smoothed
from smoothjax.data import Split
from smoothjax.noise import Noise, as_noise
from smoothjax.procedures.predict import SampleVotes
from smoothjax.sampling.streams import Stream
from smoothjax.training.step import Stepper


@dataclasses.dataclass(frozen=True)
class _AnyCounts(SampleVotes):
    def check_output(self, shape: tuple[int, ...], sigma: Any, noise: Noise) -> None:
        pass


class _AnyValues(_AnyCounts):
    tally = "values"


def smoothed(stepper: Stepper, variables: Variables) -> Smoothed:
    """G for these variables, under the noise that training ends with."""
    recipe, start = stepper.recipe, stepper.start
    level = recipe.weight_sigma if stepper.weight_sigma is None else stepper.weight_sigma
    noise = recipe.noise if as_noise(recipe.noise).additive else "gaussian"
    model, params = start.classifier.export(variables)
    return Smoothed(model, params, recipe.sigma, level, noise, feature_scale=start.feature_scale)


def tallies(
    key: Key, g: Smoothed, split: Split, indices: np.ndarray, votes: int
) -> Iterator[np.ndarray]:
    """The tally of `votes` votes on each of these examples, a block at a time."""
    procedure = (_AnyValues if split.task == "values" else _AnyCounts)(votes)
    for index, x in enumerate(split.blocks(indices)):
        voter = g.voter(x, procedure=procedure)
        stream = Stream(jax.random.fold_in(key, index))
        yield voter.count(stream, x, range(votes), voter.layout(len(x), votes))


def own_votes(key: Key, g: Smoothed, split: Split, indices: np.ndarray, votes: int) -> Any:
    """For each of these examples, how many of `votes` votes are for its label."""
    counts = np.concatenate(list(tallies(key, g, split, indices, votes)))
    return counts[np.arange(len(indices)), split.labels[indices]]
