"""Predicted numbers: the error of G's median, and the worst that it can be within the radius."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from smoothjax import _checks
from smoothjax.results import metrics
from smoothjax.results.forms.base import Request, Summary, percent
from smoothjax.results.logs import Log

_DRAWN = 150  # intervals in a plot
_HEADINGS = {
    "mean_width": "interval width",
    "plain_error": "plain error",
    "error": "error",
    "worst_error": "worst error",
}


def _mean(values: np.ndarray) -> float | None:
    """None stands for an unbounded mean, which JSON has no number for."""
    return float(values.mean()) if values.size and np.isfinite(values).all() else None


def summarize(log: Log, request: Request) -> Summary:
    found = metrics.overview(log) | {
        "radius": next(iter(log.radii or ()), None),
        "mean_width": _mean(log["upper"] - log["lower"]),
    }
    if not log.has_labels or not len(log):
        return found
    target = log["label"]
    errors = np.abs(log["predict"] - target)
    worst = np.maximum(log["upper"] - target, target - log["lower"])
    if (tolerance := request.tolerance) is None:
        tolerance = float(f"{target.std(0).mean():.2g}")
    tolerance = _checks.non_negative("tolerance", tolerance)
    certified = float((worst <= tolerance).all(1).mean())
    return found | {
        "plain_error": log.plain_score,
        "error": _mean(errors),
        "worst_error": _mean(worst),
        "baseline_error": _mean(np.abs(target - np.median(target, 0))),
        "tolerance": tolerance,
        "within_tolerance": float((errors <= tolerance).all(1).mean()),
        "certified_within_tolerance": certified,
        "interval": metrics.interval(certified, len(log), request.level),
    }


def cells(summary: Summary) -> dict[str, str]:
    row = {"radius": "-" if summary["radius"] is None else f"{summary['radius']:.4g}"}
    for name in filter(summary.__contains__, _HEADINGS):
        lacking = "-" if name == "plain_error" else "unbounded"
        row[_HEADINGS[name]] = lacking if summary[name] is None else f"{summary[name]:.4g}"
    if "tolerance" in summary:
        row["within tolerance %"] = percent(summary["within_tolerance"])
        row["certified within it %"] = percent(summary["certified_within_tolerance"])
    return row


def explain(summary: Summary) -> list[str]:
    lines = ["Within the radius, G's value cannot leave its interval. The width is a mean."]
    if "tolerance" not in summary:
        return [*lines, "The inputs have no targets, so there are no errors to give."]
    return [
        *lines,
        "Errors are mean absolute errors: of the model without noise (plain), of G, and of the end "
        "of each interval that is further from the target (worst). The best constant has an error "
        f"of {summary['baseline_error']:.4g}.",
        f"The tolerance is {summary['tolerance']:g}; set it with --tolerance. An input is "
        "certified within it if all of its intervals are.",
    ]


def plot(logs: Sequence[Log], inputs: Any = None) -> Any:
    """For each log, the intervals of the first output, in the order of their medians."""
    from smoothjax.results import groups, plots

    figure, grid = plots.panels(rows=len(logs), width=6.4, squeeze=False, sharey=True)
    labels = groups.short_labels([log.name for log in logs])
    for axes, log, label in zip(grid[:, 0], logs, labels, strict=True):
        order = np.argsort(log["predict"][:, 0])
        order = order[np.unique(np.linspace(0, len(log) - 1, _DRAWN).astype(int))]
        lower, median, upper, target = (
            log[name][order, 0] for name in ("lower", "predict", "upper", "label")
        )
        places = np.arange(1, len(order) + 1)
        axes.vlines(places, lower, upper, color="tab:blue", alpha=0.4)
        axes.plot([], [], "|", color="tab:blue", alpha=0.4, markersize=10, gid="certified interval")
        axes.plot(places, median, ".", color="tab:blue", markersize=4, gid="G's median")
        if log.has_labels:
            axes.plot(places, target, "x", color="black", markersize=3.5, gid="target")
        what = "value" if log["predict"].shape[1] == 1 else "the first output"
        axes.set(xlabel=f"{len(order)} of {len(log):,} inputs, by their median", ylabel=what)
        plots.set_title(axes, f"{label}: radius {log['at_radius'][0]:.4g}")
        plots.legend(axes, ncols=3)
    return figure
