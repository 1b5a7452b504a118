"""Models that never saw noise, and their data. Files come from $SMOOTHJAX_DATA_DIR."""

import functools
import os
from pathlib import Path
from typing import Any

import smoothjax as sj
from smoothjax.training import defaults

DATA = Path(os.environ.get("SMOOTHJAX_DATA_DIR", "."))
RESNET50, VIT = "hf:microsoft/resnet-50", "hf:google/vit-base-patch16-224"


@functools.cache
def resnet56() -> tuple[Any, Any]:
    """Yerlan Idelbayev's ResNet-56 for CIFAR-10."""
    weights = DATA / "weights/cifar10_resnet56.safetensors"
    return sj.models.import_weights(weights, "cifar_resnet56", "imagenet")


def imagenet_sample(info: dict[str, Any]) -> sj.data.Split:
    """The 125 validation images, as the model with this `info` takes them."""
    return sj.data.load_dataset(DATA / "imagenet_sample", "test", sj.data.Expected.of(info))


def adapted_resnet50(folder: Path, sigma: float) -> tuple[Any, Any, dict[str, Any]]:
    """ResNet-50 with its batch norm refitted on 256 photos behind our denoiser."""
    if not (folder / "model.json").exists():
        model, params, info = sj.load_model(RESNET50)
        photos = sj.data.load_dataset(DATA / "photos", "train", sj.data.Expected.of(info))
        key, name = defaults.key_for("adapt", 0), "pretrained:photos"
        pair = sj.adapt_to_noise(
            key, model, params, photos.subset(photos.evenly_spaced(256)), sigma, name
        )
        sj.save_model(
            folder, *pair, input_shape=photos.input_shape, sigma=sigma, extra={"denoiser": name}
        )
    return sj.load_model(folder)
