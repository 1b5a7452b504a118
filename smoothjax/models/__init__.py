"""Linen modules, their linearisation, and weight import."""

from smoothjax.models.importing import import_weights
from smoothjax.models.lenet import LeNet
from smoothjax.models.mlp import MLP
from smoothjax.models.registry import build
from smoothjax.models.resnet import CifarResNet, PreActResNet18, ResNet50

__all__ = ["MLP", "CifarResNet", "LeNet", "PreActResNet18", "ResNet50", "build", "import_weights"]
