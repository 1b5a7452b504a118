"""The difference between two logs on the same inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from smoothjax import _checks
from smoothjax.results import metrics
from smoothjax.results.logs import Log


def can_compare(first: Log, second: Log) -> bool:
    """Whether `compare` takes them."""
    with_radii = first.has_radius and second.has_radius and first.norm == second.norm
    return (
        with_radii
        and first.has_labels
        and len(first) > 1
        and metrics.on_the_same_inputs([first, second])
    )


def compare(
    first: Log, second: Log, radii: Sequence[float] | None = None, level: float = 0.95
) -> dict[str, Any]:
    """The second log's results minus the first's, input by input, as JSON values.

    Intervals for certified accuracy are Bonett and Price's adjusted Wald intervals for paired
    shares, and the one for the ACR is a t-interval. They cover the choice of inputs.
    """
    if not can_compare(first, second):
        raise ValueError(
            f"{first.name} and {second.name} cannot be paired: that needs radii in one norm, on "
            "the same two or more inputs."
        )
    level, size, logs = _checks.probability("level", level), len(first), (first, second)
    radii = metrics.default_radii(logs) if radii is None else _checks.radii(list(radii))
    reached = [np.where(g["correct"], g["radius"], -1)[np.argsort(g["idx"])] for g in logs]
    ours, theirs = (metrics.certified_accuracy(log, radii) for log in logs)
    known = (~np.isnan(ours + theirs)).tolist()
    differences, intervals = list[Any](), list[Any]()
    for radius, answered in zip(radii, known, strict=True):
        # Early stopping answers for a radius within rounding of one of its own.
        least = (radius * (1 if log.radii is None else 1 - 1e-12) for log in logs)
        before, after = map(np.greater_equal, reached, least)
        won, lost = int((after & ~before).sum()), int((before & ~after).sum())
        centre, changed = (won - lost) / (size + 2), (won + lost + 2) / (size + 2)
        half = special.ndtri((1 + level) / 2) * np.sqrt((changed - centre**2) / (size + 2))
        differences.append((won - lost) / size if answered else None)
        intervals.append(
            np.clip([centre - half, centre + half], -1, 1).tolist() if answered else None
        )
    found = {"baseline": first.name, "radii": radii, "acr": None, "acr_interval": None}
    if first.is_full and second.is_full:
        gains = reached[1].clip(0) - reached[0].clip(0)
        half = special.stdtrit(size - 1, (1 + level) / 2) * gains.std(ddof=1) / np.sqrt(size)
        mean = float(gains.mean())
        found |= {"acr": mean, "acr_interval": [mean - float(half), mean + float(half)]}  # type: ignore[dict-item]
    notes = ["Its intervals cover the choice of inputs, and not the seeds of training."]
    if any(map(metrics.shares_all_draws, logs)):
        notes.append(
            "The inputs of a run shared their noise, so the intervals hold for those draws only: "
            "another key would move all of its inputs together."
        )
    return found | {"certified_accuracy": differences, "intervals": intervals, "notes": notes}
