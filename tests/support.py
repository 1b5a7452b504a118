"""Helpers that several test files use."""

import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import smoothjax as sj
from smoothjax.cli import app

KEY = jax.random.key(0)
ROOT = Path(__file__).parent.parent


def slow_but(cases, *quick):
    """Parameters of a test, all marked slow except `quick`."""
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]


def linear(w, x):
    return x @ w


def random_variables(model, shape, seed=0, scale=1.0):
    """Variables with nothing left at its initial 0 or 1, made without compiling `init`."""
    rng = np.random.default_rng(seed)

    def fill(path, leaf):
        values = rng.normal(size=leaf.shape)
        if path[-1].key in ("scale", "var"):
            return np.float32(1 + 0.1 * values.clip(-3, 3))
        fan_in = np.prod(leaf.shape[:-1]) if leaf.ndim > 1 else 25
        return np.float32(scale * values / np.sqrt(fan_in))

    template = jax.eval_shape(model.init, KEY, np.zeros((1, *shape), np.float32))
    return jax.tree.map_with_path(fill, template)


def assert_rates_match(counts, other, n, other_n):
    """Each rate agrees within 4.5 standard errors, and the rates are not all 0 or 1."""
    pooled = (counts + other) / (n + other_n)
    error = np.sqrt(pooled * (1 - pooled) * (1 / n + 1 / other_n)) + 1e-9
    assert ((pooled > 0.05) & (pooled < 0.95)).any()
    assert np.abs((counts / n - other / other_n) / error).max() < 4.5


def reference_votes(*arguments):
    """`sample_votes` by the reference sampler. It is not under test, so XLA optimises it less."""
    jax.config.update("jax_disable_most_optimizations", True)
    try:
        return sj.sample_votes(KEY, *arguments, "reference")
    finally:
        jax.config.update("jax_disable_most_optimizations", False)


def assert_rarely(failures, trials, rate):
    """The failures are consistent with a true rate of at most `rate`."""
    assert stats.binom.sf(failures - 1, trials, rate) > 1e-4, f"{failures} of {trials}"


def assert_trees_equal(a, b):
    jax.tree.map(np.testing.assert_array_equal, a, b)


def rows_without_time(path):
    header, *rows = (line.split("\t") for line in Path(path).read_text().splitlines())
    column = header.index("time")
    return [row[:column] + row[column + 1 :] for row in rows]


def cli(*arguments):
    """Run a command in this process."""
    return CliRunner().invoke(
        app, [str(argument) for argument in arguments], catch_exceptions=False
    )


def ok(*arguments):
    result = cli(*arguments)
    assert result.exit_code == 0, result.output
    return result


def refused(*arguments, code=2):
    """The one message of a command that must fail."""
    result = cli(*arguments)
    assert result.exit_code == code, result.output
    assert result.stderr.count("error: ") == 1
    return result.stderr


def start(*arguments, devices=1, **options):
    """Start Python in another process, with this many CPU devices."""
    flags = f"--xla_force_host_platform_device_count={devices}"
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def finish(process, code=0):
    try:
        output = process.communicate(timeout=600)[0]
    finally:
        process.kill()
    assert process.returncode == code, output
    assert "Traceback" not in output, output
    return output


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.005)


def seeded_torch():
    """PyTorch, whose layers then start from the same weights in every run, or a skip."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch
