"""Classes without labels: what G answers, and how far those answers hold."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from smoothjax.results import metrics
from smoothjax.results.forms.base import Request, Summary, percent
from smoothjax.results.logs import Log


def _taken_as_right(log: Log) -> Log:
    """The log whose labels are its own answers. Its certified accuracy is the certified share."""
    answers = {"label": np.maximum(log["predict"], 0), "correct": log["predict"] >= 0}
    return dataclasses.replace(log, columns=log.columns | answers)


def summarize(log: Log, request: Request) -> Summary:
    own = metrics.summarize(_taken_as_right(log), request.radii, request.level)
    classes, counts = np.unique(log["predict"][log["predict"] >= 0], return_counts=True)
    return metrics.overview(log) | {
        "abstentions": own["abstentions"],
        "mean_radius": own["acr"],
        "radii": own["radii"],
        "certified_share": own["certified_accuracy"],
        "per_class": [
            {"label": number, "name": log.class_name(number), "answers": count}
            for number, count in zip(classes.tolist(), counts.tolist(), strict=True)
        ],
    }


def cells(summary: Summary) -> dict[str, str]:
    row = {"abstained %": percent(summary["abstentions"] / max(summary["examples"], 1))}
    if summary["mean_radius"] is not None:
        row["mean radius"] = f"{summary['mean_radius']:.4f}"
    shares = zip(summary["radii"], summary["certified_share"], strict=True)
    return row | {f"r={radius:.4g} %": percent(share) for radius, share in shares}


def class_cells(part: Summary) -> dict[str, str]:
    return {"answers": f"{part['answers']:,}"}


def explain(summary: Summary) -> list[str]:
    lines = ["The inputs have no labels, so nothing here says whether an answer is right."]
    if summary["radii"]:
        lines.append("Columns r give the share of inputs whose answer holds within that radius.")
    if commonest := sorted(summary["per_class"], key=lambda part: -part["answers"])[:5]:
        listed = "; ".join(f"{part['name']} ({part['answers']:,})" for part in commonest)
        lines.append(f"The commonest answers are: {listed}.")
    return lines


def plot(logs: Sequence[Log], inputs: Any = None) -> Any:
    from smoothjax.results import plots

    figure = plots.plot_curves([*map(_taken_as_right, logs)])
    figure.axes[0].set_ylabel("inputs with a certified answer")
    return figure
