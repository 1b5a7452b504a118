"""Fitting a model's normalisation to training data."""

import math
from typing import Any

import numpy as np

from smoothjax.data.splits import Split


def fit_normalization(split: Split, sigma: float, pooled: bool = False) -> tuple[Any, Any]:
    """(mean, std) for each feature or channel, as the model sees it: with input noise `sigma`.

    `pooled` gives images one pair for all channels, with which the dense sampler is fastest.
    """
    tabular = len(split.input_shape) == 1 and split.input_range is None
    by_channel = len(split.input_shape) == 3 and not pooled
    width = split.input_shape[-1] if tabular or by_channel else 1
    sample = split.evenly_spaced(None if tabular else 2**25 // math.prod(split.input_shape) + 1)
    values = split.inputs(sample).reshape(-1, width)
    spread = np.sqrt(values.var(0, dtype=np.float64) + sigma**2)
    mean, std = values.mean(0, dtype=np.float64), np.where(spread > 0, spread, 1)
    return (mean.item(), std.item()) if width == 1 else (tuple(mean.tolist()), tuple(std.tolist()))
