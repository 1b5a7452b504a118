"""The model as an objective sees it during one training step."""

import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp

from smoothjax import adapters
from smoothjax._types import (
    Inputs,
    Key,
    Keys,
    Model,
    Variables,
)
from smoothjax.adapters.classifier import Pass
from smoothjax.adapters.layers import Layer
from smoothjax.backend import policy
from smoothjax.backend.cpu_rewrites import generated_once
from smoothjax.noise import GAUSSIAN, Noise
from smoothjax.sampling.weight_noise import WeightNoise, safe_sqrt
from smoothjax.training.start import Start

# Training derives every key with fold_in. These tags keep the uses of an example's key apart.
_DROPOUT, _INPUT_NOISE, ATTACK_START, MIXING, _UNIT_NOISE, _COPIES = 100, 101, 102, 103, 200, 1000


def fork(keys: Keys, tag: Any) -> jax.Array:
    """New keys, one for each of `keys`, that are independent for different tags."""
    return jax.vmap(jax.random.fold_in, (0, None))(keys, tag)


def copies(keys: Keys, x: Inputs, count: int) -> tuple[jax.Array, jax.Array]:
    """The batch `count` times over, with fresh keys. Copy c of row i is row c * len(x) + i."""
    forks = jax.vmap(fork, (None, 0))(keys, _COPIES + jnp.arange(count))
    return forks.reshape(-1), repeat(x, count)


def repeat(x: Inputs, count: int) -> jax.Array:
    """The batch `count` times over. XLA would not vectorise noise added to a concatenation."""
    return jnp.broadcast_to(x, (count, *x.shape)).reshape(-1, *x.shape[1:])


def normals(keys: Keys, shape: tuple[int, ...]) -> jax.Array:
    """Standard normals of this shape for each key."""
    return jax.vmap(lambda key: jax.random.normal(key, shape, jnp.float32))(keys)


@dataclasses.dataclass(frozen=True)
class Net:
    """A model with its current weights and noise levels.

    Each row of a batch has its own key, so a step does not depend on how devices share it.
    With a `feature_scale`, inputs are in units of that scale, so that noise and attacks are the
    same in every direction. Fixed features get neither.

    Attributes:
        sigma: The input noise.
        scales: The weight noise, a tree like `variables["params"]` with None for none.
        key: The key for what the whole step shares: one weight draw.
        ramp: Rises from 0 to 1 during the recipe's warm-up.
        start: What the loop knows about the model.
        targets: A teacher's vote rates for the batch, if the objective has `learns_from`.
        is_late: False while a recipe's focus on the easier examples has yet to begin.
    """

    model: Model
    variables: Variables
    sigma: float
    scales: Any
    key: Key
    ramp: jax.Array
    start: Start | None = None
    targets: jax.Array | None = None
    input_noise: Noise = GAUSSIAN
    is_late: bool = True

    @property
    def target_scale(self) -> Any:
        """The standard deviation of each of the floats to predict."""
        return self.start.target_scale if self.start else 1

    @property
    def input_range(self) -> tuple[float, float] | None:
        """The range of valid inputs, if the data has one."""
        return self.start.split.input_range if self.start and self._scale is None else None

    @property
    def _scale(self) -> Any:
        return self.start.feature_scale if self.start else None

    def in_own_units(self, x: Inputs) -> Inputs:
        """A batch of the data, as this network takes it."""
        return (
            x
            if self._scale is None
            else x / jnp.where(self._scale > 0, self._scale, 1).astype(x.dtype)
        )

    @property
    def loops_are_fast(self) -> bool:
        """Whether an attack on this network may run as a compiled loop."""
        return self.start is None or policy.current().loops_are_fast(self.start.workload)

    def noise(self, keys: Keys, x: Inputs) -> jax.Array:
        """Input noise for the rows of `x`. The same keys give the same noise."""
        if self.sigma == 0:
            return jnp.zeros_like(x)
        # Drawn flat, because XLA vectorises along the last axis, which is short in an image.
        each = jax.vmap(lambda key: self.input_noise.draw(key, (x.size // len(x),), jnp.float32))
        drawn = generated_once(lambda: each(fork(keys, _INPUT_NOISE))).reshape(x.shape)
        drawn = drawn if self._scale is None else jnp.where(self._scale > 0, drawn, 0)
        return self.sigma * drawn

    def frozen(self) -> "Net":
        """This network without gradients to its weights, for an attack."""
        variables, scales = jax.lax.stop_gradient((self.variables, self.scales))
        return dataclasses.replace(self, variables=variables, scales=scales)

    def __call__(self, keys: Keys, x: Inputs, train: bool = True) -> Pass:
        """A forward pass under weight noise. `train=False` uses the running batch statistics."""
        classifier = (
            self.start.classifier if self.start else adapters.adapt(self.model, self.variables)
        )
        if self._scale is not None:
            x = jnp.where(
                self._scale > 0, x * self._scale.astype(x.dtype), jax.lax.stop_gradient(x)
            )
        per_unit = classifier.mlp is not None and _by_output_unit(self.scales)
        layers = itertools.count(_UNIT_NOISE + 1)

        def add_noise(layer: Layer, output: jax.Array) -> jax.Array:
            scales = self.scales[layer.path[0]]
            return output + _unit_noise(fork(keys, next(layers)), layer.rows(), output, scales)

        def run(variables: Variables, x: Inputs, key: Key) -> Pass:
            return classifier.training_pass(
                variables, x, key, train, add_noise if per_unit else None
            )

        tuned = policy.current().tuned(run, self.start.workload, True) if self.start else run
        variables = self.variables if per_unit else self.variables | {"params": self._draw()}
        result = tuned(variables, x, jax.random.fold_in(keys[0], _DROPOUT))
        return result._replace(logits=result.logits.astype(jnp.float32))

    def flat_scales(self) -> list[Any]:
        """The weight noise of each leaf of `variables["params"]`, or None."""
        structure: Any = jax.tree.structure(self.variables["params"])
        return structure.flatten_up_to(self.scales)

    def _draw(self) -> Any:
        weights, structure = jax.tree.flatten(self.variables["params"])
        scales = self.flat_scales()
        noise = WeightNoise.of(weights, scales)
        if not noise.size:
            return self.variables["params"]
        return jax.tree.unflatten(structure, noise.draw(self.key, noise.flatten(weights, scales)))


def _by_output_unit(scales: Any) -> bool:
    return all(scale.ndim < 2 or len(scale) == 1 for scale in jax.tree.leaves(scales))


def _unit_noise(keys: Keys, h: jax.Array, output: jax.Array, scales: Any) -> jax.Array:
    """What a fresh weight draw for every row adds to a dense layer's output, in distribution."""
    kernel, bias = scales["kernel"], scales.get("bias")
    if kernel is None and bias is None:
        return jnp.zeros_like(output)
    variance = jnp.zeros((1, 1)) if bias is None else jnp.square(bias).reshape(1, -1)
    if kernel is not None:
        variance += jnp.square(kernel).reshape(1, -1) * jnp.square(h).sum(1, keepdims=True)
    return safe_sqrt(variance) * jax.lax.optimization_barrier(normals(keys, output.shape[1:]))
