"""The largest radius that a fixed number of votes certifies (section C.3 of the paper)."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from smoothjax import _checks
from smoothjax.noise import GAUSSIAN, Noise, name_of
from smoothjax.procedures import base
from smoothjax.procedures.base import ESTIMATION, SELECTION, Findings, Procedure, Source
from smoothjax.statistics import confidence
from smoothjax.statistics.decisions import ABSTAIN, MAX_VOTES


class Certificate(NamedTuple):
    """The result of `certify`, with one row per input.

    Attributes:
        prediction: The certified class, or `ABSTAIN`.
        radius: In the noise's norm and the units of `x`; 0 on abstention, and never rounded up.
        selected: The class that the `n0` votes chose, kept on abstention.
        p_lower: The Clopper-Pearson lower bound on that class's probability.
        counts: The estimation votes, (inputs, classes). Votes with NaN logits are in no column.
        n: How many estimation votes were drawn.
    """

    prediction: Any
    radius: Any
    selected: Any
    p_lower: Any
    counts: Any
    n: int


@dataclasses.dataclass(frozen=True)
class Certify(Procedure):
    """See `certify` for the fields. They must be fixed before the votes are seen."""

    n0: int = 100
    n: int = 100_000
    alpha: float = 0.001
    formula: str = "gaussian"
    runner_up: bool = False

    kind, works_in_jit = "certify", True
    columns: ClassVar = base.VOTE_COLUMNS | {"p_lower": float}

    def __post_init__(self) -> None:
        self._set(
            n0=_checks.whole("n0", self.n0, maximum=MAX_VOTES),
            n=_checks.whole("n", self.n, maximum=MAX_VOTES),
            alpha=_checks.probability("alpha", self.alpha),
            runner_up=bool(self.runner_up),
        )
        confidence.require_enough_votes(self.n, self.alpha, 2 if self.runner_up else 1, "certify")

    def run(self, source: Source) -> Findings:
        """Select a class, count its votes afresh, and bound their rate for a radius."""
        selected = source.count(SELECTION, range(self.n0)).argmax(-1)
        counts = source.count(ESTIMATION, range(self.n))

        def bound(sigma: Any, counts: np.ndarray, selected: np.ndarray) -> Findings:
            votes = base.vote_columns(counts, selected, self.n)
            return votes | self.judge(votes, sigma, source.noise)

        return source.on_host(bound, counts, selected) | {"counts": counts}

    def judge(self, votes: Findings, sigma: ArrayLike, noise: Noise) -> Findings:
        """`predict`, `radius` and `p_lower`, from a log's columns of votes."""
        radius, p_lower = self.radius(votes["count"], votes["runner_up_count"], sigma, noise)
        predict = np.where(radius > 0, votes["selected"], ABSTAIN)
        return {"predict": predict, "radius": radius, "p_lower": p_lower}

    def radius(
        self, count: ArrayLike, other: ArrayLike, sigma: ArrayLike, noise: Noise = GAUSSIAN
    ) -> tuple[np.ndarray, np.ndarray]:
        """(radius, p_lower) from the selected class's count and the largest other count."""
        alpha = self.alpha / 2 if self.runner_up else self.alpha
        p_lower = confidence.lower_bound(count, self.n, alpha)
        # The true runner-up has at most `other` votes, whichever class it is, and the bound
        # rises with the count. So it needs no union over classes.
        p_upper = confidence.upper_bound(other, self.n, alpha) if self.runner_up else None
        return noise.radius(self.formula, p_lower, sigma, p_upper), p_lower

    def result(self, findings: Findings) -> Certificate:
        names = "predict", "radius", "selected", "p_lower", "counts"
        return Certificate._make([*(findings[name] for name in names), self.n])

    def check(self, sigma: float | None, noise: Noise) -> None:
        super().check(sigma, noise)
        if self.formula in GAUSSIAN.formulas and self.formula not in noise.formulas:
            raise ValueError(
                f'formula="{self.formula}" holds for Gaussian noise only, and this is '
                f"{name_of(noise)} noise. Leave the formula out."
            )
        _checks.one_of("formula", self.formula, noise.formulas)

    @property
    def votes(self) -> int:
        return self.n0 + self.n

    def cap(self, sigma: float, noise: Noise) -> float:
        return float(self.radius(self.n, 0, sigma, noise)[0])
