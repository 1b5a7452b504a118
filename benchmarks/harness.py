"""Timing and reporting for the benchmarks. Targets are ratios within one run."""

import functools
import importlib.util
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import jax

from smoothjax import Smoothed, devices
from smoothjax.results import tables

# A case does some work and returns how much: votes, or forward passes.
Case = Callable[[], float]
Target = tuple[str, float, str, float]  # what, measured, ">=" or "<=", wanted
PRINTED: list[dict[str, float]] = []  # every table of rates so far


class PyTorch:
    """The baselines of `torch_models`, in a process of their own."""

    def __init__(self, python: str) -> None:
        command = [python, str(Path(__file__).with_name("torch_worker.py"))]
        pipe = subprocess.PIPE
        self._worker = cast(Any, subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
        found = json.loads(self._worker.stdout.readline())
        self.version, self.has_art = found["version"], found["art"]

    def case(self, kind: str, model: str, *arguments: Any) -> Case:
        """The case `torch_models.<kind>(build(model), *arguments)`."""

        def run() -> float:
            print(json.dumps([kind, model, *arguments]), file=self._worker.stdin, flush=True)
            return float(self._worker.stdout.readline())

        return run


@functools.cache
def pytorch() -> PyTorch | None:
    """PyTorch in the interpreter $TORCH_PYTHON, or else in this one if it is installed."""
    python = os.environ.get("TORCH_PYTHON") or (
        importlib.util.find_spec("torch") and sys.executable
    )
    return PyTorch(python) if python else None


def announce(title: str) -> None:
    """Name the benchmark, the hardware and the libraries."""
    torch = pytorch()
    versions = f"jax {jax.__version__}, " + (f"torch {torch.version}" if torch else "no PyTorch")
    print(f"{title} on {devices.describe()} ({versions})\n", flush=True)


def in_a_fresh_process(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The result, and the peak resident GB. Call it before this process takes an accelerator."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, *arguments).result()


def _with_peak(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    result, unit = function(*arguments), 1 if sys.platform == "darwin" else 1024
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def timed(case: Case) -> tuple[float, float]:
    """The work done, and the seconds that it took."""
    began = time.perf_counter()
    return case(), time.perf_counter() - began


def rates(cases: Mapping[str, Case], rounds: int = 2) -> dict[str, tuple[float, float]]:
    """Each case's best rate, and the extra seconds of its first call (compilation).

    The cases take turns, so that a slow spell of the machine does not fall on one alone.
    """
    first = {name: timed(case) for name, case in cases.items()}
    seconds = dict.fromkeys(cases, float("inf"))
    for _ in range(rounds):
        for name, case in cases.items():
            seconds[name] = min(seconds[name], timed(case)[1])
    return {
        name: (work / seconds[name], max(0, cold - seconds[name]))
        for name, (work, cold) in first.items()
    }


def fastest(candidates: Mapping[Any, Case]) -> tuple[Any, Case]:
    """Tune a baseline: the setting with the best rate, and its case."""
    measured = rates(candidates, rounds=1)
    best = max(measured, key=lambda setting: measured[setting][0])
    return best, candidates[best]


def repeated(call: Callable[[], Any], work: float, times: int, threads: int = 1) -> Case:
    """A case that makes a JAX call `times` times on each of `threads` threads."""

    def run(_: int) -> None:
        for _ in range(times):
            jax.block_until_ready(call())

    def case() -> float:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(run, range(threads)))
        return work * times * threads

    return case


def certifying(g: Smoothed, x: Any, n: int) -> Case:
    """A case that certifies the inputs `x` with `n` votes each, after 2 that select the class."""
    key = jax.random.key(0)
    return lambda: len(g.certify(key, x, n0=2, n=n).counts) * (n + 2)


def print_rates(measured: Mapping[str, tuple[float, float]], unit: str = "votes/s") -> None:
    """The table of rates."""
    PRINTED.append({f"{name}, {unit}": rate for name, (rate, _) in measured.items()})
    rows = [[name, f"{rate:,.0f}", f"{cold:.1f}"] for name, (rate, cold) in measured.items()]
    print(tables.render([["", unit, "compile s"], *rows]), flush=True)


def print_targets(targets: Sequence[Target]) -> None:
    """Each target, and whether it is met."""
    rows = [
        [
            what,
            f"{value:,.2f}",
            f"{sign} {goal:,g}",
            "met" if (value >= goal) == (sign == ">=") else "MISSED",
        ]
        for what, value, sign, goal in targets
    ]
    print(tables.render([["target", "measured", "wanted", ""], *rows]), flush=True)
