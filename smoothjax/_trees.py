"""Paths into pytrees, their digests, and the question whether we are being traced."""

import hashlib
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Path = tuple[str, ...]


def with_paths(tree: Any, keep_none: bool = False) -> list[tuple[Path, Any]]:
    """The leaves of `tree`, each with the names that lead to it."""
    leaves = jax.tree.leaves_with_path(tree, is_leaf=(lambda x: x is None) if keep_none else None)
    return [
        (tuple(jax.tree_util.keystr((key,), simple=True) for key in path), leaf)
        for path, leaf in leaves
    ]


def show(path: Path) -> str:
    """A path as it appears in messages."""
    return "/".join(path) or "(the root)"


def natural_order(name: str) -> list[Any]:
    """A sort key that puts Dense_2 before Dense_10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def inside_jit() -> bool:
    """Whether operations are being staged, in which case even constants yield tracers."""
    return is_traced(jax.lax.stop_gradient(jax.lax.iota(jnp.int32, 1)))


def has_convolutions(weights: Any) -> bool:
    """A guess from the kernels' ranks. It steers speed, never a distribution."""
    return any(np.ndim(leaf) > 2 for leaf in jax.tree.leaves(weights))


def digest(tree: Any) -> str:
    """SHA-256 over the paths, types, shapes and values of the leaves."""
    sha = hashlib.sha256()
    for path, leaf in with_paths(tree):
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        array = np.asarray(leaf)
        sha.update(f"{show(path)}:{array.dtype.name}:{array.shape}".encode())
        sha.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return sha.hexdigest()
