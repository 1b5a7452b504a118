"""Noticing that training has failed, so that a useless model is never saved."""

import jax
import numpy as np

from smoothjax import _checks, _reporting, _trees
from smoothjax._types import Variables
from smoothjax.training.start import Start
from smoothjax.training.step import Stepper

_LOSS_LIMIT = 1e8
_ADVICE = "Lower the learning rate, the weight noise or the penalty weight, or warm up for longer."


class DivergedError(ValueError):
    """Training produced a useless model."""

    exit_code = _reporting.DIVERGED


def check_loss(loss: float, step: int) -> None:
    """Stop a run whose loss has blown up."""
    if not abs(loss) < _LOSS_LIMIT:
        raise DivergedError(f"Training diverged by step {step}: loss {loss:g}. {_ADVICE}")


def check_result(
    stepper: Stepper, variables: Variables, last: dict[str, float], tuned: bool
) -> None:
    """Check the last epoch's record. `tuned` tells whether the first weights were given."""
    start, split = stepper.start, stepper.start.split
    if not all(np.isfinite(_trees.plain(leaf)).all() for leaf in jax.tree.leaves(variables)):
        raise DivergedError(f"Training diverged: the weights are not finite. {_ADVICE}")
    if "accuracy" not in last or split.task != "classes":
        return
    chance = np.bincount(split.labels).max() / len(split)
    if tuned and last["accuracy"] < (1 + chance) / 2 and len(split) >= 64:
        sigma = stepper.recipe.sigma
        before, after = (
            accuracy(start, each, sigma) for each in (start.classifier.variables, variables)
        )
        if before > after + 0.15 and after < (before + chance) / 2:
            raise DivergedError(
                f"Training ruined the weights that it was given: their accuracy under noise fell "
                f"from {before:.0%} to {after:.0%}. Use finetune_recipe, or --recipe finetune, or "
                "a lower learning rate."
            )
    if last["accuracy"] > chance + 0.02:
        return
    x = split.inputs(split.evenly_spaced(16))
    if np.ptp(x, axis=0).any() and not np.ptp(_logits(start, variables, x), axis=0).any():
        raise DivergedError(f"Training diverged: the model ignores its input. {_ADVICE}")
    _checks.warn(
        f"Training ended at {last['accuracy']:.1%} accuracy after "
        f"{stepper.recipe.epochs * stepper.steps_per_epoch:,} steps, no better than always giving "
        f"the commonest class. {_ADVICE} A short run may only need more epochs."
    )


def accuracy(start: Start, variables: Variables, sigma: float) -> float:
    """The model's accuracy on up to 256 training examples, under Gaussian noise."""
    rows = start.split.evenly_spaced(256)
    x, level = (
        start.split.inputs(rows),
        sigma * (1 if start.feature_scale is None else start.feature_scale),
    )
    noisy = (x + level * np.random.default_rng(0).standard_normal(x.shape)).astype(np.float32)
    return float(np.mean(_logits(start, variables, noisy).argmax(-1) == start.split.labels[rows]))


def _logits(start: Start, variables: Variables, x: np.ndarray) -> np.ndarray:
    apply = jax.jit(lambda *arrays: start.classifier.apply(*arrays))
    return np.concatenate(
        [apply(variables, x[first : first + 32]) for first in range(0, len(x), 32)]
    )
