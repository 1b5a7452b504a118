"""What a model is trained to return: a class, a class for each position, or numbers."""

import abc

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _logits
from smoothjax._types import Inputs, Labels
from smoothjax.data import Split
from smoothjax.losses import masked_mean


class Task(abc.ABC):
    """An objective may bring its own, as the attribute `task`.

    Attributes:
        metric: The name of its score in the history.
    """

    metric: str

    @abc.abstractmethod
    def check(self, shape: tuple[int, ...], split: Split) -> None:
        """Refuse a model whose output for one input has a shape that does not fit the labels."""

    @abc.abstractmethod
    def score(self, outputs: jax.Array, x: Inputs, y: Labels) -> jax.Array:
        """Each example's score."""


class Classes(Task):
    metric = "accuracy"

    def check(self, shape: tuple[int, ...], split: Split) -> None:
        if len(shape) != 1 or shape[0] < 2:
            raise ValueError(f"Logits must be (batch, classes >= 2), got {shape} for each input.")
        _logits.as_labels(split.labels, len(split), shape[0])

    def score(self, outputs: jax.Array, x: Inputs, y: Labels) -> jax.Array:
        return outputs.argmax(-1) == y


class Positions(Task):
    metric = "accuracy"

    def check(self, shape: tuple[int, ...], split: Split) -> None:
        _logits.check_masks(split.labels, shape)

    def score(self, outputs: jax.Array, x: Inputs, y: Labels) -> jax.Array:
        return masked_mean(outputs.argmax(-1) == y, y)


class Values(Task):
    metric = "error"

    def check(self, shape: tuple[int, ...], split: Split) -> None:
        _logits.check_targets(split.labels, shape)

    def score(self, outputs: jax.Array, x: Inputs, y: Labels) -> jax.Array:
        return jnp.abs(outputs.reshape(y.shape) - y).reshape(len(y), -1).mean(1)


TASKS: dict[str, Task] = {"classes": Classes(), "positions": Positions(), "values": Values()}


def target_scale(split: Split) -> np.ndarray:
    """The standard deviation of each of the floats to predict, or 1."""
    spread = split.labels.std(0) if split.task == "values" else np.zeros(())
    return np.where(spread > 0, spread, 1).astype(np.float32)
