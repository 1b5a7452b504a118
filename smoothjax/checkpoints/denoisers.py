"""Denoisers by name."""

import math
import os
from pathlib import Path
from typing import Any

from smoothjax import _imports, adapters, models
from smoothjax.adapters.denoised import Convolutional, Denoiser, Function
from smoothjax.checkpoints import folders, hub, pretrained


def load_denoiser(source: Any) -> Denoiser:
    """A denoiser, as a function `(noisy x, sigma) -> x` that `Smoothed` takes too.

    Args:
        source: "pretrained:photos", "pretrained:cifar10-denoiser", a folder that `train_denoiser`
            saved, a diffusion model as "hf:NAME", or your own function or its "module:name".
    """
    if isinstance(source, Denoiser):
        return source
    if not isinstance(source, str | os.PathLike):
        if not callable(source):
            raise TypeError(f"denoiser must be a name, a folder or a function; got {source!r}.")
        return Function(source)
    if hub.is_name(source):
        return hub.with_extra("hub_diffusion").Diffusion(source)
    is_shipped = pretrained.is_name(source)
    if _imports.is_name(source) and not is_shipped and not Path(source).exists():
        return load_denoiser(_imports.load(str(source)))
    model, params, info = folders.load_model(source)
    if not isinstance(model, models.Denoiser):
        raise ValueError(f"{source} is a {type(model).__name__}, not a denoiser.")
    name = str(source) if is_shipped else Path(source).resolve().name
    seen = adapters.adapt(model, params).training_data
    return Convolutional(model, params, info.get("sigma_range", (0, math.inf)), name, seen)
