"""Train classifiers and certify their L2 robustness under noise on weights and inputs.

Names are imported on first use, so `import smoothjax` alone loads no JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from smoothjax import bounds, data, devices, models, results, training
    from smoothjax._checks import SmoothjaxWarning
    from smoothjax.smoothing.certify import Certificate, certify, predict, sample_votes
    from smoothjax.smoothing.confidence import lower_bound
    from smoothjax.smoothing.decisions import ABSTAIN
    from smoothjax.smoothing.noise import relative_sigma
    from smoothjax.smoothing.radius import gaussian_radius, kl_radius
    from smoothjax.smoothing.sequential import Decision, certify_at
    from smoothjax.smoothing.sharpness import sharpness_sigma
    from smoothjax.studies.certification import certify_dataset
    from smoothjax.training.checkpoints import load_model, save_model
    from smoothjax.training.loop import train
    from smoothjax.training.regularizers import correlation_penalty
    from smoothjax.training.robustness import attack, attack_radius

_SUBPACKAGES = ("bounds", "data", "devices", "models", "results", "training")
_HOMES = {
    "_checks": ("SmoothjaxWarning",),
    "smoothing.certify": ("Certificate", "certify", "predict", "sample_votes"),
    "smoothing.confidence": ("lower_bound",),
    "smoothing.decisions": ("ABSTAIN",),
    "smoothing.noise": ("relative_sigma",),
    "smoothing.radius": ("gaussian_radius", "kl_radius"),
    "smoothing.sequential": ("Decision", "certify_at"),
    "smoothing.sharpness": ("sharpness_sigma",),
    "studies.certification": ("certify_dataset",),
    "training.checkpoints": ("load_model", "save_model"),
    "training.loop": ("train",),
    "training.regularizers": ("correlation_penalty",),
    "training.robustness": ("attack", "attack_radius"),
}

__all__ = [
    "ABSTAIN", "Certificate", "Decision", "SmoothjaxWarning", "attack", "attack_radius", "bounds",
    "certify", "certify_at", "certify_dataset", "correlation_penalty", "data", "devices",
    "gaussian_radius", "kl_radius", "load_model", "lower_bound", "models", "predict",
    "relative_sigma", "results", "sample_votes", "save_model", "sharpness_sigma", "train",
    "training",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"smoothjax.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"smoothjax.{home}"), name)
    raise AttributeError(f"module 'smoothjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
