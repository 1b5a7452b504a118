"""Everything that knows about devices and hosts, and the one place that calls pmap."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from smoothjax import _trees

_AXIS = "devices"


def initialize(coordinator: str, num_processes: int, process_id: int) -> None:
    """Join a run over several hosts. Call it in every process before any other use of JAX.

    `coordinator` is `host:port` of process 0. A loopback address is served on loopback only.
    """
    if not 0 <= process_id < num_processes:
        raise ValueError(f"process_id must be in 0..{num_processes - 1}, got {process_id}.")
    loopback = coordinator.startswith(("127.", "localhost:", "[::1]:"))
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


def loops_are_fast(weights: Any) -> bool:
    """Whether gradients of this model may sit inside a compiled loop or branch.

    There, XLA's CPU backend runs the gradients of convolutions about 30 times slower.
    """
    return not (on_cpu() and _trees.has_convolutions(weights))


def cpu_cores() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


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


def agree(value: float) -> float:
    """The largest `value` of any process, so that all take the same branch. Also a barrier."""
    if jax.process_count() == 1:
        return value
    from jax.experimental import multihost_utils

    return float(np.max(multihost_utils.process_allgather(np.float32(value))))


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
        return jax.pmap(function, _AXIS, in_axes=(0, None), out_axes=None)

    @functools.wraps(function)
    def alone(own: Any, common: Any) -> Any:
        return function(jax.tree.map(lambda leaf: leaf[0], own), common)

    return jax.jit(alone)
