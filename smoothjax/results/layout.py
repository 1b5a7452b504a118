"""A report's summaries as the cells and notes of a table."""

import collections
from collections.abc import Sequence
from typing import Any

from smoothjax.results.tables import Best

Summary = dict[str, Any]
Rows = list[list[Any]]
_FEW = 3  # Up to this many logs, each gets a row of intervals.


def _each(summary: Summary, name: str) -> list[Any]:
    return summary.get(name) or [None] * len(summary["certified_accuracy"])


def _rivals(summaries: Sequence[Summary]) -> list[Summary]:
    """The summaries of the reader's own logs."""
    return [summary for summary in summaries if summary["kind"] not in ("envelope", "published")]


def _classes(summary: Summary) -> list[Summary]:
    inherited = {"finished": summary["finished"], "past_cap": summary.get("past_cap"), "notes": []}
    return [
        part | inherited | dict.fromkeys(("log", "label"), f"  class {part['label']}")
        for part in summary.get("per_class", ())
    ]


def _with_classes(summaries: Sequence[Summary]) -> list[Summary]:
    return [row for summary in summaries for row in (summary, *_classes(summary))]


def numbers(summaries: Sequence[Summary], per_class: bool) -> Rows:
    """Every number in a cell of its own, as fractions, for programs to read."""
    radii, grouped = summaries[0]["radii"], "count" in summaries[0]
    plain = ("log", "examples", "finished", "acr", "accuracy", "abstentions", "majority_baseline")
    by_radius = [f"r={r:g}{end}" for r in radii for end in ("", " low", " high", " past cap")]
    last = ["sigma", "noise", "norm"]
    spreads = ["count", "acr_std", *(f"r={r:g} std" for r in radii)] if grouped else []
    rows: Rows = [[*plain, *by_radius, "units", "notes", *last, *spreads]]
    for summary in _with_classes(summaries) if per_class else summaries:
        row = [summary.get(name) for name in plain]
        each = (_each(summary, name) for name in ("certified_accuracy", "intervals", "past_cap"))
        for share, interval, past in zip(*each, strict=True):
            row += [share, *(interval or (None, None)), past]
        row += [summary.get("units"), " ".join(summary["notes"]), *map(summary.get, last)]
        if grouped:
            row += [summary.get("count"), summary.get("acr_std")]
            row += _each(summary, "certified_accuracy_std")
        rows.append(["" if value is None else value for value in row])
    return rows


def _cell(value: float | None, spread: float | None = None, form: str = ".1%") -> str:
    if value is None:
        return "-"
    return (f"{value:{form}}" + ("" if spread is None else f" ± {spread:{form}}")).replace("%", "")


def _span(pair: Sequence[float] | None, joint: str = "-", form: str = ".1%") -> str:
    return joint.join(_cell(end, form=form) for end in pair) if pair else "-"


def _results(summary: Summary) -> list[float | None]:
    return [summary["acr"], summary.get("accuracy"), *summary["certified_accuracy"]]


def _row(summary: Summary, grouped: bool, best: Sequence[float | None] = ()) -> list[Any]:
    spreads = [summary.get("acr_std"), summary.get("accuracy_std")]
    spreads += _each(summary, "certified_accuracy_std")
    marks, cells = [False, False, *_each(summary, "past_cap")], list[Any]()
    for i, (value, spread, past) in enumerate(zip(_results(summary), spreads, marks, strict=True)):
        form = ".1%" if i else ".4f"
        text = _cell(value, spread, form) + ("*" if past else "")
        tops = best and best[i] and _cell(value, form=form) == _cell(best[i], form=form)
        cells.append(Best(text) if tops else text)
    examples, sigma = summary["examples"], summary.get("sigma")
    row = [label_of(summary), "-" if sigma is None else f"{sigma:g}"]
    if grouped:
        row.append(summary.get("count", "-"))
    abstained = _cell(summary["abstentions"] / examples if examples else None)
    return [*row, examples or "-", *cells[:2], abstained, *cells[2:]]


def label_of(summary: Summary) -> str:
    """The first cell of its row."""
    return summary["label"] + (" (unfinished)" if summary["finished"] is False else "")


def readable(summaries: Sequence[Summary], per_class: bool) -> Rows:
    """The table for people. Each column has one unit, which its heading gives."""
    grouped, radii = "count" in summaries[0], summaries[0]["radii"]
    header = ["group", "sigma", "logs"] if grouped else ["log", "sigma"]
    header += ["examples", "ACR", "accuracy %", "abstained %"]
    rows: Rows = [header + [f"r={radius:.4g} %" for radius in radii]]
    rivals = _rivals(summaries)
    columns = (
        [v for v in column if v is not None] for column in zip(*map(_results, rivals), strict=True)
    )
    best = [max(column) if len(column) > 1 else None for column in columns]
    apart = len(rivals) <= _FEW or len({summary["examples"] for summary in rivals}) > 1

    def extra(label: str, shares: Sequence[str], acr: str = "") -> list[str]:
        return [label, *[""] * (len(header) - 4), acr, "", "", *shares]

    for summary in summaries:
        rows.append(_row(summary, grouped, best if summary in rivals else ()))
        if apart and any(summary.get("intervals", ())):
            rows.append(extra("  interval", [_span(pair) for pair in summary["intervals"]]))
        if per_class:
            rows += [_row(part, grouped) for part in _classes(summary)]
        if pair := summary.get("paired"):
            gains = [_cell(gain, form="+.1%") for gain in pair["certified_accuracy"]]
            rows.append(extra("second minus first", gains, _cell(pair["acr"], form="+.4f")))
            spans = [_span(interval, " to ") for interval in pair["intervals"]]
            rows.append(extra("  interval", spans, _span(pair["acr_interval"], " to ", ".4f")))
    if not apart and not grouped:
        widest = (
            max(filter(None, each), default=None) for each in zip(*map(_reach, rivals), strict=True)
        )
        rows.append(
            extra("intervals reach", [_cell(w) if w is None else f"± {_cell(w)}" for w in widest])
        )
    return rows


def _reach(summary: Summary) -> list[float | None]:
    """How far each interval reaches from its share, on its longer side."""
    pairs = zip(summary["certified_accuracy"], summary["intervals"], strict=True)
    return [ends and max(share - ends[0], ends[1] - share) for share, ends in pairs]


def notes(summaries: Sequence[Summary], level: float) -> list[str]:
    """The caveats, each once, with the rows that it is about unless that is all of them."""
    grouped = "count" in summaries[0]
    rivals = _rivals(summaries)
    baselines = sorted(filter(None, (summary["majority_baseline"] for summary in rivals)))
    baseline = " to ".join(dict.fromkeys(map(_cell, (baselines[0], baselines[-1]))))
    method = f"with {100 * level:g}% Clopper-Pearson intervals"
    method = "as the mean ± standard deviation over a row's logs" if grouped else method
    lines = [
        f"Columns r give certified accuracy, {method}. The baseline, which always answers the "
        f"commonest class, gets {baseline}%."
    ]
    own = []
    for summary in summaries:
        if summary["kind"] == "published":
            continue
        past = [_past_cap(rivals)] if summary.get("radius_cap") and any(summary["past_cap"]) else []
        if "paired" in summary:
            lines.append(" ".join(["The difference is paired.", *summary["paired"]["notes"]]))
        sigma = f" at sigma {summary['sigma']:g}" if grouped and summary.get("sigma") else ""
        own.append((summary["label"] + sigma, [*units_note(summary), *past, *summary["notes"]]))
    sources = (each["notes"][0] for each in summaries if each["kind"] == "published")
    return lines + once_each(own, len(rivals)) + list(dict.fromkeys(sources))


def units_note(summary: Summary) -> list[str]:
    """The note on what its radii mean, if it has any."""
    return [f"Radius: {summary['units']}."] if "units" in summary else []


def once_each(notes: Sequence[tuple[str, Sequence[str]]], logs: int) -> list[str]:
    """Each row's notes, without repeats. One that is not about all `logs` names its rows."""
    owners, lines = collections.defaultdict(list), []
    for label, own in notes:
        for note in own:
            owners[note].append(label)
    for note, labels in owners.items():
        general = note.startswith("*") or len(labels) >= logs > 1 or len(notes) == 1
        lines.append(note if general else f"{', '.join(labels)}: {note}")
    return lines


def by_heading(rows: Sequence[dict[str, Any]]) -> Rows:
    """A table of rows that each give their cells by heading."""
    header = list(dict.fromkeys(heading for row in rows for heading in row))
    return [header, *([row.get(heading, "-") for heading in header] for row in rows)]


def _past_cap(rivals: Sequence[Summary]) -> str:
    capped = (each["radius_cap"] for each in rivals if each["radius_cap"] and any(each["past_cap"]))
    caps = ", ".join(dict.fromkeys(f"{cap:.4g}" for cap in sorted(capped)))
    return f"* Past the cap, the most that a log's sigma and n can certify ({caps})."
