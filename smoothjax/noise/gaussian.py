"""Gaussian input noise, and its L2 radii, which are never rounded up."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from smoothjax.noise.base import DOWN, Noise, rates

_REACH = 5.0  # Float32 normals stop at 5.2, so votes cannot tell what lies further out.


def gaussian_radius(
    p_lower: ArrayLike, sigma: ArrayLike, p_upper: ArrayLike | None = None
) -> np.ndarray:
    """L2 radius sigma * Phi^-1(p_lower), or 0 where p_lower <= 1/2.

    With `p_upper`, a bound on every other class, it is sigma/2 * (Phi^-1(p_lower) -
    Phi^-1(p_upper)). Holds under any weight noise that is independent of the input
    (Cohen et al., 2019, Theorem 1). Each quantile counts for at most 5, so no radius passes
    5 sigma: the noise is drawn in float32, which has no tail beyond 5.2 sigma.
    """
    top, other = rates(p_lower, p_upper)
    with np.errstate(invalid="ignore"):
        high, low = (np.clip(special.ndtri(p), -_REACH, _REACH) for p in (top, other))
        half_gap = (high - low) / 2
        return np.where(top > other, np.asarray(sigma, np.float64) * half_gap * DOWN, 0.0)


def kl_radius(p_lower: ArrayLike, sigma: ArrayLike, p_upper: ArrayLike | None = None) -> np.ndarray:
    """The paper's Eq. 63: sigma * sqrt(-2 ln(1 - (sqrt(pA) - sqrt(pB))^2)).

    pB is `p_upper`, by default 1 - p_lower. It never exceeds `gaussian_radius`.
    """
    top, other = rates(p_lower, p_upper)
    with np.errstate(invalid="ignore", divide="ignore"):
        # 1 - gap^2, arranged so that neither end of its range cancels.
        gap = (top - other) / (np.sqrt(top) + np.sqrt(other))
        rest = (1 - top - other) + 2 * np.sqrt(top * other)
        divergence = -np.where(gap < 0.5, np.log1p(-(gap**2)), np.log(rest))
        radius = np.asarray(sigma, np.float64) * np.sqrt(2 * divergence) * DOWN
    return np.where(top > other, np.minimum(radius, gaussian_radius(top, sigma, other)), 0.0)


class GaussianNoise(Noise):
    """v ~ N(0, sigma^2 I)."""

    norm, formulas, reach, spherical = "l2", ("gaussian", "kl"), _REACH, True

    def draw(self, key: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        import jax

        return jax.random.normal(key, shape, dtype)

    def radius(
        self, formula: str, p_lower: ArrayLike, sigma: ArrayLike, p_upper: ArrayLike | None
    ) -> np.ndarray:
        return (kl_radius if formula == "kl" else gaussian_radius)(p_lower, sigma, p_upper)

    def dissent_limit(self, radius: float, sigma: float) -> float:
        return float(special.ndtr(-radius / sigma))


GAUSSIAN = GaussianNoise()
