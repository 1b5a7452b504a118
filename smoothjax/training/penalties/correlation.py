"""The paper's regularizer: the correlation between the linearised network's logits."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from smoothjax import _checks
from smoothjax._types import Key, Model, Params, Variables
from smoothjax.backend.compiling import standard_promotion
from smoothjax.models import registry
from smoothjax.models.linear import linearize, whole_matrix

_ROWS_A_STEP = 16


def cosine_matrix(rows: jax.Array) -> jax.Array:
    """The cosines between the rows of a matrix; 0 for a row of zeros."""
    # A fresh ResNet-110 has entries near 1e16, whose squares would overflow.
    largest = jax.lax.stop_gradient(jnp.abs(rows).max(1, keepdims=True))
    rows = rows / jnp.where(largest > 0, largest, 1)
    squared = jnp.square(rows).sum(1, keepdims=True)
    unit = rows * jax.lax.rsqrt(jnp.where(largest > 0, squared, 1))
    return jnp.matmul(unit, unit.T, precision="highest")


@standard_promotion
def correlation_penalty(
    model: Model,
    params: Params,
    input_shape: Sequence[int],
    *,
    rows: int | None = None,
    key: jax.Array | None = None,
) -> jax.Array:
    """||R||_{1,1} of the paper's Eq. 12. Differentiable, and usable inside `jax.jit`.

    R is the correlation matrix of the linearised network's logits under spherical input noise.
    By Eq. 11 it holds the cosines between the rows of the whole matrix W, so nothing is sampled.
    The result lies between the number of classes and its square.

    Args:
        model: One of ours, a linen module that takes `linear=True`, or the linearised network
            itself as a function `(params, x) -> logits`.
        input_shape: One input's shape, without the batch axis.
        rows: Use only this many classes, drawn with `key`.
    """
    shape = tuple(_checks.whole("input_shape", size) for size in input_shape)
    # A user's model may close over arrays that change, so only ours are cached.
    compute = _compiled_correlation if registry.describe(model) else _correlation
    return compute(model, params, shape, rows, key)


def _correlation(
    model: Model, params: Any, shape: tuple[int, ...], rows: int | None, key: jax.Array | None
) -> jax.Array:
    return jnp.abs(cosine_matrix(whole_matrix(model, params, shape, rows, key))).sum()


_compiled_correlation = jax.jit(_correlation, static_argnums=(0, 2, 3))


def of_a_step(
    model: Model, variables: Variables, input_shape: tuple[int, ...], key: Key, mean: bool
) -> jax.Array:
    """The sum or the mean of |R| over a few classes, for the model in training."""
    linear = linearize(model, functions_are_linear=False)
    cosines = cosine_matrix(whole_matrix(linear, variables, input_shape, _ROWS_A_STEP, key))
    return jnp.abs(cosines).mean() if mean else jnp.abs(cosines).sum()
