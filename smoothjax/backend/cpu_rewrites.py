"""Operations rearranged for XLA's CPU backend. Each computes the same sums as the plain one."""

import collections
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from smoothjax.backend import jaxprs

_CONVOLUTION = "conv_general_dilated"
_NHWC = ("NHWC", "HWIO", "NHWC")
# (NHWC images, HWIO kernel, padding, precision) -> the stride-1 convolution, or None to decline
Form = Callable[[jax.Array, jax.Array, Any, Any], jax.Array | None]


def materialized(x: jax.Array) -> jax.Array:
    """`x` itself, stored once for all that read it.

    XLA would otherwise compute it again in each reader. Its CPU backend drops optimization
    barriers before it fuses, but it cannot fuse through a branch whose condition it does not know.
    """
    return jax.lax.cond(
        jax.lax.optimization_barrier(jnp.bool_(True)), lambda x: x, jnp.zeros_like, x
    )


def _convolve(equation: core.JaxprEqn, x: Any, kernel: Any, forms: Sequence[Form]) -> Any:
    """The first of `forms` that takes this convolution, whatever its layout, or None."""
    options = equation.params
    steps = (*options["window_strides"], *options["lhs_dilation"], *options["rhs_dilation"])
    groups = options["feature_group_count"], options["batch_group_count"]
    types = {atom.aval.dtype for atom in (*equation.invars, *equation.outvars)}
    if x.ndim != 4 or {*steps, *groups} != {1} or types != {np.dtype(np.float32)}:
        return None
    images, weights, output = options["dimension_numbers"]  # Batch or output channel first.
    x = jnp.transpose(x, (images[0], *images[2:], images[1]))
    kernel = jnp.transpose(kernel, (*weights[2:], weights[1], weights[0]))
    for form in forms:
        if (y := form(x, kernel, options["padding"], options["precision"])) is not None:
            return y.transpose(np.argsort((output[0], *output[2:], output[1])))
    return None


def sum_over_pixels(x: jax.Array, axes: Sequence[int]) -> jax.Array | None:
    """One sum a channel, as batch norm and biases need, from a product with ones.

    XLA adds these up one number at a time.
    """
    if x.dtype != np.float32 or x.ndim != 4 or sorted(axes) != [0, 1, 2] or x.size < 4096:
        return None
    ones = jax.lax.optimization_barrier(jnp.ones((1, math.prod(x.shape[:2])), x.dtype))
    columns = jnp.matmul(ones, x.reshape(ones.size, -1), precision="highest")
    return columns.reshape(x.shape[2:]).sum(0)


def rewriter(forms: Sequence[Form], store_shortcuts: bool = False) -> jaxprs.Rewriter:
    """Rewrites convolutions by `forms`, and sums over pixels.

    With `store_shortcuts`, an array that both a convolution and a sum read is stored. XLA would
    otherwise add up a residual stage's whole chain of shortcuts again in every block.
    """

    def for_jaxpr(jaxpr: core.Jaxpr) -> Any:
        readers = collections.defaultdict(set)
        for equation in jaxpr.eqns:
            for atom in equation.invars:
                readers[id(atom)].add(equation.primitive.name)

        def replace(equation: core.JaxprEqn, operands: list[Any]) -> Sequence[Any]:
            name, result = equation.primitive.name, None
            if name == "jit" and jaxprs.contains(equation.params["jaxpr"].jaxpr, _CONVOLUTION):
                return jaxprs.evaluate(equation.params["jaxpr"], operands, for_jaxpr)
            if name == _CONVOLUTION:
                result = _convolve(equation, operands[0], operands[1], forms)
            elif name == "reduce_sum":
                result = sum_over_pixels(jnp.asarray(operands[0]), equation.params["axes"])
            return jaxprs.bind(equation, operands) if result is None else [result]

        def rewrite(equation: core.JaxprEqn, operands: list[Any]) -> Sequence[Any]:
            return [
                materialized(result)
                if store_shortcuts and readers[id(atom)] >= {_CONVOLUTION, "add"}
                else result
                for atom, result in zip(equation.outvars, replace(equation, operands), strict=True)
            ]

        return rewrite

    return for_jaxpr
