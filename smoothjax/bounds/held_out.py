"""Robust error bounded on a test set."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from smoothjax import _checks, _logits
from smoothjax._progress import progress_bar
from smoothjax._types import (
    Data,
    Key,
    Model,
    Params,
    WeightSigma,
)
from smoothjax.bounds.bound import Bound
from smoothjax.certification.smoothed import Smoothed
from smoothjax.data.splits import Split, as_split
from smoothjax.sampling.voter import Sampling
from smoothjax.statistics import confidence


def held_out_bound(
    key: Key,
    model: Model,
    params: Params,
    data: Data,
    radii: Sequence[float],
    *,
    sigma: float,
    weight_sigma: WeightSigma = 0,
    n: int = 10_000,
    delta: float = 0.04,
    alpha: float = 0.01,
    progress: bool = False,
    tried: int = 1,
    **options: Any,
) -> list[Bound]:
    """Bound G's robust error from examples that played no part in choosing the model or noise.

    Each of the m inputs is certified at alpha / m, so all certificates hold at once, however
    they are correlated. The bounds for all `radii` hold together, except with probability
    `delta + alpha`. `options` go to `certify`, and with `noise` the radii are in its norm. Data
    that the model is known to have been trained on is refused.

    Args:
        tried: How many models were compared on this data. `delta` and `alpha` are divided by it,
            or by the count that a shipped model records, if that is larger.
    """
    split, radii = as_split(data), _checks.radii(radii)
    delta, alpha = _checks.probability("delta", delta), _checks.probability("alpha", alpha)
    own = (*Sampling._fields, "noise", "feature_scale", "denoiser")
    sampling = {name: options.pop(name) for name in own if name in options}
    g = Smoothed(model, params, sigma, weight_sigma, **sampling).for_data(split)
    if g.was_trained_on(split):
        raise ValueError(
            "The model was trained on this data, so it is not held out and no bound would hold. "
            "Give data that training never saw."
        )
    tried = max(_checks.whole("tried", tried), g.provenance.tried if g.provenance else 1)
    reached = certified_radii(key, g, split, n, alpha / tried, progress, **options)
    return from_radii(reached, radii, delta, alpha, n, tried)


def certified_radii(
    key: Key, g: Smoothed, split: Split, n: int, alpha: float, progress: bool, **options: Any
) -> np.ndarray:
    """Radii that all hold except with probability `alpha`; -1 where G is wrong or abstains."""
    m, reached = len(split), list[float]()
    with progress_bar("held-out bound", m, progress) as advance:
        for x in split.blocks(np.arange(m)):
            result = g.certify(key, x, n=n, alpha=alpha / m, **options)
            labels = split.labels[len(reached) : len(reached) + len(x)]
            _logits.as_labels(labels, len(x), g.voter(x).num_classes)
            reached += np.where(result.prediction == labels, result.radius, -1).tolist()
            advance(len(x))
    return np.array(reached)


def from_radii(
    reached: np.ndarray, radii: Sequence[float], delta: float, alpha: float, n: int, tried: int = 1
) -> list[Bound]:
    """The bounds, given each input's certified radius, or -1 where it is wrong or abstains."""
    m, bounds = len(reached), []
    for radius in radii:
        failures = int(np.count_nonzero(reached < radius))
        value = float(confidence.upper_bound(failures, m, delta / tried / len(radii)))
        terms = {"examples": m, "failures": failures, "observed": failures / m, "n": n}
        bounds.append(Bound("held-out", radius, value, delta + alpha, terms | {"tried": tried}))
    return bounds
