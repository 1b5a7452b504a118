"""Top-k, values and positions, beside `certify` and beside a network's pass without noise."""

from collections.abc import Callable
from typing import Any

import harness
import jax
import numpy as np

import smoothjax as sj
from smoothjax import adapters
from smoothjax.adapters.in_jax import on_host

KEY, RNG = jax.random.key(0), np.random.default_rng(0)


def ratio(cases: dict[str, tuple[Callable[[], Any], int]]) -> float:
    """The rate of the first call over the second's, given each with the votes that it takes."""

    def counted(call: Callable[[], Any], votes: int) -> harness.Case:
        def case() -> float:
            call()
            return votes

        return case

    measured = harness.rates({name: counted(*case) for name, case in cases.items()}, rounds=4)
    harness.print_rates(measured)
    first, second = (rate for rate, _ in measured.values())
    return first / second


def top_k() -> float:
    g = sj.Smoothed(*sj.load_model("pretrained:mnist-mlp")[:2], 0.5, "2%")
    x, n = RNG.random((256, 28, 28, 1), np.float32), 100_000
    return ratio(
        {
            "top-3": (lambda: g.certify_top_k(KEY, x, np.zeros(len(x), int), 3, n), len(x) * n),
            "certify": (lambda: g.certify(KEY, x, n=n), len(x) * (n + 100)),
        }
    )


def values() -> float:
    x, n = RNG.random((1024, 30), np.float32), 10_000
    regressor, classifier = (sj.models.MLP((32, 32), outputs) for outputs in (1, 2))
    one, two = (sj.Smoothed(m, m.init(KEY, x), 0.5, "2%") for m in (regressor, classifier))
    return ratio(
        {
            "values": (lambda: one.certify_values(KEY, x, 0.25, n), len(x) * n),
            "certify": (lambda: two.certify(KEY, x, n=n), len(x) * (n + 100)),
        }
    )


def positions() -> float:
    model, x = sj.models.UNet(11), RNG.random((16, 64, 64, 1), np.float32)
    params, batch = model.init(KEY, x), np.tile(x, (20, 1, 1, 1))
    g, alone = sj.Smoothed(model, params, 0.25), on_host(adapters.adapt(model, params))
    return ratio(
        {
            "positions": (lambda: g.certify_positions(KEY, x, 0.1, n=100), len(x) * 110),
            "the U-Net without noise": (lambda: alone(batch), len(batch)),
        }
    )


def large_masks(n: int) -> None:
    x, weights = RNG.random((2, 256, 256, 3), np.float32), RNG.normal(size=(3, 20))
    sj.Smoothed(lambda w, x: x @ w, weights, 0.25).certify_positions(KEY, x, 0.1, n=n)


def many_values(n: int) -> None:
    g = sj.Smoothed(lambda w, x: x @ w, RNG.normal(size=(4, 1024)), 0.25)
    g.certify_values(KEY, RNG.random((2, 4), np.float32), 0.1, n)


if __name__ == "__main__":
    few, many = (harness.in_a_fresh_process(large_masks, n)[1] for n in (100, 1000))
    _, at_the_limit = harness.in_a_fresh_process(many_values, 2**16)
    harness.announce("certify_tasks")
    print(f"256x256 positions of 20 classes: {few:.2f} GB at n = 100, and {many:.2f} at 1,000.")
    print(f"Values at their limit: {at_the_limit:.2f} GB.\n")
    harness.print_targets(
        [
            ("top-k / certify", top_k(), ">=", 0.95),
            ("values / certify", values(), ">=", 0.5),
            ("positions / the pass without noise", positions(), ">=", 0.85),
            ("memory for positions, at ten times the votes", many / few, "<=", 1.1),
        ]
    )
