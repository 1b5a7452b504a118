"""Votes a second on ResNet-20 and ResNet-110, against our noiseless forward pass, PyTorch and ART.

Speed does not depend on the values, so weights and inputs are random and nothing is downloaded.
"""

import itertools
import warnings

import harness
import jax
import numpy as np

import smoothjax as sj

INPUTS = 64
FORWARD = "our forward pass, no noise"


def measure(depth: int) -> list[tuple[str, float, str, float]]:
    cpu, key = sj.devices.on_cpu(), jax.random.key(0)
    model, n = sj.models.CifarResNet(depth), (16 if depth > 50 else 60) * (1 if cpu else 12)
    x = np.random.default_rng(0).random((INPUTS, 32, 32, 3), np.float32)
    rng = np.random.default_rng(0)
    params = jax.tree.map(
        lambda s: jax.device_put(rng.normal(0, 0.03, s.shape).astype(np.float32) + (s.ndim == 1)),
        jax.eval_shape(model.init, key, x[:1]),
    )

    def certify() -> float:
        sj.certify(key, model, params, x, sigma=0.25, weight_sigma=1e-3, n0=2, n=n)
        return INPUTS * (n + 2)

    # Before anything else has traced the model.
    cold = harness.timed(certify)[1]
    sizes = (16, INPUTS) if cpu else (INPUTS,)

    def forward(size: int, threads: int) -> harness.Case:
        batch = jax.device_put(x[:size])
        with jax.default_matmul_precision("highest"):
            compiled = jax.jit(model.apply).lower(params, batch).compile()
        times = n * INPUTS // (2 * size * threads)
        return harness.repeated(lambda: compiled(params, batch), size, times, threads)

    settings = itertools.product(sizes, (1, 2) if cpu else (1,))
    _, plain = harness.fastest({setting: forward(*setting) for setting in settings})
    cases = {"certify, with weight noise": certify, FORWARD: plain}
    if harness.has("torch"):
        import torch_models

        def twin() -> object:
            return torch_models.ResNet(depth).eval().to(torch_models.DEVICE)

        _, cases["PyTorch forward pass, no noise"] = harness.fastest({
            (size, last): torch_models.noiseless(twin(), size, n * INPUTS // (4 * size), last)
            for size, last in itertools.product(sizes, (False, True))
        })  # fmt: skip
        cases["PyTorch, fresh weights each vote"] = torch_models.per_vote(twin(), 3 * n)
        if harness.has("art"):
            warnings.filterwarnings("ignore", module="art")
            cases["ART, input noise only"] = torch_models.art(
                twin(), (3, 32, 32), 16 * n, INPUTS if cpu else 512
            )
    measured = harness.rates(cases, rounds=3)
    ours = measured["certify, with weight noise"][0]
    compiling = cold - INPUTS * (n + 2) / ours
    print(f"ResNet-{depth}, {INPUTS} inputs")
    harness.print_rates(measured | {"certify, with weight noise": (ours, compiling)})
    goals = {
        FORWARD: 0.95,
        "PyTorch, fresh weights each vote": 2,
        "PyTorch forward pass, no noise": 1,
    }
    targets = [
        (f"ResNet-{depth}: certify / {name}", ours / measured[name][0], ">=", goal)
        for name, goal in goals.items()
        if name in measured
    ]
    return [*targets, (f"ResNet-{depth}: seconds to compile", compiling, "<=", 20)]


if __name__ == "__main__":
    harness.announce("certify_resnet")
    harness.print_targets([*measure(20), *measure(110)])
