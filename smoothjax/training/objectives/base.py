"""What objectives share."""

from collections.abc import Callable
from typing import NamedTuple

import jax

from smoothjax._types import Inputs, Keys, Labels
from smoothjax.training.network import Net, Pass, copies

MAX_STEPS = 1000  # of an attack inside an objective
Outcome = tuple[jax.Array, tuple[Pass, ...]]
Objective = Callable[[Net, Keys, Inputs, Labels], Outcome]


class Teacher(NamedTuple):
    """An objective's attribute `learns_from`: the model whose vote rates it needs."""

    source: str | None  # None trains one
    sigma: float | None
    votes: int


def noisy_pass(net: Net, keys: jax.Array, x: jax.Array, count: int) -> Pass:
    """A pass over `count` noisy copies of the batch."""
    keys, x = copies(keys, x, count)
    return net(keys, x + net.noise(keys, x))
