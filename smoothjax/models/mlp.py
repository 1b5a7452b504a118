"""The fully connected network of the paper's MNIST experiments."""

import flax.linen as nn
import jax

from smoothjax import _checks
from smoothjax.models.base import Network, activate


class MLP(Network):
    """ReLU layers `Dense_0`, `Dense_1`, ... on the flattened input."""

    hidden: tuple[int, ...] = (32, 32, 32)
    num_classes: int = 10
    use_bias: bool = True

    def __post_init__(self) -> None:
        _checks.whole("The number of hidden layers", len(self.hidden), 0, _checks.MAX_DEPTH)
        for width in self.hidden:
            _checks.whole("Each hidden width", width)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, linear: bool = False) -> jax.Array:
        x = self.normalize(x).reshape(len(x), -1)
        for width in self.hidden:
            x = activate(nn.Dense(width, use_bias=self.use_bias)(x), linear)
        return nn.Dense(self.num_classes, use_bias=self.use_bias)(x)
