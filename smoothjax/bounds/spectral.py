"""Norms of weight matrices and of convolutions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import linalg

from smoothjax import _trees, adapters
from smoothjax._types import (
    Params,
)
from smoothjax.backend.compiling import standard_promotion
from smoothjax.sampling.weight_noise import is_vector


class LayerNorms(NamedTuple):
    """One layer's norms.

    Attributes:
        gershgorin: sqrt(||W W'||_inf), the bound of Eq. 10 on `spectral`.
    """

    name: str
    shape: tuple[int, ...]
    spectral: float
    frobenius: float
    gershgorin: float


def _kernels(params: Params) -> dict[str, tuple[Any, int]]:
    """Every weight matrix or kernel by path, with its output axis. Dense_2 precedes Dense_10."""
    weights = adapters.weights_of(params)
    weights = weights.get("params", weights) if hasattr(weights, "get") else weights
    pairs = zip(_trees.with_paths(weights), adapters.output_axes(weights), strict=True)
    found = {
        _trees.show(path): (leaf, axis)
        for (path, leaf), axis in pairs
        if not is_vector(path, leaf, axis)
    }
    if not found:
        raise ValueError("params holds no weight matrices.")
    return {name: found[name] for name in sorted(found, key=_trees.natural_order)}


def unit_matrices(params: Params) -> dict[str, Any]:
    """Every kernel by path, as a matrix with one row per output unit."""
    return {
        name: kernel.swapaxes(axis, 0).reshape(kernel.shape[axis], -1)
        for name, (kernel, axis) in _kernels(params).items()
    }


def layer_norms(params: Params) -> list[LayerNorms]:
    """The norms of each kernel, as a matrix with one row per output unit.

    For a convolution that is not the operator's norm; see `conv_operator_norm`.
    """
    norms, kernels = [], _kernels(params)
    for name, matrix in unit_matrices(params).items():
        if not np.isfinite(w := np.asarray(matrix, np.float64)).all():
            raise ValueError(f"The weights at {name} hold NaN or infinite values.")
        values = np.linalg.norm(w, 2), np.linalg.norm(w), np.sqrt(np.abs(w @ w.T).sum(1).max())
        norms.append(LayerNorms(name, kernels[name][0].shape, *map(float, values)))
    return norms


@standard_promotion
def conv_operator_norm(
    kernel: Any, input_size: Sequence[int], stride: int = 1, padding: int | None = None
) -> float:
    """The largest singular value of a zero-padded convolution on images of this (height, width).

    `kernel` is HWIO, and `padding` defaults to half its size. Lanczos iteration approaches the
    norm from below, so this is a diagnostic, and not an ingredient of any bound.
    """
    kernel = jnp.asarray(kernel, jnp.float32)
    if kernel.ndim != 4:
        raise ValueError(f"kernel must have shape (height, width, in, out), got {kernel.shape}.")
    shape = (1, *input_size, kernel.shape[2])
    pads = [(size // 2 if padding is None else padding,) * 2 for size in kernel.shape[:2]]

    def energy(x: jax.Array) -> jax.Array:
        y = jax.lax.conv_general_dilated(
            x.reshape(shape),
            kernel,
            (stride, stride),
            pads,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision="highest",
        )
        return jnp.square(y).sum() / 2

    gram, size = jax.jit(jax.grad(energy)), int(np.prod(shape))
    if size < 3 or not kernel.any():
        return float(np.sqrt(np.linalg.norm([gram(e) for e in jnp.eye(min(size, 3), size)], 2)))
    operator = linalg.LinearOperator(
        (size, size), lambda x: np.array(gram(x.astype(np.float32)), np.float64), dtype=np.float64
    )
    start = np.random.default_rng(0).normal(size=size)
    return float(np.sqrt(linalg.eigsh(operator, 1, v0=start, tol=1e-5)[0][0]))
