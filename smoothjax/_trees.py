"""Pytrees: their paths, digests and stored forms, and whether we are being traced."""

import hashlib
import re
from collections.abc import Mapping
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


def snapshot(leaf: Any) -> Any:
    """A JAX array that a later write to the caller's NumPy array cannot reach."""
    return leaf if isinstance(leaf, jax.Array) else jnp.asarray(np.array(leaf))


def has_convolutions(weights: Any) -> bool:
    """A guess from the kernels' ranks, for defaults that must be known before any trace."""
    return any(np.ndim(leaf) > 2 for leaf in jax.tree.leaves(weights))


def digest(tree: Any) -> str:
    """SHA-256 over the paths, types, shapes and values of the leaves."""
    sha = hashlib.sha256()
    for path, leaf in with_paths(tree):
        array = np.asarray(plain(leaf))
        sha.update(f"{show(path)}:{array.dtype.name}:{array.shape}".encode())
        sha.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return sha.hexdigest()


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def plain(leaf: Any) -> Any:
    """A PRNG key as its integers, and any other leaf as it is."""
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def like(template: Any, array: Any) -> Any:
    """The inverse of `plain`, given a leaf of the original kind."""
    if _is_key(template):
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(template))
    return array


def by_name(tree: Any) -> dict[str, Any]:
    """The leaves in order, each under its path."""
    leaves = with_paths(tree)
    named = {show(path): plain(leaf) for path, leaf in leaves}
    if len(named) < len(leaves):
        raise ValueError('Two weights have the same path. Rename the keys that hold a "/".')
    return named


def mismatch(template: Any, named: Mapping[str, Any]) -> str | None:
    """The first leaf in which `named`, from `by_name`, does not fit the template."""
    wanted = by_name(template)
    for name in wanted | dict(named):
        if name not in wanted:
            return f"the model has no place for {name}"
        if name not in named:
            return f"{name} is missing"
        if (found := np.shape(named[name])) != (needed := np.shape(wanted[name])):
            return f"{name} has shape {found}, where {needed} is needed"
    return None


def filled(template: Any, named: Mapping[str, Any]) -> Any:
    """The inverse of `by_name`, given a tree of the original structure."""
    if problem := mismatch(template, named):
        raise ValueError(f"{problem}.")
    leaves = [like(leaf, named[show(path)]) for path, leaf in with_paths(template)]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


def to_json(tree: Any) -> Any:
    """Plain dicts, lists and tuples of strings, as JSON that tells the three apart."""
    if type(tree) is dict and all(type(key) in (str, int) for key in tree):
        return {"dict": [[key, to_json(value)] for key, value in tree.items()]}
    if type(tree) in (list, tuple):
        return {type(tree).__name__: [to_json(value) for value in tree]}
    if tree is None or isinstance(tree, str):
        return tree
    raise TypeError(f"A {type(tree).__name__} cannot be rebuilt without its code.")


def from_json(value: Any) -> Any:
    """The inverse of `to_json`."""
    if not isinstance(value, dict):
        return value
    if "dict" in value:
        return {key: from_json(item) for key, item in value["dict"]}
    return (
        [*map(from_json, value["list"])] if "list" in value else (*map(from_json, value["tuple"]),)
    )
