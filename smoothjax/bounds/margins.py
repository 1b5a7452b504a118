"""The paper's empirical margin losses (Eqs. 1, 2, 5 and 8)."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _checks
from smoothjax.data.splits import as_split
from smoothjax.smoothing import inputs
from smoothjax.smoothing.classifier import Forward, as_classifier
from smoothjax.smoothing.noise import WeightNoise, normal_once, resolve_scales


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


def margin_losses(
    key: jax.Array,
    model: Any,
    params: Any,
    data: Any,
    gamma: float,
    *,
    sigma: float,
    weight_sigma: Any,
    draws: int = 100,
) -> MarginLosses:
    """All three losses at margin `gamma`, from `draws` draws that the inputs share."""
    split, keys = (
        as_split(data),
        jax.random.split(inputs.as_key(key), _checks.whole("draws", draws)),
    )
    gamma, sigma = _checks.non_negative("gamma", gamma), _checks.non_negative("sigma", sigma)
    classifier = as_classifier(model, params, jax.ShapeDtypeStruct(split.input_shape, np.float32))
    labels = inputs.as_labels(split.labels, len(split), classifier.num_classes)
    scales = resolve_scales(weight_sigma, classifier.paths, classifier.weights)
    arrays, sums, done = (classifier.weights, scales, classifier.state), np.zeros(3), 0
    for x in split.blocks(np.arange(len(split))):
        batch = x, labels[done : done + len(x)]
        sums += np.asarray(_losses(classifier.forward, arrays, keys, batch, gamma, sigma))
        done += len(x)
    return MarginLosses(*(sums / len(split)).tolist())


@functools.partial(jax.jit, static_argnums=0)
def _losses(
    forward: Forward, arrays: Any, keys: jax.Array, batch: Any, gamma: jax.Array, sigma: jax.Array
) -> jax.Array:
    (weights, scales, state), (x, y) = arrays, batch
    noise = WeightNoise.of(weights, scales)
    flat = noise.flatten(weights, scales)

    def wins(weights: Any, x: jax.Array) -> jax.Array:
        """Eq. 5's events: the label must lead by gamma, and any other class may trail by it."""
        logits = forward(weights, state, x)
        top = jax.lax.top_k(logits, 2)[0]
        lead = logits - jnp.where(logits == top[:, :1], top[:, 1:], top[:, :1])
        return lead > jnp.where(jax.nn.one_hot(y, logits.shape[1], dtype=bool), gamma, -gamma)

    def add(sums: Any, key: jax.Array) -> tuple[Any, None]:
        weight_key, input_key = jax.random.split(key)
        noisy = noise.draw(weight_key, flat)
        v = normal_once(input_key, (1, *x.shape[1:]), x.dtype)
        return (sums[0] + wins(noisy, x), sums[1] + wins(noisy, x + sigma * v)), None

    with jax.default_matmul_precision("highest"):
        base = wins(weights, x).astype(jnp.float32)
        (gibbs, votes), _ = jax.lax.scan(add, (0 * base, 0 * base), keys)
    own = jax.nn.one_hot(y, base.shape[1], dtype=bool)
    ahead = jnp.where(own, votes, 0).sum(1) > jnp.where(own, 0, votes).max(1)
    right = jnp.where(own, base, 0).sum(), jnp.where(own, gibbs, 0).sum() / len(keys), ahead.sum()
    return len(x) - jnp.stack([value.astype(jnp.float32) for value in right])
