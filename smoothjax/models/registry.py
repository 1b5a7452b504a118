"""Architectures by name, and their description in a checkpoint."""

import dataclasses
import re
from typing import Any

import jax.numpy as jnp

from smoothjax.models.base import Network, Statistic
from smoothjax.models.convnet import ConvNet, ConvNet3
from smoothjax.models.lenet import LeNet
from smoothjax.models.mlp import MLP
from smoothjax.models.regressor import Regressor
from smoothjax.models.resnet import (
    CifarResNet,
    PaddedCifarResNet,
    PreActResNet18,
    ResNet18,
    ResNet50,
)
from smoothjax.models.strided import StridedNet
from smoothjax.models.unet import Denoiser, UNet

# The small architectures are sized for MNIST, and have no batch norm.
SMALL_CONVNETS: dict[str, type[Network]] = {
    "lenet": LeNet,
    "convnet": ConvNet,
    "convnet3": ConvNet3,
}
SMALL: dict[str, type[Network]] = {"mlp": MLP, **SMALL_CONVNETS}
IMAGENET: dict[str, type[Network]] = {"resnet18": ResNet18, "resnet50": ResNet50}
_NAMED = SMALL | IMAGENET | {"preact_resnet18": PreActResNet18, "unet": UNet, "denoiser": Denoiser}
# Families, whose names hold the values of some fields.
_PATTERNS: dict[str, type[Network]] = {
    r"cifar_resnet(?P<depth>\d{1,18})": CifarResNet,
    r"padded_cifar_resnet(?P<depth>\d{1,18})": PaddedCifarResNet,
    r"strided(?P<width>\d{1,18})x(?P<depth>\d{1,18})(?:s(?P<stride>\d))?": StridedNet,
}
_CLASSES = {cls.__name__: cls for cls in (*_NAMED.values(), *_PATTERNS.values(), Regressor)}

_CIFAR_MEAN, _IMAGENET_MEAN = (0.4914, 0.4822, 0.4465), (0.485, 0.456, 0.406)
NORMALIZATIONS: dict[str, tuple[Statistic, Statistic]] = {
    "none": (0.0, 1.0),
    "mnist": (0.1307, 0.3081),
    "fashion_mnist": (0.2860, 0.3530),
    "cifar10": (_CIFAR_MEAN, (0.2023, 0.1994, 0.2010)),
    "cifar10-mean": (_CIFAR_MEAN, 1.0),
    "imagenet": (_IMAGENET_MEAN, (0.229, 0.224, 0.225)),
    "imagenet-mean": (_IMAGENET_MEAN, 1.0),
}


def build(arch: str, num_classes: int, **fields: Any) -> Network:
    """Build an architecture by its name.

    The names are `mlp`, `lenet`, `convnet`, `convnet3`, `cifar_resnet<depth>`, `resnet18`,
    `resnet50`, `preact_resnet18`, `unet`, `denoiser` and `strided<width>x<depth>`, which may end
    in `s2` for a first stride of 2.
    """
    cls = _NAMED.get(arch)
    for pattern, family in _PATTERNS.items():
        if match := re.fullmatch(pattern, arch):
            cls = family
            fields |= {name: int(value) for name, value in match.groupdict().items() if value}
    if cls is None:
        raise ValueError(
            f"Unknown architecture {arch!r}. Use {', '.join(_NAMED)}, cifar_resnet<depth> or "
            "strided<width>x<depth>."
        )
    if unknown := set(fields) - {field.name for field in dataclasses.fields(cls)}:
        raise ValueError(f"{arch} has no option {', '.join(sorted(unknown))}.")
    fields["num_classes"] = num_classes
    return cls(**fields)


def describe(model: object) -> dict[str, Any] | None:
    """The architecture as JSON values, or None for a user's own module or subclass."""
    if not (isinstance(model, Network) and type(model) in _CLASSES.values()):
        return None
    skipped = ("parent", "name", "provenance")
    fields = {f.name: getattr(model, f.name) for f in dataclasses.fields(model)}
    if fields.get("dtype") is not None:
        fields["dtype"] = jnp.dtype(fields["dtype"]).name
    if "network" in fields and (inner := describe(fields.pop("network"))):
        fields["network"] = inner
    elif isinstance(model, Regressor):
        return None
    return {"class": type(model).__name__} | {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in fields.items()
        if name not in skipped
    }


def from_description(description: dict[str, Any]) -> Network:
    """The inverse of `describe`."""
    fields = dict(description)
    name = fields.pop("class")
    if name not in _CLASSES:
        raise ValueError(f"Unknown architecture {name!r}. Upgrade smoothjax.")
    if "network" in fields:
        fields["network"] = from_description(fields["network"])
    return _CLASSES[name](**fields)
