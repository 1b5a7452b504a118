"""Telling whether two computations gave the same logits. It works on NumPy and JAX arrays."""

from typing import Any

_FAR = 100  # A class that trails by this many times the usual lead is taken to be masked.


def differ(expected: Any, found: Any, tolerance: float, rounding: float) -> Any:
    """Whether any logit in `found`, of shape (rows, classes), is not that in `expected`.

    `tolerance` is relative to how far the classes trail the winner. Neither a masked class, such
    as one at -1e9, nor an offset on all classes can widen it for the others. `rounding` is a
    further allowance, relative to each logit itself. NaN and infinities must match exactly.
    """
    xp = expected.__array_namespace__()
    finite = xp.isfinite(expected)
    sizes = xp.where(finite, xp.abs(expected), 0)
    top = xp.where(finite, expected, -xp.inf).max(1, keepdims=True)
    trails = xp.where(finite, top - expected, 0)
    leads = xp.where(trails > 0, trails, xp.inf).min(1)
    usual_lead = xp.sort(leads)[(len(leads) - 1) // 2]
    spread = xp.where(trails <= _FAR * usual_lead, trails, 0).max()
    slack = tolerance * xp.maximum(spread, trails) + rounding * sizes
    close = xp.abs(found - xp.where(finite, expected, 0)) <= slack
    equal = (found == expected) | (xp.isnan(found) & xp.isnan(expected))
    return ~xp.where(finite, close, equal).all()
