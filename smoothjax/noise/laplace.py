"""Laplace input noise, and its L1 radius (Teng et al., 2019; Yang et al., 2020)."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smoothjax.noise.base import DOWN, Noise, rates

_SCALE = math.sqrt(0.5)
_REACH = 9.0  # Float32 draws stop near 11, so votes cannot tell what lies further out.


def _quantile(p: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        distance = -_SCALE * np.log(2 * np.minimum(p, 1 - p))
    return np.sign(p - 0.5) * np.minimum(distance, _REACH)


class LaplaceNoise(Noise):
    """Laplace with scale b = sigma / sqrt(2). The radius is -b ln(2 (1 - p)), and at most 9 sigma.

    With a bound on the runner-up, it is half the distance between the two rates' quantiles.
    """

    norm, reach = "l1", _REACH

    def draw(self, key: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        import jax

        return _SCALE * jax.random.laplace(key, shape, dtype)

    def radius(
        self, formula: str, p_lower: ArrayLike, sigma: ArrayLike, p_upper: ArrayLike | None
    ) -> np.ndarray:
        top, other = rates(p_lower, p_upper)
        half_gap = np.maximum(_quantile(top) - _quantile(other), 0) / 2
        return np.asarray(sigma, np.float64) * half_gap * DOWN

    def dissent_limit(self, radius: float, sigma: float) -> float:
        return math.exp(-radius / (_SCALE * sigma)) / 2
