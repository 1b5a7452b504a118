"""A report on several logs, in any format."""

import json
from collections.abc import Sequence
from typing import Any

from smoothjax import _checks, _files
from smoothjax.results import metrics, tables
from smoothjax.results.logs import Log, read_log

FORMATS = (*tables.FORMATS, "json")
Summary = dict[str, Any]


def report(
    logs: Sequence[Log | _files.PathLike],
    radii: Sequence[float] | None = None,
    *,
    format: str = "text",
    per_class: bool = False,
    envelope: bool = False,
    level: float = 0.95,
) -> str:
    """Certified accuracy with its intervals, ACR, abstentions and caveats for each log.

    Args:
        logs: Logs or their paths.
        format: "text", "markdown", "latex", "csv", or "json" for a list of `summarize` results.
        per_class: Add a row for each class. JSON always has them.
        envelope: Add the best certified accuracy of any log at each radius.
        level: The confidence level of the intervals.
    """
    _checks.one_of("format", format, FORMATS)
    logs = [logs] if isinstance(logs, Log | str) or hasattr(logs, "__fspath__") else logs  # type: ignore[list-item]
    opened = [log if isinstance(log, Log) else read_log(log) for log in logs]
    if not opened:
        raise ValueError("A report needs at least one log.")
    if not any(map(len, opened)):
        raise ValueError(f"{opened[0].name} has no rows yet: the run is unfinished.")
    radii = metrics.default_radii(opened) if radii is None else list(radii)
    summaries = [metrics.summarize(log, radii, level) for log in opened]
    if envelope:
        summaries.append(_envelope(summaries))
    shared = metrics.comparison_notes(opened)
    if format in ("json", "csv"):
        summaries = [summary | {"notes": summary["notes"] + shared} for summary in summaries]
    if format == "json":
        return json.dumps(summaries, indent=1, allow_nan=False) + "\n"
    if per_class:
        summaries = [row for summary in summaries for row in (summary, *_class_rows(summary))]
    if format == "csv":
        return tables.render(_numbers(summaries, radii), "csv")
    return tables.render(_readable(summaries, radii), format, _notes(summaries, level) + shared)


def _envelope(summaries: Sequence[Summary]) -> Summary:
    columns = zip(*(summary["certified_accuracy"] for summary in summaries), strict=True)
    return {
        "log": "envelope",
        "kind": "envelope",
        "finished": False if any(s["finished"] is False for s in summaries) else None,
        "examples": None,
        "acr": None,
        "radii": summaries[0]["radii"],
        "certified_accuracy": [max((v for v in c if v is not None), default=None) for c in columns],
        "notes": ["The best log at each radius. It is no single classifier, and has no ACR."],
    }


def _class_rows(summary: Summary) -> list[Summary]:
    inherited = {"finished": summary["finished"], "past_cap": summary.get("past_cap")}
    return [
        part | inherited | {"log": f"  class {part['label']}", "notes": []}
        for part in summary.get("per_class", ())
    ]


def _each(summary: Summary, name: str) -> list[Any]:
    return summary.get(name) or [None] * len(summary["certified_accuracy"])


def _numbers(summaries: Sequence[Summary], radii: Sequence[float]) -> list[list[Any]]:
    plain = ("log", "examples", "finished", "acr", "accuracy", "abstentions", "majority_baseline")
    by_radius = [f"r={r:g}{end}" for r in radii for end in ("", " low", " high", " past cap")]
    rows: list[list[Any]] = [[*plain, *by_radius, "units", "notes"]]
    for summary in summaries:
        row = [summary.get(name) for name in plain]
        each = (_each(summary, name) for name in ("certified_accuracy", "intervals", "past_cap"))
        for share, interval, past in zip(*each, strict=True):
            row += [share, *(interval or (None, None)), past]
        row += [summary.get("units"), " ".join(summary["notes"])]
        rows.append(["" if value is None else value for value in row])
    return rows


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"


def _readable(summaries: Sequence[Summary], radii: Sequence[float]) -> list[list[Any]]:
    header = ["log", "examples", "ACR", "accuracy", "abstained", "baseline"]
    rows: list[list[Any]] = [header + [f"r={radius:g}" for radius in radii]]
    for summary in summaries:
        shares = zip(summary["certified_accuracy"], _each(summary, "past_cap"), strict=True)
        rows.append(
            [
                summary["log"] + (" (unfinished)" if summary["finished"] is False else ""),
                summary["examples"] or "-",
                "-" if summary["acr"] is None else f"{summary['acr']:.4f}",
                _percent(summary.get("accuracy")),
                summary.get("abstentions", "-"),
                _percent(summary.get("majority_baseline")),
                *(_percent(share) + ("*" if past else "") for share, past in shares),
            ]
        )
        if any(intervals := summary.get("intervals", ())):
            spans = ["-".join(map(_percent, pair)) if pair else "-" for pair in intervals]
            rows.append(["  interval"] + [""] * (len(header) - 1) + spans)
    return rows


def _notes(summaries: Sequence[Summary], level: float) -> list[str]:
    notes = [
        f"Accuracies are in %, with {100 * level:g}% Clopper-Pearson intervals. The baseline "
        "always answers the commonest class."
    ]
    units = dict.fromkeys(summary["units"] for summary in summaries if "units" in summary)
    notes += [f"Radius: {text}." for text in units]
    for summary in summaries:
        if summary.get("radius_cap") and any(summary["past_cap"]):
            notes.append(
                f"* {summary['log']}: past the cap of {summary['radius_cap']:.4g}, the most that "
                "its sigma and n can certify."
            )
        notes += [f"{summary['log']}: {note}" for note in summary["notes"]]
    return notes
