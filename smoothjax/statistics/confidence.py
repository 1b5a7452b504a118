"""Exact binomial confidence bounds, in float64 and rounded toward the safe side."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from smoothjax import _checks

# Far above the error of SciPy's beta functions, and far below anything that shows in a radius.
ALPHA_MARGIN = 1 - 1e-10
_ULPS = 4 * np.finfo(np.float64).eps


def _as_counts(count: ArrayLike, n: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    k, total = np.broadcast_arrays(np.asarray(count, np.float64), np.asarray(n, np.float64))
    if not ((k >= 0) & (k <= total)).all():
        raise ValueError(f"Counts must lie between 0 and n; got counts {k} for n={total}.")
    return k, total


def lower_bound(count: ArrayLike, n: ArrayLike, alpha: float) -> np.ndarray:
    """Clopper-Pearson: above the true rate with probability at most `alpha`."""
    k, total = _as_counts(count, n)
    level = _checks.probability("alpha", alpha) * ALPHA_MARGIN
    bound = special.betaincinv(np.maximum(k, 1), total - k + 1, level)
    return np.where(k == 0, 0.0, bound * (1 - _ULPS))


def upper_bound(count: ArrayLike, n: ArrayLike, alpha: float) -> np.ndarray:
    """Clopper-Pearson: below the true rate with probability at most `alpha`."""
    k, total = _as_counts(count, n)
    level = _checks.probability("alpha", alpha) * ALPHA_MARGIN
    bound = special.betainccinv(k + 1, np.maximum(total - k, 1), level)
    return np.where(k == total, 1.0, np.minimum(bound * (1 + _ULPS), 1.0))


def is_majority(top: ArrayLike, second: ArrayLike, alpha: float) -> np.ndarray:
    """Whether a two-sided binomial test at level `alpha` tells the two counts apart."""
    top, second = np.asarray(top, np.float64), np.asarray(second, np.float64)
    tail = special.betainc(np.maximum(top, 1), second + 1, 0.5)
    return (top > second) & (2 * tail <= alpha * ALPHA_MARGIN)


def require_enough_votes(n: int, alpha: float, tails: int, verb: str, name: str = "n") -> None:
    """Refuse an `n` at which even a unanimous vote would abstain. `alpha` is split over `tails`."""
    smallest = math.floor(-math.log2(alpha * ALPHA_MARGIN / tails)) + 1
    if n < smallest:
        raise ValueError(
            f"{name}={n} votes cannot {verb} anything at alpha={alpha:g}. "
            f"Use {name} >= {smallest}, or a larger alpha."
        )
