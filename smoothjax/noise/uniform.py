"""Uniform input noise, and its L1 radius (Lee et al., 2019; Yang et al., 2020)."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smoothjax.noise.base import DOWN, Noise, rates

_HALF_WIDTH = math.sqrt(3)


class UniformNoise(Noise):
    """Uniform on [-b, b], with b = sqrt(3) sigma. The radius is 2b (p - 1/2), or b (pA - pB)."""

    norm, reach = "l1", _HALF_WIDTH

    def draw(self, key: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        import jax

        return jax.random.uniform(key, shape, dtype, -_HALF_WIDTH, _HALF_WIDTH)

    def radius(
        self, formula: str, p_lower: ArrayLike, sigma: ArrayLike, p_upper: ArrayLike | None
    ) -> np.ndarray:
        top, other = rates(p_lower, p_upper)
        return _HALF_WIDTH * np.asarray(sigma, np.float64) * np.maximum(top - other, 0) * DOWN

    def dissent_limit(self, radius: float, sigma: float) -> float:
        return (1 - radius / (_HALF_WIDTH * sigma)) / 2
