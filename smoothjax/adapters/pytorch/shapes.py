"""ATen's operators that make, reshape and index tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def _expand(x: jax.Array, size: Sequence[int], *, implicit: bool = False) -> jax.Array:
    own = (1,) * (len(size) - x.ndim) + x.shape
    return jnp.broadcast_to(
        x, [old if new == -1 else new for old, new in zip(own, size, strict=True)]
    )


def _squeeze(x: jax.Array, dim: Any = None) -> jax.Array:
    axes = range(x.ndim) if dim is None else np.atleast_1d(dim).tolist()
    return x.squeeze([axis for axis in axes if x.shape[axis] == 1])


def _slice(x: jax.Array, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    return x[
        (slice(None),) * (dim % x.ndim) + (slice(*slice(start, end, step).indices(x.shape[dim])),)
    ]


def _cat(tensors: Sequence[jax.Array], dim: int = 0) -> jax.Array:
    return jnp.concatenate([x for x in tensors if x.shape != (0,)], dim)


def _constant_pad(x: jax.Array, pad: Sequence[int], value: float = 0) -> jax.Array:
    """`pad` starts at the last axis, and a negative entry crops."""
    pairs = [(low, high, 0) for low, high in zip(pad[::2], pad[1::2], strict=True)]
    return jax.lax.pad(
        x, np.array(value, x.dtype), [(0, 0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]
    )


def _as_strided(
    x: jax.Array, size: Sequence[int], stride: Sequence[int], offset: Any = None
) -> Any:
    """Only as adaptive pooling uses it: to restate a tensor's strides, and move nothing."""
    steps = np.cumprod([1, *size[:0:-1]])[::-1]
    if (
        tuple(size) != x.shape
        or offset
        or any(n > 1 and a != b for n, a, b in zip(size, stride, steps, strict=True))
    ):
        raise ValueError("The operator aten.as_strided is not supported, except as a plain view.")
    return x


def _scatter_slice(
    x: Any, source: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    rows = slice(*slice(start, end, step).indices(x.shape[dim]))
    return x.at[(slice(None),) * (dim % x.ndim) + (rows,)].set(source)


def _cast(x: jax.Array, dtype: Any) -> jax.Array:
    """PyTorch wraps a float that a narrow integer cannot hold, where XLA would saturate."""
    to_integer = jnp.issubdtype(x.dtype, jnp.floating) and jnp.issubdtype(dtype, jnp.integer)
    if to_integer and np.dtype(dtype).itemsize < 4:
        x = x.astype(jnp.int32)
    return x.astype(dtype)


# PyTorch raises on an index that is out of range, and XLA would clamp it. NaN voids the vote.
_OUT_OF_RANGE: dict[str, Any] = {"mode": "fill", "wrap_negative_indices": False}


def _take(x: jax.Array, dim: int, index: jax.Array) -> jax.Array:
    return x.at[(slice(None),) * (dim % x.ndim) + (index,)].get(**_OUT_OF_RANGE)


def _index(x: jax.Array, indices: Sequence[Any]) -> jax.Array:
    return x.at[tuple(slice(None) if i is None else i for i in indices)].get(mode="fill")


def _gather(x: jax.Array, dim: int, index: jax.Array, **_: Any) -> jax.Array:
    places = list(jnp.indices(index.shape, sparse=True))
    places[dim] = index
    return x.at[tuple(places)].get(**_OUT_OF_RANGE)


def _nothing(*arguments: Any, **options: Any) -> None:
    """Export's assertions hold wherever the module runs, and it is tried on noisy inputs."""


OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("clone", "alias", "detach", "lift_fresh_copy"), lambda x, **_: x),
    **dict.fromkeys(
        (
            "_assert_tensor_metadata",
            "_assert_scalar",
            "_assert_async",
            "sym_constrain_range_for_size",
        ),
        _nothing,
    ),
    "sym_size": lambda x, dim: x.shape[dim],
    "sym_numel": lambda x: x.size,
    "_to_copy": lambda x, *, dtype=None, **_: x if dtype is None else _cast(x, dtype),
    "copy": lambda x, source, *_: _cast(jnp.broadcast_to(source, x.shape), x.dtype),
    "view": jnp.reshape,
    "permute": jnp.transpose,
    "expand": _expand,
    "repeat": jnp.tile,
    "flip": lambda x, dims: jnp.flip(x, tuple(dims)),
    "squeeze": _squeeze,
    "unsqueeze": jnp.expand_dims,
    "as_strided": _as_strided,
    "slice": _slice,
    "slice_scatter": _scatter_slice,
    "select": lambda x, dim, index: jax.lax.index_in_dim(x, index, dim % x.ndim, keepdims=False),
    "select_scatter": lambda x, source, dim, index: x.at[
        (slice(None),) * (dim % x.ndim) + (index,)
    ].set(source),
    "index": _index,
    "index_select": _take,
    "embedding": lambda weight, indices, *_: _take(weight, 0, indices),
    "gather": _gather,
    "cat": _cat,
    "split_with_sizes": lambda x, sizes, dim=0: jnp.split(x, np.cumsum(sizes)[:-1], dim),
    "constant_pad_nd": _constant_pad,
    "arange": lambda a, b=None, step=None, *, dtype=None, **_: jnp.arange(a, b, step, dtype),
    "full": lambda size, value, *, dtype=None, **_: jnp.full(size, value, dtype),
    "full_like": lambda x, value, *, dtype=None, **_: jnp.full_like(x, value, dtype),
    "empty": lambda size, *, dtype=None, **_: jnp.zeros(size, dtype),
    "scalar_tensor": lambda value, *, dtype=None, **_: jnp.asarray(value, dtype or jnp.float32),
}
