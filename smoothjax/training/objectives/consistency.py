"""Consistency regularization."""

import dataclasses

import jax
import jax.numpy as jnp

from smoothjax import _checks
from smoothjax._types import (
    Inputs,
    Keys,
    Labels,
)
from smoothjax.losses import cross_entropy, kl_divergence, log_mean_softmax
from smoothjax.training.network import Net
from smoothjax.training.objectives.base import Outcome, noisy_pass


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
        _checks.whole("copies", self.copies, 2, _checks.MAX_COPIES)
        _checks.real("lam", self.lam)
        _checks.real("eta", self.eta)

    def __call__(self, net: Net, keys: Keys, x: Inputs, y: Labels) -> Outcome:
        result = noisy_pass(net, keys, x, self.copies)
        each = jax.nn.log_softmax(result.logits.reshape(self.copies, len(y), -1))
        mean = log_mean_softmax(result.logits, self.copies)
        entropy = -(jnp.exp(mean) * mean).sum(-1)
        extra = self.lam * kl_divergence(mean[None], each).mean(0) + self.eta * entropy
        return cross_entropy(result.logits, y) + net.ramp * extra, (result,)
