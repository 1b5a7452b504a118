"""Weight noise: its level for each leaf, and drawing it."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _checks, _trees, adapters
from smoothjax._types import Key, Model, Params, Scales, Weights, WeightSigma
from smoothjax.adapters.classifier import widened
from smoothjax.backend.compiling import standard_promotion
from smoothjax.backend.cpu_rewrites import generated_once
from smoothjax.noise.levels import Level, parse_level


@standard_promotion
def relative_sigma(params: Params, level: float, output_axis: int | None = None) -> WeightSigma:
    """A `weight_sigma` tree: `level` times the RMS weight of each output channel.

    ReLU networks are scale-invariant and absolute noise is not, so one number for all layers
    can mean nothing. Vectors (biases, batch norm) get no noise, and neither do linen
    collections other than "params".

    Args:
        params: The `params` argument of `certify`, or an NNX or Equinox module.
        level: For example 0.02 for 2%.
        output_axis: The axis of output channels. By default it is each framework's own: 0 in
            Equinox's layers, and -1 in Flax, Haiku and any other tree.

    Example:
        >>> import numpy as np, smoothjax as sj
        >>> sj.relative_sigma({"kernel": np.full((3, 2), 4.0), "bias": np.ones(2)}, 0.25)
        {'bias': None, 'kernel': Array([[1., 1.]], dtype=float32)}
    """
    if not _trees.is_traced(level):
        level = _checks.non_negative("level", level)
    weights = adapters.weights_of(params)
    is_variables = isinstance(weights, Mapping) and "params" in weights
    scales: Scales = []
    for (path, leaf), own in zip(
        _trees.with_paths(weights), adapters.output_axes(weights), strict=True
    ):
        axis = own if output_axis is None else output_axis
        if is_vector(path, leaf, own if output_axis is None else -1) or (
            is_variables and path[0] != "params"
        ):
            scales.append(None)
            continue
        if not -leaf.ndim <= axis < leaf.ndim:
            raise ValueError(f"output_axis={axis} is not an axis of shape {leaf.shape}.")
        others = tuple(other for other in range(leaf.ndim) if other != axis % leaf.ndim)
        scales.append(level * safe_sqrt(jnp.square(widened(leaf)).mean(others, keepdims=True)))
    if all(scale is None for scale in scales) and (_trees.is_traced(level) or level):
        warn_of_unused_level()
    return 0.0 if weights is None else jax.tree.unflatten(jax.tree.structure(weights), scales)


def is_vector(path: _trees.Path, leaf: Any, output_axis: int) -> bool:
    """Whether a weight is a bias or a gain. Equinox keeps a convolution's as (channels, 1, 1)."""
    return np.ndim(leaf) < 2 or (output_axis == 0 and path[-1] == "bias")


def level_to_sigma(level: Level, model: Model, params: Params) -> WeightSigma:
    """The `weight_sigma` argument that `level` stands for, given `certify`'s other two."""
    if not isinstance(level, str):
        return level
    weights = adapters.adapt(model, params).noisy
    return relative_sigma(weights, float(level[:-1]) / 100)


def scales_for(weight_sigma: WeightSigma, classifier: adapters.Classifier) -> Scales:
    """Each weight's level, given `certify`'s argument."""
    if isinstance(weight_sigma, str):
        weight_sigma = parse_level(weight_sigma)
    if not classifier.shows_weights and (
        isinstance(weight_sigma, str) or any(map(np.any, jax.tree.leaves(weight_sigma)))
    ):
        raise ValueError(
            "The model is a black box, which shows no weights, so it cannot have weight noise. "
            "Leave weight_sigma at 0."
        )
    if isinstance(weight_sigma, str):
        weight_sigma = relative_sigma(classifier.noisy, float(weight_sigma[:-1]) / 100)
    return resolve_scales(weight_sigma, classifier.paths, classifier.weights)


def safe_sqrt(x: jax.Array) -> jax.Array:
    """The square root, with gradient 0 instead of NaN at 0."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def resolve_scales(
    weight_sigma: WeightSigma, paths: Sequence[_trees.Path], weights: Sequence[jax.Array]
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
            level = _as_scale(given[path], jnp.zeros(()), path)
            if level is not None and (_trees.is_traced(level) or level):
                warn_of_unused_level()
        elif _trees.is_traced(given[path]) or np.any(given[path]):
            raise ValueError(
                f"weight_sigma asks for noise at {_trees.show(path)}, which is not a trainable "
                "weight. Remove that entry or set it to None."
            )
    return scales


def warn_of_unused_level() -> None:
    """Say that weight noise was asked for, and that none is drawn."""
    _checks.warn(
        "weight_sigma is not 0, but nothing gets the noise: params holds no weights that it "
        "applies to. The results are those of input noise alone. Pass the weights as params "
        "instead of closing over them, or set weight_sigma=0."
    )


def _as_scale(value: Any, weight: jax.Array, path: _trees.Path) -> Any:
    if value is None or (isinstance(value, numbers.Real) and value == 0):
        return None
    name = f"weight_sigma at {_trees.show(path)}" if path else "weight_sigma"
    scale = (jnp if _trees.is_traced(value) else np).array(value, weight.dtype)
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

    def draw(self, key: Key, flat: Flat) -> Weights:
        """One draw of w + u."""
        normals = generated_once(lambda: jax.random.normal(key, flat.mean.shape, flat.mean.dtype))
        return self.perturbed(flat, normals)

    def perturbed(self, flat: Flat, normals: jax.Array) -> Weights:
        """w + u for these normals. Any further axes of theirs follow each noisy weight's own."""
        more = normals.shape[1:]
        mean, scale = (array.reshape(self.size, *(1 for _ in more)) for array in flat[:2])
        vector = mean + scale * normals.astype(mean.dtype)
        weights, start = [], 0
        for shape, fixed in zip(self.shapes, flat.fixed, strict=True):
            if fixed is not None:
                weights.append(fixed)
            elif shape is not None:
                weights.append(vector[start : start + math.prod(shape)].reshape(shape + more))
                start += math.prod(shape)
        return weights
