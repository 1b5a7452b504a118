"""Plain functions `(params, x) -> logits`. Every leaf of `params` gets noise."""

import inspect
from collections.abc import Mapping
from typing import Any, Self

import jax

from smoothjax import _trees
from smoothjax._types import Inputs, Key, Logits, Model, Params, Variables
from smoothjax.adapters.classifier import Classifier


def keywords(function: Any, **offered: Any) -> dict[str, Any]:
    """Those of `offered` that `function` has a parameter for."""
    try:
        names = inspect.signature(function).parameters
    except ValueError:  # It has no signature to read.
        return {}
    return {name: value for name, value in offered.items() if name in names}


class FunctionClassifier(Classifier):
    """A function is passed `train`, and while training `key`, if it has such parameters."""

    framework = "function"

    @classmethod
    def accepts(cls, model: Model, params: Params) -> bool:
        return callable(model) and not isinstance(model, type)

    @classmethod
    def of(cls, model: Model, params: Params) -> Self:
        for path, _ in _trees.with_paths(params):
            if "batch_stats" in path:
                raise ValueError(
                    f"params holds batch statistics at {_trees.show(path)}, and a function's "
                    "params all get noise. Close over the statistics, or pass the linen module "
                    "itself."
                )
        return cls(model, {"params": params})

    @classmethod
    def to_train(cls, model: Model, params: Params, key: Key, example: Inputs) -> Self:
        if not jax.tree.leaves(params):
            raise ValueError("A function has no weights of its own. Pass params= to start from.")
        return cls.of(model, params)

    @classmethod
    def restored(cls, model: Model, template: Params, saved: Any, info: Mapping[str, Any]) -> Self:
        if info.get("framework", "linen") == "linen":  # A wrapper around a linen module.
            return cls(model, {"params": saved})
        if template is not None:
            return super().restored(model, template, saved, info)
        if "containers" not in info:
            raise ValueError(
                "they were not in plain dicts, lists and tuples. Pass a tree of the same "
                "structure as params=."
            )
        names = _trees.from_json(info["containers"])
        return cls(model, {"params": jax.tree.map(lambda name: saved[name], names)})

    def stored(self) -> tuple[Any, dict[str, Any]]:
        arrays, info = super().stored()
        names = jax.tree.unflatten(jax.tree.structure(self.noisy), list(arrays))
        try:
            return arrays, info | {"containers": _trees.to_json(names)}
        except TypeError:
            return arrays, info

    def apply(self, variables: Variables, x: Inputs) -> Logits:
        return self.model(variables["params"], x, **keywords(self.model, train=False))

    def run(self, variables: Variables, x: Inputs, key: Key, train: bool) -> tuple[Logits, Any]:
        return self.model(variables["params"], x, **keywords(self.model, key=key, train=train)), {}

    def export(self, variables: Variables) -> tuple[Model, Params]:
        return self.model, variables["params"]
