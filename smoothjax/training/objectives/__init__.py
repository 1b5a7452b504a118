"""Training objectives, a file each.

An objective is `(net, keys, x, y) -> (losses, passes)`: one loss for each example, and the
forward passes behind them. The loop takes batch statistics and accuracy from the first pass.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from smoothjax import _checks, _imports
from smoothjax.training.objectives.adversarial import Adversarial
from smoothjax.training.objectives.base import Objective
from smoothjax.training.objectives.catrs import CatRs
from smoothjax.training.objectives.consistency import Consistency
from smoothjax.training.objectives.gaussian import Gaussian
from smoothjax.training.objectives.macer import Macer
from smoothjax.training.objectives.smoothadv import SmoothAdv
from smoothjax.training.objectives.smoothmix import SmoothMix
from smoothjax.training.objectives.sun import Sun
from smoothjax.training.objectives.trades import Trades

# Each is a class that is made from its options, or an objective that takes them after `y`.
OBJECTIVES: dict[str, Callable[..., Any]] = {
    "gaussian": Gaussian,
    "consistency": Consistency,
    "smoothadv": SmoothAdv,
    "macer": Macer,
    "smoothmix": SmoothMix,
    "catrs": CatRs,
    "sun": Sun,
    "adversarial": Adversarial,
    "trades": Trades,
}


def make(objective: Any, options: Mapping[str, Any]) -> Objective:
    """An objective with these options, given its name, its `module:name` or itself."""
    entry = objective
    if _imports.is_name(objective):
        entry = _imports.load(objective)
    elif not callable(objective):
        entry = OBJECTIVES[_checks.one_of("objective", objective, OBJECTIVES)]
    if not callable(entry):
        raise TypeError(f"{objective} is no objective, which is called as (net, keys, x, y).")
    is_class = bool(inspect.isclass(entry))
    known = list(inspect.signature(entry).parameters)[0 if is_class else 4 :]
    for option in options:
        _checks.one_of(f"An option of the {objective} objective", option, known)
    if is_class:
        return entry(**options)
    return (
        functools.update_wrapper(functools.partial(entry, **options), entry) if options else entry
    )
