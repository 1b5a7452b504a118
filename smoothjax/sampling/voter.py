"""What makes the votes of one noisy model: in blocks of inputs, and in chunks of time."""

import abc
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from smoothjax import _checks, _logits, sampling
from smoothjax._types import Key
from smoothjax.adapters import Classifier
from smoothjax.adapters.forward import Program
from smoothjax.backend.policy import Layout
from smoothjax.noise import Noise
from smoothjax.sampling.explanation import Explanation
from smoothjax.sampling.noisy import Operands
from smoothjax.sampling.streams import EVERYONE, Stream
from smoothjax.sampling.tallies import Tally

PRECISIONS = ("highest", "high", "default")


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


class Voter(abc.ABC):
    """Tallies votes for inputs of one shape. The caller checks their values.

    Attributes:
        name: The sampler in use, with "auto" resolved.
        stream_version: See `Sampler`.
        output_shape: What the model returns for one input, with the classes last.
        program: What a trace shows of a user's model, if JAX has traced one.
        runs_in: "JAX" or "host".
    """

    classifier: Classifier
    operands: Operands
    noise: Noise
    options: Sampling
    tally: Tally
    name: str
    stream_version: int
    output_shape: tuple[int, ...]
    program: Program | None
    runs_in: str

    @property
    def num_classes(self) -> int:
        """How many classes the model has, or `_logits.UNKNOWN`."""
        return _logits.count_classes(self.output_shape)

    @abc.abstractmethod
    def layout(self, count: int, votes: int, group: int = EVERYONE) -> Layout:
        """The step for `votes` votes on each of `count` inputs, of which `group` share draws."""

    def shrunk_layout(self, count: int, left: int, votes: int, group: int = EVERYONE) -> Layout:
        """The step for `votes` more votes on the `left` of `count` inputs that are undecided."""
        return self.layout(left, votes, group)

    @abc.abstractmethod
    def chunks(
        self, key: Key, x: np.ndarray, ids: np.ndarray, draws: range, layout: Layout
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Vote on one block, yielding (draws made, their tally) at least about once a second."""

    @abc.abstractmethod
    def evaluate(self, x: np.ndarray) -> np.ndarray:
        """The model's outputs without noise."""

    @abc.abstractmethod
    def explain(self, x: np.ndarray) -> Explanation:
        """See `Smoothed.explain`."""

    def preferring(self, name: str) -> "Voter":
        """This voter with the sampler `name`, if there is one and it applies."""
        return self

    def count(self, stream: Stream, x: np.ndarray, draws: range, layout: Layout) -> np.ndarray:
        """The tally of these draws on all the inputs."""
        rows = np.arange(len(x))
        total = self.tally.zeros(len(x), len(draws), self.output_shape)
        for key, block in stream.blocks(rows, layout.inputs):
            done = 0
            for made, part in self.chunks(key, x[block], rows[block], draws, layout):
                total = self.tally.add(total, block, part, range(done, done + made))
                done += made
        return total
