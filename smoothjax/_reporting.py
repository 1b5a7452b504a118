"""How programs end on bad input: one message and an exit code, with no traceback."""

import contextlib
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from smoothjax import _signals
from smoothjax._checks import SmoothjaxWarning, printable

BAD_INPUT, FILE_ERROR, DIVERGED = 2, 3, 4  # A signal gives 128 plus its number.


def say(text: str) -> None:
    """Print a line that may hold users' names."""
    print(printable(text), flush=True)


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    print(printable(f"warning: {message}"), file=sys.stderr)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Turn warnings and expected errors into lines on stderr. SMOOTHJAX_DEBUG keeps tracebacks."""
    try:
        with (
            _signals.handled([signal.SIGTERM], _signals.interrupt),
            warnings.catch_warnings(action="default", category=SmoothjaxWarning),
        ):
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            yield
    except KeyboardInterrupt as stop:
        print(str(stop) or "Interrupted.", file=sys.stderr)
        raise SystemExit(128 + getattr(stop, "number", 2)) from None
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(141) from None
    except (ValueError, TypeError, OSError) as error:
        if os.environ.get("SMOOTHJAX_DEBUG"):
            raise
        code, message = getattr(error, "exit_code", BAD_INPUT), str(error)
        if isinstance(error, OSError):
            code, message = FILE_ERROR, error.strerror or message
            message += f": {error.filename}" if error.filename else ""
        print(printable(f"error: {message}"), file=sys.stderr)
        raise SystemExit(code) from None
