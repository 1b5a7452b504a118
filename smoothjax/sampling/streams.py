"""Keys: a secret one, and the streams of draws that a key gives."""

import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import devices, inputs
from smoothjax._types import Key

EVERYONE = 2**30  # A group size that holds all inputs.


def secret_key() -> Key:
    """A key that nobody else knows, with every bit from the operating system.

    A certificate holds only against an adversary who does not know the key, and
    `jax.random.key(seed)` keeps just 32 bits of any seed. With several hosts, call this on each:
    they all get the first one's key.
    """
    words = np.frombuffer(secrets.token_bytes(8), np.uint32)
    return jax.random.wrap_key_data(jnp.asarray(devices.of_first_host(words)), impl="threefry2x32")


def group_size(votes: int) -> int:
    """How many inputs share their draws, when each gets up to this many votes.

    Sharing is fast, but it moves the results of a group's inputs together, with a correlation of
    about 0.14 / votes on MNIST. Groups of half as many inputs as votes keep the variance of a
    certified accuracy within a tenth of what independent inputs would give.
    """
    largest_power_of_two = 1 << (max(1, votes // 2).bit_length() - 1)
    return min(max(largest_power_of_two, 64), 1024)


class Stream(NamedTuple):
    """Draws for inputs in a fixed order. Each run of `group_size` inputs has draws of its own."""

    key: Key
    group_size: int = EVERYONE

    def key_of(self, group: Any) -> Key:
        """The key from which draw i of this group is `fold_in(key, i)`."""
        if isinstance(group, int) and group == 0:
            return self.key
        return _group_key(self.key, group)

    def blocks(self, positions: np.ndarray, limit: int) -> Iterator[tuple[Key, slice]]:
        """Cut rising `positions` into slices of up to `limit` within one group, with their keys."""
        groups, start = positions // self.group_size, 0
        while start < len(positions):
            stop = min(start + limit, int(np.searchsorted(groups, groups[start], "right")))
            yield self.key_of(int(groups[start])), slice(start, stop)
            start = stop


@jax.jit
def _group_key(key: Key, group: jax.Array) -> Key:
    # Draws are numbered below 2^31, so the keys of the later groups are none of the first's draws.
    later = jax.random.fold_in(key, jnp.uint32(2**31) + group.astype(jnp.uint32))
    return jax.lax.select(group == 0, key, later)


class Streams(NamedTuple):
    """The independent streams for selecting a class and for estimating its probability."""

    selection: Stream
    estimation: Stream

    @classmethod
    def of(cls, key: Any, group_size: int) -> "Streams":
        """The streams of a user's key."""
        selection, estimation = _split(inputs.as_key(key))
        return cls(Stream(selection, group_size), Stream(estimation, group_size))


_split = jax.jit(lambda key: tuple(jax.random.split(key)))
