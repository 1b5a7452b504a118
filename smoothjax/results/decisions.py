"""From vote counts to decisions. NumPy only, so that stored logs can be judged again."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from smoothjax import _checks
from smoothjax.noise import GAUSSIAN, Noise, name_of
from smoothjax.results import confidence

ABSTAIN = -1
MAX_VOTES = 2_000_000_000  # Draws are numbered, and counted, in int32.


class Rule(NamedTuple):
    """How counts become a radius. It must be fixed before the votes are seen."""

    n: int
    alpha: float
    formula: str = "gaussian"
    runner_up: bool = False

    def checked(self, noise: Noise = GAUSSIAN) -> "Rule":
        """This rule, if it can certify anything."""
        if self.formula in GAUSSIAN.formulas and self.formula not in noise.formulas:
            raise ValueError(
                f'formula="{self.formula}" holds for Gaussian noise only, and this is '
                f"{name_of(noise)} noise. Leave the formula out."
            )
        rule = Rule(
            _checks.whole("n", self.n, maximum=MAX_VOTES),
            _checks.probability("alpha", self.alpha),
            _checks.one_of("formula", self.formula, noise.formulas),
            bool(self.runner_up),
        )
        confidence.require_enough_votes(rule.n, rule.alpha, 2 if rule.runner_up else 1, "certify")
        return rule

    def apply(
        self, count: ArrayLike, other: ArrayLike, sigma: ArrayLike, noise: Noise = GAUSSIAN
    ) -> tuple[np.ndarray, np.ndarray]:
        """(radius, p_lower) from the selected class's count and the largest other count."""
        alpha = self.alpha / 2 if self.runner_up else self.alpha
        p_lower = confidence.lower_bound(count, self.n, alpha)
        # The true runner-up has at most `other` votes, whichever class it is, and the bound
        # rises with the count. So it needs no union over classes.
        p_upper = confidence.upper_bound(other, self.n, alpha) if self.runner_up else None
        return noise.radius(self.formula, p_lower, sigma, p_upper), p_lower


def split_counts(counts: np.ndarray, selected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The selected class's count, and the largest count of any other class."""
    chosen = np.arange(counts.shape[-1]) == selected[..., None]
    return np.where(chosen, counts, 0).sum(-1), np.where(chosen, 0, counts).max(-1)


def majority(counts: np.ndarray, alpha: float) -> np.ndarray:
    """The class with the most votes where its lead is significant, else ABSTAIN."""
    top = counts.argmax(-1)
    return np.where(confidence.is_majority(*split_counts(counts, top), alpha), top, ABSTAIN)
