"""What every bound returns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from smoothjax import _checks


class Bound(NamedTuple):
    """An upper bound on the chance that G is wrong somewhere within `radius` of a new input.

    Attributes:
        method: "held-out", "pac-bayes", "paper" or "paper-corrected".
        value: The bound, not cut off at 1.
        failure_probability: All of the method's failure probabilities, added up.
        terms: The quantities that it was computed from.
        caveats: Assumptions of the method that this model breaks. With any, it is no guarantee.
    """

    method: str
    radius: float
    value: float
    failure_probability: float
    terms: dict[str, Any]
    caveats: tuple[str, ...] = ()

    @property
    def vacuous(self) -> bool:
        """Whether it says nothing."""
        return not self.value < 1


def as_radii(radii: Sequence[float]) -> list[float]:
    """A non-empty list of radii."""
    if not hasattr(radii, "__len__") or not len(radii):
        raise ValueError(f"radii must be a non-empty list, such as [0.25, 0.5]; got {radii!r}.")
    return [_checks.non_negative("radius", radius) for radius in radii]
