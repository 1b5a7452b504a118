"""A test of a rate that may be looked at after any number of votes.

The radius r is certified when the selected class's probability p exceeds a threshold t, which
for Gaussian noise is Phi(r / sigma). For any q > t, the likelihood ratio of the votes under q
against t is a non-negative supermartingale whenever p <= t, and so is a weighted average over
several q. By Ville's inequality it ever reaches 1 / alpha with probability at most alpha, however
often we look.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special


class RateTest:
    """Tests whether the rate of dissenting votes, which keeps its precision, is under `limit`.

    Attributes:
        first_look: The fewest votes that can pass, if they are unanimous.
        reachable: The highest rate of dissent that could pass with `max_n` votes.
    """

    def __init__(self, limit: float, max_n: int, alpha: float, last_stake: float) -> None:
        """`last_stake` is the share of the stake on the bet for a rate that needs all the votes."""
        self.limit, self.alpha = limit * (1 - 1e-12), alpha
        # Each bet is on a dissent rate of (1 - gap) * limit. Gaps shrink to what max_n can show.
        expected = max(self.limit * max_n, 1e-300)
        finest = math.sqrt(-math.log(self.alpha) * (1 - self.limit) / expected)
        halvings = max(0, math.ceil(-math.log2(min(finest, 1))))
        gaps = [1 - 1e-3, 0.85, 0.7, *(0.5 ** np.arange(1, halvings + 1))]
        self._gaps = np.array([*gaps, min(1.5 * finest, gaps[0])])
        self._stakes = np.array([(1 - last_stake) / len(gaps)] * len(gaps) + [last_stake])
        self.first_look = _first(lambda n: bool(self.accepts(0, n)), 2**62)
        most = _first(lambda dissent: not self.accepts(dissent, max_n), max_n)
        self.reachable = most / max_n

    def accepts(self, dissent: Any, n: int) -> np.ndarray:
        """Whether `dissent` of `n` votes for other classes is few enough to certify."""
        dissent = np.asarray(dissent, np.float64)[..., None]
        gain = np.log1p(self._gaps * self.limit / (1 - self.limit))
        bets = dissent * np.log1p(-self._gaps) + (n - dissent) * gain
        return special.logsumexp(bets, axis=-1, b=self._stakes) >= 1e-9 - math.log(self.alpha)


def _first(holds: Callable[[int], bool], limit: int) -> int:
    """The least number up to `limit` from which on `holds` is true, or `limit`."""
    low, high = 0, limit
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle + 1, high)
    return low
