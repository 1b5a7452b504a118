"""Penalties on the weights, a file each. They aim at spectral norms (section 4 of the paper)."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax

from smoothjax._types import Key, Model, Variables
from smoothjax.training.penalties import correlation
from smoothjax.training.penalties.cosine import cosine_penalty
from smoothjax.training.penalties.spectral import spectral_penalty

PenaltyFunction = Callable[[Model, Variables, tuple[int, ...], Key], jax.Array]


class Penalty(NamedTuple):
    """A regularizer as the training loop takes it.

    Attributes:
        function: `(model, variables, input_shape, key) -> scalar`.
        weight: Its factor in the loss, on the steps where it applies.
        every: It applies on every this many steps, or on each epoch's first with "epoch".
    """

    function: PenaltyFunction
    weight: float
    every: int | str = 1


PENALTIES: dict[str, PenaltyFunction] = {
    "correlation": functools.partial(correlation.of_a_step, mean=True),
    "correlation_sum": functools.partial(correlation.of_a_step, mean=False),
    "cosine": lambda model, variables, shape, key: cosine_penalty(variables),
    "spectral": lambda model, variables, shape, key: spectral_penalty(variables),
}
