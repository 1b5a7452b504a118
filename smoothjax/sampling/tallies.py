"""How a model's outputs are reduced: to counts of classes, or to the values themselves.

A voter works in chunks of draws. Within a chunk, the tallies of different workers add up.
"""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _checks
from smoothjax.backend.cpu_rewrites import materialized
from smoothjax.statistics.decisions import added

Shape = tuple[int, ...]


class Tally(abc.ABC):
    """`live` tells which of a step's draws count. A void draw has NaN for its outputs."""

    keeps_draws: bool  # whether it grows with the number of draws

    @abc.abstractmethod
    def zeros(self, rows: int, draws: int, output: Shape) -> np.ndarray:
        """The tally of no votes, with room for this many draws."""

    @abc.abstractmethod
    def of(self, outputs: jax.Array, live: jax.Array) -> jax.Array:
        """One step's tally, given outputs of shape (draws, inputs, *output)."""

    @abc.abstractmethod
    def of_one(self, outputs: jax.Array, live: jax.Array) -> jax.Array:
        """One step's tally for one input, given outputs of shape (*output, draws)."""

    @abc.abstractmethod
    def on_host(self, outputs: np.ndarray) -> np.ndarray:
        """`of`, in NumPy, when every draw counts."""

    @abc.abstractmethod
    def add_step(self, total: jax.Array, step: jax.Array, first: jax.Array) -> jax.Array:
        """A chunk's tally with one more step, which begins at the chunk's draw `first`."""

    @abc.abstractmethod
    def add(self, total: np.ndarray, rows: Any, part: np.ndarray, draws: range) -> np.ndarray:
        """`total`, changed in place if it can be, with the `part` that these draws gave `rows`."""

    @abc.abstractmethod
    def lost(self, total: np.ndarray, draws: Any) -> np.ndarray:
        """For each row, how many of its `draws` were NaN, at its worst position."""


class Classes(Tally):
    """Counts of the largest logit, along the last axis. A tie goes to the first class."""

    keeps_draws = False

    def zeros(self, rows: int, draws: int, output: Shape) -> np.ndarray:
        return np.zeros((rows, *output[:-1], output[-1] or 2), np.int64)

    def of(self, outputs: jax.Array, live: jax.Array) -> jax.Array:
        valid = live.reshape(-1, *[1] * (outputs.ndim - 2)) & ~jnp.isnan(outputs).any(-1)
        winner = jnp.where(valid, jnp.argmax(outputs, -1), -1)
        classes = jnp.arange(outputs.shape[-1], dtype=winner.dtype)
        return (winner[..., None] == classes).sum(0, dtype=jnp.int32)

    def of_one(self, outputs: jax.Array, live: jax.Array) -> jax.Array:
        logits = materialized(outputs)  # Computed twice, they might be rounded in two ways.
        index = jnp.arange(logits.shape[-2], dtype=jnp.float32)[:, None]
        rank = jnp.where(logits == logits.max(-2, keepdims=True), index, len(index))
        winner = jnp.where(live & ~jnp.isnan(logits), rank, -1).min(-2, keepdims=True)
        return (winner == index).astype(jnp.float32).sum(-1).astype(jnp.int32)

    def on_host(self, outputs: np.ndarray) -> np.ndarray:
        winner = outputs.argmax(-1)
        return self.of_numbers(np.where(np.isnan(outputs).any(-1), -1, winner), outputs.shape[-1])

    def of_numbers(self, winner: np.ndarray, classes: int) -> np.ndarray:
        """Counts, given class numbers of shape (draws, inputs, *positions), or -1 for none."""
        places = np.arange(winner[0].size).reshape(winner.shape[1:])
        cells = (places * (classes + 1) + winner + 1).ravel()
        counts = np.bincount(cells, minlength=places.size * (classes + 1))
        return counts.reshape(*places.shape, -1)[..., 1:]

    def add_step(self, total: jax.Array, step: jax.Array, first: jax.Array) -> jax.Array:
        return total + step

    def add(self, total: np.ndarray, rows: Any, part: np.ndarray, draws: range) -> np.ndarray:
        return added(total, rows, part)

    def lost(self, total: np.ndarray, draws: Any) -> np.ndarray:
        return draws - total.sum(-1).reshape(len(total), -1).min(1)


class Values(Tally):
    """The outputs themselves, as (inputs, draws, *output)."""

    keeps_draws = True

    def zeros(self, rows: int, draws: int, output: Shape) -> np.ndarray:
        return np.zeros((rows, draws, *output), np.float64)

    def of(self, outputs: jax.Array, live: jax.Array) -> jax.Array:
        values = outputs.astype(jax.dtypes.canonicalize_dtype(float))
        return jnp.where(live.reshape(-1, *[1] * (values.ndim - 1)), values, 0).swapaxes(0, 1)

    def of_one(self, outputs: jax.Array, live: jax.Array) -> jax.Array:
        return self.of(jnp.moveaxis(outputs, -1, 0)[:, None], live)[0]

    def on_host(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.swapaxes(0, 1)

    def add_step(self, total: jax.Array, step: jax.Array, first: jax.Array) -> jax.Array:
        return jax.lax.dynamic_update_slice_in_dim(total, step, first, 1)

    def add(self, total: np.ndarray, rows: Any, part: np.ndarray, draws: range) -> np.ndarray:
        total[rows, draws.start : draws.stop] = part[:, : len(draws)]
        return total

    def lost(self, total: np.ndarray, draws: Any) -> np.ndarray:
        return np.isnan(total).sum(1).reshape(len(total), -1).max(1)


CLASSES = Classes()
TALLIES: dict[str, Tally] = {"classes": CLASSES, "values": Values()}


def warn_of_lost_votes(lost: np.ndarray) -> None:
    """Warn if any input has lost votes."""
    if lost.any():
        _checks.warn(
            f"{lost.sum():,} votes on {np.count_nonzero(lost):,} inputs had NaN logits and count "
            "for no class. Check the weights for NaN and the model for overflow."
        )
