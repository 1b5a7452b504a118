"""MACER: a hinge loss on the certified radius."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri

from smoothjax import _checks
from smoothjax._types import Inputs, Keys, Labels
from smoothjax.losses import cross_entropy, log_mean_softmax
from smoothjax.training.network import Net
from smoothjax.training.objectives.base import Outcome, noisy_pass


@dataclasses.dataclass(frozen=True)
class Macer:
    """Zhai et al. (2020): -log p_y + lam * sigma/2 * max(gamma - xi, 0) on correct examples.

    p is the mean prediction over the noisy copies. With z the mean softmax of `beta` times the
    logits, xi is Phi^-1(z_y) - Phi^-1(the largest other z). The hinge is off during the warm-up.
    """

    copies: int = 16
    lam: float = 4.0
    gamma: float = 8.0
    beta: float = 16.0
    per_example = True

    def __post_init__(self) -> None:
        _checks.whole("copies", self.copies, maximum=_checks.MAX_COPIES)
        _checks.non_negative("lam", self.lam)
        _checks.positive("gamma", self.gamma)
        _checks.positive("beta", self.beta)

    def __call__(self, net: Net, keys: Keys, x: Inputs, y: Labels) -> Outcome:
        if net.input_noise.norm != "l2":
            raise ValueError("MACER's radius is that of Gaussian noise. Choose another objective.")
        result = noisy_pass(net, keys, x, self.copies)
        z = jnp.exp(log_mean_softmax(self.beta * result.logits, self.copies))
        others = jnp.where(jax.nn.one_hot(y, z.shape[1], dtype=bool), 0, z)
        # z_y rounds to 1 long before the others' sum reaches 0, so its quantile comes from that.
        rest, second = others.sum(1), others.max(1)
        active = (z.argmax(1) == y) & (-ndtri(rest) - ndtri(second) <= self.gamma)
        # An infinite quantile would make the gradient NaN, even in a row that is masked.
        xi = -ndtri(jnp.where(active, rest, 0.5)) - ndtri(jnp.where(active, second, 0.5))
        hinge = jnp.where(active & (net.ramp >= 1), self.gamma - xi, 0)
        surprise = cross_entropy(log_mean_softmax(result.logits, self.copies), y)
        return surprise + self.lam * net.sigma / 2 * hinge, (result,)
