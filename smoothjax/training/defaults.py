"""Choices that the command line and the experiments make in the same way."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from smoothjax import _checks, _trees, adapters
from smoothjax._types import (
    Model,
    Params,
)
from smoothjax.certification.sharpness import sharpness_sigma
from smoothjax.data.normalization import fit_normalization
from smoothjax.data.sources import NAMED, canonical
from smoothjax.data.splits import Split
from smoothjax.models import registry
from smoothjax.models.base import Network
from smoothjax.models.regressor import Regressor
from smoothjax.training.named_recipes import best_recipe, finetune_recipe, paper_recipe, s2o_recipe
from smoothjax.training.recipes import Recipe
from smoothjax.training.tasks import target_scale

_PURPOSES = ("certify", "train", "sharpness", "bound", "attack", "scan", "adapt")


def key_for(purpose: str, seed: int) -> jax.Array:
    """The key of one stage. For "certify" it is `jax.random.key(seed)`, as a user would write."""
    seed = _checks.whole("seed", seed, 0, 2**31 - 1)
    if purpose == "certify":
        return jax.random.key(seed)
    # Drawing normals is most of an MLP's training time, and Philox draws them faster.
    return jax.random.fold_in(jax.random.key(seed, impl="philox4x32"), _PURPOSES.index(purpose))


def dataset_name(dataset: str) -> str:
    """A data set's name for stored files, without the path that led to it."""
    known = dataset in NAMED or dataset.startswith("tfds:")
    return canonical(dataset) if known else f"./{Path(dataset).name}"


def new_model(arch: str, dataset: str, split: Split, sigma: float, **fields: Any) -> Network:
    """A module with the data set's usual normalisation, or one fitted on the training split."""
    is_sparse = split.num_classes > 10 * (used := len(np.unique(split.labels)))
    if is_sparse and not split.classes:
        _checks.warn(
            f"Labels reach {split.num_classes - 1:,}, and the model gets an output each, yet only "
            f"{used:,} of them occur. Is there a stray label?"
        )
    if (dataset := canonical(dataset)) not in NAMED or dataset not in registry.NORMALIZATIONS:
        mean, std = fit_normalization(split, sigma, pooled=arch == "mlp")
    else:
        mean, std = registry.NORMALIZATIONS[dataset]
        if arch == "mlp":
            mean, std = float(np.mean(mean)), float(np.mean(std))
    if split.task != "values":
        return registry.build(arch, split.num_classes, mean=mean, std=std, **fields)
    targets = split.labels.reshape(len(split), -1)
    network = registry.build(arch, targets.shape[1], mean=mean, std=std, **fields)
    return Regressor(network, targets.mean(0), target_scale(split).ravel())  # type: ignore[arg-type]


def named_recipe(name: str, dataset: str, arch: str, sigma: float) -> Recipe:
    """The recipe called "paper", "best", "s2o" or "finetune", at this input noise."""
    dataset = canonical(dataset)
    if _checks.one_of("recipe", name, ("paper", "best", "s2o", "finetune")) == "best":
        return best_recipe(dataset, arch, sigma)
    if name == "finetune":
        return finetune_recipe(sigma)
    recipe = s2o_recipe().replace(sigma=sigma) if name == "s2o" else paper_recipe(dataset, sigma)
    # The paper's rate is too high for convolutions without batch norm.
    return recipe.replace(learning_rate=0.01) if arch in registry.SMALL_CONVNETS else recipe


def tolerated_sigma(
    seed: int,
    model: Model,
    params: Params,
    dataset: str,
    training: Split,
    examples: int | None = None,
    draws: int | None = None,
    resolution: float | None = None,
) -> float:
    """The sharpness search of section C.2 on evenly spaced training examples.

    The tolerance is the paper's: 2% on MNIST and 5% elsewhere. Convolutional networks get a
    coarser search by default, because the full one would take hours on a CPU.
    """
    slow = _trees.has_convolutions(adapters.adapt(model, params).noisy)
    chosen = training.evenly_spaced(examples or (500 if slow else 10_000))
    draws, resolution = draws or (10 if slow else 50), resolution or (0.05 if slow else 0.01)
    return sharpness_sigma(
        key_for("sharpness", seed),
        model,
        params,
        training.inputs(chosen),
        training.labels[chosen],
        0.02 if dataset == "mnist" else 0.05,
        draws=draws,
        resolution=resolution,
    )
