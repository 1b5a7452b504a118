"""Votes a second of the models that ship for CIFAR-10, against a ResNet-110's.

Speed does not depend on the values, so the inputs and the ResNet's weights are random.
"""

from typing import Any

import harness
import jax
import numpy as np

import smoothjax as sj

SIGMAS = {"cifar10-0.25": 0.25, "cifar10-0.5": 0.5, "cifar10-1.0": 1.0}
RESNET, INPUTS = "ResNet-110", 64


def run() -> list[harness.Target]:
    """Print the rates, and return the targets."""
    key, x = jax.random.key(0), np.random.default_rng(0).random((INPUTS, 32, 32, 3), np.float32)

    def certifier(model: Any, params: Any, sigma: float, n: int) -> harness.Case:
        g = sj.Smoothed(model, params, sigma=sigma, weight_sigma="2%")
        return harness.certifying(g, x, n * (1 if sj.devices.on_cpu() else 50))

    cases = {}
    for name, sigma in SIGMAS.items():
        model, params, _ = sj.load_model(f"pretrained:{name}")
        cases[name] = certifier(model, params, sigma, n=254)
    resnet = sj.models.CifarResNet(110)
    cases[RESNET] = certifier(resnet, jax.jit(resnet.init)(key, x[:1]), sigma=0.5, n=30)
    measured = harness.rates(cases, rounds=3)
    harness.print_rates(measured)
    ratios = {name: measured[name][0] / measured[RESNET][0] for name in SIGMAS}
    return [(f"{name} / {RESNET}", ratio, ">=", 10) for name, ratio in ratios.items()]


if __name__ == "__main__":
    harness.announce("certify_records")
    harness.print_targets(run())
