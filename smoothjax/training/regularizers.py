"""Penalties on the weights that aim at their spectral norms (section 4 of the paper)."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from smoothjax import _checks
from smoothjax.models import registry
from smoothjax.models.linear import whole_matrix
from smoothjax.smoothing.noise import safe_sqrt

_ROWS_A_STEP = 16


def cosine_matrix(rows: jax.Array) -> jax.Array:
    """The cosines between the rows of a matrix; 0 for a row of zeros."""
    # A fresh ResNet-110 has entries near 1e16, whose squares would overflow.
    largest = jax.lax.stop_gradient(jnp.abs(rows).max(1, keepdims=True))
    rows = rows / jnp.where(largest > 0, largest, 1)
    squared = jnp.square(rows).sum(1, keepdims=True)
    unit = rows * jax.lax.rsqrt(jnp.where(largest > 0, squared, 1))
    return jnp.matmul(unit, unit.T, precision="highest")


def correlation_penalty(
    model: Any,
    params: Any,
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
    compute = _compiled_correlation if registry.is_builtin(model) else _correlation
    return compute(model, params, shape, rows, key)


def _correlation(
    model: Any, params: Any, shape: tuple[int, ...], rows: int | None, key: jax.Array | None
) -> jax.Array:
    return jnp.abs(cosine_matrix(whole_matrix(model, params, shape, rows, key))).sum()


_compiled_correlation = jax.jit(_correlation, static_argnums=(0, 2, 3))


def _matrices(params: Any) -> list[jax.Array]:
    """Every kernel as (output units, inputs)."""
    weights = params.get("params", params) if hasattr(params, "get") else params
    kernels = [w.reshape(-1, w.shape[-1]).T for w in jax.tree.leaves(weights) if w.ndim > 1]
    if not kernels:
        raise ValueError("params holds no weight matrices to regularize.")
    return kernels


@jax.jit
def cosine_penalty(params: Any) -> jax.Array:
    """The correlation term of Eq. 10: each layer's mean |cosine| between its units, summed."""
    return jnp.stack([jnp.abs(cosine_matrix(w)).mean() for w in _matrices(params)]).sum()


@jax.jit
def spectral_penalty(params: Any) -> jax.Array:
    """The sum of the layers' spectral norms, with convolution kernels flattened to matrices."""
    norms = []
    for w in _matrices(params):
        w = w if len(w) <= w.shape[1] else w.T
        # The norm is stationary in its singular vector, so that needs no gradient.
        top = jnp.linalg.eigh(jax.lax.stop_gradient(w @ w.T))[1][:, -1]
        norms.append(safe_sqrt(jnp.square(top @ w).sum()))
    return jnp.stack(norms).sum()


class Penalty(NamedTuple):
    """A regularizer as the training loop takes it.

    Attributes:
        function: `(model, variables, input_shape, key) -> scalar`.
        weight: Its factor in the loss, on the steps where it applies.
        every: It applies on every this many steps, or on each epoch's first with "epoch".
    """

    function: Callable[[Any, Any, tuple[int, ...], jax.Array], jax.Array]
    weight: float
    every: int | str = 1


def _whole_network(
    model: Any, variables: Any, input_shape: tuple[int, ...], key: jax.Array, mean: bool
) -> jax.Array:
    cosines = cosine_matrix(whole_matrix(model, variables, input_shape, _ROWS_A_STEP, key))
    return jnp.abs(cosines).mean() if mean else jnp.abs(cosines).sum()


PENALTIES: dict[str, Callable[[Any, Any, tuple[int, ...], jax.Array], jax.Array]] = {
    "correlation": functools.partial(_whole_network, mean=True),
    "correlation_sum": functools.partial(_whole_network, mean=False),
    "cosine": lambda model, variables, shape, key: cosine_penalty(variables),
    "spectral": lambda model, variables, shape, key: spectral_penalty(variables),
}
