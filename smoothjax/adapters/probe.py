"""Finds models whose logits for one row depend on the rest of the batch.

Noise that a whole batch shares is cancelled by training-mode batch norm. Every vote then
agrees, and every input would get the largest radius.
"""

from typing import Any

import jax
import jax.numpy as jnp

from smoothjax._types import Weights
from smoothjax.adapters.forward import Forward

_ROWS = 4


@jax.jit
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
        ).astype(jnp.float32)
    first, among_strangers, moved = logits[0], logits[1, 0], jnp.roll(logits[2], -1, axis=0)
    size = jnp.where(jnp.isfinite(first), jnp.abs(first), 0).max()
    # At the same position the arithmetic is the same. At another, sums may be ordered
    # differently, which a 16-bit model turns into a visible error. NaN compares as no change.
    changed = (jnp.abs(among_strangers - first[0]) > 1e-5 * size).any()
    return ~(changed | (jnp.abs(moved - first) > 2e-2 * size).any())
