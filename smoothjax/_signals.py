"""Stopping a long run at a point where it can be saved."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence


def how_to_resume(overwrite: bool) -> str:
    """Advice for a run that stopped. One that was told to overwrite would start afresh."""
    if overwrite:
        return "to resume, run the command again without --overwrite (overwrite=True)"
    return "run the same command again to resume"


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run. `advice` says what became of its work."""

    def __init__(self, number: int, advice: str = "") -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}. {advice}".strip())
        self.number = number

    @classmethod
    def after_saving(cls, number: int, overwrite: bool) -> "Interrupted":
        """The error for a run whose progress is on disk."""
        return cls(number, f"Progress is saved: {how_to_resume(overwrite)}.")


def interrupt(number: int, frame: object) -> None:
    """A handler that stops the program at once, as Python's own does for SIGINT."""
    raise Interrupted(number)


@contextlib.contextmanager
def handled(numbers: Sequence[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Give these signals to `handler` for a while. Only the main thread can."""
    numbers = numbers if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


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

    with handled((signal.SIGINT, signal.SIGTERM) if enabled else (), note):
        yield lambda: received[0]
