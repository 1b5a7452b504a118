"""Models that are called on the host, with NumPy arrays, and that JAX never sees."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from smoothjax import _checks


class BlackBox:
    """A function from a batch of inputs, as a NumPy array, to the model's answers.

    The answers are float scores of shape (batch, classes), or class numbers as integers of shape
    (batch,). The function must be repeatable, and must treat each row by itself. Pass it with
    `params=None`. It has no weight noise and no gradients, and does not work inside `jax.jit`.

    Args:
        num_classes: How many classes there are, for a function that returns class numbers. Without
            it, counts have a column for each class up to the largest that has had a vote.

    Example:
        >>> import jax, numpy as np, smoothjax as sj
        >>> g = sj.Smoothed(sj.BlackBox(lambda x: (x[:, 0] > 1).astype(int)), None, sigma=0.25)
        >>> g.predict(jax.random.key(0), np.array([[0.0], [3.0]]), n=100).tolist()
        [0, 1]
    """

    digest: str | None = None  # of the model's file, if it has one

    def __init__(
        self, function: Callable[[np.ndarray], Any], num_classes: int | None = None
    ) -> None:
        if not callable(function):
            raise TypeError(f"BlackBox takes a function of a batch of inputs, got {function!r}.")
        if num_classes is not None:
            num_classes = _checks.whole("num_classes", num_classes, 2, _checks.MAX_CLASSES)
        self.function, self.num_classes = function, num_classes

    def __call__(self, x: np.ndarray) -> np.ndarray:
        outputs = np.asarray(answer := self.function(x))
        if outputs.dtype.kind not in "fiub":
            found = outputs.dtype if outputs.ndim else type(answer).__name__
            raise TypeError(
                f"The model must return one array of scores or class numbers, got {found}."
            )
        return outputs.astype(np.int64) if outputs.dtype.kind in "ub" else outputs

    def checked(self, x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The outputs for a batch, each of which must have this shape."""
        outputs = self(x)
        if outputs.shape != (len(x), *shape):
            raise ValueError(
                f"The model's output has changed its shape. It was {shape} for each input, and is "
                f"now {outputs.shape} for {len(x)} inputs."
            )
        return outputs

    def with_weights(self, weights: Sequence[Any]) -> "BlackBox":
        """The model with these weights in place of its own, if it shows them."""
        return self

    def batch_size(self, shape: tuple[int, ...]) -> int:
        """How many inputs of this shape to pass in one call."""
        # A network's activations should stay in the cache. A model of tables has a cost per call.
        room = 2**18 if len(shape) > 1 else 2**21
        return min(max(room // math.prod(shape), 4), 2**16)

    def rounding(self, outputs: np.ndarray) -> float:
        """The relative precision of its arithmetic, given some of its float outputs."""
        return float(max(np.finfo(outputs.dtype).eps, np.finfo(np.float32).eps))
