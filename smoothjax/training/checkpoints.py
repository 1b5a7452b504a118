"""Saved models: weights with all that is needed to use them correctly."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.core
import flax.linen as nn
import jax

import smoothjax
from smoothjax import _files
from smoothjax.backend import devices
from smoothjax.models import registry
from smoothjax.models.base import Provenance
from smoothjax.smoothing.levels import Level, parse_level
from smoothjax.training import store

MANIFEST = "model.json"


def save_model(
    path: _files.PathLike,
    model: nn.Module,
    params: Any,
    *,
    input_shape: Sequence[int],
    sigma: float | None = None,
    weight_sigma: Level | None = None,
    input_range: tuple[float, float] | None = (0.0, 1.0),
    classes: Sequence[str] | None = None,
    extra: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Write a linen model to the folder `path`. With several hosts, only the first writes.

    Args:
        input_shape: One input's shape.
        sigma: The input noise that it was trained with, if known.
        weight_sigma: The weight noise that it was trained with, if known.
        input_range: The range of valid inputs, or None for features in units of their own.
        classes: Class names in label order. Class folders are matched against them.
        extra: Further JSON values for `info`.
    """
    if not devices.is_writer():
        return
    manifest = Path(path) / MANIFEST
    if manifest.exists() and not overwrite:
        raise FileExistsError(f"{path} already holds a model. Choose another folder, or overwrite.")
    info = {
        "smoothjax": smoothjax.__version__,
        "architecture": registry.describe(model),
        "input_shape": [int(size) for size in input_shape],
        "input_range": input_range,
        "classes": classes,
        "sigma": None if sigma is None else float(sigma),
        "weight_sigma": None if weight_sigma is None else parse_level(weight_sigma),
    }
    store.write(manifest, {**(extra or {}), **info}, flax.core.unfreeze(params))


def load_model(
    path: _files.PathLike, model: nn.Module | None = None
) -> tuple[Any, Any, dict[str, Any]]:
    """Open a saved model as `(model, params, info)`.

    `info` is the folder's model.json: `architecture` (with the normalisation), `input_shape`,
    the training noise `sigma` and `weight_sigma`, `format_version`, and more. A checkpoint holds
    no code, so for a module of your own, pass it as `model`.
    """
    manifest = Path(path) / MANIFEST
    if not manifest.is_file():
        unfinished = (Path(path) / "resume").is_dir()
        raise FileNotFoundError(
            f"Training in {path} has not finished. Run the same training command again."
            if unfinished
            else f"{path} is not a saved model: it has no {MANIFEST}."
        )
    info = store.read_manifest(manifest)
    params = store.read_arrays(manifest, info)
    try:
        if model is None and info["architecture"] is not None:
            limits = info["input_range"] and tuple(info["input_range"])
            provenance = Provenance(tuple(info["input_shape"]), limits, info["sigma"])
            model = registry.from_description(info["architecture"]).clone(provenance=provenance)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{manifest} is corrupt ({error!r}).") from error
    if model is None:
        raise ValueError(
            f"{path} holds the weights of a user-defined module. Pass that module: "
            "load_model(path, model=MyModule(...))."
        )
    return model, jax.device_put(params), info
