"""What a sampler is."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from smoothjax._types import Inputs, Keys
from smoothjax.backend.policy import Layout, Policy
from smoothjax.sampling.noisy import NoisyModel, Operands
from smoothjax.sampling.tallies import Tally

# (a key for each draw, which draws count) -> the block's tally
Step = Callable[[Keys, jax.Array], jax.Array]


class Sampler(abc.ABC):
    """A hashable recipe for votes. Every sampler gives each input the same distribution.

    Attributes:
        stream_version: Goes into every log. Raise it whenever the same key and settings would
            give other votes.
        threads: How many concurrent calls it takes to keep a CPU busy, at most.
    """

    stream_version: ClassVar[int] = 1
    threads: ClassVar[int] = 64

    @classmethod
    def obstacle(cls, model: NoisyModel) -> str | None:
        """Why this sampler would not give the right distribution, or None if it would."""
        return None

    @classmethod
    @abc.abstractmethod
    def of(cls, model: NoisyModel, policy: Policy) -> "Sampler":
        """The sampler for a model that it applies to."""

    @property
    def skips_padding(self) -> bool:
        """Whether the unused rows of a block cost no time."""
        return False

    @property
    def draw_cost(self) -> float:
        """About how many inputs could be voted on in the time that a block's weights are drawn."""
        return 0

    @property
    def may_decline(self) -> bool:
        """Whether there are inputs that it `declines`. The shared sampler then votes on those."""
        return False

    def declines(self, prepared: Any, x: Inputs) -> jax.Array:
        """Which inputs it would not give the right distribution."""
        return jnp.zeros(len(x), bool)

    @abc.abstractmethod
    def layout(self, inputs: int, votes: int, batch_size: int | None) -> Layout:
        """A good step for `votes` votes on each of `inputs` inputs."""

    @abc.abstractmethod
    def prepare(self, operands: Operands) -> Any:
        """Whatever can be computed once for all inputs."""

    @abc.abstractmethod
    def bind(self, prepared: Any, x: Inputs, ids: jax.Array, tally: Tally) -> Step:
        """The step for a block. `ids` numbers its inputs, and is -1 for padding at the end."""


def for_each(keys: Keys, logits_of: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """`vmap` over the keys. One key goes without, which keeps a convolution's plain form."""
    return logits_of(keys[0])[None] if len(keys) == 1 else jax.vmap(logits_of)(keys)
