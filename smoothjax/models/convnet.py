"""Small convolutional networks for noisy images of about MNIST's size."""

from typing import ClassVar

import flax.linen as nn
import jax

from smoothjax.models.base import Network, activate


class ConvNet(Network):
    """Two strided convolutions, 256 hidden units, and the logits.

    The first is 7x7 at stride 3 with 32 channels, and the second 4x4 at stride 2 with 64. Noise
    leaves little at the scale of one pixel, so the strides lose little. A 28x28 image takes a
    quarter of LeNet's arithmetic.
    """

    num_classes: int = 10
    # The channels, side and stride of each convolution, and the least side of an image.
    _LAYERS: ClassVar[tuple[tuple[int, int, int], ...]] = ((32, 7, 3), (64, 4, 2))
    _SMALLEST: ClassVar[int] = 16

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, linear: bool = False) -> jax.Array:
        if x.ndim != 4 or min(x.shape[1:3]) < self._SMALLEST:
            raise ValueError(
                f"{type(self).__name__} takes NHWC images of at least "
                f"{self._SMALLEST}x{self._SMALLEST}, got shape {x.shape}."
            )
        x = self.normalize(x)
        for number, (channels, side, stride) in enumerate(self._LAYERS, 1):
            padding = [(0, (side - size) % stride) for size in x.shape[1:3]]  # Drop no pixel.
            layer = nn.Conv(channels, (side, side), stride, padding, name=f"conv{number}")
            x = activate(layer(x), linear)
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)  # As PyTorch checkpoints flatten.
        x = activate(nn.Dense(256, name="fc1")(x), linear)
        return nn.Dense(self.num_classes, name="fc2")(x)


class ConvNet3(ConvNet):
    """Three convolutions, 256 hidden units, and the logits.

    They are 6x6 at stride 2 with 32 channels, 4x4 at stride 2 with 64, and 3x3 with 96. A 28x28
    image takes three quarters of LeNet's arithmetic.
    """

    _LAYERS: ClassVar[tuple[tuple[int, int, int], ...]] = ((32, 6, 2), (64, 4, 2), (96, 3, 1))
    _SMALLEST: ClassVar[int] = 17
