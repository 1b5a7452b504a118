"""Equinox modules, which act on one example. Their float arrays get noise.

Equinox is no dependency: a program that has such a module has imported it.
"""

import dataclasses
import inspect
import sys
from typing import Any, Self

import jax

from smoothjax._types import Inputs, Key, Logits, Model, Params, Variables
from smoothjax.adapters.classifier import Classifier
from smoothjax.adapters.function import keywords


def _is_module(value: Any) -> bool:
    return "equinox" in sys.modules and isinstance(value, sys.modules["equinox"].Module)


def _layers(tree: Any, kind: type) -> list[Any]:
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def _takes_params(model: Any) -> bool:
    """Whether this module is a wrapped function `(params, x)`, as `filter_jit` makes."""
    parameters = inspect.signature(model).parameters.values()
    needed = [
        p.name for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
    ]
    return len([name for name in needed if name not in ("state", "key")]) > 1


@dataclasses.dataclass(frozen=True, eq=False)
class EquinoxClassifier(Classifier):
    """`params` is None, the `eqx.nn.State` of a stateful module, or what `train` returned."""

    static: Any
    framework = "equinox"

    @classmethod
    def accepts(cls, model: Model, params: Params) -> bool:
        if not _is_module(model) or not callable(model):
            return False
        return bool(_layers(model, sys.modules["equinox"].nn.StateIndex)) or not _takes_params(
            model
        )

    @classmethod
    def weights_in(cls, value: Any) -> Params:
        if "equinox" in sys.modules and type(value) is tuple and len(value) == 2:
            value = value[0] if isinstance(value[1], sys.modules["equinox"].nn.State) else value
        if not _is_module(value):
            return None
        import equinox as eqx

        return eqx.filter(eqx.nn.delete_init_state(value), eqx.is_inexact_array)

    @classmethod
    def output_axes(cls, tree: Params) -> list[int] | None:
        if "equinox" not in sys.modules:
            return None
        embedding = sys.modules["equinox"].nn.Embedding

        def axes(node: Any, axis: int) -> list[int]:
            children = jax.tree.leaves(node, is_leaf=lambda n: n is not node and _is_module(n))
            if _is_module(node):
                axis = -1 if isinstance(node, embedding) else 0
            return [a for c in children for a in (axes(c, axis) if _is_module(c) else [axis])]

        return axes(tree, -1)

    @classmethod
    def of(cls, model: Model, params: Params) -> Self:
        import equinox as eqx

        module, state = model, None
        for part in params if type(params) is tuple else (params,):
            if isinstance(part, eqx.nn.State):
                state = part
            elif type(part) is type(model):
                module = part
            elif part is not None:
                raise ValueError(
                    "An Equinox module holds its own weights. Pass params=None, or its State."
                )
        if _layers(module, eqx.nn.StateIndex):
            state = eqx.nn.State(module) if state is None else state
            module = eqx.nn.delete_init_state(module)
        weights, rest = eqx.partition(module, eqx.is_inexact_array)
        fixed, static = eqx.partition(rest, eqx.is_array)
        return cls(model, {"params": weights, "state": {"fixed": fixed, "running": state}}, static)

    def _module(self, variables: Variables, inference: bool) -> Any:
        import equinox as eqx

        module = eqx.combine(variables["params"], variables["state"]["fixed"], self.static)
        return eqx.nn.inference_mode(module, inference)

    def apply(self, variables: Variables, x: Inputs) -> Logits:
        return self.run(variables, x, None, False)[0]

    def run(
        self, variables: Variables, x: Inputs, key: Key | None, train: bool
    ) -> tuple[Logits, Any]:
        import equinox as eqx

        module, running = self._module(variables, not train), variables["state"]["running"]

        def one(row: jax.Array, key: Key | None) -> tuple[jax.Array, Any]:
            options = keywords(module.__call__, key=key)
            if running is None:
                return module(row, **options), None
            # Equinox lets a state be used once, so each call gets a copy.
            return module(row, jax.tree.map(lambda leaf: leaf, running), **options)

        name = next((norm.axis_name for norm in _layers(module, eqx.nn.BatchNorm)), "batch")
        keys = None if key is None else jax.random.split(key, len(x))
        logits, after = jax.vmap(one, out_axes=(0, None), axis_name=name)(x, keys)
        return logits, {"state": variables["state"] | {"running": after}}

    def export(self, variables: Variables) -> tuple[Model, Params]:
        return self._module(variables, True), variables["state"]["running"]

    def trained(self, variables: Variables) -> Params:
        module, state = self.export(variables)
        return module if state is None else (module, state)
