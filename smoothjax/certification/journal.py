"""A source of votes that remembers them, so that an interrupted block of inputs can go on."""

import time
from typing import Any

import numpy as np

from smoothjax.procedures import Source
from smoothjax.sampling.sources import Request, Votes


class Journal(Source):
    """Wraps `votes`, and keeps how far each request has come.

    A procedure's requests follow from the votes so far. Run again on a restored journal, it makes
    the same requests, and gets the old votes back without drawing them.
    """

    def __init__(self, votes: Votes, labels: Any, saved: dict[str, Any] | None) -> None:
        self.size, self.sigma, self.noise = votes.size, votes.sigma, votes.noise
        self.output_shape, self.labels, self._votes = votes.output_shape, labels, votes
        self._requests = [Request(*stage) for stage in saved["stages"]] if saved else []
        self._asked, self._began = 0, time.monotonic() - (saved["seconds"] if saved else 0)

    @property
    def seconds(self) -> float:
        """The time spent on this block, in this process and earlier ones."""
        return time.monotonic() - self._began

    def state(self) -> dict[str, Any]:
        """What to pass as `saved` later."""
        stages = [(request.made, request.tally) for request in self._requests]
        return {"inputs": self.size, "seconds": self.seconds, "stages": stages}

    def count(self, stream: int, draws: range, rows: np.ndarray | None = None) -> np.ndarray:
        rows = np.arange(self.size) if rows is None else rows
        index, self._asked = self._asked, self._asked + 1
        saved = self._requests[index] if index < len(self._requests) else None
        if saved is None or not self._votes.could_be(saved, len(rows), len(draws)):
            self._requests[index:] = [self._votes.request(len(rows), len(draws))]
        return self._votes.fill(self._requests[index], stream, draws, rows)
