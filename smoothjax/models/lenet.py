"""The LeNet that the randomized-smoothing literature uses on MNIST."""

import flax.linen as nn
import jax

from smoothjax.models.base import Network, activate


class LeNet(Network):
    """Two unpadded 5x5 convolutions (20 and 50 channels), 500 hidden units, and the logits."""

    num_classes: int = 10

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, linear: bool = False) -> jax.Array:
        if x.ndim != 4 or min(x.shape[1:3]) < 16:
            raise ValueError(f"LeNet takes NHWC images of at least 16x16, got shape {x.shape}.")
        x = self.normalize(x)
        pool = nn.avg_pool if linear else nn.max_pool
        for name, channels in (("conv1", 20), ("conv2", 50)):
            x = nn.Conv(channels, (5, 5), padding="VALID", name=name)(x)
            x = activate(pool(x, (2, 2), (2, 2)), linear)
        # Channels first, the order in which PyTorch checkpoints flatten.
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
        x = activate(nn.Dense(500, name="fc1")(x), linear)
        return nn.Dense(self.num_classes, name="fc2")(x)
