"""Training objectives, a file each.

An objective is `(net, keys, x, y) -> (losses, passes)`: one loss for each example, and the
forward passes behind them. The loop takes batch statistics and accuracy from the first pass.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from smoothjax import _checks
from smoothjax.training.objectives.adversarial import Adversarial
from smoothjax.training.objectives.base import Objective
from smoothjax.training.objectives.catrs import CatRs
from smoothjax.training.objectives.consistency import Consistency
from smoothjax.training.objectives.gaussian import Gaussian
from smoothjax.training.objectives.macer import Macer
from smoothjax.training.objectives.smoothadv import SmoothAdv
from smoothjax.training.objectives.smoothmix import SmoothMix
from smoothjax.training.objectives.trades import Trades

# Each is a class that is made from its options, or an objective that takes them after `y`.
OBJECTIVES: dict[str, Callable[..., Any]] = {
    "gaussian": Gaussian,
    "consistency": Consistency,
    "smoothadv": SmoothAdv,
    "macer": Macer,
    "smoothmix": SmoothMix,
    "catrs": CatRs,
    "adversarial": Adversarial,
    "trades": Trades,
}


def make(name: str, options: Mapping[str, Any]) -> Objective:
    """The objective of this name, with these options."""
    entry: Any = OBJECTIVES[_checks.one_of("objective", name, OBJECTIVES)]
    is_class = bool(inspect.isclass(entry))
    known = list(inspect.signature(entry).parameters)[0 if is_class else 4 :]
    for option in options:
        _checks.one_of(f"An option of the {name} objective", option, known)
    if is_class:
        return entry(**options)
    return functools.update_wrapper(functools.partial(entry, **options), entry)
