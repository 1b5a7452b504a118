"""Models trained with and without the paper's regularizer, which Figs. 2 and 3 share."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from common.runner import Experiment
from smoothjax import load_model, train
from smoothjax.data import Split, load_dataset
from smoothjax.training import Recipe, defaults, paper_recipe


@dataclasses.dataclass
class Sweep:
    """One architecture and recipe on one data set, over penalty weights and seeds.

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

    def folder(self, weight: float, seed: int) -> Path:
        variant = "" if self.recipe.penalty == "correlation" else f"{self.recipe.penalty}-"
        variant += "epoch-" if self.recipe.penalty_every == "epoch" else ""
        return (
            self.experiment.folder(self.dataset)
            / f"{self.arch}-{variant}alpha{weight:g}-seed{seed}"
        )

    def model(self, weight: float, seed: int = 0, progress: bool = True) -> tuple[Any, Any]:
        """The trained module and its weights."""
        model, params = self.start()
        train(
            defaults.key_for("train", seed),
            model,
            self.training,
            self.recipe.replace(penalty_weight=weight),
            params=params,
            out=self.folder(weight, seed),
            info={"dataset": defaults.dataset_name(self.dataset)},
            progress=progress and self.experiment.progress,
        )
        return load_model(self.folder(weight, seed))[:2]

    def tolerated_sigma(self, weight: float, seed: int = 0) -> float:
        """The model's sharpness sigma, on training data."""

        def search() -> float:
            model, params = self.model(weight, seed, progress=False)
            return defaults.tolerated_sigma(
                seed, model, params, self.dataset, self.training, **self.sharpness
            )

        return self.experiment.remember(self.folder(weight, seed) / "sharpness.json", search)


def paper_mlps(experiment: Experiment, dataset: str) -> Sweep:
    """The MLPs of section C.1, shortened below paper scale."""
    recipe = paper_recipe(dataset)
    if experiment.scale == "small":
        return Sweep(experiment, dataset, "mlp", recipe.replace(epochs=6, lr_step_size=2))
    if experiment.scale == "smoke":
        short = recipe.replace(epochs=3, batch_size=64, learning_rate=0.03)
        return Sweep(experiment, dataset, "mlp", short, 2048, {"examples": 512, "draws": 4})
    return Sweep(experiment, dataset, "mlp", recipe)
