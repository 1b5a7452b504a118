"""The compiled loop over draws, and its spread over threads or devices."""

import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax.backend import devices
from smoothjax.smoothing.samplers.base import Operands, Sampler

Block = tuple[Any, jax.Array, Any, Any]  # prepared operands, stream key, inputs, their ids


@dataclasses.dataclass(frozen=True)
class Kernel:
    """Everything static about counting votes. Equal kernels share their compiled code."""

    sampler: Sampler
    precision: str
    num_classes: int
    draws: int

    def count(self, span: jax.Array, block: Block) -> jax.Array:
        """Counts of the draws numbered `span[0]` up to `span[1]`.

        Draw i comes from `fold_in(key, i)` alone, so it does not matter how a range is cut up.
        """
        prepared, key, x, ids = block
        with jax.default_matmul_precision(self.precision):
            step = self.sampler.bind(prepared, x, ids)

            def add(t: jax.Array, counts: jax.Array) -> jax.Array:
                index = span[0] + t * self.draws + jnp.arange(self.draws, dtype=jnp.int32)
                keys = jax.vmap(jax.random.fold_in, (None, 0))(key, index)
                return counts + step(keys, index < span[1])

            steps = (span[1] - span[0] + self.draws - 1) // self.draws
            zeros = jnp.zeros((len(x), self.num_classes), jnp.int32)
            return jax.lax.fori_loop(jnp.int32(0), steps, add, zeros)


@functools.partial(jax.jit, static_argnums=(0, 1))
def prepare(sampler: Sampler, precision: str, operands: Operands) -> Any:
    """`sampler.prepare`, compiled."""
    with jax.default_matmul_precision(precision):
        return sampler.prepare(operands)


_count = jax.jit(Kernel.count, static_argnums=0)


def compile_count(kernel: Kernel, block: Block) -> Any:
    """`(span, block) -> counts` for one device. JAX caches it by the kernel and the shapes."""
    return _count.lower(kernel, np.zeros(2, np.int32), block).compile()


@functools.lru_cache(maxsize=64)
def _count_on_all_devices(kernel: Kernel) -> Callable[[Any, Any], jax.Array]:
    return devices.parallel(lambda span, block: devices.total(kernel.count(span, block)))


def workers(kernel: Kernel) -> int:
    """Into how many concurrent parts a range of draws is cut."""
    if jax.device_count() > 1 or not devices.on_cpu():
        return jax.device_count()
    return min(devices.cpu_cores(), kernel.sampler.threads)


def launcher(kernel: Kernel, block: Block) -> Callable[[int, int], np.ndarray]:
    """A function `(start, stop) -> counts` that uses all of the hardware.

    Workers take ranges of draws, not of inputs, so no count needs to divide by theirs.
    """
    parts = workers(kernel)

    def spans(start: int, stop: int) -> np.ndarray:
        steps = -(-(stop - start) // kernel.draws)
        edges = np.minimum(start + -(-steps * np.arange(parts + 1) // parts) * kernel.draws, stop)
        return np.stack([edges[:-1], edges[1:]], 1).astype(np.int32)

    if jax.device_count() > 1:
        across = _count_on_all_devices(kernel)
        block = devices.replicate(block)
        return lambda start, stop: np.asarray(
            across(spans(start, stop)[devices.local_ranks()], block), np.int64
        )

    # XLA keeps operations this small on one core, so a CPU gets one call a core. Compiling
    # here keeps tracing on the caller's thread, where the caller's JAX settings hold.
    block = jax.device_put(block)
    compiled = compile_count(kernel, block)

    def run(span: np.ndarray) -> np.ndarray:
        return np.asarray(compiled(span, block), np.int64)

    def launch(start: int, stop: int) -> np.ndarray:
        work = [span for span in spans(start, stop) if span[1] > span[0]]
        if len(work) == 1:
            return run(work[0])
        with ThreadPoolExecutor(len(work)) as pool:
            return np.sum(list(pool.map(run, work)), axis=0)

    return launch
