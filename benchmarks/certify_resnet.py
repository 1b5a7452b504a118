"""Votes a second on convolutional networks, against noiseless forward passes, PyTorch and ART.

Speed does not depend on the values, so weights and inputs are random and nothing is downloaded.
"""

import itertools
from pathlib import Path
from typing import Any

import flax.linen as nn
import harness
import jax
import numpy as np

import smoothjax as sj
from smoothjax.backend import policy

INPUTS = 64
OURS, FORWARD = "certify, with weight noise", "our forward pass, no noise"
TORCH, PER_VOTE = "PyTorch forward pass, no noise", "PyTorch, fresh weights each vote"
NARROW, ART = "certify in bfloat16", "ART, input noise only"


class SmallCnn(nn.Module):
    """A model as a user would write it. `torch_models` has its twin."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for channels in (32, 64, 64):
            x = nn.max_pool(nn.relu(nn.Conv(channels, (3, 3))(x)), (2, 2), (2, 2))
        return nn.Dense(10)(nn.relu(nn.Dense(64)(x.reshape(len(x), -1))))


def has_bfloat16() -> bool:
    """Whether the hardware multiplies in bfloat16."""
    info = Path("/proc/cpuinfo")
    return not sj.devices.on_cpu() or (info.exists() and "avx512_bf16" in info.read_text())


def in_pytorch(name: str, n: int) -> dict[str, harness.Case]:
    """PyTorch's baselines for the model that `torch_models.build` knows by `name`."""
    if not (torch := harness.pytorch()):
        return {}
    cpu = sj.devices.on_cpu()

    def noiseless(size: int, last: bool, votes: int) -> harness.Case:
        return torch.case("noiseless", name, size, max(1, votes // size), last)

    layouts = itertools.product((8, 16, 32, 64, 256) if cpu else (64, 1024), (False, True))
    best, _ = harness.fastest({each: noiseless(*each, n * INPUTS // 8) for each in layouts})
    print(f"PyTorch's best (batch, channels last): {best}")
    cases = {
        TORCH: noiseless(best[0], best[1], n * INPUTS),
        PER_VOTE: torch.case("per_vote", name, 3 * n),
    }
    if torch.has_art:
        cases[ART] = torch.case("art", name, (3, 32, 32), 16 * n, INPUTS if cpu else 512)
    return cases


def measure(name: str, model: Any, n: int, goal: float) -> list[harness.Target]:
    """Rates for the model that `torch_models.build` knows by `name`, at `n` votes an input."""
    cpu, key, rng = sj.devices.on_cpu(), jax.random.key(0), np.random.default_rng(0)
    x, n = rng.random((INPUTS, 32, 32, 3), np.float32), n * (1 if cpu else 12)
    params = jax.tree.map(
        lambda s: jax.device_put(rng.normal(0, 0.03, s.shape).astype(np.float32) + (s.ndim == 1)),
        jax.eval_shape(model.init, key, x[:1]),
    )

    def certifier(model: Any) -> harness.Case:
        return harness.certifying(sj.Smoothed(model, params, sigma=0.25, weight_sigma=1e-3), x, n)

    def forward(size: int, threads: int) -> harness.Case:
        batch, hardware, work = (
            jax.device_put(x[:size]),
            policy.current(),
            policy.Workload(3072, True),
        )
        with jax.default_matmul_precision("highest"):
            compiled = hardware.compile(hardware.tuned(model.apply, work), work, params, batch)
        times = max(1, n * INPUTS // (2 * size * threads))
        return harness.repeated(lambda: compiled(params, batch), size, times, threads)

    cases = {OURS: certifier(model)}
    cold = harness.timed(cases[OURS])[1]  # Before anything else has traced the model.
    settings = itertools.product(*(((16, INPUTS), (1, 2)) if cpu else ((INPUTS,), (1,))))
    _, cases[FORWARD] = harness.fastest({setting: forward(*setting) for setting in settings})
    if hasattr(model, "dtype") and has_bfloat16():
        cases[NARROW] = certifier(model.clone(dtype="bfloat16"))
    cases |= in_pytorch(name, n)
    measured = harness.rates(cases, rounds=4)
    ours = measured[OURS][0]
    compiling = cold - INPUTS * (n + 2) / ours
    print(f"{name}, {INPUTS} inputs")
    harness.print_rates(measured | {OURS: (ours, compiling)})
    goals = {TORCH: goal} | ({FORWARD: 0.95, PER_VOTE: 2} if "ResNet" in name else {})
    targets = [
        (f"{name}: certify / {other}", ours / measured[other][0], ">=", wanted)
        for other, wanted in goals.items()
        if other in measured
    ]
    if NARROW in measured:
        targets.append((f"{name}: bfloat16 / float32", measured[NARROW][0] / ours, ">=", 1.3))
    return [*targets, (f"{name}: seconds to compile", compiling, "<=", 20)]


def run() -> list[harness.Target]:
    """Print every model's rates, and return the targets."""
    if not has_bfloat16():
        print("This CPU lacks avx512_bf16, so bfloat16 is not measured.\n")
    return [
        *measure("ResNet-20", sj.models.CifarResNet(20), 46, 1),
        *measure("ResNet-110", sj.models.CifarResNet(110), 10, 1),
        *measure("small CNN", SmallCnn(), 158, 0.9),
    ]


if __name__ == "__main__":
    harness.announce("certify_resnet")
    harness.print_targets(run())
