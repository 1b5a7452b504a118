"""Certifying given radii, and stopping as soon as the answer is known.

The radius r is certified when the selected class's probability p exceeds a threshold t, which
for Gaussian noise is Phi(r / sigma).
For any q > t, the likelihood ratio of the votes under q against t is a non-negative
supermartingale whenever p <= t, and so is a weighted average over several q. By Ville's inequality
it ever reaches 1 / alpha with probability at most alpha, however often we look.

A radius counts only once its test and those of all smaller radii have accepted. So a false
certificate needs the test of the smallest false radius to fail, and there is no union bound.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from smoothjax import _checks
from smoothjax.certification.outcomes import CertifiedRadii
from smoothjax.noise import GAUSSIAN, Noise
from smoothjax.results import confidence
from smoothjax.results.decisions import ABSTAIN, MAX_VOTES
from smoothjax.sampling.voter import warn_of_lost_votes

# (stream: 0 selects and 1 estimates, which draws, which rows) -> counts
Count = Callable[[int, range, np.ndarray], np.ndarray]


class Budget(NamedTuple):
    """The votes that select a class, the most that follow, and the failure probability."""

    n0: int
    max_n: int
    alpha: float

    def checked(self) -> "Budget":
        """This budget, if it is valid."""
        return Budget(
            _checks.whole("n0", self.n0, maximum=MAX_VOTES),
            _checks.whole("max_n", self.max_n, maximum=MAX_VOTES),
            _checks.probability("alpha", self.alpha),
        )


class Strategy(NamedTuple):
    """Choices that cost votes or certificates, never soundness. A log resumes only with its own.

    Attributes:
        growth: Of the votes, from one look to the next.
        give_up: Stop once the votes rule out success within max_n at this level.
        last_stake: The share of the stake on the bet that suits a rate which needs all max_n votes.
    """

    growth: float
    give_up: float
    last_stake: float


ONE_RADIUS = Strategy(1.5, 0.01, 0)
# Most votes of a grid go to inputs just under some threshold, so it gives up sooner.
GRID = Strategy(1.15, 0.05, 0.5)


class RateTest:
    """Tests whether the rate of dissenting votes, which keeps its precision, is under `limit`."""

    def __init__(self, limit: float, budget: Budget, last_stake: float) -> None:
        self.limit, self.alpha = limit * (1 - 1e-12), budget.alpha
        # Each bet is on a dissent rate of (1 - gap) * limit. Gaps shrink to what max_n can show.
        expected = max(self.limit * budget.max_n, 1e-300)
        finest = math.sqrt(-math.log(self.alpha) * (1 - self.limit) / expected)
        halvings = max(0, math.ceil(-math.log2(min(finest, 1))))
        gaps = [1 - 1e-3, 0.85, 0.7, *(0.5 ** np.arange(1, halvings + 1))]
        self._gaps = np.array([*gaps, min(1.5 * finest, gaps[0])])
        self._stakes = np.array([(1 - last_stake) / len(gaps)] * len(gaps) + [last_stake])
        self.first_look = _first(lambda n: bool(self.accepts(0, n)), 2**62)
        most = _first(lambda dissent: not self.accepts(dissent, budget.max_n), budget.max_n)
        self.reachable = most / budget.max_n

    def accepts(self, dissent: Any, n: int) -> np.ndarray:
        """Whether `dissent` of `n` votes for other classes is few enough to certify."""
        dissent = np.asarray(dissent, np.float64)[..., None]
        gain = np.log1p(self._gaps * self.limit / (1 - self.limit))
        bets = dissent * np.log1p(-self._gaps) + (n - dissent) * gain
        return special.logsumexp(bets, axis=-1, b=self._stakes) >= 1e-9 - math.log(self.alpha)


@dataclasses.dataclass(frozen=True)
class SequentialTest:
    """Decides rising `radii` on the same votes."""

    radii: list[float]
    tests: list[RateTest]
    budget: Budget
    strategy: Strategy

    @classmethod
    def of_one(
        cls, radius: float, sigma: float, budget: Budget, noise: Noise = GAUSSIAN
    ) -> "SequentialTest":
        """The test of `certify_at`."""
        return cls.of_grid([radius], sigma, budget, noise, ONE_RADIUS)

    @classmethod
    def of_grid(
        cls,
        radii: Sequence[float],
        sigma: float,
        budget: Budget,
        noise: Noise = GAUSSIAN,
        strategy: Strategy = GRID,
    ) -> "SequentialTest":
        """The test of `certify_radii`, if every radius is within its reach."""
        radii, sigma = sorted(set(_checks.radii(radii))), _checks.positive("sigma", sigma)
        budget = budget.checked()
        if radii[-1] > noise.reach * sigma or noise.dissent_limit(radii[-1], sigma) <= 0:
            raise ValueError(
                f"Radius {radii[-1]:g} is past {noise.reach:.4g} sigma (sigma={sigma:g}), which no "
                "max_n can certify: the noise has no tail there. Use a smaller radius or a "
                "larger sigma."
            )
        limits = (noise.dissent_limit(radius, sigma) for radius in radii)
        tests = [RateTest(limit, budget, strategy.last_stake) for limit in limits]
        if (needed := max(test.first_look for test in tests)) > budget.max_n:
            raise ValueError(
                f"max_n={budget.max_n} votes cannot certify radius {radii[-1]:g} at "
                f"sigma={sigma:g} and alpha={budget.alpha:g}. Use max_n >= {needed}, a smaller "
                "radius or a larger sigma."
            )
        return cls(radii, tests, budget, strategy)

    def run(self, count: Count, size: int, labels: np.ndarray | None = None) -> CertifiedRadii:
        """Decide `size` inputs. With `labels`, one whose selected class is wrong stops at once."""
        (n0, max_n, _), rows = self.budget, np.arange(size)
        selected = count(0, range(n0), rows).argmax(-1)
        rows = rows if labels is None else rows[selected == labels]
        passed, spent, dissent, counted = np.zeros((4, size), np.int64)
        reachable = np.array([*(test.reachable for test in self.tests), 0])
        n = 0
        while rows.size and n < max_n:
            # Looks fall on multiples of 128, the width that the samplers work in.
            wanted = max(self.tests[0].first_look, int(n * self.strategy.growth), n + 1)
            look = min(max_n, -(-wanted // 128) * 128)
            counts = count(1, range(n, look), rows)
            dissent[rows] += look - n - counts[np.arange(rows.size), selected[rows]]
            counted[rows] += counts.sum(1)
            spent[rows] = n = look
            for index, test in enumerate(self.tests):
                if (due := rows[passed[rows] == index]).size:
                    passed[due] += test.accepts(dissent[due], n)
            least = confidence.lower_bound(dissent[rows], n, self.strategy.give_up)
            rows = rows[least < reachable[passed[rows]]]
        warn_of_lost_votes(counted[:, None], spent)
        radius = np.array([0.0, *self.radii])[passed]
        return CertifiedRadii(np.where(passed > 0, selected, ABSTAIN), radius, spent + n0, selected)


def _first(holds: Callable[[int], bool], limit: int) -> int:
    """The least number up to `limit` from which on `holds` is true, or `limit`."""
    low, high = 0, limit
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle + 1, high)
    return low
