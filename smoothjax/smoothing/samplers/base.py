"""What a sampler is, and how logits become votes."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from smoothjax.smoothing.noise import Scales


class Operands(NamedTuple):
    """The arrays that define the smoothed classifier. New values need no new compilation."""

    weights: list[jax.Array]
    scales: Scales
    state: Any
    sigma: jax.Array


class Layout(NamedTuple):
    """The shape of one step."""

    inputs: int  # a block of this many inputs
    draws: int  # each gets this many votes


class Step(Protocol):
    def __call__(self, keys: jax.Array, live: jax.Array) -> jax.Array:
        """Counts, (inputs, classes), of one vote for each of `keys` where `live` is true."""


class Sampler(Protocol):
    """A hashable recipe for votes. Every sampler gives each input the same distribution."""

    @property
    def skips_padding(self) -> bool:
        """Whether the unused rows of a block cost no time."""

    @property
    def threads(self) -> int:
        """How many concurrent calls it takes to keep a CPU busy, at most."""

    def layout(self, inputs: int, votes: int, batch_size: int | None) -> Layout:
        """A good step for `votes` votes on each of `inputs` inputs."""

    def prepare(self, operands: Operands) -> Any:
        """Whatever can be computed once for all inputs."""

    def bind(self, prepared: Any, x: jax.Array, ids: jax.Array) -> Step:
        """The step for a block. `ids` numbers its inputs, and is -1 for padding at the end."""


def even_block(inputs: int, limit: int) -> int:
    """The block size up to `limit` that covers `inputs` with the least padding."""
    return -(-inputs // -(-inputs // limit))


def tally(logits: jax.Array, live: jax.Array) -> jax.Array:
    """Counts from logits of shape (draws, inputs, classes). A NaN logit votes for no class."""
    valid = live[:, None] & ~jnp.isnan(logits).any(-1)
    winner = jnp.where(valid, jnp.argmax(logits, -1), -1)
    classes = jnp.arange(logits.shape[-1], dtype=winner.dtype)
    return (winner[..., None] == classes[None, None]).sum(0, dtype=jnp.int32)
