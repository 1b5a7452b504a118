"""The rounded Gaussian on the 8-bit grid: noise that is sound in floating point.

It follows Voráček and Hein (2023). Put "round to the grid k/255, and clip to [-c, c + 1]" in front
of the model. The Gaussian radius holds for that model, and on the grid its input noise is an
integer J with P(J <= j) = Phi((j + 1/2) / (255 sigma)). J is looked up from 64 random bits, and
added as an integer, so no rounding can tell the model what was pixel and what was noise.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from smoothjax.noise.gaussian import GaussianNoise

LEVELS = 255
MAX_SIGMA = 10
_SLACK = 1e-3  # of a level: float32 holds k/255 to 2e-5 of one
_VOID = -(2**30)


class Table(NamedTuple):
    """`thresholds` in 32-bit halves, padded to one fewer than a power of two."""

    high: np.ndarray
    low: np.ndarray
    margin: np.ndarray  # 255 c


def margin(sigma: float) -> int:
    """How many levels the model may see on either side of [0, 1]."""
    return LEVELS * max(1, int(6 * sigma))


@functools.lru_cache(maxsize=16)
def thresholds(sigma: float) -> tuple[int, ...]:
    """floor(2^64 P(J <= j)) for j from -L to L - 1. Past L = margin + 255, every sum is clipped."""
    import mpmath

    arithmetic, below = mpmath.mp.clone(), [0] * (margin(sigma) + LEVELS)
    arithmetic.prec = 256
    for j in range(len(below) if sigma else 0):
        tail = arithmetic.ncdf(-(j + 0.5) / (LEVELS * arithmetic.mpf(sigma)))
        below[j] = int(arithmetic.floor(arithmetic.ldexp(tail, 64)))
        if not below[j]:
            break
    return (*below[::-1], *(2**64 - 1 - threshold for threshold in below))


def look_up(high: Any, low: Any, table: Table) -> Any:
    """J for the 64-bit numbers with these halves. One that equals a threshold cannot tell."""
    import jax.numpy as jnp

    highs, lows, passed = (
        jnp.asarray(table.high),
        jnp.asarray(table.low),
        jnp.zeros(high.shape, "int32"),
    )
    for power in reversed(range(len(highs).bit_length())):
        at = passed + (1 << power) - 1
        above = (high > highs[at]) | ((high == highs[at]) & (low > lows[at]))
        passed += jnp.where(above, jnp.int32(1 << power), jnp.int32(0))
    tied = (high == highs[passed]) & (low == lows[passed])
    return jnp.where(tied, _VOID, passed - table.margin - LEVELS)


class DiscreteNoise(GaussianNoise):
    """For inputs and attacks on the grid k/255 in [0, 1]. Training adds the plain Gaussian."""

    formulas, spherical, additive = ("gaussian",), False, False  # type: ignore[assignment]

    def table(self, sigma: Any) -> Table:
        if not isinstance(sigma, float):
            raise TypeError('noise="discrete" builds a table for sigma, which cannot be traced.')
        if sigma > MAX_SIGMA:
            raise ValueError(
                f'noise="discrete" takes a sigma of at most {MAX_SIGMA}, got {sigma:g}. It is in '
                "the units of pixels in [0, 1]."
            )
        exact = np.array(thresholds(sigma), np.uint64)
        padded = np.full(2 ** len(exact).bit_length() - 1, 2**64 - 1, np.uint64)
        padded[: len(exact)] = exact
        high, low = (padded >> np.uint64(32)).astype(np.uint32), padded.astype(np.uint32)
        return Table(high, low, np.array(margin(sigma), np.int32))

    def sample(self, key: Any, shape: tuple[int, ...], sigma: Any, table: Table) -> Any:
        import jax

        high, low = jax.random.bits(key, (2, *shape), "uint32")
        return look_up(high, low, table)

    def perturb(self, x: Any, v: Any, table: Table) -> Any:
        levels = (x * LEVELS).round().astype("int32") + v
        return levels.clip(-table.margin, table.margin + LEVELS).astype(x.dtype) / LEVELS

    def voids(self, v: Any) -> Any:
        return v == _VOID

    def misfits(self, x: Any) -> Any:
        levels = x * LEVELS
        return ~(abs(levels - levels.round().clip(0, LEVELS)) <= _SLACK)

    def explain_misfit(self, value: float) -> str:
        return (
            f'noise="discrete" needs inputs on the 8-bit grid k/255 in [0, 1], and {value:.7g} is '
            "not. Scale images to [0, 1] and pass np.round(255 * x) / 255, which the certificate "
            'is then about, or use noise="gaussian".'
        )
