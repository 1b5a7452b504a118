"""The model as an objective sees it during one training step."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from smoothjax.models import MLP
from smoothjax.models.linear import mode
from smoothjax.smoothing.noise import WeightNoise, safe_sqrt

# Training derives every key with fold_in. These tags keep the uses of an example's key apart.
_DROPOUT, _INPUT_NOISE, ATTACK_START, _UNIT_NOISE, _COPIES = 100, 101, 102, 200, 1000


def fork(keys: jax.Array, tag: Any) -> jax.Array:
    """New keys, one for each of `keys`, that are independent for different tags."""
    return jax.vmap(jax.random.fold_in, (0, None))(keys, tag)


def copies(keys: jax.Array, x: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """The batch `count` times over, with fresh keys. Copy c of row i is row c * len(x) + i."""
    forks = jax.vmap(fork, (None, 0))(keys, _COPIES + jnp.arange(count))
    return forks.reshape(-1), repeat(x, count)


def repeat(x: jax.Array, count: int) -> jax.Array:
    """The batch `count` times over. XLA would not vectorise noise added to a concatenation."""
    return jnp.broadcast_to(x, (count, *x.shape)).reshape(-1, *x.shape[1:])


def normals(keys: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Standard normals of this shape for each key."""
    return jax.vmap(lambda key: jax.random.normal(key, shape, jnp.float32))(keys)


class Pass(NamedTuple):
    """The result of one forward pass.

    Attributes:
        features: The input of each dense layer, in the order of the calls.
        state: The collections other than "params", with updated batch statistics.
    """

    logits: jax.Array
    features: tuple[jax.Array, ...]
    state: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Net:
    """A model with its current weights and noise levels.

    Each row of a batch has its own key, so a step does not depend on how devices share it.

    Attributes:
        sigma: The input noise.
        scales: The weight noise, a tree like `variables["params"]` with None for none.
        key: The key for what the whole step shares: one weight draw.
        ramp: Rises from 0 to 1 during the recipe's warm-up.
    """

    model: nn.Module
    variables: dict[str, Any]
    sigma: float
    scales: Any
    key: jax.Array
    ramp: jax.Array

    def noise(self, keys: jax.Array, x: jax.Array) -> jax.Array:
        """Input noise for the rows of `x`. The same keys give the same noise."""
        if self.sigma == 0:
            return jnp.zeros_like(x)
        drawn = normals(fork(keys, _INPUT_NOISE), x.shape[1:])
        return self.sigma * jax.lax.optimization_barrier(drawn)

    def frozen(self) -> "Net":
        """This network without gradients to its weights, for an attack."""
        variables, scales = jax.lax.stop_gradient((self.variables, self.scales))
        return dataclasses.replace(self, variables=variables, scales=scales)

    def __call__(self, keys: jax.Array, x: jax.Array, train: bool = True) -> Pass:
        """A forward pass under weight noise. `train=False` uses the running batch statistics."""
        per_unit = type(self.model) is MLP and _by_output_unit(self.scales)
        features: list[jax.Array] = []

        def around_dense(call: Any, args: Any, kwargs: Any, context: Any) -> jax.Array:
            output = call(*args, **kwargs)
            if isinstance(context.module, nn.Dense) and context.method_name == "__call__" and args:
                features.append(args[0])
                if per_unit:
                    layer_keys = fork(keys, _UNIT_NOISE + len(features))
                    output += _unit_noise(
                        layer_keys, args[0], output, self.scales[context.module.name]
                    )
            return output

        variables = self.variables if per_unit else self.variables | {"params": self._draw()}
        collections = [name for name in variables if name != "params"]
        with nn.intercept_methods(around_dense):
            logits, state = self.model.apply(
                variables,
                x,
                mutable=collections,
                rngs={"dropout": jax.random.fold_in(keys[0], _DROPOUT)},
                **mode(self.model, train),
            )
        return Pass(logits.astype(jnp.float32), tuple(features), dict(state))

    def flat_scales(self) -> list[Any]:
        """The weight noise of each leaf of `variables["params"]`, or None."""
        return jax.tree.leaves(self.scales, is_leaf=lambda scale: scale is None)

    def _draw(self) -> Any:
        weights, structure = jax.tree.flatten(self.variables["params"])
        scales = self.flat_scales()
        noise = WeightNoise.of(weights, scales)
        if not noise.size:
            return self.variables["params"]
        return jax.tree.unflatten(structure, noise.draw(self.key, noise.flatten(weights, scales)))


def _by_output_unit(scales: Any) -> bool:
    return all(scale.ndim < 2 or len(scale) == 1 for scale in jax.tree.leaves(scales))


def _unit_noise(keys: jax.Array, h: jax.Array, output: jax.Array, scales: Any) -> jax.Array:
    """What a fresh weight draw for every row adds to a dense layer's output, in distribution."""
    kernel, bias = scales["kernel"], scales.get("bias")
    if kernel is None and bias is None:
        return jnp.zeros_like(output)
    variance = jnp.zeros((1, 1)) if bias is None else jnp.square(bias).reshape(1, -1)
    if kernel is not None:
        variance += jnp.square(kernel).reshape(1, -1) * jnp.square(h).sum(1, keepdims=True)
    return safe_sqrt(variance) * jax.lax.optimization_barrier(normals(keys, output.shape[1:]))
