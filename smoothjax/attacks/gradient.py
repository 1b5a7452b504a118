"""Gradient attacks. What they fail to break is not thereby certified."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from smoothjax import _checks
from smoothjax.backend.compiling import standard_promotion

NORMS = ("l2", "linf")


def _per_row(value: Any, like: jax.Array) -> jax.Array:
    return jnp.reshape(jnp.asarray(value, like.dtype), (-1,) + (1,) * (like.ndim - 1))


def _lengths(x: jax.Array) -> jax.Array:
    return _per_row(jnp.linalg.norm(x.reshape(len(x), -1), axis=1), x)


def _steepest(gradient: jax.Array, norm: str) -> jax.Array:
    """The unit vector of this norm along which each row's loss rises fastest."""
    if norm == "linf":
        return jnp.sign(gradient)
    if norm == "l1":
        rows = gradient.reshape(len(gradient), -1)
        steepest = jax.nn.one_hot(jnp.abs(rows).argmax(1), rows.shape[1], dtype=rows.dtype)
        return jnp.sign(gradient) * steepest.reshape(gradient.shape)
    # Gradients of a confident model are so small that their squares underflow.
    largest = _per_row(jnp.abs(gradient).reshape(len(gradient), -1).max(1), gradient)
    gradient = gradient / jnp.where(largest > 0, largest, 1)
    return gradient / jnp.maximum(_lengths(gradient), 1)


def _project(delta: jax.Array, epsilon: jax.Array, norm: str) -> jax.Array:
    if norm == "linf":
        return jnp.clip(delta, -epsilon, epsilon)
    if norm == "l1":  # All sizes shrink by the one amount that leaves epsilon (Duchi et al., 2008).
        sizes = jnp.sort(jnp.abs(delta).reshape(len(delta), -1), descending=True)
        excess = (sizes.cumsum(1) - epsilon.reshape(-1, 1)) / jnp.arange(1, sizes.shape[1] + 1)
        cut = _per_row(jnp.maximum(excess.max(1), 0), delta)
        return jnp.sign(delta) * jnp.maximum(jnp.abs(delta) - cut, 0)
    length = _lengths(delta)
    return delta * jnp.where(length > epsilon, epsilon / length, 1)


def random_start(keys: jax.Array, x: jax.Array, epsilon: Any, norm: str) -> jax.Array:
    """A random offset inside each row's ball, with one key a row."""

    def one(key: jax.Array) -> jax.Array:
        if norm == "linf":
            return jax.random.uniform(key, x.shape[1:], x.dtype, -1, 1)
        # The first d coordinates of a point on the sphere in d + 2 are uniform in the ball.
        point = jax.random.normal(key, (x[0].size + 2,), x.dtype)
        return (point[:-2] / jnp.linalg.norm(point)).reshape(x.shape[1:])

    return _per_row(epsilon, x) * jax.vmap(one)(keys)


@standard_promotion
def pgd(
    loss: Callable[[jax.Array, jax.Array], jax.Array],
    x: jax.Array,
    epsilon: Any,
    *,
    norm: str = "linf",
    steps: int = 20,
    step_size: Any = None,
    start: jax.Array | None = None,
    clip: tuple[float, float] | None = None,
    unroll: bool = False,
    adjust: Callable[[jax.Array], jax.Array] = lambda inputs: inputs,
) -> jax.Array:
    """Projected gradient ascent (Madry et al., 2018): inputs within `epsilon` of `x`.

    Args:
        loss: `(inputs, step index) -> one loss a row`, to be maximised.
        epsilon: The ball's radius: one number, or one a row.
        norm: "l1", "l2" or "linf".
        step_size: By default 2.5 * epsilon / steps, enough to cross the ball.
        start: An initial offset, such as `random_start`.
        clip: Keep inputs within this range. A value of `x` outside it goes no further out.
        unroll: Compile the steps one after another, which convolutions need to be fast on a CPU.
        adjust: Is applied to the inputs after each step and its projection.
    """
    _checks.one_of("norm", norm, ("l1", *NORMS))
    steps = _checks.whole("steps", steps)
    if isinstance(epsilon, int | float):
        _checks.non_negative("epsilon", epsilon)
    if isinstance(step_size, int | float):
        _checks.non_negative("step_size", step_size)
    x = jnp.asarray(x)
    radius = _per_row(epsilon, x)
    stride = 2.5 * radius / steps if step_size is None else _per_row(step_size, x)

    def confine(delta: jax.Array) -> jax.Array:
        moved = x + _project(delta, radius, norm)
        if clip is None:
            return moved
        return jnp.clip(moved, jnp.minimum(x, clip[0]), jnp.maximum(x, clip[1]))

    def ascend(index: jax.Array, point: jax.Array) -> jax.Array:
        gradient = jax.grad(lambda inputs: loss(inputs, index).sum())(point)
        return adjust(confine(point - x + stride * _steepest(gradient, norm)))

    first = x if start is None else confine(start)
    if steps == 1:  # JAX keeps a loop of one step as a loop, even when told to unroll it.
        return jax.lax.stop_gradient(ascend(jnp.int32(0), first))
    return jax.lax.stop_gradient(jax.lax.fori_loop(0, steps, ascend, first, unroll=unroll))


def fgm(
    loss: Callable[[jax.Array, jax.Array], jax.Array],
    x: jax.Array,
    epsilon: Any,
    *,
    norm: str = "linf",
    clip: tuple[float, float] | None = None,
) -> jax.Array:
    """The fast gradient method: one step of `pgd`, straight to the edge of the ball."""
    return pgd(loss, x, epsilon, norm=norm, steps=1, step_size=epsilon, clip=clip, unroll=True)
