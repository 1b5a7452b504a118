"""Everything that knows about devices and hosts, and the one place that calls pmap."""

import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from smoothjax.backend import jaxprs

_AXIS = "devices"


def initialize(coordinator: str, num_processes: int, process_id: int) -> None:
    """Join a run over several hosts. Call it in every process before any other use of JAX.

    `coordinator` is `host:port` of process 0. A loopback address is served on loopback only.
    """
    if not 0 <= process_id < num_processes:
        raise ValueError(f"process_id must be in 0..{num_processes - 1}, got {process_id}.")
    loopback = coordinator.startswith(("127.", "localhost:", "[::1]:"))
    # That service would swallow SIGTERM, and wait for a checkpoint manager that we do not run.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        num_processes,
        process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if loopback else None,
    )


def count() -> int:
    """The devices of all hosts."""
    return jax.device_count()


def is_writer() -> bool:
    """Whether this is the one process that writes files."""
    return jax.process_index() == 0


def on_cpu() -> bool:
    """Whether computations run on the CPU."""
    return jax.default_backend() == "cpu"


def cpu_cores() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def on_cores(function: Callable[[Any], Any], jobs: Iterable[Any]) -> list[Any]:
    """`map`, one call a core. XLA keeps small operations on one core, and releases the GIL."""
    jobs = list(jobs)
    if len(jobs) == 1:
        return [function(jobs[0])]
    return list(_threads(cpu_cores()).map(function, jobs))


_threads = functools.cache(ThreadPoolExecutor)


def memory_bytes() -> int:
    """What one device can hold. For the CPU, a laptop's share of its memory."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return int(stats.get("bytes_limit", 4 * 2**30))


def describe() -> str:
    """The hardware in a few words, for logs and figures."""
    if on_cpu():
        return f"{cpu_cores()} CPU cores"
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}"


def local_ranks() -> range:
    """The positions of this process's devices among all devices."""
    count = jax.local_device_count()
    return range(jax.process_index() * count, (jax.process_index() + 1) * count)


def _of_all_hosts(value: np.ndarray) -> np.ndarray:
    from jax.experimental import multihost_utils

    return np.asarray(multihost_utils.process_allgather(value))


def of_first_host(value: np.ndarray) -> np.ndarray:
    """The `value` that process 0 passes."""
    return value if jax.process_count() == 1 else _of_all_hosts(value)[0]


def agree(value: float) -> float:
    """The largest `value` of any process, so that all take the same branch. Also a barrier."""
    if jax.process_count() == 1:
        return value
    return float(
        _of_all_hosts(np.array([value], np.float64).view(np.uint32)).view(np.float64).max()
    )


def require_same(settings: Callable[[], Mapping[str, object]]) -> None:
    """Refuse to go on if the hosts differ in any of `settings()`, which one host never calls."""
    if jax.process_count() == 1:
        return
    named = settings()
    digests = b"".join(hashlib.sha256(repr(value).encode()).digest() for value in named.values())
    everyone = _of_all_hosts(np.frombuffer(digests, np.uint32).reshape(len(named), -1))
    differs = (everyone != everyone[:1]).any((0, 2))
    if names := [name for name, bad in zip(named, differs, strict=True) if bad]:
        raise ValueError(
            f"The hosts differ in: {', '.join(names)}. Their results cannot be added up. Start "
            "every process with the same command and files."
        )


def total(tree: Any) -> Any:
    """The sum of `tree` over all devices, inside a function wrapped by `parallel`."""
    return tree if jax.device_count() == 1 else jax.lax.psum(tree, _AXIS)


def replicate(tree: Any) -> Any:
    """Put a copy of `tree` on each local device, so that later calls need not move it."""
    if jax.device_count() == 1:
        return jax.device_put(tree)
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()), (_AXIS,))
    return jax.device_put(tree, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec()))


def parallel(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Compile `function(own, common)` to run on every device of every host.

    Each leaf of `own` has one row per local device, and `common` goes whole to all of them.
    The result must be the same on every device (see `total`); one copy is returned.
    """
    if jax.device_count() > 1:
        _mend_philox()
        if jax.__version_info__ == (0, 11, 2):  # Its compiler crashes if pmap reads an empty array.
            function = jaxprs.making_its_empty_arrays(function)
        return jax.pmap(function, _AXIS, in_axes=(0, None), out_axes=None)

    @functools.wraps(function)
    def alone(own: Any, common: Any) -> Any:
        return function(jax.tree.map(lambda leaf: leaf[0], own), common)

    return jax.jit(alone)


@functools.cache
def _mend_philox() -> None:
    """Before 0.12.1, JAX cannot compile Philox's `mulhi` under pmap. Spell it out, exactly."""
    if jax.__version_info__ >= (0, 12, 1):
        return

    def high_word(x: jax.Array, y: jax.Array) -> jax.Array:
        half = 4 * x.dtype.itemsize
        mask = x.dtype.type(2**half - 1)
        # With arithmetic shifts, the same schoolbook product holds for signed words.
        (x1, x0), (y1, y0) = (x >> half, x & mask), (y >> half, y & mask)
        low = jax.lax.shift_right_logical(x0 * y0, x.dtype.type(half))
        middle = x1 * y0 + low
        return x1 * y1 + (middle >> half) + (((middle & mask) + x0 * y1) >> half)

    mlir.register_lowering(jax.lax.mulhi_p, mlir.lower_fun(high_word, multiple_results=False))
