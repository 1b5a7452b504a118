"""Weight-noise levels as users type them and files store them: 0.03, or "2%"."""

from typing import Any

from smoothjax import _checks

Level = float | str


def parse_level(level: Any) -> Level:
    """A number as a float, and a percentage in one spelling."""
    if not isinstance(level, str):
        return _checks.non_negative("weight_sigma", level)
    text = level.strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise ValueError(
            f"weight_sigma must be a number such as 0.03 or a relative level such as 2%, "
            f"got {level!r}."
        ) from None
    number = _checks.non_negative("weight_sigma", number)
    return f"{number:.12g}%" if text.endswith("%") and number else number
