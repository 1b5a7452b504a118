"""The compiled loop over draws, and its spread over threads or devices."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax._types import Counts, Inputs, Key
from smoothjax.backend import compiling, devices
from smoothjax.backend.policy import Policy, Workload
from smoothjax.sampling.base import Sampler
from smoothjax.sampling.noisy import Operands


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class VoteLoop:
    """Everything static about counting votes. Equal loops share their compiled code."""

    sampler: Sampler
    precision: str
    num_classes: int
    draws: int  # a step


class Block(NamedTuple):
    """All that one call votes on."""

    loop: VoteLoop
    prepared: Any
    key: Key
    x: Inputs
    ids: Any


def count(span: jax.Array, block: Block) -> Counts:
    """Counts of the draws numbered `span[0]` up to `span[1]`.

    Draw i comes from `fold_in(key, i)` alone, so it does not matter how a range is cut up.
    An input that the sampler declines gets negative counts.
    """
    loop = block.loop
    with jax.default_matmul_precision(loop.precision):
        step = loop.sampler.bind(block.prepared, block.x, block.ids)

        def add(t: jax.Array, counts: jax.Array) -> jax.Array:
            index = span[0] + t * loop.draws + jnp.arange(loop.draws, dtype=jnp.int32)
            keys = jax.vmap(jax.random.fold_in, (None, 0))(block.key, index)
            return counts + step(keys, index < span[1])

        steps = (span[1] - span[0] + loop.draws - 1) // loop.draws
        zeros = jnp.zeros((len(block.x), loop.num_classes), jnp.int32)
        counts = jax.lax.fori_loop(jnp.int32(0), steps, add, zeros)
        if not loop.sampler.may_decline:
            return counts
        return jnp.where(loop.sampler.declines(block.prepared, block.x)[:, None], -1, counts)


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


def _count_on_all_devices(span: jax.Array, block: Block) -> Counts:
    return devices.total(count(span, block))


def _parallel(function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """`devices.parallel`, for a function of a device's own array and further common ones."""
    return devices.parallel(lambda own, common: function(own, *common))


def compile_count(policy: Policy, work: Workload, block: Block) -> Callable[[Any, Block], Counts]:
    """`(spans, block) -> counts`, given a range of draws for each of the policy's workers.

    Workers take ranges of draws, not of inputs, so no count needs to divide by theirs.
    """
    if devices.count() > 1:
        structure = jax.tree.structure((0, block))
        across = compiling.for_structure(_count_on_all_devices, structure, _parallel)
        return lambda spans, block: np.array(
            across(spans[devices.local_ranks()], jax.tree.leaves(block)), int
        )
    # Compiling here keeps tracing on the caller's thread, where the caller's JAX settings hold.
    program = policy.compile(count, work, np.zeros(2, np.int32), block)

    def on_cores(spans: np.ndarray, block: Block) -> Counts:
        jobs = spans[spans[:, 1] > spans[:, 0]]
        parts = devices.on_cores(lambda span: np.asarray(program(span, block)), jobs)
        return sum(part.astype(np.int64) for part in parts)

    return on_cores


def spans(draws: range, step: int, parts: int) -> np.ndarray:
    """`draws` in `parts` ranges of whole steps, as rows of (start, stop)."""
    steps = -(-len(draws) // step)
    edges = np.minimum(draws.start + -(-steps * np.arange(parts + 1) // parts) * step, draws.stop)
    return np.stack([edges[:-1], edges[1:]], 1).astype(np.int32)
