"""Timing a little of a long job, to say how long all of it will take."""

import time
from typing import Any

import jax
import numpy as np

from smoothjax import _trees
from smoothjax.backend import devices
from smoothjax.data.splits import Split
from smoothjax.smoothing.voter import Voter, streams
from smoothjax.training import Recipe
from smoothjax.training.feeding import Feeder
from smoothjax.training.loop import initial_variables
from smoothjax.training.step import Stepper


def step_seconds(model: Any, params: Any, split: Split, recipe: Recipe, steps: int) -> float:
    """The mean time of `steps` training steps, after compiling."""
    key = jax.random.key(0, impl="philox4x32")
    stepper = Stepper.of(model, params, split, recipe.replace(epochs=max(recipe.epochs, steps + 1)))
    feeder = Feeder(stepper, split, key, key)
    *_, state = feeder.run(stepper.initial(params), 1)
    jax.block_until_ready(state)
    began = time.perf_counter()
    *_, state = feeder.run(state, 1 + steps)
    jax.block_until_ready(state)
    return (time.perf_counter() - began) / steps


def vote_seconds(model: Any, params: Any, split: Split) -> float:
    """The time of one vote, on a full block of inputs."""
    x = split.inputs(split.evenly_spaced(1024 if np.prod(split.input_shape) < 2**12 else 64))
    voter = Voter(model.clone(provenance=None), params, x, sigma=0.1, weight_sigma=1e-4)
    layout = voter.layout(len(x), 10_000)
    rows = np.arange(min(layout.inputs, len(x)))
    chunks = voter.chunks(streams(jax.random.key(0))[0], x[rows], rows, range(10**9), layout)
    next(chunks)
    began = time.perf_counter()
    made, _ = next(chunks)
    return (time.perf_counter() - began) / (made * len(rows))


def announce(
    model: Any, params: Any, split: Split, recipe: Recipe, models: int, votes: int
) -> None:
    """Print how long it will take to train `models` models and draw `votes` votes."""
    params = initial_variables(jax.random.key(0), model, split, params)
    step = step_seconds(model, params, split, recipe, 1 if _trees.has_convolutions(params) else 200)
    training = models * recipe.epochs * (len(split) // min(recipe.batch_size, len(split))) * step
    voting = votes * vote_seconds(model, params, split)
    print(
        f"Estimated time on {devices.describe()}: {_span(training + voting)} "
        f"(training {_span(training)}, certifying {_span(voting)}). "
        "Stop at any time; the same command resumes.",
        flush=True,
    )


def _span(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"
