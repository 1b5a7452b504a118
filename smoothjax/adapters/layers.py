"""Finding any model's dense layers and convolutions, with their inputs, in its jaxpr."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from smoothjax import _trees
from smoothjax._types import Variables
from smoothjax.backend import jaxprs

_VIEWS = ("transpose", "reshape", "convert_element_type", "squeeze")


class Layer(NamedTuple):
    """One use of a kernel in a forward pass.

    Attributes:
        path: Where the kernel is in the model's weights.
        side: Which of the `operands` is the layer's input.
    """

    path: _trees.Path
    equation: core.JaxprEqn
    operands: list[Any]
    side: int

    @property
    def is_dense(self) -> bool:
        return self.equation.primitive.name == "dot_general"

    @property
    def output_axis(self) -> int:
        """The axis of its result that holds the units."""
        if self.is_dense:
            return -1 if self.side == 0 else 0
        return self.equation.params["dimension_numbers"].out_spec[1]

    def rows(self) -> jax.Array:
        """What the flattened kernel multiplies, along the last axis: vectors, or patches."""
        own, numbers = self.operands[self.side], self.equation.params["dimension_numbers"]
        if self.is_dense:
            return jnp.moveaxis(own, numbers[0][self.side][0], -1)
        # A kernel that is the identity matrix copies each patch.
        kernel, units = self.operands[1], numbers.rhs_spec[0]
        shape = list(kernel.shape)
        shape[numbers.rhs_spec[1]] = own.shape[numbers.lhs_spec[1]]
        del shape[units]
        identity = jnp.eye(math.prod(shape), dtype=kernel.dtype).reshape(*shape, -1)
        ungrouped = self.equation.replace(params=self.equation.params | {"feature_group_count": 1})
        (patches,) = jaxprs.bind(ungrouped, [own, jnp.moveaxis(identity, -1, units)])
        return jnp.moveaxis(patches, self.output_axis, -1)


# (a layer, its result before any bias) -> the result to go on with
Visit = Callable[[Layer, jax.Array], jax.Array]


def visiting(visit: Visit, function: Callable[..., Any], variables: Variables, *more: Any) -> Any:
    """`function(variables, *more)`, with `visit` called at each layer in turn."""
    # The values hold on to the arrays, so that no id is used twice.
    weights = {id(leaf): (path, leaf) for path, leaf in _trees.with_paths(variables["params"])}

    def watch(equation: core.JaxprEqn, operands: list[Any]) -> list[Any] | None:
        name, known = equation.primitive.name, [id(operand) in weights for operand in operands]
        if name == "jit" and any(known):
            return jaxprs.evaluate(equation.params["jaxpr"], operands, lambda _: watch)
        if name in _VIEWS and known[0]:
            (view,) = jaxprs.bind(equation, operands)
            weights[id(view)] = weights[id(operands[0])][0], view
            return [view]
        if sum(known) != 1 or len(known) != 2:
            return None
        side = known.index(False)
        if not _is_layer(equation, side):
            return None
        layer = Layer(weights[id(operands[1 - side])][0], equation, operands, side)
        return [visit(layer, *jaxprs.bind(equation, operands))]

    return jaxprs.rewritten(function, lambda _: watch)(variables, *more)


def moments(x: jax.Array, axis: Any) -> dict[str, jax.Array]:
    """What batch norm finds in its input, whose features lie along `axis`."""
    others = tuple(sorted(set(range(x.ndim)) - set(np.ravel(axis) % x.ndim)))
    return {"mean": x.mean(others, jnp.float32), "var": x.var(others, jnp.float32)}


def _is_layer(equation: Any, side: int) -> bool:
    if equation.primitive.name != "dot_general":
        return equation.primitive.name == "conv_general_dilated" and side == 0
    summed, batched = (pair[side] for pair in equation.params["dimension_numbers"])
    return len(summed) == 1 and not batched and equation.invars[1 - side].aval.ndim == 2
