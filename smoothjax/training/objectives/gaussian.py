"""Gaussian augmentation."""

import dataclasses

from smoothjax import _checks
from smoothjax._types import (
    Inputs,
    Keys,
    Labels,
)
from smoothjax.losses import by_task
from smoothjax.training.network import Net
from smoothjax.training.objectives.base import Outcome, noisy_pass


@dataclasses.dataclass(frozen=True)
class Gaussian:
    """Cross-entropy on inputs with fresh noise (Cohen et al., 2019). Plain, at sigma 0.

    It also takes masks, and floats to predict, for which its loss is Huber's.
    """

    copies: int = 1
    per_example = True
    any_task = True

    def __post_init__(self) -> None:
        _checks.whole("copies", self.copies, maximum=_checks.MAX_COPIES)

    def __call__(self, net: Net, keys: Keys, x: Inputs, y: Labels) -> Outcome:
        result = noisy_pass(net, keys, x, self.copies)
        return by_task(result.logits, y, net.target_scale), (result,)
