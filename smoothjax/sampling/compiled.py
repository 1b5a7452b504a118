"""The voter for a model that JAX can trace: one compiled loop draws, evaluates and tallies."""

import functools
import math
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _trees, devices, sampling
from smoothjax._types import Counts, Inputs, Key
from smoothjax.adapters.forward import evaluate
from smoothjax.backend import compiling, parallel
from smoothjax.backend.policy import Layout, Policy
from smoothjax.sampling import counting
from smoothjax.sampling.explanation import Explanation, explain
from smoothjax.sampling.noisy import NoisyModel
from smoothjax.sampling.streams import EVERYONE, Stream
from smoothjax.sampling.tallies import CLASSES, Tally
from smoothjax.sampling.voter import Sampling, Voter

_FEW = 64  # inputs, for the long looks at the last undecided ones
_CHUNK_SECONDS = 1.0
_CHUNK_VALUES = 2**20  # The most outputs that a chunk keeps, if one step of each worker allows it.


class CompiledVoter(Voter):
    """Spreads the draws over the cores or the devices."""

    runs_in = "JAX"

    def __init__(
        self, model: NoisyModel, options: Sampling, policy: Policy, tally: Tally = CLASSES
    ) -> None:
        self.model, self.options, self._policy, self.tally = model, options, policy, tally
        self.classifier, self.operands = model.classifier, model.operands
        self.output_shape, self.program = model.forward.output_shape, model.forward.program
        self.name, self.noise = sampling.choose(options.sampler, model), model.function.input_noise
        self.sampler = sampling.SAMPLERS[self.name].of(model, policy)
        self.stream_version = self.sampler.stream_version
        self._workers = policy.workers(self.sampler.threads)
        self._programs: dict[Any, Any] = {}
        self._steps: dict[Layout, int] = {}  # how many fit into a chunk, for each worker

    def preferring(self, name: str) -> "CompiledVoter":
        if name not in sampling.SAMPLERS or sampling.SAMPLERS[name].obstacle(self.model):
            return self
        options = self.options._replace(sampler=name)
        return CompiledVoter(self.model, options, self._policy, self.tally)

    def layout(self, count: int, votes: int, group: int = EVERYONE) -> Layout:
        step = self.sampler.layout(min(count, group), votes, self.options.batch_size)
        return step._replace(inputs=min(step.inputs, group))

    def shrunk_layout(self, count: int, left: int, votes: int, group: int = EVERYONE) -> Layout:
        # Each step is compiled, so they come from a short list.
        votes = 8 if votes < 128 else 128 if votes < 2048 else 2048
        left = -(-left // -(-count // group))  # That many are left in a group, on average.
        if self.sampler.skips_padding:
            step = self.layout(count, votes, group)
            # Padding gets no votes, but it still goes through each step's shared products.
            is_sparse = votes == 2048 and left < _FEW < step.inputs
            return step._replace(inputs=_FEW) if is_sparse else step

        def cost(block: int) -> float:
            """Small blocks need less padding, but each one draws the weights again."""
            return -(-left // block) * (block + self.sampler.draw_cost)

        block = self.layout(count, 2048, group).inputs
        while left < 2 * block and cost(smaller := -(-block // 4)) < cost(block):
            block = smaller
        step = self.layout(block, 2048, group)
        return step._replace(draws=min(votes, step.draws))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        weights, _, state, *_ = self.operands
        return np.asarray(evaluate(self.model.forward, weights, state, x))

    def explain(self, x: np.ndarray) -> Explanation:
        found = explain(self.model, self.name)
        if found.input_shortcut and self.sampler.declines(self._prepared, jnp.asarray(x)).any():
            return found._replace(input_shortcut=False)
        return found

    @functools.cached_property
    def _fallback(self) -> "CompiledVoter":
        return self.preferring("shared")

    @functools.cached_property
    def _prepared(self) -> Any:
        prepared = counting.prepare(self.sampler, self.model.operands)
        return prepared if _trees.is_traced(prepared) else parallel.replicate(prepared)

    def _most_steps(self, layout: Layout) -> int:
        """How many steps each worker may take in a chunk, as far as memory goes."""
        if not self.tally.keeps_draws:
            return 2**31
        step = layout.inputs * layout.draws * math.prod(self.output_shape)
        return max(1, _CHUNK_VALUES // (step * self._workers))

    def block(self, key: Key, x: Inputs, ids: Any, layout: Layout) -> counting.Block:
        """The arguments of one call."""
        room = self._most_steps(layout) * layout.draws * self._workers
        shape = self.tally.zeros(0, room, self.output_shape).shape[1:]
        loop = counting.VoteLoop(
            self.sampler, self.options.precision, self.tally, shape, layout.draws
        )
        return counting.Block(loop, self._prepared, key, x, ids)

    def chunks(
        self, key: Key, x: np.ndarray, ids: np.ndarray, draws: range, layout: Layout
    ) -> Iterator[tuple[int, np.ndarray]]:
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
            arrays = parallel.replicate(arrays)
        block = self.block(*arrays, layout)
        if (program := self._programs.get((layout, key.dtype))) is None:
            compile_count = compiling.standard_promotion(counting.compile_count)
            program = compile_count(self._policy, self.model.forward.workload, block)
            self._programs[layout, key.dtype] = program
        unit, steps = layout.draws * self._workers, self._steps.get(layout, 1)
        while draws:
            steps = min(steps, self._most_steps(layout))
            now, draws = draws[: steps * unit], draws[steps * unit :]
            began = time.perf_counter()
            part, declined = program(counting.spans(now, layout.draws, self._workers), block)
            part = part[: len(x)]
            if (rows := np.flatnonzero(declined[: len(x)])).size:
                step = self._fallback.shrunk_layout(len(x), len(rows), len(now))
                part[rows] = 0
                more = self._fallback.count(Stream(key), x[rows], now, step)
                part = self.tally.add(part, rows, more, range(len(now)))
            seconds, done = devices.agree(time.perf_counter() - began), -(-len(now) // unit)
            steps = max(1, int(min(64 * steps, done * _CHUNK_SECONDS / (seconds + 1e-6))))
            # A later block may be fuller than this one, and so slower.
            self._steps[layout] = max(1, steps * len(x) // layout.inputs)
            yield len(now), part

    def count_traced(self, stream: Stream, x: Inputs, draws: range) -> jax.Array:
        """Counts of classes inside a JAX transformation, on one device."""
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

        self.prepare()

        def count_block(ids: jax.Array) -> Counts:
            key = stream.key_of(ids[0] // stream.group_size)
            return self.count_block(key, x[ids], ids, draws, layout)

        return jax.lax.map(count_block, ids)[ids >= 0]

    def count_block(
        self, key: Key, x: Inputs, ids: jax.Array, draws: range, layout: Layout, lanes: int = 1
    ) -> Counts:
        """`count_traced` for one block, in this many loops that XLA may run side by side."""
        block = self.block(key, x, ids, layout)
        spans = counting.spans(draws, layout.draws, lanes)
        parts = [counting.count(jnp.asarray(span), block) for span in spans if span[1] > span[0]]
        counts, declined = sum(part[0] for part in parts), ((parts[0][1] > 0) & (ids >= 0))[:, None]
        if not self.sampler.may_decline:
            return counts

        def with_fallback() -> Counts:
            most = max(1, self._fallback.layout(len(x), len(draws)).draws)
            more = self._fallback.count_block(key, x, ids, draws, Layout(len(x), most))
            return jnp.where(declined, more, counts)

        return jax.lax.cond(declined.any(), with_fallback, lambda: counts)

    def prepare(self, like: "CompiledVoter | None" = None) -> None:
        """Make the arrays that all blocks share, which must happen outside any traced loop.

        Given a voter of the same model, it takes that one's, so that a program holds them once.
        """
        prepared = (like or self)._prepared
        self._prepared = prepared if _trees.is_traced(prepared) else _on_one_device(prepared)
        if self.sampler.may_decline:
            self._fallback.prepare(like and like._fallback)


def _on_one_device(tree: Any) -> Any:
    return tree if devices.count() == 1 else jax.device_put(jax.device_get(tree))
