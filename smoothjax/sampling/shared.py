"""The sampler for any model: draw i of (u, v) serves a whole block of inputs.

A step is then an ordinary batch. Each input still sees independent draws, and different inputs
see the same ones.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp

from smoothjax._types import Inputs, Key, Logits
from smoothjax.backend.policy import Layout, Policy, even_block
from smoothjax.sampling.base import Sampler, Step, for_each
from smoothjax.sampling.noisy import NoisyForward, NoisyModel, Operands, Prepared
from smoothjax.sampling.tallies import Tally

_FEW_VOTES = 1024  # Up to here, padding a block costs less than compiling for its size.
_NORMAL_COST = 5  # Drawing a weight takes about as long as computing this many activations.


@dataclasses.dataclass(frozen=True)
class Shared(Sampler):
    """Votes of any model, with the distribution of the reference."""

    function: NoisyForward
    policy: Policy

    threads = 2

    @classmethod
    def of(cls, model: NoisyModel, policy: Policy) -> Self:
        return cls(model.function, policy)

    @property
    def _tile(self) -> int | None:
        return self.policy.tile(self.function.forward.workload)

    @property
    def draw_cost(self) -> float:
        activations = self.function.forward.workload.activations
        return _NORMAL_COST * self.function.weight_noise.size / max(1, activations)

    def layout(self, inputs: int, votes: int, batch_size: int | None) -> Layout:
        work = self.function.forward.workload
        rows = batch_size or self.policy.rows(work)
        block = even_block(inputs, rows)
        if batch_size is None and self._tile and inputs > self._tile:
            block = rows // self._tile * self._tile  # Tiles of padding are skipped.
        elif batch_size is None and votes <= _FEW_VOTES and inputs > 1:
            block = min(rows, max(2 if work.convolutional else 8, 1 << (block - 1).bit_length()))
        weights = self.function.weight_noise.size
        most = min(votes, rows // block, self.policy.draws(work, weights))
        # Give each worker the same share of a few votes, if that is worth waking them for.
        if votes <= _FEW_VOTES and (
            work.convolutional or votes * (weights + work.input_size) > 2**18
        ):
            most = even_block(-(-votes // self.policy.workers(self.threads)), most)
        return Layout(block, most)

    def prepare(self, operands: Operands) -> Prepared:
        return self.function.prepare(operands)

    def logits(self, prepared: Prepared, key: Key, x: Inputs, used: jax.Array | int) -> Logits:
        """One draw's logits for the first `used` rows."""
        weights, v = self.function.draw(prepared, key, x)
        model = functools.partial(
            self.in_tiles, self.function.forward, (weights, prepared.state), used
        )
        return self.function.under(v[0], prepared.table, x, model)

    def in_tiles(
        self, forward: Callable[..., Logits], arrays: Any, used: jax.Array | int, x: Inputs
    ) -> Logits:
        """`forward(*arrays, x)` for the first `used` rows, in tiles if the policy says so."""
        tuned = self.policy.tuned(forward, self.function.forward.workload)
        if (tile := even_block(len(x), self._tile or len(x))) == len(x):
            return tuned(*arrays, x)
        tiles = jnp.concatenate([x, x[: -len(x) % tile]]).reshape(-1, tile, *x.shape[1:])
        one = jax.eval_shape(tuned, *arrays, tiles[0])
        logits = jax.lax.fori_loop(
            0,
            -(-used // tile),
            lambda i, found: found.at[i].set(tuned(*arrays, tiles[i])),
            jnp.zeros((len(tiles), *one.shape), one.dtype),
        )
        return logits.reshape(-1, *one.shape[1:])[: len(x)]

    def bind(self, prepared: Prepared, x: Inputs, ids: jax.Array, tally: Tally) -> Step:
        used = (ids >= 0).sum()
        vote = functools.partial(self.logits, prepared, x=x, used=used)
        return lambda keys, live: tally.of(for_each(keys, vote), live)
