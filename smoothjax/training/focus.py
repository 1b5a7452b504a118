"""Dropping and weighting examples by their vote rates (Sun et al., 2025), with any objective."""

from typing import NamedTuple

import jax
import numpy as np
from scipy import special

from smoothjax._types import Key, Variables
from smoothjax.statistics import confidence
from smoothjax.training import estimates
from smoothjax.training.step import Stepper

# A weight comes from a bound at this level on this many votes, and a rate counts as at least this.
_ALPHA, _VOTES, _LEAST_RATE = 0.1, 16, 0.75


class Focus(NamedTuple):
    """When the weights of the examples change."""

    stepper: Stepper
    epochs: range

    @classmethod
    def of(cls, stepper: Stepper) -> "Focus":
        """The recipe's focus. Without one, it has no epochs."""
        recipe, start = stepper.recipe, stepper.recipe.focus_from
        start = getattr(stepper.objective, "focus_from", None) if start is None else start
        if start is None:
            return cls(stepper, range(0))
        if stepper.start.split.task != "classes":
            raise ValueError("focus_from needs vote rates, and so one class for each example.")
        every = recipe.reweight_every or recipe.epochs
        return cls(stepper, range(round(start * recipe.epochs), recipe.epochs, every))

    def weights(self, key: Key, epoch: int, variables: Variables, before: np.ndarray) -> np.ndarray:
        """How often to draw each example from one of the `epochs` on. A dropped one stays at 0."""
        recipe, split = self.stepper.recipe, self.stepper.start.split
        g, kept = estimates.smoothed(self.stepper, variables), np.flatnonzero(before)
        drop_key, weight_key = (jax.random.fold_in(key, 2 * epoch + tag) for tag in range(2))
        if epoch == self.epochs[0]:
            usual = 0.5 if recipe.sigma <= 0.25 else 0.4
            least = usual if recipe.drop_below is None else recipe.drop_below
            votes = estimates.own_votes(drop_key, g, split, kept, recipe.focus_votes)
            kept = kept[votes >= least * recipe.focus_votes]
            if not kept.size:
                raise ValueError(
                    f"After {epoch} epochs, no example has a vote rate of {least:g}. Raise "
                    "focus_from or the epochs, or lower drop_below."
                )
        weights = np.zeros(len(split), np.float32)
        weights[kept] = 1
        if recipe.reweight_every:
            votes = estimates.own_votes(weight_key, g, split, kept, _VOTES)
            rates = confidence.lower_bound(votes, _VOTES, _ALPHA)
            weights[kept] = special.ndtri(np.maximum(rates, _LEAST_RATE))
        return weights
