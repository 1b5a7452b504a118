"""Where the time of a vote goes, by XLA's own profile: the dense sampler, and ResNets."""

import collections
import gzip
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import harness
import jax
import numpy as np

import smoothjax as sj
from smoothjax.backend import policy
from smoothjax.results import tables
from smoothjax.sampling import counting

# An operation belongs to the first kind of which it, or what is fused into it, contains a mark.
KINDS = {
    "convolutions": (" convolution(", "cudnn", "onednn$convolution"),
    "matrix products": (" dot(", "cublas", "onednn$matmul"),
    "random numbers": (" xor(",),
    "reductions": (" reduce(", " reduce-window("),
    "elementwise passes": ("",),
}


def kind_of(operation: str, program: str) -> str | None:
    line = re.search(rf"%{re.escape(operation.partition('__')[0])} = .*", program)
    if not line or re.search(r" (while|call|conditional)\(", line[0]):
        return None  # Loops are the sum of their parts.
    called = re.search(r"calls=(%[\w.-]+)", line[0])
    text = line[0] + (program.split(f"\n{called[1]} (")[1].split("\n}")[0] if called else "")
    return next(kind for kind, marks in KINDS.items() if any(mark in text for mark in marks))


def profile(model: Any, shape: tuple[int, ...], steps: int) -> dict[str, float]:
    x, key = np.random.default_rng(0).random(shape, np.float32), jax.random.key(0)
    voter: Any = sj.Smoothed(model, jax.jit(model.init)(key, x[:1]), 0.25, 0.01).voter(x)
    layout = voter.layout(len(x), 100_000)
    block = voter.block(key, x[: layout.inputs], np.arange(layout.inputs, dtype=np.int32), layout)
    span = np.array([0, steps * layout.draws, 0], np.int32)
    compiled: Any = policy.current().compile(
        counting.count, voter.model.forward.workload, span, block
    )
    jax.block_until_ready(compiled(span, block))
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, create_perfetto_trace=True):
            jax.block_until_ready(compiled(span, block))
        with gzip.open(next(Path(folder).rglob("perfetto_trace.json.gz"))) as file:
            events = json.load(file)["traceEvents"]
    by_operation: dict[str, float] = collections.defaultdict(float)
    for event in events:
        if "dur" in event and "hlo_op" in event.get("args", {}):
            by_operation[event["args"]["hlo_op"]] += event["dur"]
    program, times = compiled.as_text(), dict.fromkeys(KINDS, 0.0)
    for operation, duration in by_operation.items():
        if kind := kind_of(operation, program):
            times[kind] += duration
    return {kind: duration / sum(times.values()) for kind, duration in times.items()}


if __name__ == "__main__":
    harness.announce("profile_votes")
    shares = {
        "MLP, dense": profile(sj.models.MLP(), (1024, 28, 28, 1), 2),
        "ResNet-20, shared": profile(sj.models.CifarResNet(20), (64, 32, 32, 3), 4),
        "ResNet-110, shared": profile(sj.models.CifarResNet(110), (64, 32, 32, 3), 2),
    }
    rows = [[kind, *(f"{each[kind]:.0%}" for each in shares.values())] for kind in KINDS]
    print(tables.render([["share of time", *shares], *rows]))
