"""What the forms share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

Summary = dict[str, Any]


class Request(NamedTuple):
    """What a report was asked for. See `report` for the fields."""

    radii: Sequence[float] | None = None
    level: float = 0.95
    tolerance: float | None = None


def percent(share: float | None) -> str:
    """A share as a cell under a heading with a percent sign."""
    return "-" if share is None else f"{100 * share:.1f}"
