"""SmoothMix: lower confidence on the way from an example to its adversarial neighbour."""

import dataclasses

import jax
import jax.numpy as jnp

from smoothjax import _checks
from smoothjax._types import Inputs, Keys, Labels
from smoothjax.losses import cross_entropy, kl_divergence, log_mean_softmax
from smoothjax.training.network import MIXING, Net, fork
from smoothjax.training.objectives.base import MAX_STEPS, Outcome
from smoothjax.training.objectives.smoothadv import Smoothing


@dataclasses.dataclass(frozen=True)
class SmoothMix:
    """Jeong et al. (2021): cross-entropy + eta * KL(mixed label || prediction on a mixed input).

    An attack on the mean softmax takes `steps` steps of length `step_size`, with no ball around x.
    For l uniform on [0, 1/2], the input moves a share l of the way there, and its label that share
    of the way from the mean prediction to the uniform one. Only correct examples get the second
    term, which warms up. With `clip`, the attack stays in the data's range, if it has one.
    """

    copies: int = 2
    steps: int = 4
    step_size: float = 1.0
    eta: float = 5.0
    clip: bool = True
    per_example = True

    def __post_init__(self) -> None:
        _checks.whole("copies", self.copies, maximum=_checks.MAX_COPIES)
        _checks.whole("steps", self.steps, maximum=MAX_STEPS)
        _checks.positive("step_size", self.step_size)
        _checks.non_negative("eta", self.eta)
        _checks.truth("clip", self.clip)

    def __call__(self, net: Net, keys: Keys, x: Inputs, y: Labels) -> Outcome:
        smoothed = Smoothing.of(net, keys, x, self.copies)
        far = smoothed.attack(x, y, self.steps * self.step_size, self.steps, 1, self.clip)
        share = (
            jax.vmap(lambda key: jax.random.uniform(key, (), jnp.float32))(fork(keys, MIXING)) / 2
        )
        clean = smoothed(x)
        mixed = smoothed(x + share.reshape(-1, *(1 for _ in x.shape[1:])) * (far - x))
        mean = log_mean_softmax(clean.logits, self.copies)
        uniform = jnp.log(share / mean.shape[1])[:, None]
        label = jnp.logaddexp(jnp.log1p(-share)[:, None] + mean, uniform)
        each = jax.nn.log_softmax(mixed.logits.reshape(self.copies, *mean.shape))
        gap = jnp.where(mean.argmax(1) == y, kl_divergence(label[None], each).mean(0), 0)
        return cross_entropy(clean.logits, y) + net.ramp * self.eta * gap, (clean,)
