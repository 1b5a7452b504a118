from .convnet import ConvNet as ConvNet
from .convnet import ConvNet3 as ConvNet3
from .imported import import_weights as import_weights
from .lenet import LeNet as LeNet
from .mlp import MLP as MLP
from .registry import build as build
from .resnet import CifarResNet as CifarResNet
from .resnet import PreActResNet18 as PreActResNet18
from .resnet import ResNet50 as ResNet50

__all__ = [
    "MLP",
    "CifarResNet",
    "ConvNet",
    "ConvNet3",
    "LeNet",
    "PreActResNet18",
    "ResNet50",
    "build",
    "import_weights",
]
