"""The sampler for `MLP`: it draws pre-activations and never builds the noisy weights.

Given a layer's input h, kernel noise s_W and bias noise s_b, each pre-activation is

    hW + b + sqrt(s_W^2 |h|^2 + s_b^2) z,    z standard normal,

independently for each unit. The first layer needs only (x + v)W and |x + v|^2 of its noisy
input. With W = QR, Q of shape (d, k), p = Q'x and rho = |x - Qp|, the noise v splits into
sigma g inside the span of Q, sigma xi along x - Qp, and a remainder of squared length sigma^2 c:

    (x + v)W = xW + sigma gR,    |x + v|^2 = |p + sigma g|^2 + (rho + sigma xi)^2 + sigma^2 c,

with g ~ N(0, I_k), xi ~ N(0, 1) and c ~ chi^2(d - k - 1). A vote of the paper's network then
takes 140 random numbers instead of 28,346, and inputs share them as in `Shared`.

Arrays are laid out (units, draws), so that norms and maxima run across SIMD lanes.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _trees
from smoothjax._types import Counts, Inputs, Keys, Scales
from smoothjax.backend.policy import Layout, Policy, Workload
from smoothjax.models import MLP
from smoothjax.sampling.base import Sampler, Step
from smoothjax.sampling.noisy import NoisyModel, Operands

# A product that meets x before its noise must not round it, whatever precision the user allows:
# two inputs would then be further apart for the model than they are.
_exact = functools.partial(jnp.matmul, precision="highest")


class Layer(NamedTuple):
    """One layer. Vectors are columns; a noise level has one row, or one per unit."""

    kernel: jax.Array  # (units, inputs)
    bias: jax.Array
    kernel_scale: jax.Array | None
    bias_scale: jax.Array | None

    @property
    def normals(self) -> int:
        """How many normals a vote spends on this layer."""
        return 0 if self.kernel_scale is None and self.bias_scale is None else len(self.kernel)

    def add_noise(self, mean: jax.Array, squared_input: jax.Array, z: jax.Array) -> jax.Array:
        """The pre-activations, given their mean and |h|^2 for each draw."""
        if self.kernel_scale is None:
            return mean if self.bias_scale is None else mean + self.bias_scale * z
        if self.bias_scale is None:  # One root a draw, even where the level varies by unit.
            return mean + self.kernel_scale * jnp.sqrt(squared_input)[None] * z
        return mean + jnp.sqrt(self.kernel_scale**2 * squared_input[None] + self.bias_scale**2) * z


class Prepared(NamedTuple):
    layers: list[Layer]
    sigma: jax.Array  # in normalised units
    basis: jax.Array | None  # Q, or None where v is drawn directly
    mixing: jax.Array  # maps the drawn input normals to the first layer's units


def _gather_layers(
    model: MLP, paths: Sequence[_trees.Path], weights: Sequence[jax.Array], scales: Scales
) -> list[Layer]:
    """The model's layers in order."""
    leaves = {path[1:3]: pair for path, *pair in zip(paths, weights, scales, strict=True)}
    layers = []
    for index in range(len(model.hidden) + 1):
        kernel, kernel_scale = leaves[f"Dense_{index}", "kernel"]
        no_bias = jnp.zeros(kernel.shape[1], kernel.dtype), None
        bias, bias_scale = leaves[f"Dense_{index}", "bias"] if model.use_bias else no_bias
        columns = [None if s is None else s.reshape(-1, 1) for s in (kernel_scale, bias_scale)]
        layers.append(Layer(kernel.T, bias[:, None], *columns))
    return layers


@dataclasses.dataclass(frozen=True)
class Dense(Sampler):
    """Votes of an `MLP` with the distribution of the reference."""

    model: MLP
    paths: tuple[_trees.Path, ...]
    work: Workload
    policy: Policy

    threads = 16

    @classmethod
    def obstacle(cls, model: NoisyModel) -> str | None:
        classifier = model.classifier
        if (mlp := classifier.mlp) is None:
            name = type(classifier.model).__name__
            return f"the model is a {name}, not smoothjax.models.MLP itself"
        if not model.function.input_noise.spherical:
            return "the input noise is not Gaussian"
        if np.size(mlp.mean) > 1 or np.size(mlp.std) > 1:
            return "the model normalises each feature or channel separately"
        for path, scale in zip(classifier.paths, model.operands.scales, strict=True):
            if scale is not None and scale.ndim == 2 and scale.shape[0] > 1:
                return f"weight_sigma varies along the input axis at {_trees.show(path)}"
        return None

    @classmethod
    def of(cls, model: NoisyModel, policy: Policy) -> Self:
        classifier = model.classifier
        return cls(classifier.model, tuple(classifier.paths), model.forward.workload, policy)

    @property
    def skips_padding(self) -> bool:
        return self.policy.loops_over_inputs

    def layout(self, inputs: int, votes: int, batch_size: int | None) -> Layout:
        width = max(*self.model.hidden, self.model.num_classes, 32)
        return self.policy.dense_layout(self.work, width, Layout(inputs, votes), batch_size)

    def prepare(self, operands: Operands) -> Prepared:
        layers = _gather_layers(self.model, self.paths, operands.weights, operands.scales)
        sigma = operands.sigma / float(np.ravel(self.model.std)[0])
        first = layers[0].kernel
        if self.work.input_size <= len(first) + 1:
            return Prepared(layers, sigma, None, first)
        basis, triangle = self.policy.qr(first.T)
        return Prepared(layers, sigma, basis, jnp.pad(triangle.T, ((0, 0), (0, 1))))

    def bind(self, prepared: Prepared, x: Inputs, ids: jax.Array) -> Step:
        layers, sigma, basis, mixing = prepared
        x = self.model.normalize(x).reshape(len(x), -1)
        clean = _exact(x, layers[0].kernel.T) + layers[0].bias.T
        point = x
        if basis is not None:
            p = _exact(x, basis)
            rho = jnp.linalg.norm(x - _exact(p, basis.T), axis=1)
            point = jnp.concatenate([p, rho[:, None]], 1)
        hidden_dimensions = self.work.input_size - point.shape[1]
        widths = [point.shape[1], *(layer.normals for layer in layers)]

        def draw(key: jax.Array) -> tuple[jax.Array, jax.Array]:
            normal_key, remainder_key = jax.random.split(key)
            remainder = jnp.zeros((), clean.dtype)
            if hidden_dimensions and layers[0].kernel_scale is not None:
                remainder = jax.random.chisquare(remainder_key, hidden_dimensions, (), clean.dtype)
            return jax.random.normal(normal_key, (sum(widths),), clean.dtype), remainder

        def step(keys: Keys, live: jax.Array) -> Counts:
            normals, remainder = jax.vmap(draw, out_axes=(1, 0))(keys)
            g, *z = jnp.split(jax.lax.optimization_barrier(normals), np.cumsum(widths)[:-1])
            v = sigma * g
            shared = _exact(mixing, v), jnp.square(v).sum(0) + sigma**2 * remainder, z
            shift, v_squared, z = jax.lax.optimization_barrier(shared)
            x_squared = jnp.square(point).sum(1, keepdims=True)
            squared = jnp.maximum(x_squared + 2 * _exact(point, v) + v_squared[None], 0)

            def votes(i: jax.Array) -> jax.Array:
                h = layers[0].add_noise(clean[i][:, None] + shift, squared[i], z[0])
                for layer, normal in zip(layers[1:], z[1:], strict=True):
                    h = jnp.maximum(h, 0)
                    h = layer.add_noise(layer.kernel @ h + layer.bias, (h * h).sum(0), normal)
                return _tally(h, live)

            if not self.skips_padding:
                return jax.vmap(votes)(jnp.arange(len(x)))
            counts = jnp.zeros((len(x), self.model.num_classes), jnp.int32)
            return jax.lax.fori_loop(
                0, (ids >= 0).sum(), lambda i, c: c.at[i].set(votes(i)), counts
            )

        return step


def _tally(logits: jax.Array, live: jax.Array) -> jax.Array:
    """Counts from logits of shape (classes, draws). Like argmax, a tie goes to the first class."""
    logits = jax.lax.optimization_barrier(logits)
    index = jnp.arange(len(logits), dtype=logits.dtype)[:, None]
    # An infinite logit may be an overflow of |h|^2 that the real network does not have.
    rank = jnp.where(logits == logits.max(0, keepdims=True), index, len(logits))
    winner = jnp.where(jnp.isfinite(logits) & live[None], rank, -1).min(0, keepdims=True)
    return (winner == index).astype(jnp.float32).sum(1).astype(jnp.int32)
