"""SmoothAdv: adversarial training of the smoothed classifier."""

import dataclasses
from typing import Any, NamedTuple

import jax

from smoothjax import _checks
from smoothjax._types import Inputs, Keys, Labels
from smoothjax.attacks import gradient
from smoothjax.losses import cross_entropy, log_mean_softmax
from smoothjax.training.network import Net, Pass, copies, repeat
from smoothjax.training.objectives.base import MAX_STEPS, Outcome


class Smoothing(NamedTuple):
    """The network under a few draws of noise for each example, which every pass uses again."""

    net: Net
    keys: Keys
    noise: jax.Array
    copies: int

    @classmethod
    def of(cls, net: Net, keys: Keys, x: Inputs, count: int) -> "Smoothing":
        keys, repeated = copies(keys, x, count)
        return cls(net, keys, net.noise(keys, repeated), count)

    def __call__(self, x: Inputs, train: bool = True) -> Pass:
        return self.net(self.keys, repeat(x, self.copies) + self.noise, train)

    def attack(
        self, x: Inputs, y: Labels, epsilon: Any, steps: int, travel: float, clip: bool
    ) -> jax.Array:
        """L2 PGD on the mean softmax. Its steps add up to `travel` times `epsilon`."""
        victim = self._replace(net=self.net.frozen())

        def loss(inputs: jax.Array, _: jax.Array) -> jax.Array:
            return cross_entropy(log_mean_softmax(victim(inputs, False).logits, self.copies), y)

        return gradient.pgd(
            loss,
            x,
            epsilon,
            norm="l2",
            steps=steps,
            step_size=travel * epsilon / steps,
            clip=self.net.input_range if clip else None,
            unroll=not self.net.loops_are_fast,
        )


@dataclasses.dataclass(frozen=True)
class SmoothAdv:
    """Salman et al. (2019): train on noisy copies of an L2 attack on the mean softmax.

    The attack and the training pass use the same noise, and `epsilon` warms up. With `clip`, the
    attacked input stays in the data's range, if it has one. The noise is added after that.
    """

    epsilon: float = 1.0
    steps: int = 2
    copies: int = 2
    clip: bool = True
    per_example = True

    def __post_init__(self) -> None:
        _checks.non_negative("epsilon", self.epsilon)
        _checks.whole("steps", self.steps, maximum=MAX_STEPS)
        _checks.whole("copies", self.copies, maximum=_checks.MAX_COPIES)
        _checks.truth("clip", self.clip)

    def __call__(self, net: Net, keys: Keys, x: Inputs, y: Labels) -> Outcome:
        smoothed = Smoothing.of(net, keys, x, self.copies)
        result = smoothed(smoothed.attack(x, y, self.epsilon * net.ramp, self.steps, 2, self.clip))
        return cross_entropy(result.logits, y), (result,)
