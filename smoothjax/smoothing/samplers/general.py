"""The two samplers that work for any model."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from smoothjax.backend import devices
from smoothjax.smoothing.classifier import Forward
from smoothjax.smoothing.noise import Flat, WeightNoise, normal_once
from smoothjax.smoothing.samplers.base import Layout, Operands, Step, even_block, tally

Prepared = tuple[Flat, Any, jax.Array]


@dataclasses.dataclass(frozen=True)
class Shared:
    """Draw i of (u, v) serves a whole block of inputs, so a step is an ordinary batch.

    Each input still sees independent draws. Different inputs see the same ones.
    """

    forward: Forward
    noise: WeightNoise
    input_size: int
    convolutional: bool

    skips_padding = False
    threads = 2

    def _rows(self) -> int:
        """Forward evaluations a step: enough to fill the hardware, few enough to fit in it."""
        if devices.on_cpu():
            values = 2**18 if self.convolutional else 2**19
            return max(16, min(1024, values // self.input_size))
        # A convolutional network's activations are some tens of times its input.
        per_row = 4 * self.input_size * (128 if self.convolutional else 16)
        return max(1, min(2**14, devices.memory_bytes() // (4 * per_row)))

    def _draws(self, rows: int) -> int:
        """How many of `rows` possible draws to make at once."""
        if not self.noise.size:
            return max(1, rows)
        if self.convolutional and devices.on_cpu():
            return 1  # vmap over kernels gives grouped convolutions, which are slower there.
        room = 2**21 if devices.on_cpu() else devices.memory_bytes() // 64
        return max(1, min(rows, room // self.noise.size))

    def _apply(self, weights: list[jax.Array], state: Any, x: jax.Array) -> jax.Array:
        """The logits. A CPU takes images a few at a time, so that activations stay in cache."""
        tile = even_block(len(x), max(16, 2**16 // self.input_size))
        if tile == len(x) or not (self.convolutional and devices.on_cpu()):
            return self.forward(weights, state, x)
        padded = jnp.concatenate([x, x[: -len(x) % tile]]).reshape(-1, tile, *x.shape[1:])
        logits = jax.lax.map(lambda images: self.forward(weights, state, images), padded)
        return logits.reshape(-1, logits.shape[-1])[: len(x)]

    def layout(self, inputs: int, votes: int, batch_size: int | None) -> Layout:
        rows = batch_size or self._rows()
        block = even_block(inputs, rows)
        return Layout(block, min(votes, self._draws(rows // block)))

    def prepare(self, operands: Operands) -> Prepared:
        return self.noise.flatten(operands.weights, operands.scales), operands.state, operands.sigma

    def logits(self, prepared: Prepared, key: jax.Array, x: jax.Array) -> jax.Array:
        """f(w + u, x + v) for a batch x and one draw of u and v."""
        flat, state, sigma = prepared
        weight_key, input_key = jax.random.split(key)
        v = normal_once(input_key, (1, *x.shape[1:]), x.dtype)
        return self._apply(self.noise.draw(weight_key, flat), state, x + sigma * v)

    def bind(self, prepared: Prepared, x: jax.Array, ids: jax.Array) -> Step:
        def step(keys: jax.Array, live: jax.Array) -> jax.Array:
            return tally(_over(keys, lambda key: self.logits(prepared, key, x)), live)

        return step


@dataclasses.dataclass(frozen=True)
class Reference(Shared):
    """Section C.3 of the paper to the letter: its own u and v for every vote of every input."""

    def layout(self, inputs: int, votes: int, batch_size: int | None) -> Layout:
        rows = self._rows()
        if devices.on_cpu():  # Each vote has its own weights, and they should stay in cache.
            rows = min(rows, max(1, 2**17 // (self.noise.size + self.input_size)))
        return Layout(1, min(votes, batch_size or self._draws(rows)))

    def bind(self, prepared: Prepared, x: jax.Array, ids: jax.Array) -> Step:
        def vote(key: jax.Array) -> jax.Array:
            return self.logits(prepared, jax.random.fold_in(key, ids[0].astype(jnp.uint32)), x)

        return lambda keys, live: tally(_over(keys, vote), live)


def _over(keys: jax.Array, function: Any) -> jax.Array:
    """vmap, except that a single draw stays a plain call."""
    return function(keys[0])[None] if len(keys) == 1 else jax.vmap(function)(keys)
