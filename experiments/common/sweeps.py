"""Models trained with and without the paper's regularizer, which Figs. 2 and 3 share."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, NamedTuple

from common.runner import Experiment
from smoothjax import load_model, train
from smoothjax.data import Split, load_dataset
from smoothjax.training import Recipe, defaults, paper_recipe


class Variant(NamedTuple):
    """One way to regularize, or the control.

    Attributes:
        weight: The paper's alpha.
        literal: Eq. 12 to the letter: the sum of |R|, once an epoch. Ours is its mean, every step.
        factor: Multiply an MLP's kernels by this after training, which changes no prediction.
    """

    weight: float = 0.0
    literal: bool = False
    factor: float = 1

    @property
    def tag(self) -> str:
        """Its name in steps and folders."""
        prefix = "correlation_sum-epoch-" if self.literal and self.weight else ""
        suffix = "" if self.factor == 1 else f"-times{self.factor:g}"
        return f"{prefix}alpha{self.weight:g}{suffix}"

    @property
    def label(self) -> str:
        """Its name in figures and tables."""
        if self.factor != 1:
            return f"control: no regularizer, weights × {self.factor:g}"
        reading = "the paper's regularizer" if self.literal else "our variant of the regularizer"
        return f"{reading}, α = {self.weight:g}" if self.weight else "no regularizer"


CONTROL = Variant(factor=2)


def _rescaled(params: Any, factor: float) -> Any:
    """An MLP's variables with the same predictions. A bias grows with all the kernels before it."""
    layers = {
        name: {
            "kernel": factor * layer["kernel"],
            "bias": factor ** (int(name.removeprefix("Dense_")) + 1) * layer["bias"],
        }
        for name, layer in params["params"].items()
    }
    return {"params": layers}


@dataclasses.dataclass
class Sweep:
    """One architecture and recipe on one data set, over variants and seeds.

    Attributes:
        train_examples: Use only this many training examples, at smoke scale.
        sharpness: Arguments of `defaults.tolerated_sigma`.
    """

    experiment: Experiment
    dataset: str
    arch: str
    recipe: Recipe
    train_examples: int | None = None
    sharpness: dict[str, Any] = dataclasses.field(default_factory=dict)
    trains = True

    @functools.cached_property
    def training(self) -> Split:
        split = load_dataset(self.dataset, "train")
        return (
            split.subset(split.evenly_spaced(self.train_examples)) if self.train_examples else split
        )

    @functools.cached_property
    def test(self) -> Split:
        return load_dataset(self.dataset, "test")

    def start(self) -> tuple[Any, Any]:
        """The module, and the weights to start from or None."""
        return defaults.new_model(self.arch, self.dataset, self.training, self.recipe.sigma), None

    def folder(self, variant: Variant, seed: int) -> Path:
        return self.experiment.folder(self.dataset) / f"{self.arch}-{variant.tag}-seed{seed}"

    def model(self, variant: Variant, seed: int = 0, progress: bool = True) -> tuple[Any, Any]:
        """The trained module and its weights."""
        if variant.factor != 1:
            model, params = self.model(variant._replace(factor=1), seed, progress)
            return model, _rescaled(params, variant.factor)
        (model, params), recipe = self.start(), self.recipe.replace(penalty_weight=variant.weight)
        if variant.literal and variant.weight:
            recipe = recipe.replace(penalty="correlation_sum", penalty_every="epoch")
        train(
            defaults.key_for("train", seed),
            model,
            self.training,
            recipe,
            params=params,
            out=self.folder(variant, seed),
            info={"dataset": defaults.dataset_name(self.dataset)},
            progress=progress and self.experiment.progress,
        )
        return load_model(self.folder(variant, seed))[:2]

    def tolerated_sigma(self, variant: Variant, seed: int = 0) -> float:
        """The model's sharpness sigma, on training data."""

        def search() -> float:
            model, params = self.model(variant, seed, progress=False)
            return defaults.tolerated_sigma(
                seed, model, params, self.dataset, self.training, **self.sharpness
            )

        return self.experiment.remember(self.folder(variant, seed) / "sharpness.json", search)


def paper_mlps(experiment: Experiment, dataset: str) -> Sweep:
    """The MLPs of section C.1, shortened below paper scale."""
    recipe = paper_recipe(dataset)
    if experiment.scale == "small":
        return Sweep(experiment, dataset, "mlp", recipe.replace(epochs=6, lr_step_size=2))
    if experiment.scale == "smoke":
        short = recipe.replace(epochs=3, batch_size=64, learning_rate=0.03)
        return Sweep(experiment, dataset, "mlp", short, 2048, {"examples": 512, "draws": 4})
    return Sweep(experiment, dataset, "mlp", recipe)
