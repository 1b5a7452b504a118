"""The allocator belongs to the process, so each case runs in one of its own."""

import os
import platform
import subprocess
import sys
import types

import pytest

from smoothjax.backend import allocator

PROGRAM = """
import resource
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from smoothjax.backend import policy

def new_pages(_):
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    blocks = [bytearray(40 * 2**20) for _ in range(2)]
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

work = policy.Workload(input_size=64, convolutional=True)
policy.CpuPolicy(2**30).compile_gradient(lambda x: 2 * x, work, np.ones(3))
print(list(ThreadPoolExecutor(1).map(new_pages, range(4)))[-1])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The setting is glibc's.")
@pytest.mark.parametrize(
    ("setting", "kept"),
    [
        ({}, True),
        ({"MALLOC_TOP_PAD_": "131072"}, False),
        ({"GLIBC_TUNABLES": "glibc.malloc.top_pad=131072"}, False),
    ],
)
def test_freed_pages_are_reused_unless_the_user_has_set_the_allocator(setting, kept):
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "GLIBC_"))}
    pages = subprocess.check_output([sys.executable, "-c", PROGRAM], env=clean | setting)
    assert (int(pages) < 20) == kept  # Even huge pages would number 40.


def test_an_old_glibc_is_left_as_it_was(monkeypatch):
    accepted = []

    def mallopt(option, size):
        if option == -3 and size > 2**25:  # as up to version 2.34
            return 0
        accepted.append(option)
        return 1

    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.34"))
    monkeypatch.setattr("ctypes.CDLL", lambda _: types.SimpleNamespace(mallopt=mallopt))
    assert not allocator.keep_freed_memory.__wrapped__()
    assert not accepted
