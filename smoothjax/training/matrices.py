"""Showing convolutions' kernels as matrices to an optimizer such as Muon."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax


def on_matrices(
    optimizer: optax.GradientTransformation, output_axes: Sequence[int] | None
) -> optax.GradientTransformation:
    """The optimizer, shown each kernel as a matrix of (inputs, outputs)."""

    def each(change: Callable[..., Any], tree: Any, like: Any) -> Any:
        leaves, structure = jax.tree.flatten(tree)
        shapes = [leaf.shape for leaf in jax.tree.leaves(like)]
        return jax.tree.unflatten(
            structure, map(change, leaves, shapes, output_axes or [-1] * len(leaves))
        )

    def flat(leaf: Any, shape: tuple[int, ...], axis: int) -> Any:
        if sum(size > 1 for size in shape) < 2 and len(shape) > 2:  # a bias, as Equinox keeps it
            return leaf.ravel()
        return jnp.moveaxis(leaf, axis, -1).reshape(-1, shape[axis]) if len(shape) > 1 else leaf

    def restored(leaf: Any, shape: tuple[int, ...], axis: int) -> Any:
        return (leaf.T if axis == 0 else leaf).reshape(shape)

    def update(gradient: Any, state: Any, params: Any) -> tuple[Any, Any]:
        change, state = optimizer.update(
            each(flat, gradient, params), state, each(flat, params, params)
        )
        return each(restored, change, params), state

    return optax.GradientTransformation(
        lambda params: optimizer.init(each(flat, params, params)), update
    )  # type: ignore[arg-type]
