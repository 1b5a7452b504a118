"""What the noise that is sound in floating point costs, on a block of inputs.

The target is for ResNet-20. The paper's MLP shows the other extreme, as most of its speed under
Gaussian noise comes from the first-layer shortcut, which discrete noise cannot take.
"""

from typing import Any

import harness
import jax
import numpy as np

import smoothjax as sj


def slowdown(name: str, model: Any, shape: tuple[int, ...], n: int) -> float:
    """The time of a vote under discrete noise over that under Gaussian noise."""
    key, x = jax.random.key(0), np.random.default_rng(0).integers(256, size=shape)
    pixels = x.astype(np.float32) / 255
    params = jax.jit(model.init)(key, pixels[:1])

    def voter(noise: str) -> harness.Case:
        g = sj.Smoothed(model, params, 0.5, sj.relative_sigma(params, 0.02), noise)
        return lambda: float(g.sample_votes(key, pixels, n).sum())

    cases = {f"{name}, {noise}": voter(noise) for noise in ("gaussian", "discrete")}
    measured = harness.rates(cases, rounds=6)
    harness.print_rates(measured)
    (gaussian, _), (discrete, _) = measured.values()
    return gaussian / discrete


def main() -> None:
    harness.announce("discrete_noise")
    cpu = sj.devices.on_cpu()
    mlp = slowdown("MLP", sj.models.MLP(), (256, 28, 28, 1), 10_000)
    print(f"MLP: time a vote, discrete / gaussian: {mlp:.1f}\n")
    resnet = slowdown("ResNet-20", sj.models.CifarResNet(20), (80, 32, 32, 3), 48 if cpu else 600)
    harness.print_targets([("ResNet-20: time a vote, discrete / gaussian", resnet, "<=", 1.1)])


if __name__ == "__main__":
    main()
