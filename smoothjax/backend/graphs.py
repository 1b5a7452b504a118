"""A function as a flat list of operations, for reasoning about where each value goes."""

import collections
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
from jax.extend import core

from smoothjax.backend import jaxprs

Atom = Any  # a variable or a literal
Equation = Any  # JAX's, or anything else with `invars` and `outvars`
# (an equation, its operands) -> its results
Rule = Callable[[Equation, list[Any]], Sequence[Any]]


def _inline(equation: core.JaxprEqn, operands: list[Any]) -> Sequence[Any] | None:
    inner = jaxprs.called(equation)
    return None if inner is None else jaxprs.evaluate(inner, operands, lambda _: _inline)


def variables(atoms: Iterable[Atom]) -> list[core.Var]:
    """The atoms that are not literals."""
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]


class Graph:
    """A function with one result, traced with its calls inlined and its dead code left out.

    Custom derivatives are dropped, so it is for evaluating and not for differentiating.

    Attributes:
        inputs: A variable for each leaf of the arguments.
    """

    def __init__(self, function: Callable[..., Any], *shapes: Any) -> None:
        closed = jax.make_jaxpr(jaxprs.rewritten(function, lambda _: _inline))(*shapes)
        self.jaxpr = closed.jaxpr
        self.inputs: list[Atom] = list(self.jaxpr.invars)
        self.output: Atom = self.jaxpr.outvars[0]
        self._constants = dict(zip(self.jaxpr.constvars, closed.consts, strict=True))
        self.equations = list(self.jaxpr.eqns)
        self.equations = self.needed([self.output], ())
        self._readers = collections.defaultdict(list)
        for equation in self.equations:
            for atom in variables(equation.invars):
                self._readers[atom].append(equation)

    def readers(self, variable: core.Var) -> list[core.JaxprEqn]:
        """The operations that read it, once for each time that they do."""
        return self._readers.get(variable, [])

    def sole_reader(self, variable: core.Var) -> Equation | None:
        """The operation that reads it, if it goes nowhere else."""
        readers = self.readers(variable)
        return readers[0] if len(readers) == 1 and variable is not self.output else None

    def downstream(self, sources: Iterable[core.Var]) -> set[core.Var]:
        """The sources, and all that depends on them."""
        reached = set(sources)
        for equation in self.equations:
            if not reached.isdisjoint(variables(equation.invars)):
                reached.update(equation.outvars)
        return reached

    def needed(
        self,
        targets: Iterable[Atom],
        known: Iterable[core.Var],
        equations: Sequence[Equation] | None = None,
    ) -> list[Equation]:
        """The operations, in order, that lead from the `known` variables to the targets."""
        known = set(known)
        wanted, found = set(variables(targets)) - known, []
        for equation in reversed(self.equations if equations is None else equations):
            if not wanted.isdisjoint(equation.outvars):
                found.append(equation)
                wanted.update(set(variables(equation.invars)) - known)
        return found[::-1]

    def evaluate(
        self,
        targets: Sequence[Atom],
        known: Mapping[core.Var, Any],
        rule: Rule = jaxprs.bind,
        equations: Sequence[Equation] | None = None,
    ) -> list[Any]:
        """The targets' values, by this graph's operations or by other `equations`."""
        values = self._constants | dict(known)

        def read(atom: Atom) -> Any:
            return atom.val if isinstance(atom, core.Literal) else values[atom]

        for equation in self.needed(targets, known, equations):
            results = rule(equation, [read(atom) for atom in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in targets]
