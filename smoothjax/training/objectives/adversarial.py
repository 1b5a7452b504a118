"""Adversarial training of the base classifier."""

import dataclasses
from collections.abc import Callable

import jax

from smoothjax import _checks
from smoothjax._types import (
    Inputs,
    Keys,
    Labels,
)
from smoothjax.attacks import gradient
from smoothjax.losses import cross_entropy
from smoothjax.training.network import ATTACK_START, Net, fork
from smoothjax.training.objectives.base import MAX_STEPS, Outcome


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
        _checks.one_of("norm", self.norm, gradient.NORMS)
        _checks.whole("steps", self.steps, maximum=MAX_STEPS)
        if self.step_size is not None:
            _checks.positive("step_size", self.step_size)

    def attack(
        self, net: Net, keys: jax.Array, x: jax.Array, loss: Callable[[jax.Array], jax.Array]
    ) -> jax.Array:
        """Inputs near `x` whose logits have a high `loss`."""
        epsilon, victim = self.epsilon * net.ramp, net.frozen()
        return gradient.pgd(
            lambda inputs, _: loss(victim(keys, inputs, train=False).logits),
            x,
            epsilon,
            norm=self.norm,
            steps=self.steps,
            step_size=self.step_size and self.step_size * net.ramp,
            start=gradient.random_start(fork(keys, ATTACK_START), x, epsilon, self.norm),
            clip=None if net.sigma else self.clip,
            unroll=not net.loops_are_fast,
        )

    def __call__(self, net: Net, keys: Keys, x: Inputs, y: Labels) -> Outcome:
        x = x + net.noise(keys, x)
        attacked = net(keys, self.attack(net, keys, x, lambda logits: cross_entropy(logits, y)))
        return cross_entropy(attacked.logits, y), (attacked,)
