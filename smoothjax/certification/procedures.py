"""The things that a log can record for an input, each as settings and a way to fill rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from smoothjax import _checks
from smoothjax.certification.sequential import Count, SequentialTest
from smoothjax.noise import Noise
from smoothjax.results import confidence
from smoothjax.results.decisions import ABSTAIN, MAX_VOTES, Rule, majority, split_counts
from smoothjax.sampling.voter import warn_of_lost_votes

Columns = dict[str, Any]


class Procedure(NamedTuple):
    kind: str
    settings: dict[str, Any]
    votes: int | None  # for each input, where that is known in advance
    run: Callable[[Count, np.ndarray], Columns]  # given the block's labels


def _estimate(count: Count, size: int, n: int) -> np.ndarray:
    counts = count(1, range(n), np.arange(size))
    warn_of_lost_votes(counts, n)
    return counts


def _vote_columns(counts: np.ndarray, selected: np.ndarray, n: int) -> Columns:
    own, other = split_counts(counts, selected)
    return {"selected": selected, "count": own, "runner_up_count": other, "n": np.full(len(own), n)}


def certifying(sigma: float, noise: Noise, n0: int, rule: Rule) -> Procedure:
    """As `certify`."""
    sigma, n0 = _checks.positive("sigma", sigma), _checks.whole("n0", n0, maximum=MAX_VOTES)
    rule = rule.checked(noise)

    def run(count: Count, labels: np.ndarray) -> Columns:
        selected = count(0, range(n0), np.arange(len(labels))).argmax(-1)
        columns = _vote_columns(_estimate(count, len(labels), rule.n), selected, rule.n)
        radius, p_lower = rule.apply(columns["count"], columns["runner_up_count"], sigma, noise)
        predict = np.where(radius > 0, selected, ABSTAIN)
        return columns | {"predict": predict, "radius": radius, "p_lower": p_lower}

    return Procedure("certify", {"sigma": sigma, "n0": n0, **rule._asdict()}, n0 + rule.n, run)


def stopping_early(sigma: float, test: SequentialTest, grid: bool) -> Procedure:
    """As `certify_radii` if `grid`, where a wrong class gets no further votes, or `certify_at`."""
    (n0, max_n, alpha), top = test.budget, test.radii[-1]

    def run(count: Count, labels: np.ndarray) -> Columns:
        found = test.run(count, len(labels), labels if grid else None)
        return {
            "predict": found.prediction,
            "radius": found.radius,
            "selected": found.selected,
            "n": found.votes - n0,
            "top_radius" if grid else "at_radius": np.full(len(labels), top),
        }

    kind, asked = (
        ("certify_radii", {"radii": test.radii}) if grid else ("certify_at", {"radius": top})
    )
    settings = {"sigma": float(sigma), "n0": n0, "n": max_n, "alpha": alpha}
    return Procedure(kind, asked | settings, None, run)


def predicting(sigma: float, n: int, alpha: float) -> Procedure:
    """As `predict`."""
    sigma, alpha = _checks.non_negative("sigma", sigma), _checks.probability("alpha", alpha)
    n = _checks.whole("n", n, maximum=MAX_VOTES)
    confidence.require_enough_votes(n, alpha, 2, "predict")

    def run(count: Count, labels: np.ndarray) -> Columns:
        counts = _estimate(count, len(labels), n)
        return _vote_columns(counts, counts.argmax(-1), n) | {"predict": majority(counts, alpha)}

    return Procedure("predict", {"sigma": sigma, "n": n, "alpha": alpha}, n, run)
