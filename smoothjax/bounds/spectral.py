"""Norms of weight matrices and of convolutions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import linalg

from smoothjax import _trees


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


def kernels(params: Any) -> dict[str, np.ndarray]:
    """Every weight with two or more axes by path, in float64, with Dense_2 before Dense_10."""
    weights = params.get("params", params) if hasattr(params, "get") else params
    found = {
        _trees.show(path): leaf for path, leaf in _trees.with_paths(weights) if np.ndim(leaf) > 1
    }
    if not found:
        raise ValueError("params holds no weight matrices.")
    return {
        name: np.asarray(found[name], np.float64)
        for name in sorted(found, key=_trees.natural_order)
    }


def layer_norms(params: Any) -> list[LayerNorms]:
    """The norms of each kernel, as a matrix with one row per output unit.

    For a convolution that is not the operator's norm; see `conv_operator_norm`.
    """
    norms = []
    for name, kernel in kernels(params).items():
        if not np.isfinite(kernel).all():
            raise ValueError(f"The weights at {name} hold NaN or infinite values.")
        w = kernel.reshape(-1, kernel.shape[-1]).T
        values = np.linalg.norm(w, 2), np.linalg.norm(w), np.sqrt(np.abs(w @ w.T).sum(1).max())
        norms.append(LayerNorms(name, kernel.shape, *map(float, values)))
    return norms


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
            x.reshape(shape), kernel, (stride, stride), pads,
            dimension_numbers=("NHWC", "HWIO", "NHWC"), precision="highest",
        )  # fmt: skip
        return jnp.square(y).sum() / 2

    gram, size = jax.jit(jax.grad(energy)), int(np.prod(shape))
    if size < 3 or not kernel.any():
        return float(np.sqrt(np.linalg.norm([gram(e) for e in jnp.eye(min(size, 3), size)], 2)))
    operator = linalg.LinearOperator(
        (size, size), lambda x: np.array(gram(x.astype(np.float32)), np.float64), dtype=np.float64
    )
    start = np.random.default_rng(0).normal(size=size)
    return float(np.sqrt(linalg.eigsh(operator, 1, v0=start, tol=1e-5)[0][0]))
