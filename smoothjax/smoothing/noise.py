"""Weight noise: its level for each leaf, and drawing it."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from smoothjax import _checks, _trees
from smoothjax.smoothing.classifier import widened

Scales = list[Any]  # one entry a weight: an array that broadcasts to it, or None for no noise


def relative_sigma(params: Any, level: float, output_axis: int = -1) -> Any:
    """A `weight_sigma` tree: `level` times the RMS weight of each output channel.

    ReLU networks are scale-invariant and absolute noise is not, so one number for all layers
    can mean nothing. Vectors (biases, batch norm) get no noise, and neither do linen
    collections other than "params".

    Args:
        params: The `params` argument of `certify`, or an NNX module.
        level: For example 0.02 for 2%.
        output_axis: The axis of output channels: -1 in Flax and Haiku, 0 in Equinox.
    """
    if not _trees.is_traced(level):
        level = _checks.non_negative("level", level)
    if isinstance(params, nnx.Module):
        params = nnx.to_pure_dict(nnx.state(params, nnx.Param))
    is_variables = isinstance(params, Mapping) and "params" in params

    def scale(path: Any, leaf: Any) -> jax.Array | None:
        if np.ndim(leaf) < 2 or (is_variables and path[0].key != "params"):
            return None
        if not -leaf.ndim <= output_axis < leaf.ndim:
            raise ValueError(f"output_axis={output_axis} is not an axis of shape {leaf.shape}.")
        others = tuple(axis for axis in range(leaf.ndim) if axis != output_axis % leaf.ndim)
        return level * safe_sqrt(jnp.square(widened(leaf)).mean(others, keepdims=True))

    return jax.tree.map_with_path(scale, params)


def safe_sqrt(x: jax.Array) -> jax.Array:
    """The square root, with gradient 0 instead of NaN at 0."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def normal_once(key: jax.Array, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """`jax.random.normal`, kept from being fused into every operation that reads it.

    XLA would run the generator again for each use. Its CPU backend drops optimization barriers
    before it fuses, but it cannot fuse through a loop whose trip count it does not know.
    """
    once = jax.lax.optimization_barrier(jnp.int32(1))
    return jax.lax.fori_loop(
        0, once, lambda *_: jax.random.normal(key, shape, dtype), jnp.zeros(shape, dtype)
    )


def resolve_scales(
    weight_sigma: Any, paths: Sequence[_trees.Path], weights: Sequence[jax.Array]
) -> Scales:
    """Check `weight_sigma`, a number or a tree, and give each weight its level."""
    if weight_sigma is None or isinstance(weight_sigma, str | bool):
        raise TypeError(
            f"weight_sigma must be a number or a tree like params, got {weight_sigma!r}. "
            "Use 0 for no weight noise, or relative_sigma(params, level)."
        )
    given = dict(_trees.with_paths(weight_sigma, keep_none=True))
    unused = {path for path, leaf in given.items() if leaf is not None}
    scales: Scales = []
    for path, weight in zip(paths, weights, strict=True):
        # An entry may stand for a whole subtree.
        owner = next((path[:end] for end in range(len(path) + 1) if path[:end] in given), None)
        if owner is None:
            raise ValueError(
                f"weight_sigma has no entry for {_trees.show(path)}. Shape it like the params "
                "argument, with None for noiseless leaves."
            )
        unused.discard(owner)
        scales.append(_as_scale(given[owner], weight, owner))
    for path in sorted(unused):
        if not path:
            _as_scale(given[path], jnp.zeros(()), path)  # A model without weights.
        elif _trees.is_traced(given[path]) or np.any(given[path]):
            raise ValueError(
                f"weight_sigma asks for noise at {_trees.show(path)}, which is not a trainable "
                "weight. Remove that entry or set it to None."
            )
    return scales


def _as_scale(value: Any, weight: jax.Array, path: _trees.Path) -> Any:
    if value is None or (isinstance(value, numbers.Real) and value == 0):
        return None
    name = f"weight_sigma at {_trees.show(path)}" if path else "weight_sigma"
    scale = (jnp if _trees.is_traced(value) else np).asarray(value, weight.dtype)
    sizes = zip(scale.shape[::-1], weight.shape[::-1], strict=False)
    if scale.ndim > weight.ndim or any(own not in (1, full) for own, full in sizes):
        raise ValueError(
            f"{name} has shape {scale.shape}, which does not broadcast to the weight's "
            f"{weight.shape}."
        )
    if not _trees.is_traced(scale) and not (np.isfinite(scale) & (scale >= 0)).all():
        raise ValueError(f"{name} must be finite and 0 or more, got {scale.min():g}.")
    return scale


class Flat(NamedTuple):
    """The weights with all that get noise in one vector."""

    mean: jax.Array
    scale: jax.Array
    fixed: list[jax.Array | None]


@dataclasses.dataclass(frozen=True)
class WeightNoise:
    """Draws the noise for all leaves at once, which compiles far faster than leaf by leaf."""

    shapes: tuple[tuple[int, ...] | None, ...]  # None for a noiseless leaf

    @classmethod
    def of(cls, weights: Sequence[jax.Array], scales: Scales) -> "WeightNoise":
        """The layout for these weights."""
        pairs = zip(weights, scales, strict=True)
        return cls(tuple(None if scale is None else weight.shape for weight, scale in pairs))

    @property
    def size(self) -> int:
        """How many normals one draw takes."""
        return sum(math.prod(shape) for shape in self.shapes if shape is not None)

    def flatten(self, weights: Sequence[jax.Array], scales: Scales) -> Flat:
        """Gather the noisy weights and their levels."""
        noisy = [(w, s) for w, s in zip(weights, scales, strict=True) if s is not None]
        empty = [jnp.zeros(0, jnp.float32)]
        return Flat(
            jnp.concatenate([w.ravel() for w, _ in noisy] or empty),
            jnp.concatenate([jnp.broadcast_to(s, w.shape).ravel() for w, s in noisy] or empty),
            [w if s is None else None for w, s in zip(weights, scales, strict=True)],
        )

    def draw(self, key: jax.Array, flat: Flat) -> list[jax.Array]:
        """One draw of w + u."""
        vector = flat.mean + flat.scale * normal_once(key, flat.mean.shape, flat.mean.dtype)
        weights, start = [], 0
        for shape, fixed in zip(self.shapes, flat.fixed, strict=True):
            if fixed is not None:
                weights.append(fixed)
            elif shape is not None:
                weights.append(vector[start : start + math.prod(shape)].reshape(shape))
                start += math.prod(shape)
        return weights
