"""Tests that an event is rare, and the quantiles and the multiple tests that build on them."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from smoothjax.statistics.confidence import ALPHA_MARGIN


def p_value(misses: ArrayLike, n: int, rate: float) -> np.ndarray:
    """The chance of at most this many `misses` in `n` trials, if each misses at `rate`."""
    misses = np.asarray(misses, np.float64)
    tail = special.betaincc(misses + 1, np.maximum(n - misses, 1), rate)
    return np.where(misses >= n, 1.0, tail / ALPHA_MARGIN)


def most_misses(n: int, rate: float, alpha: float) -> int:
    """The most misses whose `p_value` is within `alpha`, or -1 if even none are too many."""
    low, high = -1, n
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if p_value(middle, n, rate) <= alpha else (low, middle)
    return low


def least_trials(rate: float, alpha: float) -> int:
    """The smallest n for which no miss at all has a `p_value` within `alpha`."""
    return math.floor(math.log(alpha * ALPHA_MARGIN) / math.log1p(-rate)) + 1


def trimmed_range(samples: np.ndarray, outside: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(lower, median, upper) along the last axis, with `outside` samples beyond each end.

    A NaN counts as beyond both ends, and is left out of the median.
    """
    ordered = np.sort(samples, -1)  # NaN comes last.
    size = ordered.shape[-1]
    lost = np.isnan(ordered).sum(-1) if np.isnan(ordered[..., -1]).any() else 0

    def at(index: ArrayLike) -> np.ndarray:
        places = np.broadcast_to(np.maximum(index, 0), ordered.shape[:-1])
        return np.take_along_axis(ordered, places[..., None], -1)[..., 0].astype(np.float64)

    lower = np.where(lost > outside, -np.inf, at(outside - lost))
    upper = np.where(lost > outside, np.inf, at(size - 1 - outside))
    return lower, at((size - lost - 1) // 2), upper


def holm(p_values: np.ndarray, alpha: float) -> np.ndarray:
    """Which hypotheses along the last axis Holm's method rejects. Any error has chance `alpha`."""
    ordered = np.sort(p_values, -1)
    fails = ordered > alpha / np.arange(ordered.shape[-1], 0, -1)
    return p_values < np.where(fails, ordered, np.inf).min(-1, keepdims=True)
