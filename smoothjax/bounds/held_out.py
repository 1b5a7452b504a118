"""Robust error bounded on a test set."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from smoothjax import _checks
from smoothjax._progress import progress_bar
from smoothjax.bounds.results import Bound, as_radii
from smoothjax.data.splits import as_split
from smoothjax.smoothing import confidence, inputs
from smoothjax.smoothing.certify import certify


def held_out_bound(
    key: jax.Array,
    model: Any,
    params: Any,
    data: Any,
    radii: Sequence[float],
    *,
    sigma: float,
    weight_sigma: Any,
    n: int = 10_000,
    delta: float = 0.04,
    alpha: float = 0.01,
    progress: bool = False,
    **options: Any,
) -> list[Bound]:
    """Bound G's robust error from examples that played no part in choosing the model or noise.

    Each of the m inputs is certified at alpha / m, so all certificates hold at once, however
    they are correlated. The bounds for all `radii` hold together, except with probability
    `delta + alpha`. `options` go to `certify`.
    """
    split, radii = as_split(data), as_radii(radii)
    delta, alpha = _checks.probability("delta", delta), _checks.probability("alpha", alpha)
    m = len(split)
    reached: list[float] = []
    with progress_bar("held-out bound", m, progress) as advance:
        for x in split.blocks(np.arange(m)):
            result = certify(
                key, model, params, x, sigma, weight_sigma, n=n, alpha=alpha / m, **options
            )
            labels = split.labels[len(reached) : len(reached) + len(x)]
            inputs.as_labels(labels, len(x), result.counts.shape[1])
            reached += np.where(result.prediction == labels, result.radius, -1).tolist()
            advance(len(x))
    return from_radii(np.array(reached), radii, delta, alpha, n)


def from_radii(
    reached: np.ndarray, radii: Sequence[float], delta: float, alpha: float, n: int
) -> list[Bound]:
    """The bounds, given each input's certified radius, or -1 where it is wrong or abstains."""
    m, bounds = len(reached), []
    for radius in radii:
        failures = int(np.count_nonzero(reached < radius))
        value = float(confidence.upper_bound(failures, m, delta / len(radii)))
        terms = {"examples": m, "failures": failures, "observed": failures / m, "n": n}
        bounds.append(Bound("held-out", radius, value, delta + alpha, terms))
    return bounds
