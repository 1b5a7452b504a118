"""Training images a second, against PyTorch in its better layout, and ResNet-110's memory.

Both sides add input noise and take an SGD step with momentum. The inputs are random.
"""

import harness
import jax
import numpy as np

import smoothjax as sj
from smoothjax.training.feeding import Feeder
from smoothjax.training.start import Start
from smoothjax.training.step import Stepper

BATCH = 128
MODELS = {
    "ResNet-20": (sj.models.CifarResNet(20), (32, 32, 3), 4),
    "LeNet": (sj.models.LeNet(), (28, 28, 1), 60),
    "ResNet-110": (sj.models.CifarResNet(110), (32, 32, 3), 1),
}


def trainer(name: str, batch: int) -> harness.Case:
    """Some steps of the loop that `train` runs."""
    (model, shape, steps), rng, key = MODELS[name], np.random.default_rng(0), jax.random.key(0)
    steps *= 1 if sj.devices.on_cpu() else 10
    pixels = rng.integers(0, 256, (batch * steps, *shape), np.uint8)
    start = Start.of(key, model, None, sj.data.ArraySplit(pixels, rng.integers(0, 10, len(pixels))))
    feeder = Feeder(
        Stepper.of(start, sj.training.Recipe(0.25, batch_size=batch, learning_rate=1e-3))
    )
    state = feeder.stepper.initial(start.classifier.variables)

    def case() -> float:
        for reached in feeder.run(state, steps, key, key):
            int(reached.step)
        return len(pixels)

    return case


def deep_step() -> None:
    trainer("ResNet-110", 256)()


def measure(name: str) -> list[harness.Target]:
    """Print one model's rates, and return its target."""
    cases, (_, (side, _, channels), steps) = {"smoothjax": trainer(name, BATCH)}, MODELS[name]
    if torch := harness.pytorch():
        shape, steps = (BATCH, channels, side, side), steps * (1 if sj.devices.on_cpu() else 10)
        layouts = {last: torch.case("training", name, shape, steps, last) for last in (False, True)}
        cases["PyTorch"] = harness.fastest(layouts)[1]
    measured = harness.rates(cases, rounds=4)
    print(f"{name}, batch {BATCH}")
    harness.print_rates(measured, "images/s")
    if "PyTorch" not in measured:
        return []
    return [
        (
            f"{name}: training / PyTorch",
            measured["smoothjax"][0] / measured["PyTorch"][0],
            ">=",
            0.8,
        )
    ]


if __name__ == "__main__":
    _, peak = harness.in_a_fresh_process(deep_step)
    harness.announce("train_convnets")
    memory = ("ResNet-110 at batch 256: peak GB", peak, "<=", 4)
    harness.print_targets([*measure("ResNet-20"), *measure("LeNet"), memory])
