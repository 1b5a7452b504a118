"""What the library's own modules have in common."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from smoothjax import _checks
from smoothjax.data.overlap import Marks

Statistic = float | tuple[float, ...]
_SEQUENCES = ("mean", "std", "hidden", "widths", "target_mean", "target_std")


class Provenance(NamedTuple):
    """What a saved model expects. `load_model` attaches it, so that misuse can be named.

    Attributes:
        training_data: Marks by which its training data is known again.
        binding: Whether other shapes and ranges are errors. A user's model may take them.
        tried: How many models were compared on its test set, itself included.
        denoiser: The one behind which its batch norm was refitted.
    """

    input_shape: tuple[int, ...]
    input_range: tuple[float, float] | None
    sigma: float | None
    training_data: Marks = frozenset()
    binding: bool = True
    noise: str = "gaussian"
    tried: int = 1
    feature_scale: Any = None
    classes: Sequence[str] | None = None
    denoiser: str | None = None


class Network(nn.Module, kw_only=True):
    """A classifier that normalises its own inputs, so that radii keep the units of the data.

    Subclasses are called as `(x, train=False, linear=False)`. `train` uses and updates batch
    statistics. `linear` removes the activations and turns max-pooling into average-pooling.

    Attributes:
        mean: Subtracted from the inputs: one number, or one per entry of their last axis.
        std: Divides them afterwards.
    """

    mean: Statistic = 0.0
    std: Statistic = 1.0
    provenance: Provenance | None = dataclasses.field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        # Modules are keys of the compilation cache, so lists and arrays become tuples.
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.name in _SEQUENCES and not isinstance(value, jax.core.Tracer):
                value = value.tolist() if hasattr(value, "tolist") else value
                object.__setattr__(self, field.name, _frozen(value))
        smallest = min(self.std) if isinstance(self.std, tuple) else self.std
        if not smallest > 0:
            raise ValueError(f"std must be positive, got {self.std}.")
        _checks.whole("num_classes", getattr(self, "num_classes", 1), maximum=_checks.MAX_CLASSES)
        super().__post_init__()

    @nn.nowrap
    def normalize(self, x: jax.Array) -> jax.Array:
        """(x - mean) / std."""
        mean, std = (jnp.array(value, x.dtype, ndmin=x.ndim) for value in (self.mean, self.std))
        return (x - mean) / std


def _frozen(value: object) -> object:
    return tuple(value) if isinstance(value, list) else value


def activate(
    x: jax.Array, linear: bool, function: Callable[[jax.Array], jax.Array] = nn.relu
) -> jax.Array:
    """The activation `function`, or nothing in the linearised network."""
    return x if linear else function(x)


def require_images(model: Network, x: jax.Array) -> jax.Array:
    """`x`, if it is a batch of images."""
    if x.ndim != 4:
        raise ValueError(
            f"{type(model).__name__} takes a batch of NHWC images, got shape {x.shape}. "
            "For one image, pass x[None]."
        )
    return x


def pack_pixels(x: jax.Array, side: int) -> jax.Array:
    """Each square of pixels as one pixel with all their channels."""
    batch, height, width, channels = x.shape
    squares = x.reshape(batch, height // side, side, width // side, side * channels)
    return squares.swapaxes(2, 3).reshape(batch, height // side, width // side, -1)


def unpack_pixels(x: jax.Array, side: int) -> jax.Array:
    """The inverse of `pack_pixels`."""
    batch, height, width, channels = x.shape
    squares = x.reshape(batch, height, width, side, channels // side)
    return squares.swapaxes(2, 3).reshape(batch, height * side, width * side, -1)
