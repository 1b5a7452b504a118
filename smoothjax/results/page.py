"""The report as one HTML page, which needs no other file and no knowledge of smoothing."""

import base64
import itertools
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from smoothjax.results import about, forms, layout, metrics, plots, tables
from smoothjax.results.forms.base import Request, percent
from smoothjax.results.groups import Row
from smoothjax.results.layout import Rows
from smoothjax.results.logs import Log

_WEAKEST, _CLASSES = 10, 200  # the most rows of each
_MOST_TURNED = 6  # rows, as for two logs with their intervals


def render(
    rows: Sequence[Row], table: Rows, notes: Sequence[str], request: Request, figure: Figure | None
) -> str:
    """The page, in ASCII."""
    opened = [log for row in rows for log in row.logs]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("smoothjax.results", ""),
        autoescape=True,
        finalize=lambda value: tables.escape(value, "text") if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    text = environment.get_template("page.html").render(
        title=", ".join(row.name for row in rows[:3]),
        task=opened[0].task,
        is_graded=forms.of(opened) is None,
        claims=layout.once_each(
            [(row.name, [about.claim(row.logs[0])]) for row in rows], len(rows)
        ),
        sections=[
            _section(row, request) for row in rows if len(row.logs) == 1 and len(row.logs[0])
        ],
        table=_upright(table),
        notes=notes,
        picture=figure and base64.b64encode(plots.rendered(figure, "svg")).decode(),
        settings=about.settings(rows),
        limits=about.limits(opened),
    )
    return text.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _upright(table: Rows) -> Rows:
    """The table, turned if it has few rows, so that it fits a narrow page."""
    if len(table) > _MOST_TURNED:
        return table
    return [list(column) for column in itertools.zip_longest(*table, fillvalue="")]


def _section(row: Row, request: Request) -> dict[str, Any]:
    """What the page says of one log."""
    (log,), form = row.logs, forms.of(row.logs)
    if form:
        summary = form.summarize(log, request)
    else:
        summary = metrics.summarize(log, request.radii, request.level)
    parts, by_class = summary.get("per_class", []), []
    for part in parts[:_CLASSES]:
        cells = form.class_cells(part) if form else _class_cells(part, summary["radii"])
        by_class.append({"class": part["name"]} | cells)
    return {
        "name": row.name,
        "headline": None if form else _headline(log, summary),
        "classes": by_class and layout.by_heading(by_class),
        "more_classes": len(parts) - len(by_class),
        "weakest": _weakest(log),
    }


def _headline(log: Log, summary: dict[str, Any]) -> list[tuple[str, str]]:
    """The plain model's accuracy, then G's at each radius that any input reaches."""
    plain = summary["plain_accuracy"]
    found = [("The plain model is right", about.UNKNOWN if plain is None else f"{plain:.1%}")]
    if summary["accuracy"] is not None:
        found.append(("The smoothed model is right", f"{summary['accuracy']:.1%}"))
    for radius, share in zip(summary["radii"], summary["certified_accuracy"], strict=True):
        if share is not None and (log.radii or (radius and share)):
            found.append((f"It is right and certified within radius {radius:.4g}", f"{share:.1%}"))
    return found


def _class_cells(part: dict[str, Any], radii: Sequence[float]) -> dict[str, str]:
    row = {"inputs": f"{part['examples']:,}", "accuracy %": percent(part["accuracy"])}
    shares = zip(radii, part["certified_accuracy"], strict=True)
    return row | {f"r={radius:.4g} %": percent(share) for radius, share in shares if radius}


def _weakest(log: Log) -> Rows:
    """The inputs with the smallest radii, the widest intervals or the most abstentions."""
    if log.task == "values":
        heading, measure = "interval width", -(log["upper"] - log["lower"]).max(1)
    elif log.task == "positions":
        heading, measure = "abstained %", -100 * log["abstentions"] / log["positions"]
    elif log.has_radius:
        heading, measure = "radius", log["radius"]
    elif {"count", "n"} <= log.columns.keys():
        heading, measure = "votes for the top class %", 100 * log["count"] / log["n"]
    else:
        return []
    rows = []
    for row in np.argsort(measure, kind="stable")[:_WEAKEST].tolist():
        cells = {"input": log.name_of(row)}
        if log.task == "classes":
            cells |= {"label": log.class_name(log["label"][row])} if log.has_labels else {}
            cells["answer"] = log.class_name(log["predict"][row]) or "(abstained)"
        rows.append(cells | {heading: f"{abs(measure[row]):.4g}"})
    return layout.by_heading(rows)
