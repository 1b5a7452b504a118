"""One cache of compiled programs, shared by processes with different numbers of threads."""

import os
import subprocess
import sys

import jax
import pytest

from smoothjax.backend import compiling

PROGRAM = """
import os, sys
if sys.argv[1:]:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax, numpy as np
from smoothjax.backend import policy

def convolve(x, kernel):
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=layout)

arguments = np.ones((64, 16, 16, 32), np.float32), np.ones((3, 3, 32, 32), np.float32)
work, cpu = policy.Workload(input_size=8192, convolutional=True), policy.CpuPolicy(2**30)
for compiler in (cpu.compile, cpu.compile_gradient):
    print(*np.unique(compiler(convolve, work, *arguments)(*arguments)))
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Cores cannot be chosen here.")
def test_a_program_compiled_for_one_core_is_not_run_on_more(tmp_path):
    env = {k: v for k, v in os.environ.items() if not k.endswith("NPROC")} | {
        "JAX_PLATFORMS": "cpu",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def run(*pinned, **setting):
        command = [sys.executable, "-c", PROGRAM, *pinned]
        assert subprocess.check_output(command, env=env | setting).split() == [b"288.0"] * 2
        return set(tmp_path.iterdir())

    first = run("one core")
    assert first and run("one core") == first  # The cache still serves an equal process.
    run()
    run("one core", NPROC="8")
    run("one core", PJRT_NPROC="8")
    run("one core", JAX_NUM_CPU_DEVICES="4")


@pytest.mark.skipif(sys.platform != "linux", reason="The cache is elsewhere.")
def test_programs_go_to_the_users_cache_unless_jax_has_a_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(jax.config, "update", (told := {}).__setitem__)
    compiling.use_disk_cache()
    assert not told
    monkeypatch.setattr(type(jax.config), "jax_compilation_cache_dir", None)
    compiling.use_disk_cache()
    assert told["jax_compilation_cache_dir"] == str(tmp_path / "smoothjax/compiled")
