"""Timing a little of a long job, to say how long all of it will take."""

import time
from typing import Any

import jax
import numpy as np

from smoothjax import Smoothed, devices
from smoothjax.data.splits import Split
from smoothjax.training import Recipe
from smoothjax.training.feeding import Feeder
from smoothjax.training.start import Start
from smoothjax.training.step import Stepper


def step_seconds(start: Start, recipe: Recipe, steps: int) -> float:
    """The mean time of `steps` training steps, after compiling."""
    key = jax.random.key(0, impl="philox4x32")
    feeder = Feeder(Stepper.of(start, recipe.replace(epochs=max(recipe.epochs, steps + 1))))
    *_, state = feeder.run(feeder.stepper.initial(start.classifier.variables), 1, key, key)
    jax.block_until_ready(state)
    began = time.perf_counter()
    *_, state = feeder.run(state, 1 + steps, key, key)
    jax.block_until_ready(state)
    return (time.perf_counter() - began) / steps


def vote_seconds(model: Any, params: Any, split: Split) -> float:
    """The time of one vote, on a full block of inputs."""
    x = split.inputs(split.evenly_spaced(1024 if np.prod(split.input_shape) < 2**12 else 64))
    voter = Smoothed(model, params, 0.1, 1e-4).voter(x)
    layout = voter.layout(len(x), 10_000)
    rows = np.arange(min(layout.inputs, len(x)))
    chunks = voter.chunks(jax.random.key(0), x[rows], rows, range(10**9), layout)
    next(chunks)
    began = time.perf_counter()
    made = sum(next(chunks)[0] for _ in range(3))
    return (time.perf_counter() - began) / (made * len(rows))


def announce(start: Start, recipe: Recipe, models: int, votes: int) -> None:
    """Print how long it will take to train `models` models and draw `votes` votes."""
    classifier, split, work, *_ = start
    steps = models * recipe.epochs * (len(split) // min(recipe.batch_size, len(split)))
    training = steps and steps * step_seconds(start, recipe, 1 if work.convolutional else 200)
    voting = votes * vote_seconds(classifier.model, classifier.variables, split)
    parts = f" (training {_span(training)}, certifying {_span(voting)})" if models else ""
    print(
        f"Estimated time on {devices.describe()}: {_span(training + voting)}{parts}. "
        "Stop at any time; the same command resumes.",
        flush=True,
    )


def _span(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"
