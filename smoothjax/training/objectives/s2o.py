"""The S²O penalty on correlation between weights (Jin et al.), exact and fast.

The exact form is our reading of the method's supplement. It has not been checked against the
main paper.
"""

import dataclasses

import jax
import jax.numpy as jnp

from smoothjax import _checks
from smoothjax._types import (
    Inputs,
    Keys,
    Labels,
)
from smoothjax.backend.compiling import standard_promotion
from smoothjax.bounds.correlation import DAMPING, inverse_correlation, second_moment
from smoothjax.losses import cross_entropy
from smoothjax.training.network import Net, Pass
from smoothjax.training.objectives.base import Objective, Outcome, Teacher
from smoothjax.training.objectives.trades import Trades

_DEFAULT_WEIGHTS = {"exact": 0.05, "fast": 0.1}
_WITH_TRADES, _OWN_CLASS = 0.3, 0.2


@standard_promotion
def s2o_penalty(features: jax.Array, damping: float = DAMPING) -> jax.Array:
    """||C||_F^2, for C the damped inverse of E[a a'] over a layer's inputs a, at unit diagonal.

    In the Laplace approximation, C is the correlation between the weights into one unit. The
    penalty is at least the number of inputs, with equality for uncorrelated weights.
    """
    return jnp.square(inverse_correlation(second_moment(features), damping)).sum()


def soft_labels(logits: jax.Array) -> jax.Array:
    """The fast form's label for each class: most weight where its logit correlates least.

    The class itself gets 2 / classes, and at most 0.2.
    """
    share = min(_OWN_CLASS, 2 / logits.shape[1])
    overlap = jax.lax.stop_gradient(jnp.abs(logits.T @ logits))
    own = jnp.eye(len(overlap))
    gap = (overlap.max(1, keepdims=True) - overlap) * (1 - own)
    gap = jnp.where(gap.sum(1, keepdims=True) > 0, gap, 1 - own)
    return share * own + (1 - share) * gap / gap.sum(1, keepdims=True)


def _soft_label_loss(result: Pass, y: jax.Array) -> jax.Array:
    labels = soft_labels(result.logits)[y][None]
    logs = jax.nn.log_softmax(result.logits.reshape(-1, *labels.shape[1:]))
    return (jax.scipy.special.xlogy(labels, labels) - labels * logs).sum(-1).mean(0)


@dataclasses.dataclass(frozen=True)
class S2O:
    """Any objective plus the S²O penalty, on its perturbed batch and on the clean one.

    Attributes:
        form: "exact" adds `weight` times `s2o_penalty` per input unit. "fast" takes 1 - `weight`
            of the objective, and `weight` of the mean KL(soft label || prediction). With TRADES,
            only the clean cross-entropy gives way, and the beta term stays whole.
        weight: By default 0.05 for "exact", and for "fast" 0.1, or 0.3 with TRADES.
        layers: Which dense layers the exact form covers, as indices.
    """

    objective: Objective
    form: str = "exact"
    weight: float | None = None
    layers: tuple[int, ...] = (-1,)

    def __post_init__(self) -> None:
        _checks.one_of("s2o", self.form, _DEFAULT_WEIGHTS)
        if self.weight is not None:
            _checks.non_negative("s2o_weight", self.weight)

    @property
    def learns_from(self) -> Teacher | None:
        """The teacher of the objective inside, if it has one."""
        return getattr(self.objective, "learns_from", None)

    @property
    def focus_from(self) -> float | None:
        """When the objective inside wants the recipe's focus to begin, if it does."""
        return getattr(self.objective, "focus_from", None)

    def __call__(self, net: Net, keys: Keys, x: Inputs, y: Labels) -> Outcome:
        losses, passes = self.objective(net, keys, x, y)
        if len(passes) == 1:
            passes = *passes, net(keys, x)
        weight = _DEFAULT_WEIGHTS[self.form] if self.weight is None else self.weight
        if self.form == "fast":
            replaced = losses
            soft = sum(_soft_label_loss(result, y) for result in passes) / len(passes)
            if isinstance(self.objective, Trades):
                weight = _WITH_TRADES if self.weight is None else self.weight
                replaced = cross_entropy(passes[1].logits, y)
            return losses + weight * (soft - replaced), passes
        if not passes[0].features:
            raise ValueError("The exact S²O penalty needs a model with a dense layer.")
        features = [result.features[layer] for result in passes for layer in self.layers]
        return losses + weight * sum(s2o_penalty(a) / a.shape[-1] for a in features), passes
