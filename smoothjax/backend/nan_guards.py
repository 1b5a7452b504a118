"""Keeping NaN alive, so that a broken vote counts for no class.

The kernels that XLA borrows from other libraries take the maximum of NaN and a number to be the
number. A ReLU inside one would turn NaN into 0.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from smoothjax.backend import jaxprs
from smoothjax.backend.cpu_rewrites import materialized

# oneDNN, cuDNN and cuBLAS take in what follows these.
PRODUCTS = ("conv_general_dilated", "dot_general")
# Before 0.12.1, JAX gives these to YNNPACK, with what precedes them.
REDUCTIONS = ("reduce_sum", "reduce_max", "reduce_min") if jax.__version_info__ < (0, 12, 1) else ()


def around(names: Sequence[str]) -> jaxprs.Rewriter:
    """Keeps those of `PRODUCTS` and `REDUCTIONS` that are named from hiding a NaN."""

    def guard(equation: core.JaxprEqn, operands: list[Any]) -> Sequence[Any] | None:
        name, options = equation.primitive.name, equation.params
        if any(jaxprs.contains(inner, *names) for inner in core.jaxprs_in_params(options)):
            return jaxprs.descend(equation, operands, lambda _: guard)
        if name not in names or not jnp.issubdtype(jnp.result_type(operands[0]), jnp.floating):
            return None
        if name in PRODUCTS:
            return jax.lax.optimization_barrier(jaxprs.bind(equation, operands))
        if name == "reduce_sum":
            return jaxprs.bind(equation, [materialized(operands[0])])
        (result,) = jaxprs.bind(equation, operands)
        return [jnp.where(jnp.isnan(operands[0]).any(options["axes"]), jnp.nan, result)]

    return lambda _: guard
