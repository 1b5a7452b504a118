"""Plain linen modules, which know nothing of the hardware, and PyTorch weights for them."""

from typing import TYPE_CHECKING, Any

from smoothjax.models.convnet import ConvNet, ConvNet3
from smoothjax.models.lenet import LeNet
from smoothjax.models.mlp import MLP
from smoothjax.models.registry import build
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

if TYPE_CHECKING:
    from smoothjax.checkpoints.importing import import_weights

__all__ = [
    "MLP",
    "CifarResNet",
    "ConvNet",
    "ConvNet3",
    "Denoiser",
    "LeNet",
    "PaddedCifarResNet",
    "PreActResNet18",
    "Regressor",
    "ResNet18",
    "ResNet50",
    "StridedNet",
    "UNet",
    "build",
    "import_weights",
]


def __getattr__(name: str) -> Any:
    if name != "import_weights":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from smoothjax.checkpoints.importing import import_weights  # It imports these modules.

    return import_weights
