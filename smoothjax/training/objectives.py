"""Training objectives.

An objective is `(net, keys, x, y) -> (losses, passes)`: one loss for each example, and the
forward passes behind them. The loop takes batch statistics and accuracy from the first pass.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from smoothjax import _checks
from smoothjax.backend import devices
from smoothjax.training import attacks
from smoothjax.training.network import ATTACK_START, Net, Pass, copies, fork, repeat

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
    """Cross-entropy on inputs with fresh noise (Cohen et al., 2019). Plain, at sigma 0."""

    copies: int = 1
    per_example = True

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
    per_example = True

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
    per_example = True

    def __post_init__(self) -> None:
        _checks.non_negative("epsilon", self.epsilon)
        _checks.whole("copies", self.copies)

    def __call__(self, net: Net, keys: jax.Array, x: jax.Array, y: jax.Array) -> Outcome:
        keys, repeated = copies(keys, x, self.copies)
        noise, victim = net.noise(keys, repeated), net.frozen()

        def noisy(inputs: jax.Array) -> jax.Array:
            return repeat(inputs, self.copies) + noise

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


@dataclasses.dataclass(frozen=True)
class Adversarial:
    """Cross-entropy on PGD examples (Madry et al., 2018), after the recipe's input noise if any.

    `steps=1` is FGM from a random start. `epsilon` warms up, and `step_size` with it. Without
    input noise, the attack stays within `clip`; pass None for inputs that are not images.
    """

    epsilon: float = 8 / 255
    norm: str = "linf"
    steps: int = 10
    step_size: float | None = None
    clip: tuple[float, float] | None = (0.0, 1.0)
    per_example = True

    def __post_init__(self) -> None:
        _checks.non_negative("epsilon", self.epsilon)
        _checks.one_of("norm", self.norm, attacks.NORMS)
        _checks.whole("steps", self.steps)

    def attack(
        self, net: Net, keys: jax.Array, x: jax.Array, loss: Callable[[jax.Array], jax.Array]
    ) -> jax.Array:
        """Inputs near `x` whose logits have a high `loss`."""
        epsilon, victim = self.epsilon * net.ramp, net.frozen()
        return attacks.pgd(
            lambda inputs, _: loss(victim(keys, inputs, train=False).logits),
            x,
            epsilon,
            norm=self.norm,
            steps=self.steps,
            step_size=self.step_size and self.step_size * net.ramp,
            start=attacks.random_start(fork(keys, ATTACK_START), x, epsilon, self.norm),
            clip=None if net.sigma else self.clip,
            unroll=not devices.loops_are_fast(net.variables),
        )

    def __call__(self, net: Net, keys: jax.Array, x: jax.Array, y: jax.Array) -> Outcome:
        x = x + net.noise(keys, x)
        attacked = net(keys, self.attack(net, keys, x, lambda logits: cross_entropy(logits, y)))
        return cross_entropy(attacked.logits, y), (attacked,)


@dataclasses.dataclass(frozen=True)
class Trades(Adversarial):
    """Zhang et al. (2019): clean cross-entropy + beta * KL(clean || attacked prediction)."""

    beta: float = 6.0

    def __call__(self, net: Net, keys: jax.Array, x: jax.Array, y: jax.Array) -> Outcome:
        x = x + net.noise(keys, x)
        target = jax.nn.log_softmax(net.frozen()(keys, x, train=False).logits)
        moved = self.attack(net, keys, x, lambda z: kl_divergence(target, jax.nn.log_softmax(z)))
        attacked, clean = net(keys, moved), net(keys, x)
        gap = kl_divergence(*(jax.nn.log_softmax(result.logits) for result in (clean, attacked)))
        return cross_entropy(clean.logits, y) + self.beta * gap, (attacked, clean)


OBJECTIVES: dict[str, Callable[..., Objective]] = {
    "gaussian": Gaussian,
    "consistency": Consistency,
    "smoothadv": SmoothAdv,
    "adversarial": Adversarial,
    "trades": Trades,
}
