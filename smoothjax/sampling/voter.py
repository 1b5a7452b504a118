"""Counting the votes of one noisy model, in blocks of inputs and chunks of time."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _checks, _trees, sampling
from smoothjax._types import Counts, Inputs, Key
from smoothjax.backend import compiling, devices
from smoothjax.backend.policy import Layout, Policy
from smoothjax.sampling import counting
from smoothjax.sampling.noisy import NoisyModel
from smoothjax.sampling.streams import EVERYONE, Stream

PRECISIONS = ("highest", "high", "default")
_CHUNK_SECONDS = 1.0


class Sampling(NamedTuple):
    """How to draw votes. See `certify` for the fields."""

    sampler: str = "auto"
    batch_size: int | None = None
    precision: str = "highest"

    def checked(self) -> "Sampling":
        """These options, if they are valid."""
        return Sampling(
            _checks.one_of("sampler", self.sampler, ("auto", *sampling.SAMPLERS)),
            None if self.batch_size is None else _checks.whole("batch_size", self.batch_size),
            _checks.one_of("precision", self.precision, PRECISIONS),
        )


def warn_of_lost_votes(counts: Counts, n: Any) -> None:
    """Warn if some of the `n` votes of an input went to no class."""
    lost = n - counts.sum(-1, dtype=np.int64)
    if lost.any():
        _checks.warn(
            f"{lost.sum():,} votes on {np.count_nonzero(lost):,} inputs had NaN logits and count "
            "for no class. Check the weights for NaN and the model for overflow."
        )


class Voter:
    """Counts votes for inputs of the model's shape. The caller checks their values.

    Attributes:
        name: The sampler in use, with "auto" resolved.
    """

    def __init__(self, model: NoisyModel, options: Sampling, policy: Policy) -> None:
        self.model, self.options, self._policy = model, options, policy
        self.name = sampling.choose(options.sampler, model)
        self.sampler = sampling.SAMPLERS[self.name].of(model, policy)
        self._workers = policy.workers(self.sampler.threads)
        self._programs: dict[Any, Any] = {}
        self._steps: dict[Layout, int] = {}  # how many fit into a chunk, for each worker

    def preferring(self, name: str) -> "Voter":
        """This voter with the sampler `name`, if there is one and it applies."""
        if name not in sampling.SAMPLERS or sampling.SAMPLERS[name].obstacle(self.model):
            return self
        return Voter(self.model, self.options._replace(sampler=name), self._policy)

    def layout(self, count: int, votes: int, group: int = EVERYONE) -> Layout:
        """The step for `votes` votes on each of `count` inputs, of which `group` share draws."""
        step = self.sampler.layout(min(count, group), votes, self.options.batch_size)
        return step._replace(inputs=min(step.inputs, group))

    def shrunk_layout(self, count: int, left: int, votes: int, group: int = EVERYONE) -> Layout:
        """The step for `left` of `count` inputs, from a short list so that few are compiled."""
        votes = 128 if votes < 2048 else 2048
        if self.sampler.skips_padding:
            return self.layout(count, votes, group)
        block = self.layout(count, 2048, group).inputs
        left = -(-left // -(-count // group))  # That many are left in a group, on average.
        while block > 1 and left < 2 * block and left % block:
            block = -(-block // 4)
        step = self.layout(block, 2048, group)
        return step._replace(draws=min(votes, step.draws))

    def declines(self, x: Inputs) -> np.ndarray:
        """Which inputs this voter's sampler leaves to the shared one."""
        return np.asarray(self.sampler.declines(self._prepared, jnp.asarray(x)))

    @functools.cached_property
    def _fallback(self) -> "Voter":
        return self.preferring("shared")

    @functools.cached_property
    def _prepared(self) -> Any:
        prepared = counting.prepare(self.sampler, self.model.operands)
        return prepared if _trees.is_traced(prepared) else devices.replicate(prepared)

    def block(self, key: Key, x: Inputs, ids: Any, layout: Layout) -> counting.Block:
        """The arguments of one call."""
        classes = self.model.forward.num_classes
        loop = counting.VoteLoop(self.sampler, self.options.precision, classes, layout.draws)
        return counting.Block(loop, self._prepared, key, x, ids)

    def chunks(
        self, key: Key, x: np.ndarray, ids: np.ndarray, draws: range, layout: Layout
    ) -> Iterator[tuple[int, Counts]]:
        """Vote on one block, yielding (draws made, their counts) about once a second."""
        padded = np.zeros((layout.inputs, *x.shape[1:]), x.dtype)
        numbers = np.full(layout.inputs, -1, np.int32)
        padded[: len(x)], numbers[: len(x)] = x, ids
        devices.require_same(
            lambda: {
                "the key or seed": _trees.digest(key),
                "the inputs": _trees.digest([x, ids]),
                "the number of votes": draws,
                "the batch size": layout,
            }
        )
        arrays = key, padded, numbers
        # Worker threads lack the caller's 64-bit mode. A small block is cheaper to pass each time.
        if x.dtype != np.float32 or padded.nbytes > 2**16 or devices.count() > 1:
            arrays = devices.replicate(arrays)
        block = self.block(*arrays, layout)
        if (program := self._programs.get((layout, key.dtype))) is None:
            compile_count = compiling.standard_promotion(counting.compile_count)
            program = compile_count(self._policy, self.model.forward.workload, block)
            self._programs[layout, key.dtype] = program
        unit, steps = layout.draws * self._workers, self._steps.get(layout, 1)
        while draws:
            now, draws = draws[: steps * unit], draws[steps * unit :]
            began = time.perf_counter()
            counts = program(counting.spans(now, layout.draws, self._workers), block)[: len(x)]
            if (declined := np.flatnonzero(counts[:, 0] < 0)).size:
                step = self._fallback.shrunk_layout(len(x), len(declined), len(now))
                counts[declined] = self._fallback.count(Stream(key), x, now, step, declined)
            seconds, done = devices.agree(time.perf_counter() - began), -(-len(now) // unit)
            steps = max(1, int(min(64 * steps, done * _CHUNK_SECONDS / (seconds + 1e-6))))
            # A later block may be fuller than this one, and so slower.
            self._steps[layout] = max(1, steps * len(x) // layout.inputs)
            yield len(now), counts

    def count(
        self,
        stream: Stream,
        x: np.ndarray,
        draws: range,
        layout: Layout,
        rows: np.ndarray | None = None,
        advance: Callable[[float], None] = lambda votes: None,
    ) -> np.ndarray:
        """Counts of the given draws on the inputs, or on `rows` of them."""
        rows = np.arange(len(x)) if rows is None else rows
        counts = np.zeros((len(rows), self.model.forward.num_classes), np.int64)
        for key, block in stream.blocks(rows, layout.inputs):
            for made, more in self.chunks(key, x[rows[block]], rows[block], draws, layout):
                counts[block] += more
                advance(made * len(more))
        return counts

    def count_traced(self, stream: Stream, x: Inputs, draws: range) -> jax.Array:
        """`count` inside a JAX transformation, on one device."""
        size, x = len(x), jnp.asarray(x)
        layout = self.layout(size, len(draws), stream.group_size)
        # A row of `ids` is a block. Groups and blocks are filled up with -1.
        group, block = min(size, stream.group_size), min(size, layout.inputs)
        ids: np.ndarray = np.pad(
            np.arange(size, dtype=np.int32), (0, -size % group), constant_values=-1
        )
        ids = np.pad(ids.reshape(-1, group), ((0, 0), (0, -group % block)), constant_values=-1)
        ids = ids.reshape(-1, block)
        ids = ids[ids[:, 0] >= 0]
        span = jnp.array([draws.start, draws.stop], jnp.int32)

        whole = self.block(stream.key, x, None, layout)

        def count_block(ids: jax.Array) -> Counts:
            key = stream.key_of(ids[0] // stream.group_size)
            return counting.count(span, whole._replace(key=key, x=x[ids], ids=ids))

        counts = jax.lax.map(count_block, ids)[ids >= 0]
        if not self.sampler.may_decline:
            return counts
        declined = counts < 0
        return jax.lax.cond(
            declined.any(),
            lambda: jnp.where(declined, self._fallback.count_traced(stream, x, draws), counts),
            lambda: counts,
        )
