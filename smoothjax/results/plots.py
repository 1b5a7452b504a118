"""Curves, drawn without pyplot so that they need no display and touch no global state."""

import io
import itertools
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, ScalarFormatter
from matplotlib.transforms import ScaledTranslation

from smoothjax import _files
from smoothjax.results import forms, groups, literature, metrics, norms, tables
from smoothjax.results.logs import Log

FORMATS = (".png", ".pdf", ".svg")
_DASHES = ("-", "--", "-.", ":", (0, (6, 1.5, 1, 1.5, 1, 1.5)), (0, (9, 2)), (0, (1, 3)))
_MARKERS = "osD^P"
HISTORY = {
    "loss": "training loss",
    "accuracy": "training accuracy of one vote",
    "error": "training error of one vote",
    "val_accuracy": "validation accuracy of G (estimate)",
    "val_certified": "certified at a radius of sigma (estimate)",
    "val_error": "validation error of G (estimate)",
}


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
    drawn = rendered(figure, path.suffix[1:].lower())
    with _files.replacing(path) as temporary:
        temporary.write_bytes(drawn)


def rendered(figure: Figure, kind: str) -> bytes:
    """The figure as a file of this kind, such as "png"."""
    # Journals refuse Matplotlib's default Type 3 fonts.
    with matplotlib.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A user's name gets a box there.
        figure.savefig(drawn := io.BytesIO(), format=kind, dpi=130)
    return drawn.getvalue()


def radius_grid(logs: Sequence[Log]) -> np.ndarray:
    """Radii from 0 to just past the largest in the logs."""
    largest = max(
        (log["radius"].max(initial=0) for log in logs if "radius" in log.columns), default=0
    )
    return np.linspace(0, 1.05 * largest or 1, 400)


def styles(count: int) -> list[dict[str, Any]]:
    """For each curve a colour of its own, and dashes and a marker that survive greyscale."""
    few = matplotlib.colormaps["tab10"](range(count))
    colours = few if count <= 10 else matplotlib.colormaps["turbo"](np.linspace(0.03, 0.97, count))
    return [
        {
            "color": tuple(c),
            "linestyle": _DASHES[i % len(_DASHES)],
            "marker": _MARKERS[i % len(_MARKERS)],
        }
        for i, c in enumerate(colours)
    ]


def legend(axes: Axes, **options: Any) -> None:
    """A legend of all labelled lines, whose labels stay text whatever characters they hold.

    By default it stands below the axes, off the curves.
    """
    lines = [line for line in axes.lines if line.get_gid()]
    labels = [as_text(str(line.get_gid())) for line in lines]
    if "loc" not in options:
        columns = 2 if max(map(len, labels), default=0) <= 34 else 1
        below = axes.transAxes + ScaledTranslation(0, -0.5, axes.figure.dpi_scale_trans)
        options |= {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
        options = {"ncols": columns, "frameon": False} | options
    box = axes.legend(lines, ["label"] * len(lines), fontsize=8, handlelength=3.5, **options)
    for text, line, label in zip(box.get_texts(), lines, labels, strict=True):
        text.set(text=label, parse_math=False, usetex=False)
        line.set_gid(None)


def as_text(name: str) -> str:
    """A user's name, for a label that is drawn with `parse_math=False`."""
    return tables.escape(name, "text")


def set_title(axes: Axes, title: str) -> None:
    """A title that stays text."""
    axes.set_title(as_text(title), fontsize=10, parse_math=False)


def style_accuracy(axes: Axes, title: str = "", xlabel: str = "L2 radius") -> None:
    """Labels, limits and the legend for certified accuracy against radius."""
    axes.set(xlabel=xlabel, ylabel="certified accuracy", ylim=(0, 1), xlim=(0, None))
    set_title(axes, title)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if isinstance(radii := axes.xaxis.get_major_formatter(), ScalarFormatter):
        radii.set_powerlimits((-3, 4))  # Longer labels collide.
    axes.grid(alpha=0.3)
    legend(axes)


def _label(row: groups.Row) -> str:
    sigma = f", σ = {row.sigma:g}" if row.sigma is not None else ""
    count = f" ({len(row.logs)} logs)" if len(row.logs) > 1 else ""
    return row.name + sigma + count + (" (unfinished)" if row.unfinished else "")


def band(row: groups.Row, radii: np.ndarray, level: float = 0.95) -> np.ndarray:
    """The row's mean, and the two ends of its band, as (3, radii).

    The band is the standard deviation over several logs, or one log's interval at `level`.
    """
    curves = row.curves(radii)
    if len(curves) > 1:
        return curves.mean(0) + np.array([[0], [-1], [1]]) * curves.std(0, ddof=1)
    spans = (
        None if np.isnan(s) else metrics.interval(s, len(row.logs[0]), level) for s in curves[0]
    )
    return np.vstack([curves, np.transpose([span or (np.nan, np.nan) for span in spans])])


def best_band(rows: Sequence[groups.Row], radii: np.ndarray, level: float = 0.95) -> np.ndarray:
    """At each radius, the `band` of the row with the best mean."""
    bands = np.array([band(row, radii, level) for row in rows])
    return np.take_along_axis(bands, bands[:, :1].argmax(0)[None], 0)[0]


def draw_curve(
    axes: Axes, rows: Sequence[groups.Row], grid: np.ndarray, style: Any, level: float = 0.95
) -> bool:
    """Draw `best_band`, and tell whether it ends in a mark for the cap that n puts on it."""
    logs = [log for row in rows for log in row.logs]
    stopped = sorted({radius for log in logs for radius in log.radii or ()})
    caps = [] if stopped else [cap for cap in map(metrics.radius_cap, logs) if cap]
    radii = np.array(stopped) if stopped else np.union1d(grid, [*caps, *np.nextafter(caps, np.inf)])
    (mean, low, high), colour = best_band(rows, radii, level), style["color"]
    if stopped:
        axes.plot(radii, mean, **style | {"linestyle": "none"})
        axes.vlines(radii, low, high, color=colour, linewidth=1)
        return False
    shown = np.where(np.append(True, mean[:-1] > 0), mean, np.nan)  # It ends where it reaches 0.
    axes.plot(radii, shown, markevery=max(1, len(radii) // 10), markersize=3.5, **style)
    axes.fill_between(radii, low, high, where=mean > 0, color=colour, alpha=0.18, linewidth=0)
    height = mean[np.searchsorted(radii, max(caps))] if caps else 0
    if height > 0:
        axes.plot(max(caps), height, "v", color=colour, markeredgecolor="black", markersize=6)
    return bool(height > 0)


def explain_caps(axes: Axes) -> None:
    """The legend's entry for the marks of `draw_curve`."""
    mark = {"color": "white", "markeredgecolor": "black", "gid": "the most that n can certify"}
    axes.plot([], [], "v", **mark)  # type: ignore[arg-type]


def draw_published(axes: Axes, results: Sequence[literature.Result]) -> None:
    """Their points in grey, joined by thin lines."""
    for result, marker in zip(results, itertools.cycle("os^Dv<>ph*X"), strict=False):
        points = np.array(list(result.percent.items()))
        look = {"color": "0.35", "linewidth": 0.7, "markersize": 3.5, "markerfacecolor": "none"}
        label = f"{result.name}, σ = {result.sigma:g}"
        axes.plot(points[:, 0], points[:, 1] / 100, marker=marker, gid=label, **look)  # type: ignore[arg-type]


def _radius_label(log: Log) -> str:
    unit = ", in standard deviations" if "standard deviations" in metrics.units(log) else ""
    return f"{norms.LABELS[log.norm]} radius{unit}"


def plot_curves(
    logs: groups.Sources,
    envelope: bool = False,
    title: str = "",
    *,
    level: float = 0.95,
    norm: str | None = None,
    dimension: int | None = None,
    published: str | None = None,
    data: Any = None,
) -> Figure:
    """Certified accuracy against radius, for logs or groups as in `report`.

    A band is a log's interval, or the standard deviation over a group's logs. A log with early
    stopping is a point a radius. Logs of values get their intervals drawn instead, and logs of
    positions their masks, beside the inputs if `data` is the split that was certified.
    """
    rows = groups.rows_of(logs, norm, dimension)
    opened = [log for row in rows for log in row.logs]
    if form := forms.of(opened):
        return form.plot(opened, data)
    if blind := [log.name for log in opened if not log.has_radius]:
        raise ValueError(f"{blind[0]} is a predict log: it has no radii to plot.")
    figure, axes = panels(width=6.4)
    figure.set_figheight(4 + 0.12 * len(rows))
    grid, envelopes = radius_grid(opened), groups.envelopes(rows) if envelope else {}
    looks = styles(len(rows) + len(envelopes))
    pairs = zip(rows, looks, strict=False)
    capped = [
        draw_curve(axes, [row], grid, look | {"gid": _label(row)}, level) for row, look in pairs
    ]
    for (group, members), look in zip(envelopes.items(), looks[len(rows) :], strict=True):
        own = [log for row in members for log in row.logs]
        points = all(log.radii is not None for log in own)
        radii = np.array(metrics.default_radii(own)) if points else grid
        look |= {"linestyle": "none", "marker": "_", "markersize": 14} if points else {"marker": ""}
        label = "envelope (no single classifier)" if group is None else f"{group} (envelope)"
        best = groups.best_mean(members, radii)
        axes.plot(radii, best, linewidth=3.5, alpha=0.55, zorder=1.5, gid=label, **look)
    if published:
        draw_published(axes, literature.beside(published, rows))
        figure.set_figheight(figure.get_figheight() + 0.2 * len(literature.beside(published, rows)))
    if any(capped):
        explain_caps(axes)
    style_accuracy(axes, title, _radius_label(opened[0]))
    return figure


def plot_p_lower(logs: Sequence[Log]) -> Figure:
    """The share of inputs that are correct with p_lower above each level.

    Unlike a curve over radii, it does not depend on the formula.
    """
    if blind := [log.name for log in logs if "p_lower" not in log.columns]:
        raise ValueError(f"{blind[0]} has no p_lower column. Only smoothjax certify logs have one.")
    figure, axes = panels(width=6.4)
    labels = groups.short_labels([log.name for log in logs])
    for log, label, look in zip(logs, labels, styles(len(logs)), strict=True):
        if not len(log):
            continue
        row = groups.Row(label, [log], False)
        levels = np.sort(np.where(log["selected"] == log["label"], log["p_lower"], 0))
        shares = 1 - np.arange(len(log) + 1) / len(log)
        axes.step(
            np.append(levels, levels[-1]).clip(0.01),
            shares,
            gid=_label(row),
            **look | {"marker": ""},
        )
    axes.axvline(0.5, color="grey", linewidth=0.8)
    axes.set(xscale="logit", xlabel="p_lower of the true class", ylim=(0, 1))
    axes.set(ylabel="inputs at or above it")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    legend(axes)
    return figure


def plot_history(history: Sequence[Mapping[str, float]], title: str = "") -> Figure:
    """A training run's loss, and beside it all that was recorded of its accuracy or error."""
    figure, (left, right) = panels(2, width=4.6)
    for name in dict.fromkeys(name for record in history for name in record):
        points = [
            (epoch, record[name]) for epoch, record in enumerate(history, 1) if name in record
        ]
        axes = left if name == "loss" else right
        axes.plot(*np.transpose(points), marker=".", gid=HISTORY.get(name, name))
    for axes in (left, right):
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        legend(axes, ncols=1)
    if "accuracy" in history[0]:
        right.yaxis.set_major_formatter(PercentFormatter(1))
    set_title(left, title)
    return figure
