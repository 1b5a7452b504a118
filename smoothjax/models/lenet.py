"""The LeNet that the randomized-smoothing literature uses on MNIST."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from smoothjax.models.base import Network, activate
from smoothjax.models.convolutions import as_matrix_product


class LeNet(Network):
    """Two unpadded 5x5 convolutions (20 and 50 channels), 500 hidden units, and the logits."""

    num_classes: int = 10

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, linear: bool = False) -> jax.Array:
        if x.ndim != 4 or min(x.shape[1:3]) < 16:
            raise ValueError(f"LeNet takes NHWC images of at least 16x16, got shape {x.shape}.")
        x = self.normalize(x)
        banded = jax.default_backend() == "cpu" and len(x) >= 8 and x.shape[2] <= 32
        convolve = as_matrix_product if banded else None
        for name, channels in (("conv1", 20), ("conv2", 50)):
            x = nn.Conv(
                channels, (5, 5), padding="VALID", conv_general_dilated=convolve, name=name
            )(x)
            x = activate(_halve(x, linear), linear)
        # Channels first, the order in which PyTorch checkpoints flatten.
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
        x = activate(nn.Dense(500, name="fc1")(x), linear)
        return nn.Dense(self.num_classes, name="fc2")(x)


def _halve(x: jax.Array, linear: bool) -> jax.Array:
    """2x2 pooling by slices, whose gradient is far cheaper than that of a windowed maximum."""
    height, width = x.shape[1] // 2 * 2, x.shape[2] // 2 * 2
    a, b, c, d = (x[:, i:height:2, j:width:2] for i in (0, 1) for j in (0, 1))
    return (a + b + c + d) / 4 if linear else jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))
