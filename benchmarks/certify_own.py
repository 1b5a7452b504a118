"""Votes a second on users' own networks: "auto" beside the samplers of explicit noise."""

import importlib.util
import itertools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import harness
import jax
import jax.numpy as jnp
import numpy as np

import smoothjax as sj

KEY, SHAPE, WIDTHS = jax.random.key(0), (28, 28, 1), (784, 32, 32, 32, 10)
PAIRS = list(itertools.pairwise(WIDTHS))
Built = tuple[Any, Any]


def linen(first: Callable[[Any], Any] = lambda x: x, after: Any = lambda: [nn.relu]) -> Built:
    layers = [part for width in WIDTHS[1:-1] for part in (nn.Dense(width), *after())]
    model = nn.Sequential([lambda x: first(x.reshape(len(x), -1)), *layers, nn.Dense(10)])
    return model, model.init(KEY, np.zeros((1, *SHAPE)))


def in_nnx() -> Built:
    from flax import nnx

    rngs = nnx.Rngs(0)
    layers = [part for pair in PAIRS for part in (nnx.Linear(*pair, rngs=rngs), nnx.relu)]
    return nnx.Sequential(lambda x: x.reshape(len(x), -1), *layers[:-1]), None


def in_equinox() -> Built:
    import equinox as eqx

    return eqx.nn.Sequential([eqx.nn.Lambda(jnp.ravel), eqx.nn.MLP(784, 10, 32, 3, key=KEY)]), None


def as_function() -> Built:
    def model(params: Any, x: jax.Array) -> jax.Array:
        x = x.reshape(len(x), -1)
        for kernel, bias in params[:-1]:
            x = jnp.maximum(x @ kernel + bias, 0)
        return x @ params[-1][0] + params[-1][1]

    return model, [(jax.random.normal(KEY, pair) / 8, jnp.zeros(pair[1])) for pair in PAIRS]


def in_pytorch() -> Built:
    import torch

    layers = [part for pair in PAIRS for part in (torch.nn.Linear(*pair), torch.nn.ReLU())]
    return sj.from_torch(torch.nn.Sequential(torch.nn.Flatten(), *layers[:-1]), SHAPE)


def built_in(model: Any) -> Built:
    return model, jax.jit(model.init)(KEY, np.zeros((1, *SHAPE), np.float32))


def voter(built: Built, sampler: str, inputs: int, n: int) -> harness.Case:
    x = np.random.default_rng(0).random((inputs, *SHAPE), np.float32)
    g = sj.Smoothed(*built, 0.25, 0.03, sampler=sampler)
    return lambda: float(g.sample_votes(KEY, x, n).sum())


def main() -> None:
    harness.announce("certify_own")
    more = 1 if sj.devices.on_cpu() else 30
    spread = np.linspace(0.2, 0.4, 784, dtype=np.float32)
    mlps = {"linen": linen(), "NNX": in_nnx(), "function": as_function()}
    for name, build, package in (
        ("Equinox", in_equinox, "equinox"),
        ("PyTorch", in_pytorch, "torch"),
    ):
        if importlib.util.find_spec(package):
            mlps[name] = build()
    mlps["normalised by feature"] = linen(lambda x: (x - spread) / spread)
    others = {
        "layer norm and GELU": (linen(after=lambda: [nn.LayerNorm(), nn.gelu]), 10_000, 50_000),
        "clipped input": (linen(lambda x: jnp.clip(x, 0, 1)), 2000, 50_000),
        "LeNet": (built_in(sj.models.LeNet()), 512, 1000),
        "ResNet-20": (built_in(sj.models.CifarResNet(20)), 6, 200),
    }
    # For each model: (inputs, the baseline and its votes, the votes of "auto", the wanted ratio).
    plans = {
        name: (built, [(256, "shared", 1000, 20_000, 5), (1, "reference", 3000, 100_000, 20)])
        for name, built in mlps.items()
    }
    for name, (built, many, one) in others.items():
        wanted = 5 if name == "LeNet" else 1
        rows = [
            (256, "shared", min(many, 1000), many, 1),
            (1, "shared", min(one, 3000), one, wanted),
        ]
        plans[name] = built, rows
    targets: list[harness.Target] = []
    measured: dict[str, tuple[float, float]] = {}
    for name, (built, rows) in plans.items():
        for inputs, baseline, slow, fast, wanted in rows:
            label = f"{name}, {inputs} input{'s' * (inputs > 1)}"
            cases = {
                f"{label}, {sampler}": voter(built, sampler, inputs, n * more)
                for sampler, n in (("auto", fast), (baseline, slow))
            }
            measured |= (found := harness.rates(cases))
            ours, theirs = (rate for rate, _ in found.values())
            targets.append((f"{label}: auto / {baseline}", ours / theirs, ">=", wanted))
    harness.print_rates(measured)
    harness.print_targets(targets)


if __name__ == "__main__":
    main()
