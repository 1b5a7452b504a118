"""Judging counts in float64 NumPy, through a callback when they are traced."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _trees
from smoothjax._types import Counts, Labels
from smoothjax.certification.outcomes import Certificate
from smoothjax.noise import Noise
from smoothjax.results.decisions import ABSTAIN, Rule, majority, split_counts
from smoothjax.sampling.voter import warn_of_lost_votes


def certificate(
    rule: Rule, noise: Noise, sigma: Any, counts: Any, selected: Any, valid: jax.Array | None
) -> Certificate:
    """Bound the selected class's rate, and turn that into a radius."""
    if valid is None:
        warn_of_lost_votes(counts, rule.n)
        radius, p_lower = rule.apply(*split_counts(counts, selected), sigma, noise)
        prediction: Any = np.where(radius > 0, selected, ABSTAIN)
        return Certificate(prediction, radius, selected, p_lower, counts, rule.n)
    exact_sigma = None if _trees.is_traced(sigma) else sigma

    def judge(*arrays: Any) -> tuple[np.ndarray, ...]:
        counts, selected, valid, sigma = map(np.asarray, arrays)
        warn_of_lost_votes(counts[valid], rule.n)
        scale = exact_sigma or np.where(sigma > 0, sigma, 0)[..., None]
        return tuple(map(_float32_below, rule.apply(*split_counts(counts, selected), scale, noise)))

    shapes = (jax.ShapeDtypeStruct(selected.shape, jnp.float32),) * 2
    arguments = counts, selected, valid, jnp.asarray(sigma)
    radius, p_lower = jax.pure_callback(judge, shapes, *arguments, vmap_method="broadcast_all")
    prediction = jnp.where(radius > 0, selected, ABSTAIN)
    return Certificate(prediction, radius, selected, p_lower, counts, rule.n)


def prediction(counts: Counts, alpha: float) -> Labels:
    """The class with the most votes where its lead is significant, else `ABSTAIN`."""
    if not _trees.is_traced(counts):
        return majority(np.asarray(counts), alpha)
    return jax.pure_callback(
        lambda counts: majority(np.asarray(counts), alpha).astype(np.int32),
        jax.ShapeDtypeStruct(counts.shape[:1], jnp.int32),
        counts,
        vmap_method="broadcast_all",
    )


def _float32_below(value: np.ndarray) -> np.ndarray:
    nearest = value.astype(np.float32)
    return np.where(nearest > value, np.nextafter(nearest, np.float32(0)), nearest)
