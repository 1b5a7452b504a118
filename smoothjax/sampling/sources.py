"""Sources of votes for procedures: a voter with its streams and some inputs."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _logits, _trees
from smoothjax._types import Inputs
from smoothjax.backend.policy import Layout
from smoothjax.procedures import ESTIMATION, Procedure, Source
from smoothjax.procedures.base import Findings
from smoothjax.sampling.compiled import CompiledVoter
from smoothjax.sampling.streams import Streams
from smoothjax.sampling.tallies import warn_of_lost_votes
from smoothjax.sampling.voter import Voter


class Poll(NamedTuple):
    """What is the same for all inputs of a run.

    Attributes:
        usual: How many inputs are voted on together. Steps are compiled for that many.
        sharing: The most of them that share their draws.
    """

    procedure: Procedure
    voter: Voter
    streams: Streams
    sigma: Any
    usual: int
    sharing: int

    def layout(self, rows: int, votes: int) -> Layout:
        """The step for a request."""
        if self.procedure.stops_early:
            return self.voter.shrunk_layout(self.usual, rows, votes, self.sharing)
        return self.voter.layout(self.usual, self.procedure.n, self.sharing)

    def run(self, x: np.ndarray, labels: Any, advance: Callable[[float], None]) -> Findings:
        """The procedure's findings on arrays, for `usual` inputs at a time."""
        parts = []
        for first in range(0, len(x), self.usual):
            block = slice(first, first + self.usual)
            votes = Votes(self, x[block], advance, np.arange(len(x))[block])
            votes.labels = None if labels is None else labels[block]
            parts.append(self.procedure.run(votes))
            advance(votes.close())
        if len(parts) == 1:
            return parts[0]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@dataclasses.dataclass
class Request:
    """How many votes each row of one request has had, and their tally."""

    made: np.ndarray
    tally: np.ndarray


class Votes(Source):
    """Votes on arrays.

    Args:
        advance: Is told of progress, in inputs, after every chunk.
        positions: The inputs' places in a longer run, which decide who shares draws.
        ids: Their numbers, from which the reference sampler gives each its own draws.
    """

    def __init__(
        self,
        poll: Poll,
        x: np.ndarray,
        advance: Callable[[float], None],
        positions: np.ndarray | None = None,
        ids: np.ndarray | None = None,
    ) -> None:
        self.size, self.sigma, self.noise = len(x), poll.sigma, poll.voter.noise
        self.output_shape = poll.voter.output_shape
        self._poll, self._x, self._advance = poll, x, advance
        self._positions = np.arange(len(x)) if positions is None else positions
        self._ids = self._positions if ids is None else ids
        self._lost, self._progress = np.zeros(len(x), np.int64), 0.0

    def count(self, stream: int, draws: range, rows: np.ndarray | None = None) -> np.ndarray:
        rows = np.arange(self.size) if rows is None else rows
        return self.fill(self.request(len(rows), len(draws)), stream, draws, rows)

    def request(self, rows: int, draws: int) -> Request:
        """A request that has had no votes yet."""
        tally = self._poll.voter.tally.zeros(rows, draws, self.output_shape)
        return Request(np.zeros(rows, np.int64), tally)

    def could_be(self, saved: Request, rows: int, draws: int) -> bool:
        """Whether a request from a file can be one for this many rows and draws."""
        found, wanted = saved.tally, self.request(rows, draws).tally
        if self.output_shape[-1:] == (_logits.UNKNOWN,) and found.ndim:  # More may have turned up.
            found = found[..., :2]
        if (saved.made.shape, found.shape, found.dtype) != ((rows,), wanted.shape, wanted.dtype):
            return False
        lost = self._poll.voter.tally.lost(saved.tally, saved.made)
        return bool(((lost >= 0) & (lost <= saved.made) & (saved.made <= draws)).all())

    def fill(self, request: Request, stream: int, draws: range, rows: np.ndarray) -> np.ndarray:
        """Draw the votes that the request lacks. It is whole whenever `advance` is called."""
        procedure, tally = self._poll.procedure, self._poll.voter.tally
        # With early stopping, progress is the inputs that have dropped out.
        worth = 0 if procedure.stops_early else 1 / procedure.votes
        dropped = self.size - len(rows) - self._progress
        self._report(dropped if not worth and stream == ESTIMATION else worth * request.made.sum())
        for part, made, more in self._chunks(request.made, stream, draws, rows):
            start = request.made[part[0]]
            request.tally = tally.add(request.tally, part, more, range(start, start + made))
            request.made[part] += made
            self._report(worth * made * len(part))
        if stream == ESTIMATION:
            self._lost[rows] += tally.lost(request.tally, len(draws))
        return request.tally

    def _chunks(
        self, made: np.ndarray, stream: int, draws: range, rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, int, np.ndarray]]:
        """(places in `rows`, draws, their tally) for the draws after those that are `made`."""
        layout, own = self._poll.layout(len(rows), len(draws)), self._poll.streams[stream]
        # After a change of batch size, rows may have come different distances.
        levels = [(start, np.flatnonzero(made == start)) for start in np.unique(made).tolist()]
        for start, level in levels:
            own_rows = rows[level]
            for key, block in own.blocks(self._positions[own_rows], layout.inputs):
                if start < len(draws):
                    chosen = own_rows[block]
                    x, ids = self._x[chosen], self._ids[chosen]
                    for chunk in self._poll.voter.chunks(key, x, ids, draws[start:], layout):
                        yield level[block], *chunk

    def _report(self, inputs: float) -> None:
        self._progress += inputs
        self._advance(inputs)

    def close(self) -> float:
        """Warn of any votes that were lost, and give the progress that has not been reported."""
        warn_of_lost_votes(self._lost)
        return self.size - self._progress


class TracedVotes(Source):
    """Votes inside a JAX transformation. An input that is not `valid` gets none."""

    def __init__(self, poll: Poll, x: Inputs, valid: jax.Array) -> None:
        self.size, self.sigma, self.noise = len(x), poll.sigma, poll.voter.noise
        self.output_shape = poll.voter.output_shape
        self._poll, self._x, self._valid, self._lost = poll, x, valid, jnp.zeros(len(x), jnp.int32)

    def count(self, stream: int, draws: range, rows: np.ndarray | None = None) -> jax.Array:
        assert isinstance(self._poll.voter, CompiledVoter) and rows is None
        counts = self._poll.voter.count_traced(self._poll.streams[stream], self._x, draws)
        if stream == ESTIMATION:
            self._lost += jnp.where(self._valid, len(draws) - counts.sum(1, dtype=jnp.int32), 0)
        return jnp.where(self._valid[:, None], counts, 0)

    def on_host(self, judge: Callable[..., Findings], *arrays: Any) -> Findings:
        """Its floats come back in float32, rounded down."""
        exact_sigma = None if _trees.is_traced(self.sigma) else self.sigma

        def call(sigma: Any, lost: Any, *arrays: Any) -> Findings:
            warn_of_lost_votes(np.asarray(lost))
            sigma = exact_sigma or np.where(np.asarray(sigma) > 0, sigma, 0)[..., None]
            return jax.tree.map(_narrowed, judge(sigma, *map(np.asarray, arrays)))

        with warnings.catch_warnings(action="ignore"):
            shapes = call(1.0, 0, *(np.zeros(array.shape, array.dtype) for array in arrays))
        arguments = jnp.asarray(self.sigma), self._lost, *arrays
        return jax.pure_callback(call, shapes, *arguments, vmap_method="broadcast_all")


def _narrowed(value: np.ndarray) -> np.ndarray:
    if value.dtype.kind != "f":
        return value.astype(np.int32)
    nearest = value.astype(np.float32)
    return np.where(nearest > value, np.nextafter(nearest, np.float32(0)), nearest)
