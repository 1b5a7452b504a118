"""Samplers with one distribution, a file each, and the choice among them."""

from smoothjax import _checks
from smoothjax.sampling.base import Sampler
from smoothjax.sampling.dense import Dense
from smoothjax.sampling.noisy import NoisyModel
from smoothjax.sampling.reference import Reference
from smoothjax.sampling.shared import Shared

# Fastest first.
SAMPLERS: dict[str, type[Sampler]] = {
    "dense": Dense,  # type: ignore[type-abstract]
    "shared": Shared,
    "reference": Reference,
}


def choose(name: str, model: NoisyModel) -> str:
    """`name`, if that sampler applies to the model. "auto" is the fastest that does."""
    if _checks.one_of("sampler", name, ("auto", *SAMPLERS)) == "auto":
        return next(name for name, sampler in SAMPLERS.items() if not sampler.obstacle(model))
    if obstacle := SAMPLERS[name].obstacle(model):
        raise ValueError(f'sampler="{name}" does not apply: {obstacle}. Use "shared" or "auto".')
    return name
