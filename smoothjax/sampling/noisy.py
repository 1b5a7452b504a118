"""A model with its two noises, and the one place where (u, v) is drawn."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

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
    sigma: jax.Array  # one number, or one for each value of an input
    table: Any = None  # the input noise's


class Prepared(NamedTuple):
    """`Operands`, laid out for drawing."""

    flat: Flat
    state: Any
    sigma: jax.Array
    table: Any


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class NoisyForward:
    """f(w + u, x + v), without the arrays. Compiled code is keyed on it."""

    forward: Forward
    weight_noise: WeightNoise
    input_noise: Noise = dataclasses.field(compare=False)
    _noise_id: int = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        # A user's noise may lack a hash, or have one that hides what its draws depend on.
        object.__setattr__(self, "_noise_id", id(self.input_noise))

    def prepare(self, operands: Operands) -> Prepared:
        """What all draws share."""
        flat = self.weight_noise.flatten(operands.weights, operands.scales)
        return Prepared(flat, operands.state, operands.sigma, operands.table)

    def draw(self, prepared: Prepared, key: Key, x: Inputs, copies: int = 1) -> tuple[Weights, Any]:
        """w + u, and `copies` draws of v, each of which broadcasts to a batch like `x`."""
        weight_key, input_key = jax.random.split(key)
        shape = (copies, 1, *x.shape[1:])
        v = generated_once(
            lambda: self.input_noise.sample(input_key, shape, prepared.sigma, prepared.table)
        )
        return self.weight_noise.draw(weight_key, prepared.flat), v

    def under(self, v: Any, table: Any, x: Inputs, model: Callable[[Inputs], Logits]) -> Logits:
        """The logits of `model` on the inputs with the noise v. They are NaN if v is void."""
        logits, voids = model(self.input_noise.perturb(x, v, table)), self.input_noise.voids(v)
        return logits if voids is None else jnp.where(voids.any(), jnp.nan, logits)

    def logits(self, prepared: Prepared, key: Key, x: Inputs) -> Logits:
        """One vote's logits for each input. The inputs share the draw."""
        weights, v = self.draw(prepared, key, x)
        return self.under(
            v[0], prepared.table, x, lambda x: self.forward(weights, prepared.state, x)
        )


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
