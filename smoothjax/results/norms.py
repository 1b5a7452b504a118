"""Turning a radius in one norm into a radius in another."""

from smoothjax.noise.base import DOWN

LABELS = {"l1": "L1", "l2": "L2", "linf": "L-infinity"}
_INVERSE_ORDER = {"l1": 1, "l2": 0.5, "linf": 0}
# Logs of release 0.1 name their data set, but not the size of an input.
INPUT_SIZES = {"mnist": 784, "fashion_mnist": 784, "cifar10": 3072, "digits": 64}


def factor(source: str, target: str, dimension: int | None) -> float | None:
    """The largest `target` radius inside the unit `source` ball; None if that needs `dimension`."""
    if (power := _INVERSE_ORDER[source] - _INVERSE_ORDER[target]) <= 0:
        return 1.0
    return dimension and dimension**-power * DOWN
