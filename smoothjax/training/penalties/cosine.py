"""A penalty on the cosines between each layer's units."""

import jax
import jax.numpy as jnp

from smoothjax._types import Params
from smoothjax.backend.compiling import standard_promotion
from smoothjax.bounds.spectral import unit_matrices
from smoothjax.training.penalties.correlation import cosine_matrix


@standard_promotion
@jax.jit
def cosine_penalty(params: Params) -> jax.Array:
    """The correlation term of Eq. 10: each layer's mean |cosine| between its units, summed."""
    layers = unit_matrices(params).values()
    return jnp.stack([jnp.abs(cosine_matrix(w)).mean() for w in layers]).sum()
