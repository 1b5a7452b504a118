"""TRADES."""

import dataclasses

import jax

from smoothjax import _checks
from smoothjax._types import (
    Inputs,
    Keys,
    Labels,
)
from smoothjax.losses import cross_entropy, kl_divergence
from smoothjax.training.network import Net
from smoothjax.training.objectives.adversarial import Adversarial
from smoothjax.training.objectives.base import Outcome


@dataclasses.dataclass(frozen=True)
class Trades(Adversarial):
    """Zhang et al. (2019): clean cross-entropy + beta * KL(clean || attacked prediction)."""

    beta: float = 6.0

    def __post_init__(self) -> None:
        super().__post_init__()
        _checks.non_negative("beta", self.beta)

    def __call__(self, net: Net, keys: Keys, x: Inputs, y: Labels) -> Outcome:
        x = x + net.noise(keys, x)
        target = jax.nn.log_softmax(net.frozen()(keys, x, train=False).logits)
        moved = self.attack(net, keys, x, lambda z: kl_divergence(target, jax.nn.log_softmax(z)))
        attacked, clean = net(keys, moved), net(keys, x)
        gap = kl_divergence(*(jax.nn.log_softmax(result.logits) for result in (clean, attacked)))
        return cross_entropy(clean.logits, y) + self.beta * gap, (attacked, clean)
