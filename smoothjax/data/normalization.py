"""Fitting a table's standardisation, or a model's normalisation, to training data."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from smoothjax.data.splits import Split


def statistics(
    like: Mapping[str, Any], training: np.ndarray, source: object
) -> dict[str, list[float]]:
    """Each feature's mean and standard deviation: a model's own, or else the training rows'."""
    if "std" in like:
        if {len(like["std"]), len(like.get("mean", ()))} != {training.shape[1]}:
            raise ValueError(
                f"{source} has {training.shape[1]} features, and the model {len(like['std'])}."
            )
        return {"mean": like["mean"], "std": like["std"]}
    if not len(training):
        raise ValueError(f"{source} has no training rows to standardise by.")
    varies = np.ptp(training, axis=0) > 0
    spread = np.where(varies, training.std(0, dtype=np.float64), 1)
    return {"mean": training.mean(0, dtype=np.float64).tolist(), "std": spread.tolist()}


def fit_normalization(split: Split, sigma: float, pooled: bool = False) -> tuple[Any, Any]:
    """(mean, std) for each feature or channel, as the model sees it: with input noise `sigma`.

    `pooled` gives images one pair for all channels, with which the dense sampler is fastest.
    """
    tabular = len(split.input_shape) == 1 and split.input_range is None
    by_channel = len(split.input_shape) == 3 and not pooled
    width = split.input_shape[-1] if tabular or by_channel else 1
    sample = split.evenly_spaced(None if tabular else 2**25 // math.prod(split.input_shape) + 1)
    values = split.inputs(sample).reshape(-1, width)
    noise = np.where(split.fixed, 0, sigma) if tabular and split.fixed is not None else sigma
    spread = np.sqrt(values.var(0, dtype=np.float64) + noise**2)
    mean, std = values.mean(0, dtype=np.float64), np.where(spread > 0, spread, 1)
    return (mean.item(), std.item()) if width == 1 else (tuple(mean.tolist()), tuple(std.tolist()))
