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


def _classes(summary: Summary) -> list[Summary]:
    inherited = {"finished": summary["finished"], "past_cap": summary.get("past_cap"), "notes": []}
    return [
        part | inherited | dict.fromkeys(("log", "label"), f"  class {part['label']}")
        for part in summary.get("per_class", ())
    ]


def numbers(summaries: Sequence[Summary], per_class: bool) -> Rows:
    """Every number in a cell of its own, as fractions, for programs to read."""
    radii, grouped = summaries[0]["radii"], "count" in summaries[0]
    plain = ("log", "examples", "finished", "acr", "accuracy", "abstentions", "majority_baseline")
    by_radius = [f"r={r:g}{end}" for r in radii for end in ("", " low", " high", " past cap")]
    last = ["sigma", "noise", "norm", *["count", "acr_std"] * grouped]
    rows: Rows = [[*plain, *by_radius, "units", "notes", *last]]
    rows[0] += [f"r={r:g} std" for r in radii] * grouped
    for summary in (row for own in summaries for row in [own, *_classes(own) * per_class]):
        row = [summary.get(name) for name in plain]
        each = (_each(summary, name) for name in ("certified_accuracy", "intervals", "past_cap"))
        for share, interval, past in zip(*each, strict=True):
            row += [share, *(interval or (None, None)), past]
        row += [summary.get("units"), " ".join(summary["notes"]), *map(summary.get, last)]
        row += _each(summary, "certified_accuracy_std") * grouped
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
    return [
        summary["label"] + (" (unfinished)" if summary["finished"] is False else ""),
        "-" if sigma is None else f"{sigma:g}",
        *[summary.get("count", "-")] * grouped,
        examples or "-",
        *cells[:2],
        _cell(summary["abstentions"] / examples if examples else None),
        *cells[2:],
    ]


def readable(summaries: Sequence[Summary], per_class: bool) -> Rows:
    """The table for people. Each column has one unit, which its heading gives."""
    grouped, radii = "count" in summaries[0], summaries[0]["radii"]
    header = ["group" if grouped else "log", "sigma", *["logs"] * grouped, "examples", "ACR"]
    header += ["accuracy %", "abstained %"]
    rows: Rows = [header + [f"r={radius:.4g} %" for radius in radii]]
    rivals = [summary for summary in summaries if summary["kind"] != "envelope"]
    columns = (
        [v for v in column if v is not None] for column in zip(*map(_results, rivals), strict=True)
    )
    best = [max(column) if len(column) > 1 else None for column in columns]
    apart = len(rivals) <= _FEW or len({summary["examples"] for summary in rivals}) > 1

    def extra(label: str, shares: Sequence[str], acr: str = "") -> list[str]:
        return [label, *[""] * (len(header) - 4), acr, "", "", *shares]

    for summary in summaries:
        rows.append(_row(summary, grouped, best if summary["kind"] != "envelope" else ()))
        if apart and any(summary.get("intervals", ())):
            rows.append(extra("  interval", [_span(pair) for pair in summary["intervals"]]))
        rows += [_row(part, grouped) for part in _classes(summary) * per_class]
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
    rivals = [summary for summary in summaries if summary["kind"] != "envelope"]
    baselines = sorted(filter(None, (summary["majority_baseline"] for summary in rivals)))
    baseline = " to ".join(dict.fromkeys(map(_cell, (baselines[0], baselines[-1]))))
    method = f"with {100 * level:g}% Clopper-Pearson intervals"
    method = "as the mean ± standard deviation over a row's logs" if grouped else method
    lines = [
        f"Columns r give certified accuracy, {method}. The baseline, which always answers the "
        f"commonest class, gets {baseline}%."
    ]
    owners = collections.defaultdict(list)
    for summary in summaries:
        own = [f"Radius: {summary['units']}."] if "units" in summary else []
        if summary.get("radius_cap") and any(summary["past_cap"]):
            own.append(_past_cap(rivals))
        if "paired" in summary:
            lines.append(" ".join(["The difference is paired.", *summary["paired"]["notes"]]))
        sigma = f" at sigma {summary['sigma']:g}" if grouped and summary.get("sigma") else ""
        for note in own + summary["notes"]:
            owners[note].append(summary["label"] + sigma)
    for note, labels in owners.items():
        general = note.startswith("*") or len(labels) >= len(rivals) > 1 or len(summaries) == 1
        lines.append(note if general else f"{', '.join(labels)}: {note}")
    return lines


def _past_cap(rivals: Sequence[Summary]) -> str:
    capped = (each["radius_cap"] for each in rivals if each["radius_cap"] and any(each["past_cap"]))
    caps = ", ".join(dict.fromkeys(f"{cap:.4g}" for cap in sorted(capped)))
    return f"* Past the cap, the most that a log's sigma and n can certify ({caps})."
