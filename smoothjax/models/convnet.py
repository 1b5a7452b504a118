"""A small convolutional network for noisy images of about MNIST's size."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from smoothjax import _checks
from smoothjax.models.base import Network, activate


class ConvNet(Network):
    """Three 3x3 convolutions of `width`, then twice `width`, channels, and 256 hidden units.

    Noise leaves little at the scale of one pixel, so each 2x2 patch becomes one position first.
    Max-pooling follows the first convolution and the last.
    """

    width: int = 32
    num_classes: int = 10

    def __post_init__(self) -> None:
        _checks.whole("width", self.width)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, linear: bool = False) -> jax.Array:
        if x.ndim != 4 or min(x.shape[1:3]) < 8:
            raise ValueError(f"ConvNet takes NHWC images of at least 8x8, got shape {x.shape}.")
        x = jnp.pad(self.normalize(x), ((0, 0), *((0, size % 2) for size in x.shape[1:3]), (0, 0)))
        count, rows, columns, _ = x.shape
        x = x.reshape(count, rows // 2, 2, columns // 2, -1).swapaxes(2, 3)
        x = x.reshape(*x.shape[:3], -1)
        pool, start = nn.avg_pool if linear else nn.max_pool, nn.initializers.he_normal()
        for index, channels in enumerate((self.width, 2 * self.width, 2 * self.width), 1):
            # An odd side gets one more row of padding, so that pooling drops nothing.
            padding = [(1, 1 + (size % 2 and index != 2)) for size in x.shape[1:3]]
            x = nn.Conv(channels, (3, 3), padding=padding, kernel_init=start, name=f"conv{index}")(
                x
            )
            x = activate(x if index == 2 else pool(x, (2, 2), (2, 2)), linear)
        x = activate(nn.Dense(256, kernel_init=start, name="fc1")(x.reshape(count, -1)), linear)
        return nn.Dense(self.num_classes, name="fc2")(x)
