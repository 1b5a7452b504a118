"""Linen modules, their linearisation, and weight import."""

from smoothjax.models.lenet import LeNet
from smoothjax.models.mlp import MLP
from smoothjax.models.registry import build
from smoothjax.models.resnet import CifarResNet, ResNet50

__all__ = ["MLP", "CifarResNet", "LeNet", "ResNet50", "build"]
