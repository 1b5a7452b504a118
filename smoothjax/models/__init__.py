"""Plain linen modules, which know nothing of the hardware, and PyTorch weights for them."""

from typing import TYPE_CHECKING, Any

from smoothjax.models.convnet import ConvNet, ConvNet3
from smoothjax.models.lenet import LeNet
from smoothjax.models.mlp import MLP
from smoothjax.models.registry import build
from smoothjax.models.resnet import CifarResNet, PreActResNet18, ResNet50

if TYPE_CHECKING:
    from smoothjax.checkpoints.importing import import_weights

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


def __getattr__(name: str) -> Any:
    if name != "import_weights":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from smoothjax.checkpoints.importing import import_weights  # It imports these modules.

    return import_weights
