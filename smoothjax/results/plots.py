"""Curves, drawn without pyplot so that they need no display and touch no global state."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from smoothjax import _files
from smoothjax.results import metrics, tables
from smoothjax.results.logs import Log

FORMATS = (".png", ".pdf", ".svg")


def panels(
    columns: int = 1, rows: int = 1, width: float = 5.2, **options: Any
) -> tuple[Figure, Any]:
    """A figure and its axes."""
    figure = Figure(figsize=(width * columns, 3.9 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def check_format(path: Path) -> None:
    """Refuse a file type that is not drawn."""
    if path.suffix.lower() not in FORMATS:
        raise ValueError(f"A plot's name must end in {', '.join(FORMATS)}; got {path.name!r}.")


def save(figure: Figure, path: _files.PathLike) -> None:
    """Write the figure as PNG, PDF or SVG, by its suffix."""
    path = Path(path)
    check_format(path)
    _files.require_writable(path.parent)
    with _files.replacing(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=130)


def radius_grid(logs: Sequence[Log]) -> np.ndarray:
    """Radii from 0 to just past the largest in the logs."""
    largest = max(
        (log["radius"].max(initial=0) for log in logs if "radius" in log.columns), default=0
    )
    return np.linspace(0, 1.05 * largest or 1, 400)


def legend(axes: Axes, **options: Any) -> None:
    """A legend of all labelled lines, whose labels stay text whatever characters they hold."""
    lines = [line for line in axes.lines if line.get_gid()]
    box = axes.legend(lines, ["label"] * len(lines), fontsize=8, **options)
    for text, line in zip(box.get_texts(), lines, strict=True):
        text.set(text=tables.escape(str(line.get_gid()), "text"), parse_math=False, usetex=False)
        line.set_gid(None)


def style_accuracy(axes: Axes, title: str = "") -> None:
    """Labels and limits for certified accuracy against radius."""
    axes.set(xlabel="L2 radius", ylabel="certified accuracy", ylim=(0, 1), xlim=(0, None))
    axes.set_title(tables.escape(title, "text"), fontsize=10, parse_math=False)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    legend(axes, loc="best")


def _label(log: Log) -> str:
    return log.name + (" (unfinished)" if log.finished is False else "")


def plot_curves(logs: Sequence[Log], envelope: bool = False, title: str = "") -> Figure:
    """Certified accuracy against radius. A log with early stopping is a point a radius."""
    if blind := [log.name for log in logs if log.kind == "predict"]:
        raise ValueError(f"{blind[0]} is a predict log: it has no radii to plot.")
    figure, axes = panels(width=6.4)
    grid = radius_grid(logs)
    for log in logs:
        radii, style = (grid, "-") if log.radii is None else (log.radii, "o")
        axes.plot(radii, metrics.certified_accuracy(log, radii), style, gid=_label(log))
    if envelope:
        label = "envelope (no single classifier)"
        style = "k--"
        if all(log.radii is not None for log in logs):
            grid, style = np.array(metrics.default_radii(logs)), "k_"
        axes.plot(grid, metrics.envelope(logs, grid), style, linewidth=1, gid=label)
    style_accuracy(axes, title)
    return figure


def plot_p_lower(logs: Sequence[Log]) -> Figure:
    """The share of inputs that are correct with p_lower above each level.

    Unlike a curve over radii, it does not depend on the formula.
    """
    if blind := [log.name for log in logs if "p_lower" not in log.columns]:
        raise ValueError(f"{blind[0]} has no p_lower column. Only smoothjax certify logs have one.")
    figure, axes = panels(width=6.4)
    for log in filter(len, logs):
        levels = np.sort(np.where(log["selected"] == log["label"], log["p_lower"], 0))
        shares = 1 - np.arange(len(log) + 1) / len(log)
        axes.step(np.append(levels, levels[-1]).clip(0.01), shares, gid=_label(log))
    axes.axvline(0.5, color="grey", linewidth=0.8)
    axes.set(xscale="logit", xlabel="p_lower of the true class", ylim=(0, 1))
    axes.set(ylabel="inputs at or above it")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    legend(axes)
    return figure
