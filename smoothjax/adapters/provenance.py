"""What a checkpoint says about a user's model, kept for as long as the loaded weights live.

Our own modules have a field for it. A user's module has none, and must not be changed.
"""

import weakref
from collections.abc import Mapping
from typing import Any

import jax

from smoothjax._types import Variables
from smoothjax.models.base import Provenance

_known: dict[int, Provenance] = {}


def from_info(info: Mapping[str, Any]) -> Provenance:
    """The provenance that a checkpoint's `info` describes."""
    limits, training = info.get("input_range"), info.get("training")
    seen = (isinstance(training, dict) and training.get("data"), *info.get("training_data", ()))
    return Provenance(
        tuple(info["input_shape"]),
        (limits[0], limits[1]) if limits else None,
        info.get("sigma"),
        frozenset(digest for digest in seen if isinstance(digest, str)),
        noise=info.get("noise", "gaussian"),
    )


def _anchor(variables: Variables) -> jax.Array | None:
    first = next(iter(jax.tree.leaves(variables["params"])), None)
    return first if isinstance(first, jax.Array) else None


def remember(variables: Variables, provenance: Provenance) -> None:
    """Tie `provenance` to these very arrays."""
    if (anchor := _anchor(variables)) is not None:
        _known[id(anchor)] = provenance._replace(binding=False)
        weakref.finalize(anchor, _known.pop, id(anchor), None)


def recall(variables: Variables) -> Provenance | None:
    """What `remember` was told about these arrays."""
    return _known.get(id(_anchor(variables)))
