"""ATen's elementwise operators, products and reductions. A node omits trailing defaults."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_SAME_NAME = (
    "abs",
    "ceil",
    "cos",
    "exp",
    "expm1",
    "floor",
    "fmod",
    "isnan",
    "isinf",
    "log",
    "log1p",
    "logical_and",
    "logical_not",
    "logical_or",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "maximum",
    "minimum",
    "reciprocal",
    "remainder",
    "round",
    "sign",
    "sin",
    "sqrt",
    "tanh",
    "trunc",
    "where",
)
# These also act on sizes, which must stay Python's numbers.
_PYTHON = (
    "eq",
    "floordiv",
    "ge",
    "getitem",
    "gt",
    "le",
    "lt",
    "mod",
    "mul",
    "ne",
    "neg",
    "pow",
    "truediv",
)


def _axes(dim: Any) -> Any:
    """No dimensions at all means every one."""
    return None if dim is None or dim == [] else dim if isinstance(dim, int) else tuple(dim)


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim=None, keepdim=False, dtype=None: reduce(
        x if dtype is None else x.astype(dtype), _axes(dim), keepdims=keepdim
    )


def _extreme(values: Callable[..., Any], places: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(x: jax.Array, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return values(x)
        return values(x, dim, keepdims=keepdim), places(x, dim, keepdims=keepdim)

    return extreme


def _var(x: jax.Array, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return jnp.var(x, _axes(dim), ddof=1 if correction is None else correction, keepdims=keepdim)


def _div(a: Any, b: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return a / b
    return a // b if rounding_mode == "floor" else jnp.trunc(a / b).astype(jnp.result_type(a, b))


def _elu(x: jax.Array, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> jax.Array:
    return scale * jnp.where(x > 0, x, alpha * jnp.expm1(jnp.minimum(x, 0) * input_scale))


def _scaled(value: Any, factor: Any) -> Any:
    return value if factor == 1 else factor * value


OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(jnp, name) for name in _SAME_NAME},
    **{name: getattr(operator, name) for name in _PYTHON},
    **{
        name: _reduction(getattr(jnp, name))
        for name in ("sum", "mean", "amax", "amin", "any", "prod")
    },
    "add": lambda a, b, *, alpha=1: a + _scaled(b, alpha),
    "sub": lambda a, b, *, alpha=1: a - _scaled(b, alpha),
    "div": _div,
    "rsqrt": jax.lax.rsqrt,
    "erf": jax.lax.erf,
    "clamp": lambda x, min=None, max=None: jnp.clip(x, min, max),
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "leaky_relu": lambda x, negative_slope=0.01: jax.nn.leaky_relu(x, negative_slope),
    "hardtanh": lambda x, min_val=-1, max_val=1: jnp.clip(x, min_val, max_val),
    "rrelu_with_noise_functional": lambda x, noise, lower=1 / 8, upper=1 / 3, *_: (
        jax.nn.leaky_relu(x, (lower + upper) / 2),
        noise,
    ),
    "elu": _elu,
    "gelu": lambda x, *, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
    "_softmax": lambda x, dim, half_to_float: jax.nn.softmax(x, dim),
    "_log_softmax": lambda x, dim, half_to_float: jax.nn.log_softmax(x, dim),
    "mm": jnp.matmul,
    "bmm": jnp.matmul,
    "addmm": lambda c, a, b, *, beta=1, alpha=1: _scaled(c, beta) + _scaled(a @ b, alpha),
    "max": _extreme(jnp.max, jnp.argmax),
    "min": _extreme(jnp.min, jnp.argmin),
    "argmax": lambda x, dim=None, keepdim=False: jnp.argmax(x, dim, keepdims=keepdim),
    "argmin": lambda x, dim=None, keepdim=False: jnp.argmin(x, dim, keepdims=keepdim),
    "var": _var,
    "cumsum": lambda x, dim, *, dtype=None: jnp.cumsum(x, dim, dtype),
    "linalg_vector_norm": lambda x, ord=2, dim=None, keepdim=False, *, dtype=None: (
        jnp.linalg.vector_norm(x, axis=_axes(dim), keepdims=keepdim, ord=ord)
    ),
}
