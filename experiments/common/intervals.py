"""Uncertainty, as the scripts' tables give it."""

from typing import Any

import numpy as np
from scipy import stats


def seeds_margin(values: Any) -> Any:
    """Half the width of a 95% t-interval for the mean over seeds (the first axis)."""
    if len(values) < 2:
        return np.zeros(np.shape(values)[1:])
    return stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def with_interval(share: float, ends: list[float]) -> str:
    """A share and its interval, in %."""
    low, high = np.multiply(100, ends)
    return f"{100 * share:.1f} ({low:.1f} to {high:.1f})"
