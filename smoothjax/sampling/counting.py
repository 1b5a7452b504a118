"""The compiled loop over draws, and its spread over threads or devices."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import devices
from smoothjax._types import Inputs, Key
from smoothjax.backend import compiling, parallel
from smoothjax.backend.policy import Policy, Workload
from smoothjax.sampling.base import Sampler
from smoothjax.sampling.noisy import Operands
from smoothjax.sampling.tallies import Tally


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class VoteLoop:
    """Everything static about counting votes. Equal loops share their compiled code."""

    sampler: Sampler
    precision: str
    tally: Tally
    tally_shape: tuple[int, ...]  # for one input
    draws_per_step: int


class Block(NamedTuple):
    """All that one call votes on."""

    loop: VoteLoop
    prepared: Any
    key: Key
    x: Inputs
    ids: Any


def count(span: jax.Array, block: Block) -> tuple[jax.Array, jax.Array]:
    """The tally of the draws in a span, and 1 for each input that the sampler declines.

    A span is (start, stop, the start of its chunk). Draw i comes from `fold_in(key, i)` alone, so
    it does not matter how a range is cut up.
    """
    loop, size, (start, stop, origin) = block.loop, block.loop.draws_per_step, span
    with jax.default_matmul_precision(loop.precision):
        step = loop.sampler.bind(block.prepared, block.x, block.ids, loop.tally)

        def add(t: jax.Array, total: jax.Array) -> jax.Array:
            index = start + t * size + jnp.arange(size, dtype=jnp.int32)
            keys = jax.vmap(jax.random.fold_in, (None, 0))(block.key, index)
            return loop.tally.add_step(total, step(keys, index < stop), index[0] - origin)

        dtype = float if loop.tally.keeps_draws else jnp.int32
        zeros = jnp.zeros((len(block.x), *loop.tally_shape), dtype)
        total = jax.lax.fori_loop(jnp.int32(0), (stop - start + size - 1) // size, add, zeros)
        return total, loop.sampler.declines(block.prepared, block.x).astype(jnp.int32)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Static:
    sampler: Sampler


def prepare(sampler: Sampler, operands: Operands) -> Any:
    """`sampler.prepare`, compiled."""
    return _prepare(_Static(sampler), operands)


@compiling.model_jit
def _prepare(static: _Static, operands: Operands) -> Any:
    with jax.default_matmul_precision("highest"):
        return static.sampler.prepare(operands)


def _count_on_all_devices(span: jax.Array, block: Block) -> Any:
    return parallel.total(count(span, block))


def _parallel(function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """`parallel.on_devices`, for a function of a device's own array and further common ones."""
    return parallel.on_devices(lambda own, common: function(own, *common))


def compile_count(policy: Policy, work: Workload, block: Block) -> Callable[[Any, Block], Any]:
    """`count` in NumPy, given a span for each of the policy's workers.

    Workers take ranges of draws, not of inputs, so no count needs to divide by theirs.
    """
    if devices.count() > 1:
        structure = jax.tree.structure((0, block))
        across = compiling.for_structure(_count_on_all_devices, structure, _parallel)
        return lambda spans, block: map(
            np.array, across(spans[devices.local_ranks()], jax.tree.leaves(block))
        )
    # Compiling here keeps tracing on the caller's thread, where the caller's JAX settings hold.
    program = policy.compile(count, work, np.zeros(3, np.int32), block)

    def on_cores(spans: np.ndarray, block: Block) -> Any:
        jobs = [span for span in spans if span[1] > span[0]]
        parts = parallel.on_cores(lambda span: [*map(np.asarray, program(span, block))], jobs)
        return sum(total for total, _ in parts), parts[0][1]

    return on_cores


def spans(draws: range, step: int, parts: int) -> np.ndarray:
    """`draws` in `parts` spans of whole steps."""
    steps = -(-len(draws) // step)
    edges = np.minimum(draws.start + -(-steps * np.arange(parts + 1) // parts) * step, draws.stop)
    return np.stack([edges[:-1], edges[1:], np.full(parts, draws.start)], 1).astype(np.int32)
