"""The three things that a log can record for an input, each as settings and a way to fill rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from smoothjax import _checks
from smoothjax.smoothing import confidence
from smoothjax.smoothing.decisions import ABSTAIN, Rule, majority, split_counts
from smoothjax.smoothing.sequential import Count, SequentialTest
from smoothjax.smoothing.voter import MAX_VOTES, warn_of_lost_votes

Columns = dict[str, Any]


class Procedure(NamedTuple):
    kind: str
    settings: dict[str, Any]
    votes: int | None  # for each input, where that is known in advance
    run: Callable[[Count, np.ndarray], Columns]  # given the block's rows


def _estimate(count: Count, rows: np.ndarray, n: int) -> np.ndarray:
    counts = count(1, range(n), rows)
    warn_of_lost_votes(counts, n)
    return counts


def _vote_columns(counts: np.ndarray, selected: np.ndarray, n: int) -> Columns:
    own, other = split_counts(counts, selected)
    return {"selected": selected, "count": own, "runner_up_count": other, "n": np.full(len(own), n)}


def certifying(sigma: float, n0: int, rule: Rule) -> Procedure:
    """As `certify`."""
    sigma, n0 = _checks.positive("sigma", sigma), _checks.whole("n0", n0, maximum=MAX_VOTES)
    _checks.whole("n", rule.n, maximum=MAX_VOTES)
    rule = rule.checked()

    def run(count: Count, rows: np.ndarray) -> Columns:
        selected = count(0, range(n0), rows).argmax(-1)
        columns = _vote_columns(_estimate(count, rows, rule.n), selected, rule.n)
        radius, p_lower = rule.apply(columns["count"], columns["runner_up_count"], sigma)
        predict = np.where(radius > 0, selected, ABSTAIN)
        return columns | {"predict": predict, "radius": radius, "p_lower": p_lower}

    return Procedure("certify", {"sigma": sigma, "n0": n0, **rule._asdict()}, n0 + rule.n, run)


def certifying_at(radius: float, sigma: float, n0: int, max_n: int, alpha: float) -> Procedure:
    """As `certify_at`."""
    test = SequentialTest(radius, sigma, max_n, alpha)
    n0 = _checks.whole("n0", n0, maximum=MAX_VOTES)

    def run(count: Count, rows: np.ndarray) -> Columns:
        decision = test.run(count, len(rows), n0)
        return {
            "predict": decision.prediction,
            "radius": decision.certified * float(radius),
            "selected": decision.selected,
            "n": decision.votes - n0,
            "at_radius": np.full(len(rows), float(radius)),
        }

    settings = {"radius": float(radius), "sigma": float(sigma), "n0": n0}
    return Procedure("certify_at", settings | {"n": test.max_n, "alpha": test.alpha}, None, run)


def predicting(sigma: float, n: int, alpha: float) -> Procedure:
    """As `predict`."""
    sigma, alpha = _checks.non_negative("sigma", sigma), _checks.probability("alpha", alpha)
    n = _checks.whole("n", n, maximum=MAX_VOTES)
    confidence.require_enough_votes(n, alpha, 2, "predict")

    def run(count: Count, rows: np.ndarray) -> Columns:
        counts = _estimate(count, rows, n)
        return _vote_columns(counts, counts.argmax(-1), n) | {"predict": majority(counts, alpha)}

    return Procedure("predict", {"sigma": sigma, "n": n, "alpha": alpha}, n, run)
