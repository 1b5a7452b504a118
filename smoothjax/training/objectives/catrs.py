"""CAT-RS: confidence-aware training for randomized smoothing."""

import dataclasses

import jax
import jax.numpy as jnp

from smoothjax import _checks
from smoothjax._types import Inputs, Keys, Labels, Logits
from smoothjax.attacks import gradient
from smoothjax.losses import cross_entropy
from smoothjax.training.network import MIXING, Net, copies, fork, repeat
from smoothjax.training.objectives.base import MAX_STEPS, Outcome, Teacher


@dataclasses.dataclass(frozen=True)
class CatRs:
    """Jeong, Kim and Shin (2023): the K easiest noisy copies, and the worst noise where all are.

    K is binomial, at the share of the copies that are classified correctly, and at least 1. Where
    it is all of them, `lam` times the largest KL(teacher's vote rates || prediction) is added, for
    noise that an attack has moved by about `epsilon`. That term warms up.

    Attributes:
        teacher: A saved model or "pretrained:NAME". By default one is trained first, by the same
            recipe with the Gaussian objective and no weight noise.
        teacher_sigma: The teacher's input noise; by default 0.25, or sigma if that is less.
        teacher_votes: Its votes on each training example.
    """

    copies: int = 4
    steps: int = 4
    epsilon: float = 1.0
    lam: float = 1.0
    teacher: str | None = None
    teacher_sigma: float | None = None
    teacher_votes: int = 100
    per_example = True

    def __post_init__(self) -> None:
        _checks.whole("copies", self.copies, maximum=_checks.MAX_COPIES)
        _checks.whole("steps", self.steps, maximum=MAX_STEPS)
        _checks.non_negative("epsilon", self.epsilon)
        _checks.non_negative("lam", self.lam)
        _checks.whole("teacher_votes", self.teacher_votes)
        if self.teacher_sigma is not None:
            _checks.non_negative("teacher_sigma", self.teacher_sigma)
        if not isinstance(self.teacher, str | None):
            raise TypeError(f"teacher must name a saved model, got {self.teacher!r}.")

    @property
    def learns_from(self) -> Teacher:
        """Whose vote rates the loop must supply as `net.targets`."""
        return Teacher(self.teacher, self.teacher_sigma, self.teacher_votes)

    def __call__(self, net: Net, keys: Keys, x: Inputs, y: Labels) -> Outcome:
        if net.targets is None:
            raise ValueError(
                "CAT-RS needs its teacher's vote rates. An objective that wraps it must pass on "
                "its attribute `learns_from`."
            )
        count, chance = self.copies, fork(keys, MIXING)
        (keys, x), targets = copies(keys, x, count), repeat(net.targets, count)
        noise, victim = net.noise(keys, x), net.frozen()

        def divergence(logits: Logits) -> jax.Array:
            logs = jax.nn.log_softmax(logits)
            return (jax.scipy.special.xlogy(targets, targets) - targets * logs).sum(1)

        worst = gradient.pgd(
            lambda moved, _: divergence(victim(keys, x + moved, train=False).logits),
            noise,
            self.epsilon,
            norm="l2",
            steps=self.steps,
            step_size=2 * self.epsilon / self.steps,
            unroll=not net.loops_are_fast,
            adjust=lambda moved: _with_moments_of(noise, moved),
        )
        result, attacked = net(keys, x + noise), net(keys, x + worst)
        losses = cross_entropy(result.logits, repeat(y, count)).reshape(count, -1)
        share = (result.logits.argmax(1).reshape(count, -1) == y).mean(0)
        coins = jax.vmap(lambda key: jax.random.uniform(key, (count,), jnp.float32), 0, 1)(chance)
        kept = jnp.maximum((coins < share).sum(0), 1)
        easiest = jnp.where(jnp.arange(count)[:, None] < kept, jnp.sort(losses, 0), 0).mean(0)
        hardest = divergence(attacked.logits).reshape(count, -1).max(0)
        return easiest + net.ramp * self.lam * jnp.where(kept == count, hardest, 0), (result,)


def _with_moments_of(noise: jax.Array, moved: jax.Array) -> jax.Array:
    """Each row of `moved`, with the mean and the root mean square of that row of `noise`."""
    axes = tuple(range(1, noise.ndim))
    spread = moved.std(axes, keepdims=True)
    unit = (moved - moved.mean(axes, keepdims=True)) / jnp.where(spread > 0, spread, 1)
    return noise.mean(axes, keepdims=True) + noise.std(axes, keepdims=True) * unit
