"""Section C.3 of the paper to the letter: its own u and v for every vote of every input."""

import dataclasses

import jax
import jax.numpy as jnp

from smoothjax._types import Inputs, Key, Logits
from smoothjax.backend.policy import Layout
from smoothjax.sampling.base import Step, for_each
from smoothjax.sampling.noisy import Prepared
from smoothjax.sampling.shared import Shared
from smoothjax.sampling.tallies import Tally


@dataclasses.dataclass(frozen=True)
class Reference(Shared):
    """The distribution that every other sampler is tested against."""

    def layout(self, inputs: int, votes: int, batch_size: int | None) -> Layout:
        work, size = self.function.forward.workload, self.function.weight_noise.size
        most = min(self.policy.rows(work), self.policy.draws(work, size, shared=False))
        return Layout(1, min(votes, batch_size or most))

    def bind(self, prepared: Prepared, x: Inputs, ids: jax.Array, tally: Tally) -> Step:
        def vote(key: Key) -> Logits:
            return self.logits(prepared, jax.random.fold_in(key, ids[0].astype(jnp.uint32)), x, 1)

        return lambda keys, live: tally.of(for_each(keys, vote), live)
