"""Checks of scalar arguments, shared by every entry point."""

import math
import numbers
import os
import re
import sys
import warnings
from collections.abc import Collection
from typing import Any

# Past these, input is far more likely a slip than a plan, and would only run out of memory.
MAX_CLASSES, MAX_DEPTH, MAX_PARAMETERS, MAX_RADII, MAX_COPIES = 100_000, 1202, 10**9, 1000, 1024


_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class SmoothjaxWarning(UserWarning):
    """The run goes on, but its result is probably not what was wanted."""


def printable(text: str) -> str:
    """`text` with its control characters, other than line ends, written out as escapes.

    A name from a user's files could otherwise send commands to the terminal.
    """
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def warn(message: str) -> None:
    """Issue a `SmoothjaxWarning` that points at the caller of the library."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), SmoothjaxWarning, stacklevel=level)


def whole(name: str, value: Any, minimum: int = 1, maximum: int | None = None) -> int:
    """`value` as an int within the limits."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    try:
        number = value.__index__()
    except TypeError:
        raise TypeError(
            f"{name} must be a plain integer (static inside jax.jit), got {value!r}."
        ) from None
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {number}.")
    if maximum is not None and number > maximum:
        raise ValueError(f"{name} must be at most {maximum:,}, got {number:,}.")
    return int(number)


def real(name: str, value: Any) -> float:
    """`value` as a finite float."""
    scalar_array = getattr(value, "shape", None) == ()
    if isinstance(value, bool) or not (isinstance(value, numbers.Real) or scalar_array):
        raise TypeError(f"{name} must be one number, got {value!r}.")
    try:
        number = float(value)
    except TypeError:
        raise TypeError(
            f"{name} must be a plain number (static inside jax.jit), got {value!r}."
        ) from None
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, got {number}.")
    return number


def positive(name: str, value: Any) -> float:
    """`value` as a float above 0."""
    number = real(name, value)
    if number <= 0:
        raise ValueError(f"{name} must be positive, got {number:g}.")
    return number


def non_negative(name: str, value: Any) -> float:
    """`value` as a float of 0 or more."""
    number = real(name, value)
    if number < 0:
        raise ValueError(f"{name} must be 0 or more, got {number:g}.")
    return number


def probability(name: str, value: Any) -> float:
    """`value` as a float strictly between 0 and 1."""
    number = real(name, value)
    if not 0 < number < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, got {number:g}.")
    return number


def truth(name: str, value: Any) -> bool:
    """`value`, if it is True or False."""
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be true or false, got {value!r}.")
    return value


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """`value`, if it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")
    return value


def radii(values: Any) -> list[float]:
    """A non-empty list of radii."""
    if isinstance(values, str) or getattr(values, "ndim", 1) != 1 or not hasattr(values, "__len__"):
        raise ValueError(f"radii must be a non-empty list, such as [0.25, 0.5]; got {values!r}.")
    if not 0 < len(values) <= MAX_RADII:
        raise ValueError(
            f"radii must be a non-empty list of at most {MAX_RADII:,}; got {len(values):,}."
        )
    return [non_negative("radius", value) for value in values]


def parameter_count(count: int) -> None:
    """Refuse a model that is too large, before any of it is allocated."""
    if count > MAX_PARAMETERS:
        raise ValueError(
            f"The model would have {count:,} parameters, past the limit of {MAX_PARAMETERS:,}. "
            "Check its widths, the input size and the number of classes."
        )
