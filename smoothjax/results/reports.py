"""A report on several logs, or groups of logs, in any format."""

import json
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from smoothjax import _checks
from smoothjax.results import about, forms, groups, layout, literature, metrics, paired, tables
from smoothjax.results.forms.base import Request
from smoothjax.results.groups import Row
from smoothjax.results.layout import Rows, Summary
from smoothjax.results.logs import Log

FORMATS = (*tables.FORMATS, "json", "html")


class Contents(NamedTuple):
    """What a report holds: for JSON, for people, and for CSV."""

    summaries: list[Summary]
    table: Rows
    notes: list[str]
    numbers: Rows


def summarize(
    log: Log,
    radii: Sequence[float] | None = None,
    level: float = 0.95,
    tolerance: float | None = None,
) -> Summary:
    """A log's results as JSON values. Shares are fractions, and None where the log cannot tell.

    Intervals are Clopper-Pearson at `level`. They cover the choice of inputs and of the key.
    """
    if form := forms.of([log]):
        return form.summarize(log, Request(radii, level, tolerance))
    return metrics.summarize(log, radii, level)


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
    published: str | None = None,
    tolerance: float | None = None,
    data: Any = None,
) -> str:
    """Certified accuracy with its intervals, ACR, abstentions and caveats for each log.

    Two logs on the same inputs also get their paired difference. Logs of values, of positions, or
    of inputs without labels get the measures that suit them.

    Args:
        logs: Logs or their paths. Or groups, as a dict from each name to a pattern such as
            "logs/plain-*.tsv", or to a list of logs or patterns. A group is a row for each sigma
            in it, with the mean and the standard deviation over its logs. Logs that differ in more
            than their seed get rows of their own.
        format: "text", "markdown", "latex", "csv", "json" for a list of `summarize` results, or
            "html" for a page that stands alone.
        per_class: Add a row for each class. JSON always has them.
        envelope: Add the best certified accuracy of any log at each radius. For each group, it
            is the best of its sigmas' means.
        level: The confidence level of the intervals.
        norm: Convert the radii to "l1", "l2" or "linf". Logs in different norms need it.
        dimension: The number of values in an input, where `norm` needs it and a log lacks it.
        published: Add the published rows for "cifar10", "mnist" or "fashion_mnist".
        tolerance: For values, the error that is good enough. By default it is the standard
            deviation of the targets.
        data: For positions in HTML, the split that was certified, so that inputs are drawn too.
    """
    _checks.one_of("format", format, FORMATS)
    rows = groups.rows_of(logs, norm, dimension)
    opened = [log for row in rows for log in row.logs]
    request = Request(None if radii is None else list(radii), level, tolerance)
    contents = contents_of(rows, request, per_class, envelope, published)
    if format == "json":
        return json.dumps(contents.summaries, indent=1, allow_nan=False) + "\n"
    if format == "csv":
        return tables.render(contents.numbers, "csv")
    if format == "html":
        from smoothjax.results import page, plots

        shown: dict[str, Any] = {"level": level, "norm": norm, "dimension": dimension}
        shown["published"] = published
        has_plot = all(log.has_radius or log.task != "classes" for log in opened)
        figure = plots.plot_curves(logs, envelope, data=data, **shown) if has_plot else None
        return page.render(rows, contents.table, contents.notes, request, figure)
    text = tables.render(contents.table, format, contents.notes)
    if format == "markdown" and any(log.meta for log in opened):
        lines = (
            f"- {name}: {tables.escape(value, format)}" for name, value in about.settings(rows)
        )
        text += "\n".join(["\nSettings:\n", *lines, ""])
    return text


def contents_of(
    rows: Sequence[Row],
    request: Request,
    per_class: bool = False,
    envelope: bool = False,
    published: str | None = None,
) -> Contents:
    """A report before it has a format."""
    opened = [log for row in rows for log in row.logs]
    if not any(map(len, opened)):
        raise ValueError(f"{opened[0].name} has no rows yet: the run is unfinished.")
    form = forms.of(opened)
    if form and (envelope or published or rows[0].grouped):
        raise ValueError("Groups, envelopes and published rows need logs of labelled classes.")
    others = literature.beside(published, rows) if published else []
    if request.radii is None:
        theirs = {float(radius) for result in others for radius in result.percent}
        request = request._replace(radii=sorted(theirs.union(metrics.default_radii(opened))))
    if form:
        return _in_form(form, rows, request, per_class)
    return _of_classes(rows, request, per_class, envelope, others)


def _of_classes(
    rows: Sequence[Row],
    request: Request,
    per_class: bool,
    envelope: bool,
    published: Sequence[literature.Result],
) -> Contents:
    opened, radii = [log for row in rows for log in row.logs], list(request.radii or ())
    summaries = [_summarize(row, radii, request.level) for row in rows]
    if len(rows) == len(opened) == 2 and radii and paired.can_compare(*opened):
        summaries[1]["paired"] = paired.compare(opened[0], opened[1], radii, request.level)
    for group, members in groups.envelopes(rows).items() if envelope else ():
        summaries.append(_envelope(group, members, summaries[0]["radii"]))
    summaries += [literature.summary(result, summaries[0]["radii"]) for result in published]
    shared = metrics.comparison_notes(opened)
    complete = [summary | {"notes": summary["notes"] + shared} for summary in summaries]
    notes = layout.notes(summaries, request.level) + shared
    table, numbers = layout.readable(summaries, per_class), layout.numbers(complete, per_class)
    return Contents(complete, table, notes, numbers)


def _in_form(form: ModuleType, rows: Sequence[Row], request: Request, per_class: bool) -> Contents:
    summaries, table, notes = [], [], []
    for row in rows:
        summary = form.summarize(row.logs[0], request) | {"label": row.name, "sigma": row.sigma}
        summaries.append(summary)
        sigma = "-" if row.sigma is None else f"{row.sigma:g}"
        first = {"log": layout.label_of(summary), "sigma": sigma, "examples": summary["examples"]}
        table.append(first | form.cells(summary))
        for part in summary.get("per_class", ()) if per_class else ():
            table.append({"log": f"  class {part['name']}"} | form.class_cells(part))
        own = [*form.explain(summary), *layout.units_note(summary), *summary["notes"]]
        notes.append((row.name, own))
    shared = metrics.comparison_notes([row.logs[0] for row in rows])
    numbers = layout.by_heading([*map(_flat, summaries)])
    lines = layout.once_each(notes, len(rows)) + shared
    return Contents(summaries, layout.by_heading(table), lines, numbers)


def _flat(summary: Summary) -> Summary:
    """Its numbers and words, each under a heading of its own."""
    shares = zip(summary.get("radii", ()), summary.get("certified_share", ()), strict=True)
    flat = {name: value for name, value in summary.items() if not isinstance(value, list | dict)}
    flat |= {f"r={radius:g}": share for radius, share in shares}
    flat["notes"] = " ".join(summary["notes"])
    return {name: "" if value is None else value for name, value in flat.items()}


def _summarize(row: Row, radii: Sequence[float], level: float) -> Summary:
    each = [metrics.summarize(log, radii, level) for log in row.logs]
    notes = list(dict.fromkeys(note for summary in each for note in summary["notes"]))
    if row.sigma is not None and not all(log.meta for log in row.logs):
        notes.append("Sigma is not recorded, and was read from the file's name.")
    own = {"label": row.name, "sigma": row.sigma, "notes": notes}
    if not row.grouped:
        return each[0] | own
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
        **own,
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
