"""Finds models whose logits for one row depend on the rest of the batch.

Noise that a whole batch shares is cancelled by training-mode batch norm. Every vote then
agrees, and every input would get the largest radius.
"""

from typing import Any

import jax
import jax.numpy as jnp

from smoothjax import _logits
from smoothjax._types import Weights
from smoothjax.adapters.forward import Forward
from smoothjax.backend.compiling import model_jit

_ROWS = 4


@model_jit
def rows_are_independent(
    forward: Forward, weights: Weights, state: Any, x: jax.Array, sigma: jax.Array
) -> jax.Array:
    """Whether the logits near the input `x` survive a change of neighbours and of position."""
    noise = jax.random.normal(jax.random.key(0), (2, _ROWS, *x.shape), x.dtype)
    spread = jnp.maximum(sigma, 0.1 * jnp.abs(x).max() + 1e-3).astype(x.dtype)
    rows = x + spread * noise[0]
    strangers = (2 * x + spread * (1 + 3 * noise[1])).at[0].set(rows[0])
    with jax.default_matmul_precision("highest"):
        logits = jax.lax.map(
            lambda batch: forward(weights, state, batch),
            jnp.stack([rows, strangers, jnp.roll(rows, 1, axis=0)]),
        )
    exact = logits.dtype if jnp.issubdtype(logits.dtype, jnp.floating) else jnp.float32
    rounding = 2 * float(jnp.finfo(exact).eps)
    first, among_strangers, moved = logits.astype(jnp.promote_types(exact, jnp.float32))
    # At the same position the arithmetic is the same. At another, sums may be ordered
    # differently, which a 16-bit model turns into a visible error.
    changed = _logits.differ(first, first.at[0].set(among_strangers[0]), 1e-5, rounding)
    return ~(changed | _logits.differ(first, jnp.roll(moved, -1, axis=0), 2e-2, 4 * rounding))
