"""Running a function with some of its operations replaced, whoever wrote it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

# (the jaxpr) -> ((an equation, its operands) -> its results, or None to leave it as it is)
Rewriter = Callable[[core.Jaxpr], Callable[[core.JaxprEqn, list[Any]], Sequence[Any] | None]]
# Operations that only call another jaxpr, and the parameter that holds it.
_CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
}
# Loops and branches, and the parameters that hold their bodies.
_BODIES = {"scan": ["jaxpr"], "while": ["cond_jaxpr", "body_jaxpr"], "cond": ["branches"]}


def bind(equation: core.JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """The equation's results, unchanged."""
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return list(results) if primitive.multiple_results else [results]


def evaluate(closed: core.ClosedJaxpr, arguments: Sequence[Any], rewriter: Rewriter) -> list[Any]:
    """The jaxpr's results, with each equation offered to `rewriter` first."""
    jaxpr, rewrite = closed.jaxpr, rewriter(closed.jaxpr)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for equation in jaxpr.eqns:
        operands = [read(atom) for atom in equation.invars]
        results = rewrite(equation, operands)
        values.update(zip(equation.outvars, results or bind(equation, operands), strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def rewritten(function: Callable[..., Any], rewriter: Rewriter) -> Callable[..., Any]:
    """`function` of pytrees of arrays, traced and then run through `rewriter`."""

    def run(*arguments: Any) -> Any:
        # JAX would reuse its trace of a function that it has seen, whose closure may have changed.
        closed, shapes = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*arguments)
        results = evaluate(closed, jax.tree.leaves(arguments), rewriter)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return run


def called(equation: core.JaxprEqn) -> core.ClosedJaxpr | None:
    """The jaxpr that the equation calls once, if that is all it does."""
    inner = equation.params.get(_CALLS.get(equation.primitive.name, ""))
    return inner if inner is None or hasattr(inner, "consts") else core.ClosedJaxpr(inner, ())


def descend(equation: core.JaxprEqn, operands: Sequence[Any], rewriter: Rewriter) -> list[Any]:
    """The equation's results, with `rewriter` at work inside it if it is a call, loop or branch.

    A call is inlined, so it loses a derivative rule of its own.
    """
    name, options = equation.primitive.name, equation.params
    if (inner := called(equation)) is not None:
        return evaluate(inner, operands, rewriter)

    def traced_again(body: core.ClosedJaxpr) -> core.ClosedJaxpr:
        return jax.make_jaxpr(lambda *a: evaluate(body, a, rewriter))(*body.in_avals)

    bodies = {key: jax.tree.map(traced_again, options[key]) for key in _BODIES.get(name, ())}
    return bind(equation.replace(params=options | bodies), operands)


def making_its_empty_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which makes anew each array of size 0 that it is given or has closed over."""

    def remade(value: Any) -> Any:
        return value if np.size(value) else jax.numpy.zeros_like(value)

    def rewrite(equation: core.JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        return bind(equation, [remade(operand) for operand in operands])

    run = rewritten(function, lambda _: rewrite)
    return lambda *arguments: jax.tree.map(remade, run(*arguments))


def contains(jaxpr: core.Jaxpr, *primitives: str) -> bool:
    """Whether the jaxpr, or one nested in it, uses a primitive with one of these names."""
    return any(
        equation.primitive.name in primitives
        or any(contains(inner, *primitives) for inner in core.jaxprs_in_params(equation.params))
        for equation in jaxpr.eqns
    )


def total_size(jaxpr: core.Jaxpr, sources: Sequence[core.Var]) -> int:
    """How many numbers are computed from `sources`, counting each turn of a `scan`."""
    reached, total = set(sources), 0
    for equation in jaxpr.eqns:
        if not any(isinstance(atom, core.Var) and atom in reached for atom in equation.invars):
            continue
        reached.update(equation.outvars)
        bodies = core.jaxprs_in_params(equation.params)
        inner = sum(total_size(body, body.invars) for body in bodies)
        own = sum(getattr(atom.aval, "size", 0) for atom in equation.outvars)
        total += max(own, inner * equation.params.get("length", 1))
    return total


def constants(closed: core.ClosedJaxpr) -> list[Any]:
    """Every array that the program holds, at any depth."""
    found = list(getattr(closed, "consts", ()))
    for equation in getattr(closed, "jaxpr", closed).eqns:
        literals = (atom.val for atom in equation.invars if isinstance(atom, core.Literal))
        found += [value for value in literals if np.ndim(value)]
        for value in equation.params.values():
            for inner in value if isinstance(value, tuple) else (value,):
                if isinstance(inner, core.Jaxpr | core.ClosedJaxpr):
                    found += constants(inner)
    return found


def with_own_constants(function: Callable[..., Any], shapes: Any) -> Callable[..., Any]:
    """`function` of arguments with these shapes, traced now, with copies of its NumPy constants.

    A trace refers to them, so a later write to one would reach programs that JAX has cached.
    """
    closed, results = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*shapes)
    arrays = (value for value in constants(closed) if not isinstance(value, jax.Array))
    copies = {id(value): np.array(value) for value in arrays}

    def copied(equation: core.JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        operands = [copies.get(id(operand), operand) for operand in operands]
        if equation.primitive.name == "jit" and constants(equation.params["jaxpr"]):
            return evaluate(equation.params["jaxpr"], operands, lambda _: copied)
        return bind(equation, operands)

    def run(*arguments: Any) -> Any:
        values = evaluate(closed, jax.tree.leaves(arguments), lambda _: copied)
        values = [jax.numpy.asarray(copies.get(id(value), value)) for value in values]
        return jax.tree.unflatten(jax.tree.structure(results), values)

    return run
