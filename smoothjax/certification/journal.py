"""Vote counts of one block of inputs, kept so that an interrupted block can go on."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from smoothjax.backend.policy import Layout
from smoothjax.certification.procedures import Columns, Procedure
from smoothjax.data import Split
from smoothjax.sampling.voter import Streams, Voter


class Task(NamedTuple):
    """What decides the rows of a log.

    Attributes:
        planned: How many rows the log is to have.
    """

    voter: Voter
    streams: Streams
    split: Split
    procedure: Procedure
    planned: int

    @property
    def block(self) -> int:
        """Inputs a block. With early stopping, a large one keeps batches full as they drop out."""
        inputs = self.voter.layout(self.planned, self.procedure.settings["n"]).inputs
        return inputs if self.procedure.votes else max(inputs, 256)

    def layout(self, rows: int, votes: int) -> Layout:
        """The step for a request."""
        if self.procedure.votes:
            return self.voter.layout(self.planned, self.procedure.settings["n"])
        return self.voter.shrunk_layout(self.block, rows, votes)


class Journal:
    """Stands in for `Voter.count`, and remembers how far each request has come.

    A procedure's requests follow from the counts so far. Run again with a restored journal, it
    makes the same requests, and gets the old votes back without sampling them.
    """

    def __init__(self, task: Task, ids: np.ndarray, saved: dict[str, Any] | None = None) -> None:
        self._task, self._ids, self._x = task, ids, task.split.inputs(ids)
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
                group = left[done[left] == start][: layout.inputs]
                block = task.streams[stream], self._x[rows[group]], self._ids[rows[group]]
                for made, more in task.voter.chunks(*block, draws[start:], layout):
                    done[group] += made
                    counts[group] += more
                    tick(made * len(group))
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
