"""Vote counts of one block of inputs, kept so that an interrupted block can go on."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from smoothjax.backend.policy import Layout
from smoothjax.certification.procedures import Columns, Procedure
from smoothjax.data import Split
from smoothjax.sampling.streams import Streams
from smoothjax.sampling.voter import Voter


class Task(NamedTuple):
    """What decides the rows of a log.

    Attributes:
        ids: The examples of the whole run, in the order that forms the groups which share draws.
        positions: Those places in `ids` that this log is to hold.
    """

    voter: Voter
    streams: Streams
    split: Split
    procedure: Procedure
    ids: np.ndarray
    positions: range

    @property
    def sharing(self) -> int:
        """The most rows of this log that share their draws."""
        return -(-self.streams.estimation.group_size // self.positions.step)

    @property
    def block(self) -> int:
        """How many inputs are certified, and then written, together."""
        inputs = self.voter.layout(len(self.positions), self.procedure.settings["n"]).inputs
        if not self.procedure.votes:  # Inputs drop out, and a large block keeps the batches full.
            inputs = max(inputs, 256)
        return inputs if inputs < self.sharing else inputs - inputs % self.sharing

    def layout(self, rows: int, votes: int) -> Layout:
        """The step for a request."""
        if self.procedure.votes:
            size, n = len(self.positions), self.procedure.settings["n"]
            return self.voter.layout(size, n, self.sharing)
        return self.voter.shrunk_layout(self.block, rows, votes, self.sharing)


class Journal:
    """Stands in for `Voter.count`, and remembers how far each request has come.

    A procedure's requests follow from the counts so far. Run again with a restored journal, it
    makes the same requests, and gets the old votes back without sampling them.
    """

    def __init__(self, task: Task, positions: Any, saved: dict[str, Any] | None = None) -> None:
        self._task, self._positions = task, np.asarray(positions)
        self._ids = task.ids[self._positions]
        self._x = task.split.inputs(self._ids)
        stages = saved["stages"] if saved else []
        self._stages = [(np.array(done, int), np.array(counts, int)) for done, counts in stages]
        self._began = time.monotonic() - (saved["seconds"] if saved else 0)

    @property
    def seconds(self) -> float:
        """The time spent on this block, in this process and earlier ones."""
        return time.monotonic() - self._began

    @property
    def votes(self) -> int:
        """The votes drawn so far."""
        return sum(int(done.sum()) for done, _ in self._stages)

    def state(self) -> dict[str, Any]:
        """JSON values for the `saved` argument."""
        stages = [(done.tolist(), counts.tolist()) for done, counts in self._stages]
        return {"inputs": len(self._ids), "seconds": self.seconds, "stages": stages}

    def rows(self, tick: Callable[[int], None] = lambda votes: None) -> Columns:
        """The block's columns. `tick` is told of each chunk of votes, when `state` is whole."""
        task, asked = self._task, 0

        def count(stream: int, draws: range, rows: np.ndarray) -> np.ndarray:
            nonlocal asked
            done, counts = self._stage(asked, len(rows), len(draws))
            asked, layout = asked + 1, task.layout(len(rows), len(draws))
            while (left := np.flatnonzero(done < len(draws))).size:
                # After a change of batch size, rows may have come different distances.
                start = int(done[left[0]])
                level = left[done[left] == start]
                positions = self._positions[rows[level]]
                for key, block in task.streams[stream].blocks(positions, layout.inputs):
                    part = level[block]
                    x, ids = self._x[rows[part]], self._ids[rows[part]]
                    for made, more in task.voter.chunks(key, x, ids, draws[start:], layout):
                        done[part] += made
                        counts[part] += more
                        tick(made * len(part))
            return counts

        labels = task.split.labels[self._ids]
        columns = task.procedure.run(count, labels)
        return columns | {
            "idx": self._ids,
            "label": labels,
            "correct": columns["predict"] == labels,
        }

    def _stage(self, index: int, rows: int, draws: int) -> tuple[np.ndarray, np.ndarray]:
        """A request's votes made and counts. Saved ones that cannot be its own are dropped."""
        shape = rows, self._task.voter.model.forward.num_classes
        if index < len(self._stages):
            done, counts = self._stages[index]
            fits = (done.shape, counts.shape) == (shape[:1], shape)
            if fits and ((counts.sum(1) <= done) & (done <= draws)).all():
                return done, counts
        self._stages[index:] = [(np.zeros(rows, np.int64), np.zeros(shape, np.int64))]
        return self._stages[index]
