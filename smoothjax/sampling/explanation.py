"""Telling a user how their model's votes are drawn."""

from typing import NamedTuple

from smoothjax import _trees
from smoothjax.sampling.dense.sampler import plan_of
from smoothjax.sampling.noisy import NoisyModel


class Explanation(NamedTuple):
    """The result of `Smoothed.explain`. Printing it gives a line for each noisy weight.

    Attributes:
        sampler: The sampler in use, with "auto" resolved.
        fast: The weights whose noise is drawn on their layer's pre-activations.
        explicit: For each other noisy weight, why its noise is drawn on the weight itself.
        input_shortcut: Whether the input noise passes the first layer once for all inputs.
    """

    sampler: str
    fast: list[str]
    explicit: dict[str, str]
    input_shortcut: bool

    def __str__(self) -> str:
        shortcut = ", with the first-layer shortcut" if self.input_shortcut else ""
        lines = [f'The sampler is "{self.sampler}"{shortcut}.']
        lines += [f"{name}: fast" for name in self.fast]
        lines += [f"{name}: explicit, because {why}" for name, why in self.explicit.items()]
        return "\n".join(lines)


def explain(model: NoisyModel, sampler: str) -> Explanation:
    """What this sampler does with the model."""
    pairs = enumerate(zip(model.classifier.paths, model.operands.scales, strict=True))
    names = {i: _trees.show(path) for i, (path, scale) in pairs if scale is not None}
    if isinstance(plan := plan_of(model), str):
        return Explanation(sampler, [], dict.fromkeys(names.values(), plan), False)
    unused = {} if sampler == "dense" else dict.fromkeys(names, f'the sampler is "{sampler}"')
    refusals = unused | plan.refusals
    fast = [name for i, name in names.items() if i not in refusals]
    explicit = {name: refusals[i] for i, name in names.items() if i in refusals}
    return Explanation(sampler, fast, explicit, sampler == "dense" and plan.entry is not None)
