"""Masks and tags: the share of positions that are right and certified, and their overlap."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from smoothjax.procedures.positions import unpacked
from smoothjax.results import metrics
from smoothjax.results.forms.base import Request, Summary, percent
from smoothjax.results.logs import Log

SHOWN = 4  # inputs in a picture


def masks(log: Log, row: int) -> tuple[np.ndarray, np.ndarray]:
    """One input's true and certified masks. They are flat if the log has lost its settings."""
    shape = (log.meta or {}).get("output_shape", [-1, 0])[:-1]
    try:
        truth, found = (
            unpacked(log[name][row], log["positions"][row]) for name in ("label", "predict")
        )
    except ValueError as error:
        raise ValueError(
            f"{log.name}, idx {log['idx'][row]}: a mask is garbled ({error})."
        ) from None
    return truth.reshape(shape), found.reshape(shape)


def _per_class(log: Log) -> list[Summary]:
    """For each class, how many labelled positions have it, are certified as it, and both."""
    totals = np.zeros((3, 0), np.int64)
    for row in range(len(log)):
        truth, found = masks(log, row)
        truth, found = truth[truth >= 0], found[truth >= 0]
        size = max(totals.shape[1], truth.max(initial=0) + 1, found.max(initial=0) + 1)
        parts = truth, found[found >= 0], truth[truth == found]
        totals = np.pad(totals, ((0, 0), (0, size - totals.shape[1])))
        totals += [np.bincount(part, minlength=size) for part in parts]
    return [
        {"label": number, "name": log.class_name(number), "positions": true, "certified": right}
        | {"iou": right / (true + claimed - right)}
        for number, (true, claimed, right) in enumerate(totals.T.tolist())
        if true + claimed
    ]


def summarize(log: Log, request: Request) -> Summary:
    found = metrics.overview(log) | {
        "radius": next(iter(log.radii or ()), None),
        "positions": int(log["positions"].sum()),
        "abstentions": int(log["abstentions"].sum()),
    }
    if not (classes := _per_class(log)):
        return found
    labelled = sum(part["positions"] for part in classes)
    return found | {
        "plain_accuracy": log.plain_score,
        "certified_accuracy": sum(part["certified"] for part in classes) / labelled,
        "mean_iou": float(np.mean([part["iou"] for part in classes])),
        "majority_baseline": max(part["positions"] for part in classes) / labelled,
        "per_class": classes,
    }


def cells(summary: Summary) -> dict[str, str]:
    row = {"radius": "-" if summary["radius"] is None else f"{summary['radius']:.4g}"}
    if "mean_iou" in summary:
        row["plain accuracy %"] = percent(summary["plain_accuracy"])
        row["certified accuracy %"] = percent(summary["certified_accuracy"])
        row["mean IoU %"] = percent(summary["mean_iou"])
    return row | {"abstained %": percent(summary["abstentions"] / max(summary["positions"], 1))}


def class_cells(part: Summary) -> dict[str, str]:
    share = part["certified"] / part["positions"] if part["positions"] else None
    return {
        "positions": f"{part['positions']:,}",
        "certified accuracy %": percent(share),
        "IoU %": percent(part["iou"]),
    }


def explain(summary: Summary) -> list[str]:
    if "mean_iou" not in summary:
        return ["The inputs have no masks. Abstentions are a share of all positions."]
    return [
        "Accuracy is a share of the positions that have a label, such as pixels, and plain is the "
        "model's without noise. IoU is a class's intersection over union. Both count an abstention "
        f"as a miss. Always answering the commonest class gets {summary['majority_baseline']:.1%}."
    ]


def shown_rows(log: Log) -> np.ndarray:
    """The rows that `plot` draws. They are evenly spaced."""
    count = min(SHOWN, len(log))
    return np.arange(count) * len(log) // count


def plot(logs: Sequence[Log], inputs: Any = None) -> Any:
    """A few inputs, if `inputs` is their split, beside their true masks and each log's."""
    import matplotlib

    from smoothjax.results import plots

    first, colours = logs[0], matplotlib.colormaps["tab20"]
    if not metrics.on_the_same_inputs(logs):
        raise ValueError("One picture shows masks of the same inputs. Plot these logs separately.")

    def painted(mask: np.ndarray) -> np.ndarray:
        image = colours((2 * mask - 2) % 20 + (mask - 1) // 10 % 2)[..., :3]
        image[mask == 0], image[mask < 0] = 0.1, 1
        return _as_image(image)

    rows, panels = shown_rows(first), {}
    if inputs is not None and len(inputs.input_shape) == 3:
        images = inputs.inputs(first["idx"][rows])[..., :3]
        panels["input"] = images.clip(0, 1) if images.shape[-1] == 3 else images[..., 0]
    if first.has_labels:
        panels["truth"] = [painted(masks(first, row)[0]) for row in rows]
    for number, log in enumerate(logs, 1):
        own = (int(np.argmax(log["idx"] == idx)) for idx in first["idx"][rows])
        title = f"certified at r = {log['at_radius'][0]:.3g}"
        title = f"{number}: {title}" if title in panels else title
        panels[title] = [painted(masks(log, row)[1]) for row in own]
    figure, grid = plots.panels(len(panels), len(rows), width=2.1, squeeze=False)
    figure.set_figheight(0.5 + 2 * len(rows))
    for column, (title, images) in zip(grid.T, panels.items(), strict=True):
        plots.set_title(column[0], title)
        for axes, image in zip(column, images, strict=True):
            axes.imshow(image, cmap="gray", interpolation="nearest", aspect=_aspect(image))
            axes.set(xticks=[], yticks=[])
    for axes, row in zip(grid[:, 0], rows, strict=True):
        axes.set_ylabel(plots.as_text(first.name_of(row))[-28:], fontsize=8, parse_math=False)
    figure.supxlabel("White: abstained, or no label.", fontsize=8)
    return figure


def _as_image(colours: np.ndarray) -> np.ndarray:
    """A row for a sequence, and the middle slice of a volume."""
    while colours.ndim > 3:
        colours = colours[len(colours) // 2]
    return colours if colours.ndim == 3 else colours[None]


def _aspect(image: np.ndarray) -> str:
    return "auto" if len(image) == 1 else "equal"
