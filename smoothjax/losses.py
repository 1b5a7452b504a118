"""The losses that training lowers and attacks raise."""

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
