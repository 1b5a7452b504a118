"""The layer that meets the input, which needs only (x + v)W and |x + v|^2 of it.

With h = a⊙x + c and e = a⊙v, the product is hW + eW and the squared length |h|^2 + 2 h·e + |e|^2.
Only h·e takes work for each pair of an input and a draw.

Where a is one number, e is spherical, and need not be drawn whole. With W = QR, Q of shape (d, k),
p = Q'h and rho = |h - Qp|, it splits into s g inside the span of Q, s xi along h - Qp, and a
remainder of squared length s^2 c, where s = a sigma:

    eW = s gR,    |h + e|^2 = |p + s g|^2 + (rho + s xi)^2 + s^2 c,

with g ~ N(0, I_k), xi ~ N(0, 1) and c ~ chi^2(d - k - 1). A vote of the paper's MLP then takes 140
random numbers instead of 28,346.

The shortcut rounds h and hW before it adds the noise, where the model rounds afterwards. That moves
the input a little, so it declines any input for which the move could reach a thousandth of sigma.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from smoothjax._types import Inputs
from smoothjax.backend.policy import Policy
from smoothjax.inputs import NEGLIGIBLE

# A product that meets x before its noise must not round it, whatever precision the user allows:
# two inputs would then be further apart for the model than they are.
exact = functools.partial(jnp.matmul, precision="highest")
# One input -> the layer's input vector
Affine = Callable[[Inputs], jax.Array]
# One input -> each array that is rounded on the way to that vector
Roundings = Callable[[Inputs], list[jax.Array]]


class Entry(NamedTuple):
    """What all inputs and draws share."""

    kernel: jax.Array  # (units, inputs)
    spread: jax.Array  # a sigma, as a column
    basis: jax.Array | None  # Q, or None where e is drawn whole
    mixing: jax.Array  # maps the drawn part of e to the units
    least_noise: jax.Array  # see `_least_noise`

    @classmethod
    def of(
        cls, kernel: jax.Array, affine: Affine, sigma: jax.Array, uniform: bool, policy: Policy
    ) -> "Entry":
        """Given `sigma` in the shape of one input."""
        _, spread = jax.jvp(affine, (jnp.zeros_like(sigma),), (sigma,))
        least_noise = _least_noise(kernel, spread)
        if not uniform or kernel.shape[1] <= len(kernel) + 1:
            return cls(kernel, spread[:, None], None, kernel, least_noise)
        basis, triangle = policy.qr(kernel.T)
        mixing = jnp.pad(triangle.T, ((0, 0), (0, 1)))
        return cls(kernel, spread[:1, None], basis, mixing, least_noise)

    @property
    def normals(self) -> int:
        """How many normals a draw takes."""
        return self.mixing.shape[1]

    @property
    def unseen(self) -> int:
        """How many dimensions of e show only in its length."""
        return self.kernel.shape[1] - self.normals

    def rounds_visibly(
        self, affine: Affine, roundings: Roundings, x: Inputs, sigma: jax.Array
    ) -> jax.Array:
        """Whether the shortcut's rounding is not far below the noise, for a batch of one input."""
        h = affine(x)
        error = _rounding(h) * math.sqrt(h.size) * jnp.linalg.norm(h) / self.least_noise
        values, noises = jax.jvp(roundings, (x,), (jnp.broadcast_to(sigma, x.shape),))
        for value, noise in zip(values, noises, strict=True):
            in_sigmas = jnp.where(noise == 0, 0, value / noise)
            error += _rounding(value) * jnp.linalg.norm(in_sigmas.ravel())
        return sigma.any() & ~(error <= NEGLIGIBLE)  # An overflow gives NaN, which is visible too.

    def of_inputs(self, affine: Affine, x: Inputs) -> tuple[jax.Array, jax.Array]:
        """hW for each row, and h in the coordinates that are drawn."""
        h = point = jax.vmap(affine)(x[:, None])
        if self.basis is not None:
            inside = exact(h, self.basis)
            rho = jnp.linalg.norm(h - exact(inside, self.basis.T), axis=1)
            point = jnp.concatenate([inside, rho[:, None]], 1)
        return exact(h, self.kernel.T), point

    def of_draws(
        self, point: jax.Array, normals: jax.Array, remainder: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """eW as (units, draws), and |h + e|^2 as (inputs, draws)."""
        e = self.spread * normals
        own = exact(self.mixing, e), jnp.square(e).sum(0) + self.spread[0] ** 2 * remainder
        shift, e_squared = jax.lax.optimization_barrier(own)
        h_squared = jnp.square(point).sum(1, keepdims=True)
        return shift, jnp.maximum(h_squared + 2 * exact(point, e) + e_squared[None], 0)


def _rounding(array: jax.Array) -> float:
    """The largest relative error of rounding to the array's type."""
    return float(jnp.finfo(array.dtype).eps) / 2


def _least_noise(kernel: jax.Array, spread: jax.Array) -> jax.Array:
    """The least noise on a unit, or on the difference of two, relative to their weights' length.

    Rounding grows with the weights, while a vote may hang on a small difference between two units.
    """
    kernel = jnp.pad(kernel, ((0, 1), (0, 0)))  # Against a unit of zeros, a unit counts alone.
    noise, places = kernel * spread, jnp.arange(len(kernel))
    variances, lengths = jnp.square(noise).sum(1), jnp.square(kernel).sum(1)
    is_used = (kernel != 0).any(1)

    def against_others(unit: jax.Array) -> jax.Array:
        total = variances[unit] + variances
        # A difference under a millionth of the total is lost in this sum, and counts as none.
        variance = jnp.maximum((1 - 1e-6) * total - 2 * exact(noise, noise[unit]), 0)
        relative = jnp.nan_to_num(variance / (lengths[unit] + lengths), nan=0, posinf=0)
        return relative.min(where=(places != unit) & is_used[unit], initial=jnp.inf)

    return jnp.sqrt(jax.lax.map(against_others, places, batch_size=256).min())
