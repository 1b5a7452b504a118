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
from smoothjax.sampling import counting, inputs
from smoothjax.sampling.noisy import NoisyModel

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


class Streams(NamedTuple):
    """The independent keys for selecting a class and for estimating its probability."""

    selection: Key
    estimation: Key

    @classmethod
    def of(cls, key: Any) -> "Streams":
        """The streams of a user's key."""
        return _split(inputs.as_key(key))


_split = jax.jit(lambda key: Streams(*jax.random.split(key)))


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

    def layout(self, count: int, votes: int) -> Layout:
        """The step for `votes` votes on each of `count` inputs."""
        return self.sampler.layout(count, votes, self.options.batch_size)

    def shrunk_layout(self, count: int, left: int, votes: int) -> Layout:
        """The step for `left` of `count` inputs, from a short list so that few are compiled."""
        votes = 128 if votes < 2048 else 2048
        if self.sampler.skips_padding:
            return self.layout(count, votes)
        block = self.layout(count, 2048).inputs
        while block > 1 and left < 2 * block and left % block:
            block = -(-block // 4)
        return self.layout(block, 2048)._replace(draws=min(votes, self.layout(block, 2048).draws))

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
        # Worker threads lack the caller's 64-bit mode. A small block is cheaper to pass each time.
        if x.dtype != np.float32 or padded.nbytes > 2**16 or devices.count() > 1:
            key, padded, numbers = devices.replicate((key, padded, numbers))
        block = self.block(key, padded, numbers, layout)
        if (program := self._programs.get((layout, key.dtype))) is None:
            compile_count = compiling.standard_promotion(counting.compile_count)
            program = compile_count(self._policy, self.model.forward.workload, block)
            self._programs[layout, key.dtype] = program
        unit, steps = layout.draws * self._workers, self._steps.get(layout, 1)
        while draws:
            now, draws = draws[: steps * unit], draws[steps * unit :]
            began = time.perf_counter()
            counts = program(counting.spans(now, layout.draws, self._workers), block)
            seconds, done = devices.agree(time.perf_counter() - began), -(-len(now) // unit)
            steps = max(1, int(min(64 * steps, done * _CHUNK_SECONDS / (seconds + 1e-6))))
            # A later block may be fuller than this one, and so slower.
            self._steps[layout] = max(1, steps * len(x) // layout.inputs)
            yield len(now), counts[: len(x)]

    def count(
        self,
        key: Key,
        x: np.ndarray,
        draws: range,
        layout: Layout,
        rows: np.ndarray | None = None,
        advance: Callable[[float], None] = lambda votes: None,
    ) -> np.ndarray:
        """Counts of the given draws on the inputs, or on `rows` of them."""
        rows = np.arange(len(x)) if rows is None else rows
        counts = np.zeros((len(rows), self.model.forward.num_classes), np.int64)
        for first in range(0, len(rows), layout.inputs):
            ids = rows[first : first + layout.inputs]
            for made, more in self.chunks(key, x[ids], ids, draws, layout):
                counts[first : first + len(ids)] += more
                advance(made * len(ids))
        return counts

    def count_traced(self, key: Key, x: Inputs, draws: range, layout: Layout) -> jax.Array:
        """`count` inside a JAX transformation, on one device."""
        size, x = len(x), jnp.asarray(x)
        block = min(size, layout.inputs)
        ids = np.pad(np.arange(size, dtype=np.int32), (0, -size % block), constant_values=-1)
        span = jnp.array([draws.start, draws.stop], jnp.int32)
        whole = self.block(key, x, None, layout)
        counts = jax.lax.map(
            lambda ids: counting.count(span, whole._replace(x=x[ids], ids=ids)),
            ids.reshape(-1, block),
        )
        return counts.reshape(len(ids), -1)[:size]
