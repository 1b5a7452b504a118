"""Flax NNX modules. Each `nnx.Param` gets noise, and the user's module is never changed.

NNX leans on JAX's internals, so it is imported only by programs that have such a module.
"""

import dataclasses
import sys
from typing import Any, Self

import jax
import numpy as np

from smoothjax._types import Inputs, Key, Logits, Model, Params, Variables
from smoothjax.adapters import layers
from smoothjax.adapters.classifier import Classifier
from smoothjax.adapters.function import keywords


def _is_module(value: Any) -> bool:
    return "flax.nnx" in sys.modules and isinstance(value, sys.modules["flax.nnx"].Module)


@dataclasses.dataclass(frozen=True, eq=False)
class NnxClassifier(Classifier):
    """A module is switched by its `train` and `eval`, and passed `train` or `rngs` if it asks."""

    graph: Any
    framework = "nnx"

    @classmethod
    def accepts(cls, model: Model, params: Params) -> bool:
        return _is_module(model)

    @classmethod
    def weights_in(cls, value: Any) -> Params:
        if not _is_module(value):
            return None
        from flax import nnx

        return nnx.to_pure_dict(nnx.state(value, nnx.Param))

    @classmethod
    def of(cls, model: Model, params: Params) -> Self:
        from flax import nnx

        if params is not None and type(params) is not type(model):
            raise ValueError(
                "An NNX module holds its own weights. Pass params=None, or the trained module."
            )
        copy = nnx.clone(model if params is None else params)
        copy.eval()
        parts: Any = nnx.split(copy, nnx.Param, ...)
        return cls(model, {"params": parts[1], "state": parts[2]}, parts[0])

    def _module(self, variables: Variables) -> Any:
        from flax import nnx

        return nnx.merge(self.graph, variables["params"], variables["state"], copy=True)

    def apply(self, variables: Variables, x: Inputs) -> Logits:
        module = self._module(variables)
        return module(x, **keywords(module.__call__, train=False))

    def run(self, variables: Variables, x: Inputs, key: Key, train: bool) -> tuple[Logits, Any]:
        from flax import nnx

        module = self._module(variables)
        if train:
            module.train()
        # Dropout draws from the step's key, so that pieces differ and a resume repeats them.
        for index, (_, node) in enumerate(nnx.iter_graph(module)):
            if isinstance(node, nnx.RngKey):
                node.set_value(_keys_like(node.get_value(), jax.random.fold_in(key, index + 1)))
        rngs = nnx.Rngs(jax.random.fold_in(key, 0))
        logits = module(x, **keywords(module.__call__, train=train, rngs=rngs))
        after = nnx.state(module, nnx.Not(nnx.Any(nnx.Param, nnx.RngState, nnx.Intermediate)))
        return logits, {"state": nnx.merge_state(variables["state"], after)}

    def with_statistics_of(self, x: np.ndarray) -> Any:
        from flax import nnx

        def refitting(kind: Any) -> type:
            def call(norm: Any, x: Inputs, *more: Any, **options: Any) -> jax.Array:
                for name, value in layers.moments(x, norm.axis).items():
                    getattr(norm, name).set_value(value)
                return kind.__call__(norm, x, *more, **options)

            return type(kind.__name__, (kind,), {"__call__": call})

        module = self._module(self.variables)
        for _, node in nnx.iter_graph(module):
            if isinstance(node, nnx.BatchNorm):
                object.__setattr__(node, "__class__", refitting(type(node)))
        module(x, **keywords(module.__call__, train=False))
        return nnx.merge_state(self.state, nnx.state(module, nnx.BatchStat))

    def export(self, variables: Variables) -> tuple[Model, Params]:
        return self._module(variables), None


def _keys_like(old: jax.Array, key: Key) -> jax.Array:
    return jax.random.split(key, old.shape) if old.shape else key
