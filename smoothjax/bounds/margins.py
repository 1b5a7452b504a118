"""The paper's empirical margin losses (Eqs. 1, 2, 5 and 8)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _checks, _logits, inputs
from smoothjax._types import (
    Data,
    Key,
    Keys,
    Model,
    Params,
    WeightSigma,
)
from smoothjax.backend.compiling import model_jit, standard_promotion
from smoothjax.certification import voters
from smoothjax.certification.smoothed import Smoothed
from smoothjax.data.splits import as_split
from smoothjax.sampling.noisy import NoisyForward, Operands


class MarginLosses(NamedTuple):
    """The share of examples that are not right by more than gamma. The last two are sampled.

    Attributes:
        base: Eq. 1, the classifier without noise.
        gibbs: Eq. 2, averaged over weight noise.
        majority: Eq. 8, the smoothed Majority Vote of Eq. 5. A tie is a loss.
    """

    base: float
    gibbs: float
    majority: float


@standard_promotion
def margin_losses(
    key: Key,
    model: Model,
    params: Params,
    data: Data,
    gamma: float,
    *,
    sigma: float,
    weight_sigma: WeightSigma,
    draws: int = 100,
) -> MarginLosses:
    """All three losses at margin `gamma`, from `draws` draws that the inputs share."""
    split, keys = (
        as_split(data),
        jax.random.split(inputs.as_key(key), _checks.whole("draws", draws)),
    )
    gamma, example = _checks.non_negative("gamma", gamma), split.inputs([0])
    g = Smoothed(model, params, sigma, weight_sigma, feature_scale=1)
    _, function, operands, _ = voters.noisy_model(g, example)
    labels = _logits.as_labels(split.labels, len(split), function.forward.num_classes)
    sums, done = np.zeros(3), 0
    for x in split.blocks(np.arange(len(split))):
        batch = x, labels[done : done + len(x)]
        sums += np.asarray(_losses(function, operands, keys, batch, gamma))
        done += len(x)
    return MarginLosses(*(sums / len(split)).tolist())


@model_jit
def _losses(
    function: NoisyForward, operands: Operands, keys: Keys, batch: Any, gamma: jax.Array
) -> jax.Array:
    prepared, (x, y) = function.prepare(operands), batch

    def wins(weights: Any, x: jax.Array) -> jax.Array:
        """Eq. 5's events: the label must lead by gamma, and any other class may trail by it."""
        logits = function.forward(weights, operands.state, x)
        top, places = jax.lax.top_k(logits, 2)
        # The winner is found by its place. XLA may compute a logit twice, and round it in two ways.
        is_winner = jnp.arange(logits.shape[1]) == places[:, :1]
        lead = logits - jnp.where(is_winner, top[:, 1:], top[:, :1])
        return lead > jnp.where(jax.nn.one_hot(y, logits.shape[1], dtype=bool), gamma, -gamma)

    def add(sums: Any, key: jax.Array) -> tuple[Any, None]:
        noisy, v = function.draw(prepared, key, x)
        return (sums[0] + wins(noisy, x), sums[1] + wins(noisy, x + v[0])), None

    with jax.default_matmul_precision("highest"):
        base = wins(operands.weights, x).astype(jnp.float32)
        (gibbs, votes), _ = jax.lax.scan(add, (0 * base, 0 * base), keys)
    own = jax.nn.one_hot(y, base.shape[1], dtype=bool)
    ahead = jnp.where(own, votes, 0).sum(1) > jnp.where(own, 0, votes).max(1)
    right = jnp.where(own, base, 0).sum(), jnp.where(own, gibbs, 0).sum() / len(keys), ahead.sum()
    return len(x) - jnp.stack([value.astype(jnp.float32) for value in right])
