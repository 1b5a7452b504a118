"""The losses that training lowers and attacks raise."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from smoothjax._types import Labels, Logits


def cross_entropy(logits: Logits, y: Labels) -> jax.Array:
    """Each example's cross-entropy, averaged over its copies in `logits`."""
    stacked = logits.reshape(-1, len(y), logits.shape[-1])
    labels = jnp.broadcast_to(y, stacked.shape[:2])
    return optax.softmax_cross_entropy_with_integer_labels(stacked, labels).mean(0)


def log_mean_softmax(logits: Logits, count: int) -> Logits:
    """The log of the mean prediction over `count` copies of a batch."""
    logs = jax.nn.log_softmax(logits.reshape(count, -1, logits.shape[-1]))
    return jax.nn.logsumexp(logs, 0) - jnp.log(count)


def kl_divergence(log_p: jax.Array, log_q: jax.Array) -> jax.Array:
    """KL(p || q) along the last axis, from log-probabilities."""
    return (jnp.exp(log_p) * (log_p - log_q)).sum(-1)


def by_task(outputs: jax.Array, y: Labels, target_scale: Any = 1) -> jax.Array:
    """Each example's usual loss, averaged over its copies in `outputs`.

    That is cross-entropy for a class or for a mask, whose negative labels are ignored. For floats
    it is Huber's loss in units of `target_scale`, which one wild target cannot dominate.
    """
    if jnp.issubdtype(y.dtype, jnp.floating):
        errors = (outputs.reshape(-1, *y.shape) - y) / target_scale
        return optax.huber_loss(errors).mean(0).reshape(len(y), -1).mean(1)
    if y.ndim == 1:
        return cross_entropy(outputs, y)
    return masked_mean(cross_entropy(outputs, jnp.maximum(y, 0).ravel()).reshape(y.shape), y)


def masked_mean(values: jax.Array, y: Labels) -> jax.Array:
    """Each example's mean over the positions that have a label."""
    counted = (y >= 0).reshape(len(y), -1)
    return jnp.where(counted, values.reshape(len(y), -1), 0).sum(1) / jnp.maximum(counted.sum(1), 1)
