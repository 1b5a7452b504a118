"""A report on several logs, or groups of logs, in any format."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from smoothjax import _checks
from smoothjax.results import groups, layout, metrics, paired, tables
from smoothjax.results.groups import Row
from smoothjax.results.layout import Summary

FORMATS = (*tables.FORMATS, "json")


def report(
    logs: groups.Sources,
    radii: Sequence[float] | None = None,
    *,
    format: str = "text",
    per_class: bool = False,
    envelope: bool = False,
    level: float = 0.95,
    norm: str | None = None,
    dimension: int | None = None,
) -> str:
    """Certified accuracy with its intervals, ACR, abstentions and caveats for each log.

    Two logs on the same inputs also get their paired difference.

    Args:
        logs: Logs or their paths. Or groups, as a dict from each name to a pattern such as
            "logs/plain-*.tsv", or to a list of logs or patterns. A group is a row for each sigma
            in it, with the mean and the standard deviation over its logs. Logs that differ in more
            than their seed get rows of their own.
        format: "text", "markdown", "latex", "csv", or "json" for a list of `summarize` results.
        per_class: Add a row for each class. JSON always has them.
        envelope: Add the best certified accuracy of any log at each radius. For each group, it
            is the best of its sigmas' means.
        level: The confidence level of the intervals.
        norm: Convert the radii to "l1", "l2" or "linf". Logs in different norms need it.
        dimension: The number of values in an input, where `norm` needs it and a log lacks it.
    """
    _checks.one_of("format", format, FORMATS)
    rows = groups.rows_of(logs, norm, dimension)
    opened = [log for row in rows for log in row.logs]
    if not any(map(len, opened)):
        raise ValueError(f"{opened[0].name} has no rows yet: the run is unfinished.")
    radii = metrics.default_radii(opened) if radii is None else list(radii)
    summaries = [_summarize(row, radii, level) for row in rows]
    if len(rows) == len(opened) == 2 and radii and paired.can_compare(*opened):
        summaries[1]["paired"] = paired.compare(opened[0], opened[1], radii, level)
    for group, members in groups.envelopes(rows).items() if envelope else ():
        summaries.append(_envelope(group, members, summaries[0]["radii"]))
    shared = metrics.comparison_notes(opened)
    if format in ("json", "csv"):
        summaries = [summary | {"notes": summary["notes"] + shared} for summary in summaries]
    if format == "json":
        return json.dumps(summaries, indent=1, allow_nan=False) + "\n"
    if format == "csv":
        return tables.render(layout.numbers(summaries, per_class), "csv")
    notes = layout.notes(summaries, level) + shared
    return tables.render(layout.readable(summaries, per_class), format, notes)


def _summarize(row: Row, radii: Sequence[float], level: float) -> Summary:
    each = [metrics.summarize(log, radii, level) for log in row.logs]
    notes = list(dict.fromkeys(note for summary in each for note in summary["notes"]))
    if row.sigma is not None and not all(log.meta for log in row.logs):
        notes.append("Sigma is not recorded, and was read from the file's name.")
    about = {"label": row.name, "sigma": row.sigma, "notes": notes}
    if not row.grouped:
        return each[0] | about
    caps = [summary["radius_cap"] for summary in each if summary["radius_cap"]]
    if row.sigma is None and caps and max(caps) > 1.1 * min(caps):
        notes.append(
            "These logs record no sigma, and their largest radii differ. If their sigmas do too, "
            "give each sigma a group of its own."
        )
    by_class = {part["label"]: list[Summary]() for s in each for part in s["per_class"]}
    for part in (part for summary in each for part in summary["per_class"]):
        by_class[part["label"]].append(part)
    return {
        **{name: each[0][name] for name in ("kind", "radii", "units", "noise", "norm")},
        **about,
        "log": row.name,
        "group": row.label,
        "logs": [log.name for log in row.logs],
        "count": len(each),
        "finished": False if row.unfinished else all(log.finished for log in row.logs) or None,
        **_means(each),
        "majority_baseline": float(np.mean([summary["majority_baseline"] for summary in each])),
        "radius_cap": min(caps, default=None),
        "past_cap": np.any([summary["past_cap"] for summary in each], 0).tolist(),
        "per_class": [{"label": label} | _means(by_class[label]) for label in sorted(by_class)],
    }


def _plain(values: Any) -> Any:
    """JSON values, with None for NaN."""
    return np.where(np.isnan(values), np.array(None), values).tolist()


def _means(summaries: Sequence[Summary]) -> Summary:
    """The mean of each result, and its sample standard deviation, where all the logs have it."""
    sizes = [summary["examples"] for summary in summaries]
    found: Summary = {"examples": round(float(np.mean(sizes)))}
    for name in ("acr", "accuracy", "abstentions", "certified_accuracy"):
        values = np.array([summary[name] for summary in summaries], np.float64)
        spread = values.std(0, ddof=1) if len(values) > 1 else np.full(values.shape[1:], np.nan)
        found |= {name: _plain(values.mean(0)), f"{name}_std": _plain(spread)}
    return found


def _envelope(group: str | None, rows: Sequence[Row], radii: Sequence[float]) -> Summary:
    name = "envelope" if group is None else f"{group} (envelope)"
    best = "log" if group is None else "sigma's mean"
    return {
        "log": name,
        "label": name,
        **({} if group is None else {"group": group}),
        "kind": "envelope",
        "finished": False if any(row.unfinished for row in rows) else None,
        "examples": None,
        "acr": None,
        "radii": radii,
        "certified_accuracy": _plain(groups.best_mean(rows, radii)),
        "notes": [f"The best {best} at each radius. It is no single classifier, and has no ACR."],
    }
