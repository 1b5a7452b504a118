"""Checks of keys and inputs."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _checks, _trees
from smoothjax._types import Inputs, Key
from smoothjax.data import overlap, splits
from smoothjax.models.base import Provenance
from smoothjax.noise import GAUSSIAN, NOISES, Noise, name_of

NEGLIGIBLE = 1e-3  # Rounding must stay under this share of sigma.


def as_key(key: Any) -> Key:
    """One typed PRNG key, from either of JAX's key formats."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and not jnp.issubdtype(dtype, jax.dtypes.prng_key):
        legacy = jax.eval_shape(jax.random.PRNGKey, 0)
        if dtype == legacy.dtype and key.shape == legacy.shape:
            key = jax.random.wrap_key_data(key)
    if dtype is None or not jnp.issubdtype(key.dtype, jax.dtypes.prng_key) or key.shape != ():
        raise TypeError(
            f"key must be one JAX key such as jax.random.key(0), got {key!r}. "
            "rbg keys are not accepted."
        )
    if "rbg" in (name := str(jax.random.key_impl(key))):
        raise ValueError(
            f"Keys of type {name} do not give independent draws under vmap. "
            'Use jax.random.key(seed, impl="threefry2x32").'
        )
    return key


def as_inputs(x: Any, columns: Sequence[str] | None = None) -> Any:
    """A non-empty float batch in the working type. It stays on the host unless it is traced.

    Of a DataFrame, it takes the `columns` that the model names.
    """
    splits.require_one_array(x)
    if columns and hasattr(x, "columns"):
        if lacking := [name for name in columns if name not in x.columns]:
            raise ValueError(f"x lacks the column {lacking[0]}, which the model needs.")
        if text := [name for name in columns if x[name].dtype.kind not in "fiub"]:
            raise TypeError(
                f"The column {text[0]} holds no numbers. Read the table with load_dataset and "
                "pass it to certify_dataset, which keeps text fixed."
            )
        x = x[list(columns)].astype(float)
    array = jnp.asarray(x) if _trees.is_traced(x) else splits.as_array(x)
    if not jnp.issubdtype(array.dtype, jnp.floating):
        raise TypeError(f"x must hold floats, got {array.dtype}. {splits.advice_on_type(array)}")
    if array.ndim < 2:
        raise ValueError(
            f"x needs a batch axis and a feature axis, got shape {array.shape}. "
            "For one input, pass x[None]."
        )
    if array.size == 0:
        raise ValueError(f"x is empty (shape {array.shape}). Pass at least one input.")
    wide = array.dtype.itemsize > 4
    with np.errstate(over="ignore"):
        return array.astype(jax.dtypes.canonicalize_dtype(float) if wide else "float32", copy=False)


def as_feature_scale(scale: Any, fixed: np.ndarray | None = None) -> np.ndarray | None:
    """A checked copy of a `feature_scale`, with 0 where a data set's features are `fixed`."""
    if scale is None and fixed is None:
        return None
    if _trees.is_traced(scale):
        raise TypeError("feature_scale must be plain numbers (static inside jax.jit).")
    scale = np.array(1.0 if scale is None else scale, np.float64)
    if not (np.isfinite(scale) & (scale >= 0)).all():
        raise ValueError(f"feature_scale must be finite and 0 or more, got {scale.min():g}.")
    scale = scale if fixed is None else np.where(fixed, 0, broadcast_scale(scale, fixed.shape))
    if not scale.any():
        raise ValueError("Every feature is fixed, as its scale is 0, so nothing can be certified.")
    return scale


def broadcast_scale(scale: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The scale of each value of one input."""
    try:
        return np.broadcast_to(scale, shape)
    except ValueError:
        raise ValueError(
            f"feature_scale has shape {scale.shape}, which does not broadcast to one input's "
            f"{shape}."
        ) from None


def usable_rows(x: Inputs, sigma: jax.Array, noise: Noise) -> jax.Array:
    """The traced form of `check_values`: which rows pass."""
    if (misfits := noise.misfits(x)) is None:
        misfits = ~jnp.isfinite(x) | ((sigma > 0) & (jnp.spacing(jnp.abs(x)) > NEGLIGIBLE * sigma))
    return ~misfits.any(tuple(range(1, x.ndim)))


def check_values(x: np.ndarray, sigma: Any, noise: Noise = GAUSSIAN) -> None:
    """Refuse inputs that are not finite, or too large for noise of size `sigma` to register.

    `sigma` is one number, or one for each value of an input.
    """
    rows = x.reshape(len(x), -1)
    largest = np.maximum(rows.max(0), -rows.min(0))
    if not np.isfinite(largest).all():
        bad = np.flatnonzero(~np.isfinite(rows).all(1))
        raise ValueError(
            f"x holds NaN or infinite values in {bad.size} of {len(x)} inputs, first in input "
            f"{bad[0]}. Remove or repair them."
        )
    if (misfits := noise.misfits(rows)) is not None:
        if misfits.any():
            row, place = np.unravel_index(misfits.argmax(), misfits.shape)
            raise ValueError(f"Input {row}: {noise.explain_misfit(float(rows[row, place]))}")
        return
    levels = np.broadcast_to(np.ravel(sigma), largest.shape)
    coarse = (levels > 0) & (np.spacing(largest) > NEGLIGIBLE * levels)
    if coarse.any():
        worst = np.where(coarse, largest, -1).argmax()
        advice = " For a table, train and certify with --standardize." if x.ndim == 2 else ""
        raise ValueError(
            f"x reaches {largest[worst]:g}, where {x.dtype} values lie "
            f"{np.spacing(largest[worst]):g} apart, so rounding would swallow noise of "
            f"sigma={levels[worst]:g}. Rescale x or raise sigma.{advice}"
        )


def check_not_fitted(fitted_on: frozenset[str], blocks: Iterable[Inputs]) -> None:
    """Refuse to certify inputs that a model's batch statistics were refitted on."""
    if not fitted_on:
        return
    is_known: list[bool] = []
    for x in blocks:
        if _trees.is_traced(x):
            raise TypeError(
                "An adapted model must check that it was not fitted on its inputs, and jax.jit "
                "hides them. Certify it outside jax.jit."
            )
        is_known += [each in fitted_on for each in overlap.row_hashes(np.asarray(x))]
    if any(is_known):
        raise ValueError(
            f"The model was adapted on {sum(is_known):,} of these inputs, the first of which is "
            f"number {is_known.index(True) + 1:,}. An attack on them would have changed the model "
            "too. Certify other inputs, or adapt on others."
        )


def least_sigma(largest: float) -> float:
    """The smallest input noise that `check_values` accepts for float32 inputs this large."""
    return float(np.spacing(np.float32(largest))) / NEGLIGIBLE * (1 + 1e-6)


def check_shape(provenance: Provenance, shape: tuple[int, ...]) -> None:
    """Refuse inputs of another shape than a saved model's."""
    if tuple(shape) != provenance.input_shape:
        message = (
            f"The model was saved for inputs of shape {provenance.input_shape}, but these have "
            f"shape {tuple(shape)} after the batch axis."
        )
        if provenance.binding:
            raise ValueError(message)
        _checks.warn(message)


def is_far_outside(limits: tuple[float, float], x: np.ndarray) -> bool:
    """Whether `x` passes the limits by more than resizing or an attack would have moved it."""
    slack = (limits[1] - limits[0]) / 3
    return bool(x.min() < limits[0] - slack or x.max() > limits[1] + slack)


def range_mismatch(provenance: Provenance, x: np.ndarray) -> str | None:
    """A message if `x` lies far outside the range that a saved model expects."""
    if provenance.input_range is None or not is_far_outside(provenance.input_range, x):
        return None
    low, high = provenance.input_range
    return (
        f"The model expects inputs in [{low:g}, {high:g}], but these range over "
        f"[{x.min():g}, {x.max():g}]. Scale them to that range; the model normalises by itself."
    )


def check_split(provenance: Provenance | None, split: splits.Split) -> None:
    """Refuse a data set that a saved model cannot have been meant for."""
    if provenance is None or not provenance.binding:
        return
    check_shape(provenance, split.input_shape)
    if split.input_range != provenance.input_range:
        for x in split.blocks(np.arange(len(split))):
            if message := range_mismatch(provenance, x):
                raise ValueError(message)


def warn_of_misuse(
    provenance: Provenance, x: np.ndarray, sigma: float, noise: Noise, denoiser: str | None
) -> None:
    """Warn when a saved model meets inputs or noise unlike those it was trained on."""
    if message := range_mismatch(provenance, x):
        _checks.warn(message)
    if provenance.denoiser not in (None, denoiser):
        _checks.warn(
            f"The model was adapted to the denoiser {provenance.denoiser}, and is now behind "
            f"{denoiser or 'none'}. Certificates stay valid, but are usually best with that one."
        )
    if denoiser and not provenance.denoiser:  # The model no longer meets the noise itself.
        return
    trained, own = provenance.sigma, NOISES.get(provenance.noise, noise)
    if trained and type(own).draw is not type(noise).draw:
        _checks.warn(
            f"The noise is {name_of(noise)}, but the model was trained with {provenance.noise} "
            "noise. Certificates stay valid, but are usually best with the training noise."
        )
    if trained is not None and not trained / 1.5 <= sigma <= trained * 1.5:
        _checks.warn(
            f"sigma={sigma:g}, but the model was trained at sigma={trained:g}. Certificates stay "
            "valid, but are usually best near the training noise."
        )
