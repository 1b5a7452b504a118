"""Timing and reporting for the benchmarks. Targets are ratios within one run."""

import importlib.metadata
import importlib.util
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from smoothjax import devices
from smoothjax.results import tables

# A case does some work and returns how much: votes, or forward passes.
Case = Callable[[], float]


def announce(title: str) -> None:
    """Name the benchmark, the hardware and the libraries."""
    names = [name for name in ("jax", "torch") if has(name)]
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in names)
    print(f"{title} on {devices.describe()} ({versions})\n", flush=True)


def has(module: str) -> bool:
    """Whether an optional baseline is installed."""
    return importlib.util.find_spec(module) is not None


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


def print_rates(measured: Mapping[str, tuple[float, float]]) -> None:
    """The table of votes a second."""
    rows = [[name, f"{rate:,.0f}", f"{cold:.1f}"] for name, (rate, cold) in measured.items()]
    print(tables.render([["", "votes/s", "compile s"], *rows]), flush=True)


def print_targets(targets: list[tuple[str, float, str, float]]) -> None:
    """Rows of (what, measured, ">=" or "<=", target)."""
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
