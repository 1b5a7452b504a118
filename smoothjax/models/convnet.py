"""A small convolutional network for noisy images of about MNIST's size."""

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

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, linear: bool = False) -> jax.Array:
        if x.ndim != 4 or min(x.shape[1:3]) < 16:
            raise ValueError(f"ConvNet takes NHWC images of at least 16x16, got shape {x.shape}.")
        x = self.normalize(x)
        for name, channels, side, stride in (("conv1", 32, 7, 3), ("conv2", 64, 4, 2)):
            padding = [(0, (side - size) % stride) for size in x.shape[1:3]]  # Drop no pixel.
            x = activate(nn.Conv(channels, (side, side), stride, padding, name=name)(x), linear)
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)  # As PyTorch checkpoints flatten.
        x = activate(nn.Dense(256, name="fc1")(x), linear)
        return nn.Dense(self.num_classes, name="fc2")(x)
