"""Table 1: the time that the regularizer adds to a training step.

Speed does not depend on the pixels, so the inputs are random and no data set is needed.
"""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from common import estimates, runner
from smoothjax import models
from smoothjax.data import ArraySplit
from smoothjax.results import plots
from smoothjax.training import Recipe
from smoothjax.training.feeding import Feeder
from smoothjax.training.recipes import DEEP_PENALTY_INTERVAL
from smoothjax.training.start import Start
from smoothjax.training.step import Stepper

PAPER = {"mlp": "0.5%", "cifar_resnet110": "3.3%", "resnet50": "2.1%"}
SHAPES = {"mlp": (28, 28, 1), "resnet50": (224, 224, 3)}
BATCHES = {
    "smoke": {"mlp": 256, "cifar_resnet8": 32},
    "small": {"mlp": 256, "cifar_resnet8": 256, "cifar_resnet20": 256, "cifar_resnet110": 256},
    "paper": {"mlp": 256, "cifar_resnet110": 256, "resnet50": 128},
}


def median_seconds(call: Callable[[], Any], repeats: int = 3) -> float:
    jax.block_until_ready(call())
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def measure(arch: str, batch: int) -> dict[str, float]:
    """Seconds for a plain step, and what the regularizer adds to the average step."""
    classes, rng = 1000 if arch == "resnet50" else 10, np.random.default_rng(0)
    count = batch * (200 if arch == "mlp" else 1)
    pixels = rng.integers(0, 256, (count, *SHAPES.get(arch, (32, 32, 3))), np.uint8)
    split = ArraySplit(pixels, rng.integers(0, classes, count), classes)
    model, key = models.build(arch, classes), jax.random.key(0)
    start, recipe = Start.of(key, model, None, split), Recipe(0.12, batch_size=batch)
    regularized = recipe.replace(penalty_weight=0.1)
    if arch == "mlp":
        plain, both = (estimates.step_seconds(start, r, 1000) for r in (recipe, regularized))
        return {"step": plain, "added": both - plain}
    # A few percent of a step is less than the noise between two runs, so it is timed by itself.
    stepper = Stepper.of(start, regularized)
    state, feeder = stepper.initial(start.classifier.variables), Feeder(stepper)
    gradient = functools.partial(feeder.penalty_gradient, stepper.penalties[0], state, key)
    added = median_seconds(gradient) / DEEP_PENALTY_INTERVAL
    return {"step": estimates.step_seconds(start, recipe, 2), "added": added}


def plan(run: runner.Experiment) -> runner.Steps:
    def result(arch: str) -> dict[str, float]:
        compute = functools.partial(measure, arch, BATCHES[run.scale][arch])
        return run.remember(run.folder("timing") / f"{arch}.json", compute)

    def draw() -> None:
        results = {arch: result(arch) for arch in BATCHES[run.scale]}
        shares = [100 * r["added"] / r["step"] for r in results.values()]
        table: list[list[object]] = [["model", "batch", "step ms", "added ms", "overhead", "paper"]]
        for (arch, r), share in zip(results.items(), shares, strict=True):
            times = (f"{1000 * r[name]:.2f}" for name in ("step", "added"))
            table.append(
                [arch, BATCHES[run.scale][arch], *times, f"{share:.1f}%", PAPER.get(arch, "")]
            )
        figure, axes = plots.panels()
        axes.bar(list(results), shares)
        axes.set(ylabel="time added to a step, %")
        caption = f"penalty on every step for the MLP, every {DEEP_PENALTY_INTERVAL}th for ResNets"
        run.publish(figure, caption, results, table)

    steps: dict[str, Callable[[], object]] = {
        f"time-{arch}": functools.partial(result, arch) for arch in BATCHES[run.scale]
    }
    return steps | {"table": draw}


if __name__ == "__main__":
    runner.main("table1_overhead", __doc__, "small", plan)
