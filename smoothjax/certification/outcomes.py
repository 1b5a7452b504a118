"""What the certifiers return. Each field has one row per input."""

from typing import Any, NamedTuple

import numpy as np


class Certificate(NamedTuple):
    """The result of `certify`, with one row per input.

    Attributes:
        prediction: The certified class, or `ABSTAIN`.
        radius: In the noise's norm and the units of `x`; 0 on abstention, and never rounded up.
        selected: The class that the `n0` votes chose, kept on abstention.
        p_lower: The Clopper-Pearson lower bound on that class's probability.
        counts: The estimation votes, (inputs, classes). Votes with NaN logits are in no column.
        n: How many estimation votes were drawn.
    """

    prediction: Any
    radius: Any
    selected: Any
    p_lower: Any
    counts: Any
    n: int


class Decision(NamedTuple):
    """The result of `certify_at`, with one row per input.

    Attributes:
        prediction: The class where the radius is certified, else `ABSTAIN`.
        certified: Whether G returns that class everywhere within the radius.
        votes: How many votes were spent, the `n0` for selection included.
        selected: The class that the `n0` votes chose.
    """

    prediction: np.ndarray
    certified: np.ndarray
    votes: np.ndarray
    selected: np.ndarray


class CertifiedRadii(NamedTuple):
    """The result of `certify_radii`, with one row per input.

    Attributes:
        prediction: The class where at least the smallest radius is certified, else `ABSTAIN`.
        radius: The largest of the radii that is certified, else 0.
        votes: How many votes were spent, the `n0` for selection included.
        selected: The class that the `n0` votes chose.
    """

    prediction: np.ndarray
    radius: np.ndarray
    votes: np.ndarray
    selected: np.ndarray
