"""Compiling with XLA options that a given JAX may not know."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax

Options = tuple[tuple[str, Any], ...]


def compile_lowered(lowered: jax.stages.Lowered, options: Mapping[str, Any]) -> Any:
    """`lowered.compile(options)`. The options only save time, so XLA may reject them."""
    if options:
        try:
            return lowered.compile(dict(options))
        except jax.errors.JaxRuntimeError:
            pass  # If the program is at fault, the plain path says so.
    return lowered.compile()


def on_first_call(function: Callable[..., Any], options: Mapping[str, Any]) -> Callable[..., Any]:
    """`function`, compiled with `options` for the shapes of its first call."""
    programs = []

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if not programs:
            programs.append(compile_lowered(jax.jit(function).lower(*arguments), options))
        return programs[0](*arguments)

    return call
