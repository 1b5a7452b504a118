"""Convolutions rearranged for XLA's CPU backend. They compute the same sums as the plain ones."""

from typing import Any

import jax
import jax.numpy as jnp


def _side_by_side(kernel: jax.Array, count: int) -> jax.Array:
    """One wider HWIO kernel whose output channels are those of `count` neighbouring pixels."""
    shifted = [jnp.pad(kernel, ((0, 0), (j, count - 1 - j), (0, 0), (0, 0))) for j in range(count)]
    return jnp.concatenate(shifted, 3)


def as_matrix_product(x: jax.Array, kernel: jax.Array, *args: Any, **kwargs: Any) -> jax.Array:
    """An unpadded convolution as strips of image rows times one banded matrix.

    It multiplies many zeros, yet on small images its gradient is about three times faster.
    """
    size, (count, height, width, _) = len(kernel), x.shape
    rows, columns = height - size + 1, width - size + 1
    strips = jnp.concatenate([x[:, i : i + rows].reshape(count * rows, -1) for i in range(size)], 1)
    product = strips @ _side_by_side(kernel, columns).reshape(strips.shape[1], -1)
    return product.reshape(count, rows, columns, -1)


def several_pixels(
    x: jax.Array, kernel: jax.Array, strides: Any, padding: Any, **options: Any
) -> jax.Array:
    """A stride-1 convolution, several pixels at a time: 16 channels alone leave SIMD lanes idle.

    The output's width must divide by 4.
    """
    count = 4 if kernel.shape[2] < 8 else 2

    def plain(x: jax.Array, kernel: jax.Array) -> jax.Array:
        return jax.lax.conv_general_dilated(x, kernel, strides, padding, **options)

    @jax.custom_jvp
    def wide(x: jax.Array, kernel: jax.Array) -> jax.Array:
        wider = _side_by_side(kernel, count)
        y = jax.lax.conv_general_dilated(x, wider, (1, count), padding, **options)
        return y.reshape(*y.shape[:2], -1, kernel.shape[-1])

    # The gradient of a strided convolution is slow, so derivatives take the plain form.
    wide.defjvps(lambda dx, _, x, w: plain(dx, w), lambda dw, _, x, w: plain(x, dw))
    return wide(x, kernel)


def kept(x: jax.Array) -> jax.Array:
    """`x` itself, stored once for all that read it.

    XLA would otherwise add up a stage's whole chain of shortcuts again in every residual block.
    It cannot fuse through a branch whose condition it does not know.
    """
    return jax.lax.cond(
        jax.lax.optimization_barrier(jnp.bool_(True)), lambda x: x, jnp.zeros_like, x
    )
