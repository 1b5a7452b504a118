"""Networks that spend their arithmetic on coarse features, since noise leaves few fine ones."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from smoothjax import _checks
from smoothjax.models.base import Network, activate, pack_pixels, require_images

# The logits start near 0, so that the first steps need not undo random answers.
_SMALL_WEIGHTS = nn.initializers.variance_scaling(0.15, "fan_in", "normal")


class StridedNet(Network):
    """Strided convolutions, each followed by `depth` residual ones, with batch norm and SiLU.

    The first has a side of twice its `stride`. Each later one halves the side of the image and
    doubles the channels, which reach `width` at a quarter of the side and end at an eighth. Then
    come 2x2 average-pooling, 4 `width` hidden units and the logits.
    """

    num_classes: int = 10
    width: int = 64
    depth: int = 1
    stride: int = 4

    def __post_init__(self) -> None:
        _checks.whole("width", self.width, 2, 4096)
        _checks.whole("depth", self.depth, 0, 100)
        if self.stride not in (2, 4):
            raise ValueError(f"stride must be 2 or 4, got {self.stride}.")
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, linear: bool = False) -> jax.Array:
        def conv(name: str, x: jax.Array, channels: int, side: int, step: int = 1) -> jax.Array:
            padding = (side - 1) // 2
            x = nn.Conv(channels, (side, side), step, padding, use_bias=False, name=name)(x)
            norm = nn.BatchNorm(not train, momentum=0.9, use_scale=False, name=f"{name}_norm")
            return activate(norm(x), linear, nn.silu)

        x, stride = self.normalize(require_images(self, x)), self.stride
        while stride <= 8:
            channels, name = self.width * stride // 4, f"stride{stride}"
            if stride == self.stride:
                # Packing pixels leaves a convolution at stride 1, whose gradient is faster.
                padding = [(stride // 2, stride // 2 + -size % stride) for size in x.shape[1:3]]
                x = pack_pixels(jnp.pad(x, ((0, 0), *padding, (0, 0))), stride)
                x = conv(name, x, channels, 2)
            else:
                x = conv(name, x, channels, 3, step=2)
            for index in range(1, self.depth + 1):
                x += conv(f"{name}_conv{index}", x, channels, 3)
            stride *= 2
        x = jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)))
        x = x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1).mean((2, 4))
        x = activate(nn.Dense(4 * self.width, name="fc1")(x.reshape(len(x), -1)), linear, nn.silu)
        return nn.Dense(self.num_classes, kernel_init=_SMALL_WEIGHTS, name="fc2")(x)
