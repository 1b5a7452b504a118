"""The layer that meets the input, which needs only (x + v)W and |x + v|^2 of it.

With h = a⊙x + c and e = a⊙v, the product is hW + eW and the squared length |h|^2 + 2 h·e + |e|^2.
Only h·e takes work for each pair of an input and a draw.

Where a is one number, e is spherical, and need not be drawn whole. With W = QR, Q of shape (d, k),
p = Q'h and rho = |h - Qp|, it splits into s g inside the span of Q, s xi along h - Qp, and a
remainder of squared length s^2 c, where s = a sigma:

    eW = s gR,    |h + e|^2 = |p + s g|^2 + (rho + s xi)^2 + s^2 c,

with g ~ N(0, I_k), xi ~ N(0, 1) and c ~ chi^2(d - k - 1). A vote of the paper's MLP then takes 140
random numbers instead of 28,346.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from smoothjax._types import Inputs
from smoothjax.backend.policy import Policy

# A product that meets x before its noise must not round it, whatever precision the user allows:
# two inputs would then be further apart for the model than they are.
exact = functools.partial(jnp.matmul, precision="highest")
# One input -> the layer's input vector
Affine = Callable[[Inputs], jax.Array]


class Entry(NamedTuple):
    """What all inputs and draws share."""

    kernel: jax.Array  # (units, inputs)
    offset: jax.Array  # c
    spread: jax.Array  # a sigma, as a column
    basis: jax.Array | None  # Q, or None where e is drawn whole
    mixing: jax.Array  # maps the drawn part of e to the units

    @classmethod
    def of(
        cls, kernel: jax.Array, affine: Affine, sigma: jax.Array, uniform: bool, policy: Policy
    ) -> "Entry":
        """Given `sigma` in the shape of one input."""
        offset, spread = jax.jvp(affine, (jnp.zeros_like(sigma),), (sigma,))
        if not uniform or kernel.shape[1] <= len(kernel) + 1:
            return cls(kernel, offset, spread[:, None], None, kernel)
        basis, triangle = policy.qr(kernel.T)
        return cls(kernel, offset, spread[:1, None], basis, jnp.pad(triangle.T, ((0, 0), (0, 1))))

    @property
    def normals(self) -> int:
        """How many normals a draw takes."""
        return self.mixing.shape[1]

    @property
    def unseen(self) -> int:
        """How many dimensions of e show only in its length."""
        return self.kernel.shape[1] - self.normals

    def of_inputs(self, affine: Affine, x: Inputs) -> tuple[jax.Array, jax.Array]:
        """(a⊙x)W for each row, and h in the coordinates that are drawn.

        c is left out of the first, because adding it would round x before the noise is added.
        """
        scaled = jax.vmap(lambda row: jax.jvp(affine, (jnp.zeros_like(row),), (row,))[1])(
            x[:, None]
        )
        point = scaled + self.offset
        if self.basis is not None:
            inside = exact(point, self.basis)
            rho = jnp.linalg.norm(point - exact(inside, self.basis.T), axis=1)
            point = jnp.concatenate([inside, rho[:, None]], 1)
        return exact(scaled, self.kernel.T), point

    def of_draws(
        self, point: jax.Array, normals: jax.Array, remainder: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """eW as (units, draws), and |h + e|^2 as (inputs, draws)."""
        e = self.spread * normals
        own = exact(self.mixing, e), jnp.square(e).sum(0) + self.spread[0] ** 2 * remainder
        shift, e_squared = jax.lax.optimization_barrier(own)
        h_squared = jnp.square(point).sum(1, keepdims=True)
        return shift, jnp.maximum(h_squared + 2 * exact(point, e) + e_squared[None], 0)
