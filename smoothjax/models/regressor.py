"""Any of the networks as a model of numbers instead of classes."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from smoothjax.models.base import Network, Statistic


class Regressor(Network):
    """A network whose outputs are standard deviations from the targets' mean.

    It returns the targets in their own units: (batch,) for one, and (batch, targets) for several.
    The `network` has as many "classes" as there are targets, and normalises the inputs.
    """

    network: Network
    target_mean: Statistic = 0.0
    target_std: Statistic = 1.0

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, linear: bool = False) -> jax.Array:
        outputs = self.network(x, train, linear)
        mean, std = (
            jnp.array(v, outputs.dtype, ndmin=2) for v in (self.target_mean, self.target_std)
        )
        values = mean + std * outputs
        return values[:, 0] if values.shape[1:] == (1,) else values
