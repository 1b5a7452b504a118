"""Deciding given radii, and stopping as soon as the answer is known.

A radius counts only once its test and those of all smaller radii have accepted. So a false
certificate needs the test of the smallest false radius to fail, and there is no union bound.
"""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from smoothjax import _checks
from smoothjax.noise import Noise
from smoothjax.procedures import base
from smoothjax.procedures.base import ESTIMATION, SELECTION, Findings, Procedure, Source
from smoothjax.statistics import confidence
from smoothjax.statistics.decisions import ABSTAIN, MAX_VOTES, added, split_counts
from smoothjax.statistics.sequential import RateTest

_STEP = 128  # The fastest sampler makes this many votes for the price of one.


class Decision(NamedTuple):
    """The result of `certify_at`, with one row per input.

    Attributes:
        prediction: The class where the radius is certified, else `ABSTAIN`.
        certified: Whether G returns that class everywhere within the radius.
        votes: How many votes were spent, those for selection included.
        selected: The class that the selection votes chose.
    """

    prediction: np.ndarray
    certified: np.ndarray
    votes: np.ndarray
    selected: np.ndarray


class CertifiedRadii(NamedTuple):
    """The result of `certify_radii`, with one row per input.

    Attributes:
        prediction: The class where at least the smallest radius is certified, else `ABSTAIN`.
        radius: The largest of the radii that is certified, else 0.
        votes: How many votes were spent, those for selection included.
        selected: The class that the selection votes chose.
    """

    prediction: np.ndarray
    radius: np.ndarray
    votes: np.ndarray
    selected: np.ndarray


@dataclasses.dataclass(frozen=True)
class Schedule:
    """When to look at the votes. These choices cost votes or certificates, never soundness.

    Attributes:
        growth: The factor by which the votes grow from one look to the next.
        give_up: An input stops once its votes rule out success within `n`, at this level.
        last_stake: See `RateTest`.
        fine_until: Below this many votes, looks come as early as a test can pass, provided that
            128 votes can decide every radius. All other looks fall on multiples of 128.
        lead: Selection ends once a class is this many votes ahead. None takes all `n0` votes.
    """

    growth: float
    give_up: float
    last_stake: float
    fine_until: int = 1024
    lead: int | None = 5

    def looks(self, tests: Sequence[RateTest], n: int) -> Iterator[range]:
        """The draws before each look."""
        done, fine_until = 0, self.fine_until if tests[-1].first_look <= _STEP else 0
        while done < n:
            look = max(tests[0].first_look, int(done * self.growth), done + 1)
            if done and look < fine_until:
                sooner = (test.first_look for test in tests if test.first_look > 1.1 * done)
                look = min(max(look, done + 8), next(sooner, n))
            if look >= fine_until:
                look = -(-look // _STEP) * _STEP
            yield range(done, min(look, n))
            done = look


@dataclasses.dataclass(frozen=True, kw_only=True)
class _StoppingEarly(Procedure):
    n0: int = 100
    n: int = 100_000
    alpha: float = 0.001
    schedule: Schedule

    stops_early = True

    def __post_init__(self) -> None:
        self._set(
            n0=_checks.whole("n0", self.n0, maximum=MAX_VOTES),
            n=_checks.whole("max_n", self.n, maximum=MAX_VOTES),
            alpha=_checks.probability("alpha", self.alpha),
        )

    def continuing(self, begun: Self) -> Self:
        return dataclasses.replace(self, schedule=begun.schedule)

    def _tests(self, radii: Sequence[float], sigma: float, noise: Noise) -> list[RateTest]:
        """A test for each of the rising radii, if all are within reach."""
        limits = (base.dissent_limit(radius, sigma, noise) for radius in radii)
        tests = [_test(limit, self.n, self.alpha, self.schedule.last_stake) for limit in limits]
        if (needed := max(test.first_look for test in tests)) > self.n:
            raise ValueError(
                f"max_n={self.n} votes cannot certify radius {radii[-1]:g} at sigma={sigma:g} and "
                f"alpha={self.alpha:g}. Use max_n >= {needed}, a smaller radius or a larger sigma."
            )
        return tests

    def _select(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        """Each input's class, and its votes. They are not used again, so any rule is sound."""
        lead, rows, done = self.schedule.lead or self.n0, np.arange(source.size), 0
        counts, spent = np.zeros((source.size, 1), np.int64), np.zeros(source.size, np.int64)
        while rows.size and done < self.n0:
            look = min(self.n0, 2 * done + lead)
            counts = added(counts, rows, source.count(SELECTION, range(done, look), rows))
            spent[rows] = done = look
            own, other = split_counts(counts[rows], counts[rows].argmax(-1))
            rows = rows[own - other < lead]
        return counts.argmax(-1), spent

    def _decide(self, source: Source, radii: Sequence[float], labels: Any) -> Findings:
        """With `labels`, an input whose selected class is wrong stops at once."""
        tests = self._tests(radii, source.sigma, source.noise)
        selected, selection_votes = self._select(source)
        rows = np.arange(source.size) if labels is None else np.flatnonzero(selected == labels)
        passed, spent, dissent = np.zeros((3, source.size), np.int64)
        reachable = np.array([*(test.reachable for test in tests), 0])
        for draws in self.schedule.looks(tests, self.n):
            if not rows.size:
                break
            counts = source.count(ESTIMATION, draws, rows)
            dissent[rows] += len(draws) - split_counts(counts, selected[rows])[0]
            spent[rows] = draws.stop
            for index, test in enumerate(tests):
                if (due := rows[passed[rows] == index]).size:
                    passed[due] += test.accepts(dissent[due], draws.stop)
            least = confidence.lower_bound(dissent[rows], draws.stop, self.schedule.give_up)
            rows = rows[least < reachable[passed[rows]]]
        return {
            "predict": np.where(passed > 0, selected, ABSTAIN),
            "radius": np.array([0.0, *radii])[passed],
            "selected": selected,
            "n": spent,
            "votes": selection_votes + spent,
        }


_test = functools.lru_cache(maxsize=_checks.MAX_RADII)(RateTest)


@dataclasses.dataclass(frozen=True)
class CertifyAt(_StoppingEarly):
    """Whether one radius holds. See `certify_at`."""

    radius: float
    schedule: Schedule = dataclasses.field(default=Schedule(1.5, 0.01, 0), kw_only=True)

    kind = "certify_at"
    columns: ClassVar = {"selected": int, "n": int, "at_radius": float}

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(radius=_checks.non_negative("radius", self.radius))

    def check(self, sigma: float | None, noise: Noise) -> None:
        self._tests([self.radius], _checks.positive("sigma", sigma), noise)

    def run(self, source: Source) -> Findings:
        found = self._decide(source, [self.radius], labels=None)
        return found | {"at_radius": np.full(source.size, self.radius)}

    def result(self, findings: Findings) -> Decision:
        predict = findings["predict"]
        return Decision(predict, predict != ABSTAIN, findings["votes"], findings["selected"])

    @classmethod
    def only_radii(cls, settings: Mapping[str, Any], columns: Findings) -> list[float]:
        return base.only_radius(settings, columns)


@dataclasses.dataclass(frozen=True)
class CertifyRadii(_StoppingEarly):
    """The largest of several radii that holds. See `certify_radii`."""

    radii: Sequence[float]
    # Most votes of a grid go to inputs just under some threshold, so it gives up sooner.
    schedule: Schedule = dataclasses.field(default=Schedule(1.15, 0.08, 0.5), kw_only=True)

    kind = "certify_radii"
    columns: ClassVar = {"selected": int, "n": int, "top_radius": float}
    note = "Stopped early: inputs whose selected class is wrong count as abstentions."

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(radii=sorted(set(_checks.radii(self.radii))))

    def check(self, sigma: float | None, noise: Noise) -> None:
        self._tests(self.radii, _checks.positive("sigma", sigma), noise)

    def run(self, source: Source) -> Findings:
        found = self._decide(source, self.radii, source.labels)
        return found | {"top_radius": np.full(source.size, self.radii[-1])}

    def result(self, findings: Findings) -> CertifiedRadii:
        return CertifiedRadii._make(
            findings[name] for name in ("predict", "radius", "votes", "selected")
        )

    @classmethod
    def only_radii(cls, settings: Mapping[str, Any], columns: Findings) -> list[float]:
        if "radii" in settings:
            return settings["radii"]
        certified = columns["radius"][columns["predict"] != ABSTAIN]
        return np.union1d(certified, columns["top_radius"]).tolist()
