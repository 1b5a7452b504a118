"""Finds models whose logits for one row depend on the rest of the batch.

Noise that a whole batch shares is cancelled by training-mode batch norm. Every vote then
agrees, and every input would get the largest radius.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _logits
from smoothjax._types import Weights
from smoothjax.adapters.forward import Forward, output_shape
from smoothjax.adapters.host import BlackBox
from smoothjax.backend.compiling import model_jit

MIXES_ROWS = (
    "The logits of one input change with the other rows of its batch, or with its position there, "
    "so no certificate would hold."
)
_ROWS = 4
# At the same position the arithmetic is the same. At another, sums may be ordered differently,
# which a 16-bit model turns into a visible error.
_IN_PLACE, _MOVED = 1e-5, 2e-2


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Probed:
    forward: Forward
    are_values: bool


def rows_are_independent(
    forward: Forward, are_values: bool, weights: Weights, state: Any, x: Any, sigma: Any
) -> jax.Array:
    """Whether the outputs near the one input `x` survive a change of neighbours and of position."""
    # Compiling JAX's generator would take longer than all the rest.
    noise = np.random.default_rng(0).standard_normal((2, _ROWS, *x.shape)).astype(x.dtype)
    return _rows_are_independent(_Probed(forward, are_values), weights, state, x, sigma, noise)


@model_jit
def _rows_are_independent(
    probed: _Probed, weights: Weights, state: Any, x: jax.Array, sigma: jax.Array, noise: Any
) -> jax.Array:
    spread = jnp.maximum(sigma, 0.1 * jnp.abs(x).max() + 1e-3).astype(x.dtype)
    rows = x + spread * noise[0]
    strangers = (2 * x + spread * (1 + 3 * noise[1])).at[0].set(rows[0])
    with jax.default_matmul_precision("highest"):
        logits = jax.lax.map(
            lambda batch: probed.forward(weights, state, batch),
            jnp.stack([rows, strangers, jnp.roll(rows, 1, axis=0)]),
        )
    exact = logits.dtype if jnp.issubdtype(logits.dtype, jnp.floating) else jnp.float32
    rounding = 2 * float(jnp.finfo(exact).eps)
    first, among_strangers, moved = logits.astype(jnp.promote_types(exact, jnp.float32))

    def differ(found: jax.Array, tolerance: float, rounding: float) -> jax.Array:
        pair = (_logits.as_rows(outputs, probed.are_values) for outputs in (first, found))
        return _logits.differ(next(pair), next(pair), tolerance, rounding)

    changed = differ(first.at[0].set(among_strangers[0]), _IN_PLACE, rounding)
    return ~(changed | differ(jnp.roll(moved, -1, axis=0), _MOVED, 4 * rounding))


def on_host(box: BlackBox, are_values: bool, x: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """Refuse a black box that is not repeatable, mixes rows or changes its output's shape.

    It is tried near the inputs `x`, and its outputs there are returned. A class number changes
    only near a boundary, so small inputs get many rows.
    """
    rng, kept = np.random.default_rng(0), int(np.clip(2**15 // x[0].size, 1, 256))
    rows = near(x, sigma, 2 * kept, rng)
    strangers = np.concatenate([rows[:kept], near(x[:1], 4 * sigma, kept, rng)])
    strangers[kept:] += 4 * sigma.astype(x.dtype)
    first = first_call(box, rows.copy())
    shape = output_shape(first, len(rows))

    def differ(found: np.ndarray, tolerance: float) -> bool:
        if first.dtype.kind != "f":  # Rounding may move a row that lies on a boundary.
            return bool(np.mean(found != first) > (0 if tolerance == _IN_PLACE else 0.005))
        expected, found = (_logits.as_rows(z.astype(float), are_values) for z in (first, found))
        return bool(_logits.differ(expected, found, tolerance, 8 * box.rounding(first)))

    if differ(np.concatenate([box.checked(strangers, shape)[:kept], first[kept:]]), _IN_PLACE):
        if differ(box.checked(rows.copy(), shape), _IN_PLACE):
            raise ValueError(
                "The model is not repeatable: two calls on the same batch gave different outputs. "
                "Remove any randomness or state of its own, such as dropout."
            )
        raise ValueError(MIXES_ROWS)
    if differ(box.checked(np.concatenate([rows[-1:], rows]), shape)[1:], _MOVED):
        raise ValueError(f"{MIXES_ROWS} Or else the model is not repeatable.")
    return first


def first_call(box: BlackBox, x: np.ndarray) -> np.ndarray:
    """A copy of the outputs, or an error that says what the model was given."""
    try:
        return box(x).copy()
    except Exception as error:
        raise ValueError(
            f"The model fails on a batch of shape {x.shape}, with {type(error).__name__}: {error}"
        ) from error


def near(x: np.ndarray, sigma: np.ndarray, count: int, rng: Any) -> np.ndarray:
    """`count` noisy copies of inputs that are spread over `x`. Fixed features stay as they are."""
    chosen = x[np.arange(count) * len(x) // count]
    return (chosen + sigma * rng.standard_normal(chosen.shape)).astype(x.dtype)
