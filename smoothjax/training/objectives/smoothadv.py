"""SmoothAdv: adversarial training of the smoothed classifier."""

import dataclasses

import jax

from smoothjax import _checks
from smoothjax._types import (
    Inputs,
    Keys,
    Labels,
)
from smoothjax.attacks import gradient
from smoothjax.attacks.losses import cross_entropy, log_mean_softmax
from smoothjax.training.network import Net, copies, repeat
from smoothjax.training.objectives.base import MAX_STEPS, Outcome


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
        _checks.whole("steps", self.steps, maximum=MAX_STEPS)
        _checks.whole("copies", self.copies, maximum=_checks.MAX_COPIES)

    def __call__(self, net: Net, keys: Keys, x: Inputs, y: Labels) -> Outcome:
        keys, repeated = copies(keys, x, self.copies)
        noise, victim = net.noise(keys, repeated), net.frozen()

        def noisy(inputs: jax.Array) -> jax.Array:
            return repeat(inputs, self.copies) + noise

        def loss(inputs: jax.Array, _: jax.Array) -> jax.Array:
            logits = victim(keys, noisy(inputs), train=False).logits
            return cross_entropy(log_mean_softmax(logits, self.copies), y)

        epsilon = self.epsilon * net.ramp
        attacked = gradient.pgd(
            loss,
            x,
            epsilon,
            norm="l2",
            steps=self.steps,
            step_size=2 * epsilon / self.steps,
            unroll=not net.loops_are_fast,
        )
        result = net(keys, noisy(attacked))
        return cross_entropy(result.logits, y), (result,)
