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


def level_to_sigma(level: Level, params: Any) -> Any:
    """The `weight_sigma` argument that `level` stands for, given the weights."""
    from smoothjax.smoothing.noise import relative_sigma

    return relative_sigma(params, float(level[:-1]) / 100) if isinstance(level, str) else level
