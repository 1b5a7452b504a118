"""Stopping a long run at a point where it can be saved."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


def how_to_resume(overwrite: bool) -> str:
    """Advice for a run that stopped. One that was told to overwrite would start afresh."""
    if overwrite:
        return "to resume, run the command again without --overwrite (overwrite=True)"
    return "run the same command again to resume"


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run after its progress was saved."""

    def __init__(self, number: int, overwrite: bool) -> None:
        name = signal.Signals(number).name
        super().__init__(f"Stopped by {name}. Progress is saved: {how_to_resume(overwrite)}.")
        self.number = number


@contextlib.contextmanager
def deferred(enabled: bool = True) -> Iterator[Callable[[], int]]:
    """Hold back SIGINT and SIGTERM. Yields a function that gives the one received, or 0.

    A second SIGINT is not held back, so that an impatient user is obeyed.
    """
    received = [0]

    def note(number: int, frame: object) -> None:
        if received[0] and number == signal.SIGINT:
            raise KeyboardInterrupt
        received[0] = number

    active = enabled and threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if active else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield lambda: received[0]
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
