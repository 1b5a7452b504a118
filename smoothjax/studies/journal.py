"""Vote counts of one block of inputs, kept so that an interrupted block can go on."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from smoothjax.smoothing.voter import Voter


class Journal:
    """Stands in for `Voter.count`, and remembers how far each request has come.

    A procedure's requests follow from the counts so far. Run again with a restored journal, it
    makes the same requests, and gets the old votes back without sampling them.
    """

    def __init__(
        self,
        voter: Voter,
        keys: Sequence[jax.Array],
        x: np.ndarray,
        ids: np.ndarray,
        layout_for: Callable[[int, int], Any],
        tick: Callable[["Journal", int], None],
        saved: dict[str, Any] | None = None,
    ) -> None:
        self._voter, self._keys, self._x, self._ids = voter, keys, x, ids
        self._layout_for, self._tick = layout_for, tick
        stages = saved["stages"] if saved else []
        self._stages = [(np.array(done), np.array(counts)) for done, counts in stages]
        self._asked = 0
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

    def count(self, stream: int, draws: range, rows: np.ndarray) -> np.ndarray:
        """Counts of these draws on these rows of the block."""
        if self._asked == len(self._stages):
            shape = len(rows), self._voter.classifier.num_classes
            self._stages.append((np.zeros(len(rows), np.int64), np.zeros(shape, np.int64)))
        done, counts = self._stages[self._asked]
        self._asked += 1
        layout = self._layout_for(len(rows), len(draws))
        while (left := np.flatnonzero(done < len(draws))).size:
            # After a change of batch size, rows may have come different distances.
            start = int(done[left[0]])
            group = left[done[left] == start][: layout.inputs]
            block = self._x[rows[group]], self._ids[rows[group]]
            for made, more in self._voter.chunks(self._keys[stream], *block, draws[start:], layout):
                done[group] += made
                counts[group] += more
                self._tick(self, made * len(group))
        return counts
