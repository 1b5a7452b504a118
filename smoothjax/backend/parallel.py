"""Running a function on every core or every device. This is the one place that calls pmap."""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from smoothjax import devices
from smoothjax.backend import jaxprs

_AXIS = "devices"


def on_cores(function: Callable[[Any], Any], jobs: Iterable[Any]) -> list[Any]:
    """`map`, one call a core. XLA keeps small operations on one core, and releases the GIL."""
    jobs = list(jobs)
    if len(jobs) == 1:
        return [function(jobs[0])]
    return list(_threads(devices.cpu_cores()).map(function, jobs))


_threads = functools.cache(ThreadPoolExecutor)


def total(tree: Any) -> Any:
    """The sum of `tree` over all devices, inside a function wrapped by `on_devices`."""
    return tree if jax.device_count() == 1 else jax.lax.psum(tree, _AXIS)


def replicate(tree: Any) -> Any:
    """Put a copy of `tree` on each local device, so that later calls need not move it."""
    if jax.device_count() == 1:
        return jax.device_put(tree)
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()), (_AXIS,))
    return jax.device_put(tree, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec()))


def on_devices(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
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
