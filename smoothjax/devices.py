"""The devices and hosts that a run has, and keeping the hosts in step."""

import hashlib
import os
from collections.abc import Callable, Mapping

import jax
import numpy as np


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


def memory_bytes() -> int:
    """What one device can hold. For the CPU, a laptop's share of its memory."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return int(stats.get("bytes_limit", 4 * 2**30))


def describe() -> str:
    """The hardware in a few words, for logs and figures."""
    if on_cpu():
        return "1 CPU core" if cpu_cores() == 1 else f"{cpu_cores()} CPU cores"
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
