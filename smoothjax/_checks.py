"""Checks of scalar arguments, shared by every entry point."""

import math
import numbers
from collections.abc import Collection
from typing import Any


class SmoothjaxWarning(UserWarning):
    """The run goes on, but its result is probably not what was wanted."""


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


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """`value`, if it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")
    return value
