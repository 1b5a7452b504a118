"""Training objectives.

An objective is `(net, keys, x, y) -> (losses, passes)`: one loss for each example, and the
forward passes behind them. The loop takes batch statistics and accuracy from the first pass.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from smoothjax import _checks, devices
from smoothjax.training import attacks
from smoothjax.training.network import Net, Pass, copies

Outcome = tuple[jax.Array, tuple[Pass, ...]]
Objective = Callable[[Net, jax.Array, jax.Array, jax.Array], Outcome]


def cross_entropy(logits: jax.Array, y: jax.Array) -> jax.Array:
    """Each example's cross-entropy, averaged over its copies in `logits`."""
    stacked = logits.reshape(-1, len(y), logits.shape[-1])
    labels = jnp.broadcast_to(y, stacked.shape[:2])
    return optax.softmax_cross_entropy_with_integer_labels(stacked, labels).mean(0)


def log_mean_softmax(logits: jax.Array, count: int) -> jax.Array:
    """The log of the mean prediction over `count` copies of a batch."""
    logs = jax.nn.log_softmax(logits.reshape(count, -1, logits.shape[-1]))
    return jax.nn.logsumexp(logs, 0) - jnp.log(count)


def kl_divergence(log_p: jax.Array, log_q: jax.Array) -> jax.Array:
    """KL(p || q) along the last axis, from log-probabilities."""
    return (jnp.exp(log_p) * (log_p - log_q)).sum(-1)


def noisy_pass(net: Net, keys: jax.Array, x: jax.Array, count: int) -> Pass:
    """A pass over `count` noisy copies of the batch."""
    keys, x = copies(keys, x, count)
    return net(keys, x + net.noise(keys, x))


@dataclasses.dataclass(frozen=True)
class Gaussian:
    """Cross-entropy on inputs with fresh noise (Cohen et al., 2019). With sigma 0, plain training."""

    copies: int = 1

    def __post_init__(self) -> None:
        _checks.whole("copies", self.copies)

    def __call__(self, net: Net, keys: jax.Array, x: jax.Array, y: jax.Array) -> Outcome:
        result = noisy_pass(net, keys, x, self.copies)
        return cross_entropy(result.logits, y), (result,)


@dataclasses.dataclass(frozen=True)
class Consistency:
    """Jeong and Shin (2020): cross-entropy + lam * mean KL(F || F_i) + eta * entropy(F).

    F_i is the prediction on noisy copy i, and F their mean. Both extra terms warm up.
    """

    copies: int = 2
    lam: float = 5.0
    eta: float = 0.5

    def __post_init__(self) -> None:
        _checks.whole("copies", self.copies, minimum=2)

    def __call__(self, net: Net, keys: jax.Array, x: jax.Array, y: jax.Array) -> Outcome:
        result = noisy_pass(net, keys, x, self.copies)
        each = jax.nn.log_softmax(result.logits.reshape(self.copies, len(y), -1))
        mean = log_mean_softmax(result.logits, self.copies)
        entropy = -(jnp.exp(mean) * mean).sum(-1)
        extra = self.lam * kl_divergence(mean[None], each).mean(0) + self.eta * entropy
        return cross_entropy(result.logits, y) + net.ramp * extra, (result,)


@dataclasses.dataclass(frozen=True)
class SmoothAdv:
    """Salman et al. (2019): train on noisy copies of an L2 attack on the mean softmax.

    The attack and the training pass use the same noise, and `epsilon` warms up.
    """

    epsilon: float = 1.0
    steps: int = 2
    copies: int = 2

    def __post_init__(self) -> None:
        _checks.non_negative("epsilon", self.epsilon)
        _checks.whole("copies", self.copies)

    def __call__(self, net: Net, keys: jax.Array, x: jax.Array, y: jax.Array) -> Outcome:
        keys, repeated = copies(keys, x, self.copies)
        noise, victim = net.noise(keys, repeated), net.frozen()

        def noisy(inputs: jax.Array) -> jax.Array:
            return jnp.concatenate([inputs] * self.copies) + noise

        def loss(inputs: jax.Array, _: jax.Array) -> jax.Array:
            logits = victim(keys, noisy(inputs), train=False).logits
            return cross_entropy(log_mean_softmax(logits, self.copies), y)

        epsilon = self.epsilon * net.ramp
        attacked = attacks.pgd(
            loss,
            x,
            epsilon,
            norm="l2",
            steps=self.steps,
            step_size=2 * epsilon / self.steps,
            unroll=not devices.loops_are_fast(net.variables),
        )
        result = net(keys, noisy(attacked))
        return cross_entropy(result.logits, y), (result,)


OBJECTIVES: dict[str, Callable[..., Objective]] = {
    "gaussian": Gaussian,
    "consistency": Consistency,
    "smoothadv": SmoothAdv,
}
