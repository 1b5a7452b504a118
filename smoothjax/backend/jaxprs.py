"""Running a function with some of its operations replaced, whoever wrote it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core

# (the jaxpr) -> ((an equation, its operands) -> its results, or None to leave it as it is)
Rewriter = Callable[[core.Jaxpr], Callable[[core.JaxprEqn, list[Any]], Sequence[Any] | None]]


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


def contains(jaxpr: core.Jaxpr, primitive: str) -> bool:
    """Whether the jaxpr, or one nested in it, uses the primitive of this name."""
    return any(
        equation.primitive.name == primitive
        or any(contains(inner, primitive) for inner in core.jaxprs_in_params(equation.params))
        for equation in jaxpr.eqns
    )
