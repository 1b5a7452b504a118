"""The largest weight noise that a model tolerates (section C.2 of the paper)."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _checks
from smoothjax.smoothing import inputs
from smoothjax.smoothing.classifier import Forward
from smoothjax.smoothing.noise import WeightNoise
from smoothjax.smoothing.samplers.base import even_block
from smoothjax.smoothing.voter import Voter

PAPER_GRID = tuple(math.sqrt(step / 100) for step in range(1, 101))
_SEARCHED = (1e-9, 1e6)


def sharpness_sigma(
    key: jax.Array,
    model: Any,
    params: Any,
    x: Any,
    y: Any,
    tolerance: float = 0.02,
    *,
    draws: int = 50,
    grid: Sequence[float] | str | None = None,
    resolution: float = 0.01,
    batch_size: int | None = None,
) -> float:
    """The largest `weight_sigma` whose mean accuracy on (x, y) falls by at most `tolerance`.

    Pass training data: a level chosen on the test set has seen the test set. Every level is
    tried with the same draws, so the accuracy falls smoothly and bisection finds the crossing.

    Args:
        tolerance: The drop allowed, as a fraction: 0.02 is two points of accuracy.
        draws: Weight draws for each level.
        grid: Levels to try instead of bisecting, or "paper" for variances 0.01, 0.02, ..., 1.
        resolution: Bisection stops when its bracket is within this fraction.
        batch_size: Inputs a forward pass.

    Raises:
        ValueError: If no level of `grid` passes, or no level at all lowers the accuracy.
    """
    key = inputs.as_key(key)
    tolerance = _checks.probability("tolerance", tolerance)
    draws = _checks.whole("draws", draws)
    resolution = _checks.probability("resolution", resolution)
    if getattr(model, "provenance", None):  # There is no input noise here to warn about.
        model = model.clone(provenance=model.provenance._replace(sigma=None))
    voter = Voter(
        model, params, x, sigma=0, weight_sigma=1, sampler="shared", batch_size=batch_size
    )
    if voter.traced:
        raise TypeError("sharpness_sigma searches on the host. Call it outside jax.jit.")
    classifier, size = voter.classifier, len(voter.x)
    labels = inputs.as_labels(y, size, classifier.num_classes)
    block = even_block(size, voter.layout(size, 1).inputs)
    rows = np.arange(-(-size // block) * block).reshape(-1, block)
    data = jax.device_put((voter.x[rows % size], np.where(rows < size, labels[rows % size], -1)))

    def accuracy(level: float, draws: int) -> float:
        arrays = classifier.weights, classifier.state, data
        hits = [
            _hits(classifier.forward, *arrays, jax.random.fold_in(key, draw), np.float32(level))
            for draw in range(draws)
        ]
        return float(np.mean(hits)) / size

    clean = accuracy(0, 1)

    def passes(level: float) -> bool:
        return clean - accuracy(level, draws) <= tolerance

    if grid is not None:
        if isinstance(grid, str):
            _checks.one_of("grid", grid, ("paper",))
            grid = PAPER_GRID
        levels = sorted(_checks.positive("grid level", level) for level in grid)
        passed = next((i for i, level in enumerate(levels) if not passes(level)), len(levels))
        if not passed:
            raise ValueError(
                f"Of the {len(levels)} levels in the grid none passes: the smallest already costs "
                f"more than {tolerance:g} of accuracy. Leave grid unset to bisect."
            )
        return levels[passed - 1]

    low = high = 0.03
    if passes(low):
        while passes(high := 4 * low):
            low = high
            if low > _SEARCHED[1]:
                raise ValueError(
                    f"No weight noise lowers the accuracy of {clean:.1%} by {tolerance:g}. "
                    "Is the model trained, and are the labels right?"
                )
    else:
        while not passes(low := high / 4):
            high = low
            if high < _SEARCHED[0]:
                raise ValueError(f"Even weight noise of {high:g} costs more than {tolerance:g}.")
    while high > low * (1 + resolution):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if passes(middle) else (low, middle)
    return low


@functools.partial(jax.jit, static_argnums=0)
def _hits(
    forward: Forward, weights: Any, state: Any, data: Any, key: jax.Array, level: jax.Array
) -> jax.Array:
    """How many inputs one draw of the weights gets right."""
    scales = [level] * len(weights)
    noise = WeightNoise.of(weights, scales)
    noisy = noise.draw(key, noise.flatten(weights, scales))

    def count(batch: tuple[jax.Array, jax.Array]) -> jax.Array:
        logits = forward(noisy, state, batch[0])
        return ((logits.argmax(-1) == batch[1]) & ~jnp.isnan(logits).any(-1)).sum()

    with jax.default_matmul_precision("highest"):
        return jax.lax.map(count, data).sum()
