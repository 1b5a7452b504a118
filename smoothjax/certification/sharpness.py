"""The largest weight noise that a model tolerates (section C.2 of the paper)."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _checks, _logits, adapters, inputs
from smoothjax._types import Inputs, Key, Labels, Model, Params
from smoothjax.backend import parallel, policy
from smoothjax.backend.compiling import standard_promotion
from smoothjax.backend.policy import even_block
from smoothjax.certification.smoothed import Smoothed
from smoothjax.sampling.noisy import NoisyForward, Operands

PAPER_GRID = tuple(math.sqrt(step / 100) for step in range(1, 101))
_SEARCHED = (1e-9, 1e6)


@standard_promotion
def sharpness_sigma(
    key: Key,
    model: Model,
    params: Params,
    x: Inputs,
    y: Labels,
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
    if not adapters.adapt(model, params).weights:
        raise ValueError("params holds no weights, so no weight noise can lower the accuracy.")
    g = Smoothed(model, params, 0, 1, batch_size=batch_size)
    (_, function, operands, _), x = g.checked(x, quiet=True)
    if g.provenance and (message := inputs.range_mismatch(g.provenance, x)):
        _checks.warn(message)
    size, work = len(x), function.forward.workload
    labels = _logits.as_labels(y, size, function.forward.num_classes)
    hardware = policy.current()
    block = even_block(size, batch_size or hardware.tile(work) or hardware.rows(work))
    rows = np.arange(-(-size // block) * block).reshape(-1, block)
    data = jax.device_put((x[rows % size], np.where(rows < size, labels[rows % size], -1)))
    hits = hardware.compile(_hits, work, function, operands, data, key, np.float32(0))

    def accuracy(level: float, draws: int) -> float:
        def one(key: Key) -> int:
            return int(hits(function, operands, data, key, np.float32(level)))

        keys = [jax.random.fold_in(key, draw) for draw in range(draws)]
        return float(np.mean(parallel.on_cores(one, keys))) / size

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


def _hits(
    function: NoisyForward, operands: Operands, data: Any, key: Key, level: jax.Array
) -> jax.Array:
    """How many inputs one draw of the weights gets right."""
    prepared = function.prepare(operands._replace(scales=[level] * len(operands.weights)))
    weights = function.weight_noise.draw(key, prepared.flat)
    forward = policy.current().tuned(function.forward, function.forward.workload)

    def count(batch: tuple[jax.Array, jax.Array]) -> jax.Array:
        logits = forward(weights, operands.state, batch[0])
        return ((logits.argmax(-1) == batch[1]) & ~jnp.isnan(logits).any(-1)).sum()

    with jax.default_matmul_precision("highest"):
        return jax.lax.map(count, data).sum()
