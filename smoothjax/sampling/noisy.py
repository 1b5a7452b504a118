"""A model with its two noises, and the one place where (u, v) is drawn."""

import dataclasses
from typing import Any, NamedTuple

import jax

from smoothjax._types import Inputs, Key, Logits, Scales, Weights
from smoothjax.adapters import Classifier
from smoothjax.adapters.forward import Forward
from smoothjax.backend.cpu_rewrites import generated_once
from smoothjax.noise import Noise
from smoothjax.sampling.weight_noise import Flat, WeightNoise


class Operands(NamedTuple):
    """The arrays that define the smoothed classifier. New values need no new compilation."""

    weights: Weights
    scales: Scales
    state: Any
    sigma: jax.Array


class Prepared(NamedTuple):
    """`Operands`, laid out for drawing."""

    flat: Flat
    state: Any
    sigma: jax.Array


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class NoisyForward:
    """f(w + u, x + v), without the arrays. Compiled code is keyed on it."""

    forward: Forward
    weight_noise: WeightNoise
    input_noise: Noise

    def prepare(self, operands: Operands) -> Prepared:
        """What all draws share."""
        flat = self.weight_noise.flatten(operands.weights, operands.scales)
        return Prepared(flat, operands.state, operands.sigma)

    def draw(self, prepared: Prepared, key: Key, x: Inputs, copies: int = 1) -> tuple[Weights, Any]:
        """w + u, and `copies` draws of v, each of which broadcasts to a batch like `x`."""
        weight_key, input_key = jax.random.split(key)
        shape = (copies, 1, *x.shape[1:])
        v = generated_once(lambda: self.input_noise.draw(input_key, shape, x.dtype))
        return self.weight_noise.draw(weight_key, prepared.flat), prepared.sigma * v

    def logits(self, prepared: Prepared, key: Key, x: Inputs) -> Logits:
        """One vote's logits for each input. The inputs share the draw."""
        weights, v = self.draw(prepared, key, x)
        return self.forward(weights, prepared.state, x + v[0])


class NoisyModel(NamedTuple):
    """A classifier with its two noises, checked against one input shape."""

    classifier: Classifier
    function: NoisyForward
    operands: Operands
    input_shape: tuple[int, ...]

    @property
    def forward(self) -> Forward:
        """The classifier without noise."""
        return self.function.forward
