"""Residual networks. Layers carry PyTorch's names and padding, so that weights import exactly."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from smoothjax import _checks
from smoothjax.models.base import Network, activate, require_images


class _Layers(NamedTuple):
    """Builds layers in one mode and compute type."""

    train: bool
    linear: bool
    dtype: Any

    def conv(self, name: str, x: jax.Array, channels: int, size: int, stride: int = 1) -> jax.Array:
        # Explicit padding: "SAME" pads one side only at stride 2.
        return nn.Conv(
            channels,
            (size, size),
            stride,
            padding=size // 2,
            use_bias=False,
            dtype=self.dtype,
            kernel_init=nn.initializers.variance_scaling(2.0, "fan_out", "normal"),
            name=name,
        )(x)

    def norm(self, name: str, x: jax.Array) -> jax.Array:
        return nn.BatchNorm(
            not self.train, momentum=0.9, epsilon=1e-5, dtype=self.dtype, name=name
        )(x)

    def relu(self, x: jax.Array) -> jax.Array:
        return activate(x, self.linear)

    def head(self, x: jax.Array, num_classes: int) -> jax.Array:
        # Logits stay in float32, where ties between classes are rare.
        wide = jnp.promote_types(x.dtype, jnp.float32)
        return nn.Dense(num_classes, name="fc")(x.astype(wide).mean((1, 2)))


class _Block(nn.Module):
    """Convolutions given as (channels, size, stride), and a shortcut around them."""

    layers: _Layers
    convs: tuple[tuple[int, int, int], ...]
    projects: bool = True

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        make, y = self.layers, x
        for index, conv in enumerate(self.convs, 1):
            y = make.conv(f"conv{index}", y if index == 1 else make.relu(y), *conv)
            y = make.norm(f"bn{index}", y)
        stride = max(stride for _, _, stride in self.convs)
        added = y.shape[-1] - x.shape[-1]
        if (stride > 1 or added) and self.projects:
            x = make.norm("downsample_1", make.conv("downsample_0", x, y.shape[-1], 1, stride))
        elif stride > 1 or added:
            x = jnp.pad(
                x[:, ::stride, ::stride], ((0, 0), (0, 0), (0, 0), (added // 2, added // 2))
            )
        return make.relu(x + y)


class CifarResNet(Network):
    """He et al.'s CIFAR-10 network with `depth` = 6k + 2 layers and projection shortcuts.

    `dtype="bfloat16"` computes convolutions in that type. Weights and noise stay in float32.
    """

    depth: int = 110
    num_classes: int = 10
    dtype: Any = None
    _PROJECTS: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _checks.whole("depth", self.depth, maximum=_checks.MAX_DEPTH)
        if self.depth < 8 or self.depth % 6 != 2:
            raise ValueError(f"depth must be 6k + 2 (8, 14, 20, ..., 110), got {self.depth}.")
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, linear: bool = False) -> jax.Array:
        make = _Layers(train, linear, self.dtype)
        x = make.relu(
            make.norm("bn1", make.conv("conv1", self.normalize(require_images(self, x)), 16, 3))
        )
        for stage, width in enumerate((16, 32, 64), 1):
            for block in range(self.depth // 6):
                stride = 2 if stage > 1 and block == 0 else 1
                convs = ((width, 3, stride), (width, 3, 1))
                x = _Block(make, convs, self._PROJECTS, name=f"layer{stage}_{block}")(x)
        return make.head(x, self.num_classes)


class PaddedCifarResNet(CifarResNet):
    """`CifarResNet` with He et al.'s shortcuts that have no parameters.

    They take every second pixel, and add channels of zeros equally on both sides.
    """

    _PROJECTS: ClassVar[bool] = False


class ResNet50(Network):
    """The ImageNet ResNet-50 of torchvision and timm (stride on the 3x3 convolution)."""

    num_classes: int = 1000
    dtype: Any = None
    _BLOCKS: ClassVar[tuple[int, ...]] = (3, 4, 6, 3)

    @staticmethod
    def _convs(width: int, stride: int) -> tuple[tuple[int, int, int], ...]:
        return (width, 1, 1), (width, 3, stride), (4 * width, 1, 1)

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, linear: bool = False) -> jax.Array:
        make = _Layers(train, linear, self.dtype)
        x = make.relu(
            make.norm("bn1", make.conv("conv1", self.normalize(require_images(self, x)), 64, 7, 2))
        )
        x = (nn.avg_pool if linear else nn.max_pool)(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, blocks in enumerate(self._BLOCKS, 1):
            for block in range(blocks):
                stride = 2 if stage > 1 and block == 0 else 1
                convs = self._convs(32 << stage, stride)
                x = _Block(make, convs, name=f"layer{stage}_{block}")(x)
        return make.head(x, self.num_classes)


class ResNet18(ResNet50):
    """The ImageNet ResNet-18 of torchvision and timm."""

    _BLOCKS: ClassVar[tuple[int, ...]] = (2, 2, 2, 2)

    @staticmethod
    def _convs(width: int, stride: int) -> tuple[tuple[int, int, int], ...]:
        return (width, 3, stride), (width, 3, 1)


class _PreActBlock(nn.Module):
    layers: _Layers
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        make = self.layers
        y = make.relu(make.norm("bn1", x))
        if self.stride > 1 or x.shape[-1] != self.width:
            x = make.conv("shortcut_0", y, self.width, 1, self.stride)
        y = make.conv("conv1", y, self.width, 3, self.stride)
        return x + make.conv("conv2", make.relu(make.norm("bn2", y)), self.width, 3)


class PreActResNet18(Network):
    """The pre-activation ResNet-18 for 32x32 images that adversarial training usually reports."""

    num_classes: int = 10
    dtype: Any = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, linear: bool = False) -> jax.Array:
        make = _Layers(train, linear, self.dtype)
        x = make.conv("conv1", self.normalize(require_images(self, x)), 64, 3)
        for stage, width in enumerate((64, 128, 256, 512), 1):
            x = _PreActBlock(make, width, 2 if stage > 1 else 1, name=f"layer{stage}_0")(x)
            x = _PreActBlock(make, width, 1, name=f"layer{stage}_1")(x)
        return make.head(make.relu(make.norm("bn", x)), self.num_classes)
