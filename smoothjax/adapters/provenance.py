"""What is known of where a model's weights came from.

Our own modules have a field for what their checkpoint says. A user's module has none, and must not
be changed, so that is kept here for as long as the loaded weights live. The data that weights were
trained on is kept here for every model, under their digest, so that any copy of them is known too.
"""

import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import jax

from smoothjax import _trees
from smoothjax._types import Variables, Weights
from smoothjax.data import overlap
from smoothjax.models.base import Provenance

_known: dict[int, Provenance] = {}
_trained_on: dict[str, overlap.Marks] = {}
_fitted_on: dict[str, frozenset[str]] = {}


def from_info(info: Mapping[str, Any]) -> Provenance:
    """The provenance that a checkpoint's `info` describes."""
    limits, training = info.get("input_range"), info.get("training")
    seen = overlap.from_json(info.get("training_data", []))
    if isinstance(training, dict) and isinstance(training.get("data"), str):
        seen |= {training["data"]}
    return Provenance(
        tuple(info["input_shape"]),
        (limits[0], limits[1]) if limits else None,
        info.get("sigma"),
        seen,
        noise=info.get("noise", "gaussian"),
        tried=info.get("tried", 1),
        feature_scale=info.get("feature_scale"),
        classes=info.get("classes"),
        denoiser=info.get("denoiser"),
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


def note_training_data(weights: Weights, marks: overlap.Marks) -> None:
    """Record, for the rest of this process, that weights with these values have seen that data."""
    if weights and marks:
        _trained_on[_trees.digest(weights)] = marks | training_data_of(weights)


def training_data_of(weights: Weights) -> overlap.Marks:
    """What `note_training_data` was told about weights with these values."""
    if not _trained_on or _trees.is_traced(weights):
        return frozenset()
    return _trained_on.get(_trees.digest(weights), frozenset())


def note_fitted_inputs(state: Any, hashes: Iterable[str]) -> None:
    """Record, for the rest of this process, the inputs that these batch statistics come from."""
    if hashes := frozenset(hashes):
        _fitted_on[_trees.digest(jax.tree.leaves(state))] = hashes


def fitted_inputs_of(state: Any) -> frozenset[str]:
    """What `note_fitted_inputs` was told about statistics with these values."""
    if not _fitted_on or _trees.is_traced(state):
        return frozenset()
    return _fitted_on.get(_trees.digest(jax.tree.leaves(state)), frozenset())
