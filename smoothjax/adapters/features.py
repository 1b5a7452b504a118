"""Finding the inputs of a model's dense layers from its jaxpr."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from smoothjax._types import Variables
from smoothjax.backend import jaxprs

_VIEWS = ("transpose", "reshape", "convert_element_type", "squeeze")


def with_dense_inputs(
    function: Callable[..., Any], variables: Variables, *arguments: Any
) -> tuple[Any, tuple[jax.Array, ...]]:
    """`function(variables, ...)`, and the rows that each product with a weight matrix takes."""
    weights = {id(leaf): leaf for leaf in jax.tree.leaves(variables["params"])}
    found = []

    def watch(equation: core.JaxprEqn, operands: list[Any]) -> list[Any] | None:
        name, known = equation.primitive.name, [id(operand) in weights for operand in operands]
        if name == "jit" and any(known):
            return jaxprs.evaluate(equation.params["jaxpr"], operands, lambda _: watch)
        if name in _VIEWS and known[0]:
            (view,) = jaxprs.bind(equation, operands)
            weights[id(view)] = view
            return [view]
        if name == "dot_general" and sum(known) == 1:
            side = known.index(False)
            summed, batched = (pair[side] for pair in equation.params["dimension_numbers"])
            if len(summed) == 1 and not batched and operands[1 - side].ndim == 2:
                found.append(jax.numpy.moveaxis(operands[side], summed[0], -1))
        return None

    return jaxprs.rewritten(function, lambda _: watch)(variables, *arguments), tuple(found)
