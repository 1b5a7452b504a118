"""The linearised network of the paper's section 4, read from any model's jaxpr.

Affine operations stay, max-pooling becomes average-pooling, and activations become the identity.
An activation is a chain of elementwise operations on one array that passes through a gate, such
as a maximum or a sigmoid. That covers GELU, ELU, SiLU and the like, however they are written.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from smoothjax._types import Inputs, Logits
from smoothjax.backend import graphs, jaxprs

_GATES = {
    "max",
    "min",
    "clamp",
    "select_n",
    "tanh",
    "logistic",
    "erf",
    "erfc",
    "gt",
    "ge",
    "lt",
    "le",
}
_ELEMENTWISE = _GATES | {
    *("add", "sub", "neg", "mul", "div", "convert_element_type", "eq", "ne", "and", "or", "not"),
    *("exp", "expm1", "log", "log1p", "abs", "sign", "square", "integer_pow", "pow", "sqrt"),
}


@dataclasses.dataclass(frozen=True, eq=False)
class _Value:
    """An array that depends on the input.

    Attributes:
        linear: Its linear reading.
        parent: The array that it is an elementwise function of.
        gate: Whether a gate made it.
        fault: The operation for which it has no reading. A gate may still make an activation of it.
    """

    linear: jax.Array
    parent: "_Value | None" = None
    gate: bool = False
    fault: str | None = None

    def lineage(self) -> Iterator["_Value"]:
        yield self
        yield from self.parent.lineage() if self.parent else ()


def linearized(function: Callable[[Inputs], Logits], x: Inputs) -> Logits:
    """`function(x)` without its non-linear parts."""
    closed = jax.make_jaxpr(lambda x: function(x))(x)
    (result,) = _evaluate(closed, [_Value(x)])
    return _checked(result)


def _evaluate(closed: core.ClosedJaxpr, arguments: Sequence[Any]) -> list[Any]:
    return jaxprs.evaluate(closed, arguments, lambda _: _read)


def _plain(value: Any) -> Any:
    return value.linear if isinstance(value, _Value) else value


def _checked(value: Any) -> Any:
    if isinstance(value, _Value) and value.fault:
        raise ValueError(
            f"The model has no linearised network: its operation {value.fault} has no linear "
            "reading. Give correlation_penalty the linear map as a function, or give a linen "
            "module an argument `linear`. The cosine and spectral penalties work on any model."
        )
    return _plain(value)


def _read(equation: core.JaxprEqn, operands: list[Any]) -> Sequence[Any] | None:
    values, name = [each for each in operands if isinstance(each, _Value)], equation.primitive.name
    if not values:
        return None
    if (inner := jaxprs.called(equation)) is not None:
        return _evaluate(inner, operands)
    if name == "scan":
        return _scan(equation, operands)
    fault = next((value.fault for value in values if value.fault), None)
    source = _source(equation, values) if name in _ELEMENTWISE else None
    plain = [_plain(each) for each in operands]
    if name == "stop_gradient":
        return operands
    if _is_affine(equation, operands):
        return [_Value(result, source, False, fault) for result in jaxprs.bind(equation, plain)]
    if source:
        between = (_above(source, value) for value in values)
        gated = any(step.gate for steps in between for step in steps)
        closes = name in _GATES or (gated and name == "mul")
        closes |= name == "convert_element_type" and source.gate  # A comparison, as a mask.
        fault = source.fault if closes else fault or _place(equation)
        return [_Value(source.linear, source, name in _GATES, fault)]
    if name == "reduce_max":
        return [_Value(jnp.mean(plain[0], equation.params["axes"]), fault=fault)]
    if name == "reduce_window_max":
        sums = jax.lax.reduce_window_sum_p.bind(*plain, **equation.params)
        return [_Value(sums / math.prod(equation.params["window_dimensions"]), fault=fault)]
    # Nothing is raised yet, because the logits may not need this.
    shapes: list[Any] = [atom.aval for atom in equation.outvars]
    return [_Value(jnp.zeros(s.shape, s.dtype), fault=fault or _place(equation)) for s in shapes]


def _above(source: _Value, value: _Value) -> list[_Value]:
    lineage = list(value.lineage())
    return lineage[: lineage.index(source)]


def _source(equation: Any, values: Sequence[_Value]) -> _Value | None:
    """The nearest array of which all the values are elementwise functions."""
    shared = (a for a in values[0].lineage() if all(a in other.lineage() for other in values[1:]))
    found = next(shared, None)
    return found if found and found.linear.shape == equation.outvars[0].aval.shape else None


def _place(equation: core.JaxprEqn) -> str:
    scope = str(equation.source_info.name_stack)
    return f"{equation.primitive.name} (in {scope})" if scope else equation.primitive.name


def _is_affine(equation: Any, operands: Sequence[Any]) -> bool:
    """Whether the operation's derivative is the same everywhere, and is not 0."""
    places = [i for i, each in enumerate(operands) if isinstance(each, _Value)]
    atoms = [equation.invars[i] for i in places] + list(equation.outvars)
    if not all(jnp.issubdtype(atom.aval.dtype, np.inexact) for atom in atoms):
        return False

    def derivative(point: list[Any], change: list[Any], others: list[Any]) -> Any:
        def run(point: list[Any]) -> list[Any]:
            moving = dict(zip(places, point, strict=True))
            return jaxprs.bind(equation, [moving.get(i, other) for i, other in enumerate(others)])

        return sum(result.real.sum() for result in jax.linearize(run, point)[1](change))

    shapes = [jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype) for atom in equation.invars]
    point = [shapes[i] for i in places]
    try:
        graph = graphs.Graph(derivative, point, point, shapes)
    except (NotImplementedError, ValueError):  # JAX has no derivative for it.
        return False
    count = len(places)
    varies, moves = (graph.downstream(graph.inputs[i : i + count]) for i in (0, count))
    return bool(graphs.variables([graph.output])) and graph.output in moves - varies


def _scan(equation: Any, operands: Sequence[Any]) -> list[Any]:
    """The loop with its body linearised."""
    body = equation.params["jaxpr"]
    ranks = [(a.aval.ndim, b.ndim) for a, b in zip(equation.invars, body.in_avals, strict=True)]
    carried = sum(
        a.aval.ndim == b.ndim for a, b in zip(equation.outvars, body.out_avals, strict=True)
    )
    first = sum(outer == inner for outer, inner in ranks) - carried
    reached, moved = [isinstance(each, _Value) for each in operands], list[bool]()

    def step(*arrays: Any) -> list[Any]:
        marked = [_Value(a) if flag else a for a, flag in zip(arrays, reached, strict=True)]
        results = _evaluate(body, marked)
        moved[:] = [isinstance(result, _Value) for result in results]
        return list(map(_checked, results))

    for _ in range(carried + 1):  # Each pass may carry the input into one more variable.
        linear = jax.make_jaxpr(lambda *arrays: step(*arrays))(*body.in_avals)
        for i in range(carried):
            reached[first + i] |= moved[i]
    rebound = equation.replace(params=equation.params | {"jaxpr": linear})
    results = jaxprs.bind(rebound, list(map(_checked, operands)))
    return [_Value(result) if flag else result for result, flag in zip(results, moved, strict=True)]
