"""Architectures by name, and their description in a checkpoint."""

import dataclasses
import re
from typing import Any

import jax.numpy as jnp

from smoothjax.models.base import Network, Statistic
from smoothjax.models.convnet import ConvNet, ConvNet3
from smoothjax.models.lenet import LeNet
from smoothjax.models.mlp import MLP
from smoothjax.models.resnet import CifarResNet, PreActResNet18, ResNet50

# The small architectures are sized for MNIST, and have no batch norm.
SMALL_CONVNETS: dict[str, type[Network]] = {
    "lenet": LeNet,
    "convnet": ConvNet,
    "convnet3": ConvNet3,
}
SMALL: dict[str, type[Network]] = {"mlp": MLP, **SMALL_CONVNETS}
_NAMED = SMALL | {"resnet50": ResNet50, "preact_resnet18": PreActResNet18}
_CLASSES: dict[str, type[Network]] = {cls.__name__: cls for cls in (*_NAMED.values(), CifarResNet)}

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

    The names are `mlp`, `lenet`, `convnet`, `convnet3`, `cifar_resnet<depth>`, `resnet50` and
    `preact_resnet18`.
    """
    if match := re.fullmatch(r"cifar_resnet(\d{1,18})", arch):
        cls: type[Network] = CifarResNet
        fields["depth"] = int(match[1])
    elif arch in _NAMED:
        cls = _NAMED[arch]
    else:
        raise ValueError(
            f"Unknown architecture {arch!r}. Use {', '.join(_NAMED)} or cifar_resnet<depth>."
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
    return _CLASSES[name](**fields)
