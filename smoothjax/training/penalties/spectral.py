"""A direct penalty on the layers' spectral norms."""

import jax
import jax.numpy as jnp

from smoothjax._types import Params
from smoothjax.backend.compiling import standard_promotion
from smoothjax.bounds.spectral import unit_matrices
from smoothjax.sampling.weight_noise import safe_sqrt


@standard_promotion
@jax.jit
def spectral_penalty(params: Params) -> jax.Array:
    """The sum of the layers' spectral norms, with convolution kernels flattened to matrices."""
    norms = []
    for w in unit_matrices(params).values():
        w = w if len(w) <= w.shape[1] else w.T
        # The norm is stationary in its singular vector, so that needs no gradient.
        top = jnp.linalg.eigh(jax.lax.stop_gradient(w @ w.T))[1][:, -1]
        norms.append(safe_sqrt(jnp.square(top @ w).sum()))
    return jnp.stack(norms).sum()
