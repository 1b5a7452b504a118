"""Flax linen modules. The "params" collection gets noise."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

import flax.core
import flax.errors
import flax.linen as nn
import jax
import numpy as np

from smoothjax import _checks, _trees
from smoothjax._types import Inputs, Key, Logits, Model, Params, Variables
from smoothjax.adapters import layers
from smoothjax.adapters.classifier import Classifier
from smoothjax.adapters.function import keywords
from smoothjax.backend.compiling import model_jit
from smoothjax.models import MLP, registry
from smoothjax.models.base import Network, Provenance


def _mode(model: nn.Module, train: bool) -> dict[str, Any]:
    return keywords(type(model).__call__, train=train)


def _initialise(model: nn.Module, example: Inputs, key: Key) -> Variables:
    return model.init(key, example, **_mode(model, False))  # type: ignore[return-value]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class _Static:
    model: nn.Module

    def __hash__(self) -> int:
        return id(self.model)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, _Static) and self.model is other.model


@model_jit
def _with_statistics(static: _Static, variables: Variables, x: Inputs) -> Any:
    def refit(call: Any, arguments: Any, options: Any, context: Any) -> Any:
        if isinstance(norm := context.module, nn.BatchNorm) and context.method_name == "__call__":
            for name, value in layers.moments((*arguments, options.get("x"))[0], norm.axis).items():
                norm.put_variable("batch_stats", name, value)
        return call(*arguments, **options)

    with nn.intercept_methods(refit):
        _, updated = static.model.apply(
            variables, x, mutable=["batch_stats"], **_mode(static.model, False)
        )
    return {name: tree for name, tree in (variables | dict(updated)).items() if name != "params"}


class LinenClassifier(Classifier):
    """A module is passed `train` if its `__call__` has such a parameter."""

    framework = "linen"

    @classmethod
    def accepts(cls, model: Model, params: Params) -> bool:
        return isinstance(model, nn.Module)

    @classmethod
    def of(cls, model: Model, params: Params) -> Self:
        if not isinstance(params, Mapping) or "params" not in params:
            found = list(params) if isinstance(params, Mapping) else type(params).__name__
            raise ValueError(
                f"A linen module needs its variables, as model.init returns them; got {found}. "
                'Wrap bare weights as {"params": weights}.'
            )
        return cls(model, dict(params))

    @classmethod
    def to_train(cls, model: Model, params: Params, key: Key, example: Inputs) -> Self:
        initialise = functools.partial(_initialise, model, example)
        shapes = jax.eval_shape(initialise, key)
        _checks.parameter_count(sum(leaf.size for leaf in jax.tree.leaves(shapes)))
        if params is None:
            params = jax.jit(initialise)(key)
        elif mismatch := _trees.mismatch(shapes, _trees.by_name(params)):
            raise ValueError(f"The starting weights do not fit the model and data: {mismatch}.")
        return cls(model, flax.core.unfreeze(params))

    @classmethod
    def restored(cls, model: Model, template: Params, saved: Any, info: Mapping[str, Any]) -> Self:
        example = np.zeros((1, *info["input_shape"]), np.float32)
        try:
            shapes = jax.eval_shape(
                functools.partial(_initialise, model, example), jax.random.key(0)
            )
        except (TypeError, flax.errors.InvalidRngError):
            return cls(model, saved)  # It needs more arguments, so the user will wrap it.
        weights = {"params": saved.get("params", saved)}
        if mismatch := _trees.mismatch({"params": shapes.get("params")}, _trees.by_name(weights)):
            raise ValueError(f"{mismatch}.")
        return cls(model, saved)

    def stored(self) -> tuple[Any, dict[str, Any]]:
        return flax.core.unfreeze(self.variables), {}

    def apply(self, variables: Variables, x: Inputs) -> Logits:
        return self.model.apply(variables, x, **_mode(self.model, False))

    def apply_linear(self, variables: Variables, x: Inputs) -> Logits:
        if not keywords(type(self.model).__call__, linear=True):
            return super().apply_linear(variables, x)
        narrow = isinstance(self.model, Network) and getattr(self.model, "dtype", None) is not None
        model = self.model.clone(dtype=None) if narrow else self.model
        return model.apply(variables, x, linear=True, **_mode(model, False))

    def run(self, variables: Variables, x: Inputs, key: Key, train: bool) -> tuple[Logits, Any]:
        collections = [name for name in variables if name != "params"]
        logits, state = self.model.apply(
            variables, x, mutable=collections, rngs={"dropout": key}, **_mode(self.model, train)
        )
        return logits, dict(state)

    def with_statistics_of(self, x: np.ndarray) -> Any:
        return _with_statistics(_Static(self.model), self.variables, x)

    def export(self, variables: Variables) -> tuple[Model, Params]:
        return self.model, variables

    @property
    def noisy(self) -> Params:
        return {"params": self.variables["params"]}

    @property
    def state(self) -> Any:
        return {name: tree for name, tree in self.variables.items() if name != "params"}

    def join(self, params: Params, state: Any) -> Variables:
        return {"params": params, **state}

    @functools.cached_property
    def architecture(self) -> dict[str, Any] | None:  # type: ignore[override]
        return registry.describe(self.model)

    @property
    def mlp(self) -> MLP | None:
        return self.model if type(self.model) is MLP else None

    @property
    def provenance(self) -> Provenance | None:
        own = self.model.provenance if self.architecture else None
        return own or super().provenance
