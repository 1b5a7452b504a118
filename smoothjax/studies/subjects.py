"""A command's MODEL and DATASET arguments, opened."""

import dataclasses
import importlib
import os
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx

from smoothjax import _checks
from smoothjax.data import ArraySplit, Expected, Split, load_dataset
from smoothjax.models import importing, weight_files
from smoothjax.smoothing import levels
from smoothjax.studies import setups
from smoothjax.training.checkpoints import load_model, save_model
from smoothjax.training.posterior import stored_weight_sigma


@dataclasses.dataclass(frozen=True)
class Subject:
    """A model with its weights, and what is known about it.

    Attributes:
        weight_sigma: The weight noise that it was trained with, if that is known.
    """

    model: Any
    params: Any
    info: dict[str, Any]
    weight_sigma: Any = None

    def data(
        self,
        dataset: str,
        split: str,
        image_size: int | None = None,
        value_range: tuple[float, float] | None = None,
    ) -> Split:
        """A split, read the way this model's training data was."""
        info = self.info
        expected = Expected(
            tuple(info["input_shape"]) if info.get("input_shape") else None,
            getattr(self.model, "num_classes", None),
            tuple(info["classes"]) if info.get("classes") else None,
            image_size or info.get("image_size"),
            value_range,
            tuple(info["value_range"]) if info.get("value_range") else None,
        )
        return load_dataset(dataset, split, expected)

    def noise(self, request: str | None) -> Any:
        """The `weight_sigma` argument for a level as typed, or for the model's own if None."""
        level = self.weight_sigma if request is None else levels.parse_level(request)
        weights = self.model if self.params is None else self.params
        return levels.level_to_sigma(0.0 if level is None else level, weights)

    def tolerated_sigma(self, dataset: str, training: Split, seed: int) -> float:
        """The sharpness search, which must not see the data that is then certified."""
        if training.undivided:
            raise ValueError(
                f"--weight-sigma auto searches on training data only, and {dataset} has no "
                "separate training split. Add x_train and y_train or a train/ folder, "
                "or give a level."
            )
        return setups.tolerated_sigma(seed, self.model, self.params, dataset, training)


def open_subject(name: str, arch: str | None = None, normalization: str | None = None) -> Subject:
    """A saved model, a weights file or timm name, or `module:factory`."""
    path = Path(name)
    if path.is_file() or weight_files.is_hub_name(name):
        model, params = importing.import_weights(name, arch, normalization)
        return Subject(model, params, _imported_info(model))
    if arch or normalization:
        raise ValueError(
            f"--arch and --normalization are for a weights file, and {name} is not one. "
            "A saved model carries its own."
        )
    if not path.exists() and re.fullmatch(r"[\w.]+:\w+", name):
        return _from_factory(name)
    if not path.exists() and name.endswith(".pth.tar") and (path.parent / "model.json").exists():
        path = path.parent  # Job scripts name OUTDIR/checkpoint.pth.tar after training.
    model, params, info = load_model(path)
    return Subject(model, params, info, stored_weight_sigma(path, info))


def _imported_info(model: Any) -> dict[str, Any]:
    shape = model.provenance.input_shape
    # Only ImageNet models are evaluated on resized and cropped images.
    return {
        "input_shape": shape,
        "image_size": shape[0] if shape[0] > 64 and len(shape) == 3 else None,
    }


def _from_factory(name: str) -> Subject:
    module, _, function = name.partition(":")
    sys.path.insert(0, os.getcwd())
    try:
        factory = getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"Cannot import {name}: {error}.") from error
    made = factory()
    if isinstance(made, nnx.Module):
        made = made, None
    if not isinstance(made, tuple) or len(made) not in (2, 3):
        raise TypeError(
            f"{name} must return (model, params), (model, params, info) or an NNX module; "
            f"got {type(made).__name__}."
        )
    info = made[2] if len(made) == 3 else {}
    return Subject(made[0], made[1], info, info.get("weight_sigma"))


def import_model(
    weights: str,
    out: Path,
    arch: str | None,
    normalization: str | None,
    *,
    input_shape: tuple[int, ...] | None = None,
    sigma: float | None = None,
    classes: Path | None = None,
    overwrite: bool = False,
) -> Any:
    """Convert PyTorch weights into a saved model, and return its module."""
    model: Any
    model, params = importing.import_weights(weights, arch, normalization, input_shape)
    info, names = _imported_info(model), None
    if classes:
        lines = classes.read_text(encoding="utf-8-sig").splitlines()
        names = [line.strip() for line in lines if line.strip()]
        if len(set(names)) != len(names) or len(names) != model.num_classes:
            raise ValueError(
                f"{classes} must list {model.num_classes} different classes, one a line."
            )
    save_model(
        out, model, params, input_shape=info["input_shape"], classes=names, overwrite=overwrite,
        sigma=None if sigma is None else _checks.non_negative("sigma", sigma),
        extra={"imported_from": Path(weights).name, "image_size": info["image_size"]},
    )  # fmt: skip
    return model


def require_scaled_images(split: Split, dataset: str) -> None:
    """Refuse to train on float images far outside [0, 1], where sigma would mean something else."""
    if isinstance(split, ArraySplit) and split.input_range is None and split.x.ndim == 4:
        low, high = float(np.min(split.x)), float(np.max(split.x))
        if low < -1 / 3 or high > 4 / 3:
            raise ValueError(
                f"The images in {dataset} range over [{low:g}, {high:g}], not [0, 1]. State their "
                "range, for example --range 0,255, and do not standardise them: the model does."
            )
