"""Certifying one given radius, and stopping as soon as the answer is known.

The radius r is certified when the selected class's probability p exceeds t = Phi(r / sigma).
For any q > t, the likelihood ratio of the votes under q against t is a non-negative
supermartingale whenever p <= t, and so is an average over several q. By Ville's inequality it
ever reaches 1 / alpha with probability at most alpha, however often we look.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special

from smoothjax import _checks
from smoothjax._progress import progress_bar
from smoothjax.smoothing import confidence
from smoothjax.smoothing.decisions import ABSTAIN
from smoothjax.smoothing.voter import MAX_VOTES, Voter, streams, warn_of_lost_votes

# (stream: 0 selects and 1 estimates, which draws, which rows) -> counts
Count = Callable[[int, range, np.ndarray], np.ndarray]

_GROWTH = 1.5  # of the votes from one look to the next
_GIVE_UP = 0.01  # Giving up wrongly costs a certificate, never soundness.


class Decision(NamedTuple):
    """The result of `certify_at`, with one row per input.

    Attributes:
        prediction: The class where the radius is certified, else `ABSTAIN`.
        certified: Whether G returns that class everywhere within the radius.
        votes: How many votes were spent, the `n0` for selection included.
        selected: The class that the `n0` votes chose.
    """

    prediction: np.ndarray
    certified: np.ndarray
    votes: np.ndarray
    selected: np.ndarray


class SequentialTest:
    """Tests whether a vote rate exceeds Phi(radius / sigma), with at most `max_n` votes."""

    def __init__(self, radius: float, sigma: float, max_n: int, alpha: float) -> None:
        radius, sigma = _checks.non_negative("radius", radius), _checks.positive("sigma", sigma)
        self.max_n = _checks.whole("max_n", max_n, maximum=MAX_VOTES)
        self.alpha = _checks.probability("alpha", alpha)
        # Work with the rate of dissenting votes, which keeps its precision when it is tiny.
        self.limit = float(special.ndtr(-radius / sigma)) * (1 - 1e-12)
        # Each bet is on a dissent rate of (1 - gap) * limit. Gaps shrink to what max_n can show.
        finest = math.sqrt(
            -math.log(self.alpha) * (1 - self.limit) / max(self.limit * max_n, 1e-300)
        )
        halvings = max(0, math.ceil(-math.log2(min(finest, 1))))
        self._gaps = np.array([1 - 1e-3, 0.85, 0.7, *(0.5 ** np.arange(1, halvings + 1))])
        self.first_look = _first(lambda n: bool(self.accepts(0, n)), 2**62)
        if self.first_look > self.max_n:
            raise ValueError(
                f"max_n={self.max_n} votes cannot certify radius {radius:g} at sigma={sigma:g} and "
                f"alpha={self.alpha:g}. Use max_n >= {self.first_look}, a smaller radius or a "
                "larger sigma."
            )
        most = _first(lambda dissent: not self.accepts(dissent, self.max_n), self.max_n)
        self._reachable = most / self.max_n

    def accepts(self, dissent: Any, n: Any) -> np.ndarray:
        """Whether `dissent` of `n` votes for other classes is few enough to certify."""
        dissent, n = (
            np.asarray(dissent, np.float64)[..., None],
            np.asarray(n, np.float64)[..., None],
        )
        gain = np.log1p(self._gaps * self.limit / (1 - self.limit))
        bets = dissent * np.log1p(-self._gaps) + (n - dissent) * gain
        wealth = special.logsumexp(bets, axis=-1) - math.log(len(self._gaps))
        return wealth >= 1e-9 - math.log(self.alpha)

    def run(self, count: Count, size: int, n0: int) -> Decision:
        """Decide `size` inputs. Those that are decided get no more votes."""
        rows = np.arange(size)
        selected = count(0, range(n0), rows).argmax(-1)
        certified, spent = np.zeros(size, bool), np.zeros(size, np.int64)
        dissent, counted = np.zeros(size, np.int64), np.zeros(size, np.int64)
        n = 0
        while rows.size and n < self.max_n:
            # Looks fall on multiples of 128, the width that the samplers work in.
            look = min(self.max_n, -(-max(self.first_look, int(n * _GROWTH)) // 128) * 128)
            counts = count(1, range(n, look), rows)
            dissent[rows] += look - n - counts[np.arange(rows.size), selected[rows]]
            counted[rows] += counts.sum(1)
            spent[rows] = n = look
            certified[rows] = self.accepts(dissent[rows], n)
            rows = rows[~certified[rows]]
            rows = rows[confidence.lower_bound(dissent[rows], n, _GIVE_UP) < self._reachable]
        warn_of_lost_votes(counted[:, None], spent)
        return Decision(np.where(certified, selected, ABSTAIN), certified, spent + n0, selected)


def _first(holds: Callable[[int], bool], limit: int) -> int:
    """The least number up to `limit` from which on `holds` is true, or `limit`."""
    low, high = 0, limit
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle + 1, high)
    return low


def certify_at(
    key: jax.Array,
    model: Any,
    params: Any,
    x: Any,
    radius: float,
    sigma: float,
    weight_sigma: Any,
    max_n: int = 100_000,
    alpha: float = 0.001,
    n0: int = 100,
    sampler: str = "auto",
    batch_size: int | None = None,
    progress: bool = False,
    *,
    precision: str = "highest",
) -> Decision:
    """Answer "is G constant within `radius`?" for each input, with as few votes as that takes.

    An input is wrongly certified with probability at most `alpha`. One that is not certified
    may still be robust. See `certify` for the other arguments. It does not work inside `jax.jit`.

    Args:
        radius: The L2 radius, fixed before any vote is seen.
        max_n: The most estimation votes for one input.
    """
    test = SequentialTest(radius, sigma, max_n, alpha)
    n0 = _checks.whole("n0", n0, maximum=MAX_VOTES)
    keys = streams(key)
    voter = Voter(
        model, params, x, sigma=sigma, weight_sigma=weight_sigma, sampler=sampler,
        batch_size=batch_size, precision=precision, key=key,
    )  # fmt: skip
    if voter.traced:
        raise TypeError("certify_at drops inputs as it goes, so it cannot run inside jax.jit.")
    size = undecided = len(voter.x)
    with progress_bar("certify", size, progress) as advance:

        def count(stream: int, draws: range, rows: np.ndarray) -> np.ndarray:
            nonlocal undecided
            advance(undecided - len(rows))
            undecided = len(rows)
            layout = voter.shrunk_layout(size, len(rows), len(draws))
            return voter.count(keys[stream], draws, layout, rows)

        decision = test.run(count, size, n0)
        advance(undecided)
    return decision
