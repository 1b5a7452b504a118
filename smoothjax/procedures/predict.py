"""G's class without a radius (Cohen et al., 2019, Proposition 1), and the bare votes."""

import dataclasses
from typing import Any

import numpy as np

from smoothjax import _checks
from smoothjax.procedures import base
from smoothjax.procedures.base import ESTIMATION, Findings, Procedure, Source
from smoothjax.statistics import confidence
from smoothjax.statistics.decisions import MAX_VOTES, majority


@dataclasses.dataclass(frozen=True)
class Predict(Procedure):
    """The class with the most of `n` votes, where its lead is significant at `alpha`."""

    n: int = 100_000
    alpha: float = 0.001

    kind, columns = "predict", base.VOTE_COLUMNS
    has_radius, certifies, works_in_jit = False, False, True

    def __post_init__(self) -> None:
        self._set(
            n=_checks.whole("n", self.n, maximum=MAX_VOTES),
            alpha=_checks.probability("alpha", self.alpha),
        )
        confidence.require_enough_votes(self.n, self.alpha, 2, "predict")

    def run(self, source: Source) -> Findings:
        def decide(_: Any, counts: np.ndarray) -> Findings:
            votes = base.vote_columns(counts, counts.argmax(-1), self.n)
            return votes | {"predict": majority(counts, self.alpha)}

        return source.on_host(decide, source.count(ESTIMATION, range(self.n)))

    def result(self, findings: Findings) -> Any:
        return findings["predict"]


@dataclasses.dataclass(frozen=True)
class SampleVotes(Procedure):
    """The counts of `n` estimation votes. It decides nothing, so it has no `kind` and no log."""

    n: int = 100_000

    has_radius, certifies, works_in_jit = False, False, True

    def __post_init__(self) -> None:
        self._set(n=_checks.whole("n", self.n, maximum=MAX_VOTES))

    def run(self, source: Source) -> Findings:
        return {"counts": source.count(ESTIMATION, range(self.n))}

    def result(self, findings: Findings) -> Any:
        return findings["counts"]
