"""What every bound returns."""

from typing import Any, NamedTuple


class Bound(NamedTuple):
    """An upper bound on the chance that G is wrong somewhere within `radius` of a new input.

    Attributes:
        method: "held-out", "pac-bayes", "prior-held-out", "paper" or "paper-corrected".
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
