"""What the noise that is sound in floating point costs, for ResNet-20 on a block of inputs."""

import harness
import jax
import numpy as np

import smoothjax as sj

INPUTS = 80


def main() -> None:
    harness.announce("discrete_noise")
    key, model, n = jax.random.key(0), sj.models.CifarResNet(20), 48 if sj.devices.on_cpu() else 600
    x = np.random.default_rng(0).integers(256, size=(INPUTS, 32, 32, 3)).astype(np.float32) / 255
    params = jax.jit(model.init)(key, x[:1])

    def voter(noise: str) -> harness.Case:
        g = sj.Smoothed(model, params, 0.5, sj.relative_sigma(params, 0.02), noise)
        return lambda: float(g.sample_votes(key, x, n).sum())

    measured = harness.rates({noise: voter(noise) for noise in ("gaussian", "discrete")}, rounds=6)
    harness.print_rates(measured)
    ratio = measured["gaussian"][0] / measured["discrete"][0]
    harness.print_targets([("time a vote, discrete / gaussian", ratio, "<=", 1.1)])


if __name__ == "__main__":
    main()
