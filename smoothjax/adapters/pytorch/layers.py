"""ATen's convolutions, normalisations, pooling and resizing. Channels are on axis 1."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

Sizes = Sequence[int]


def _each(values: Sizes, count: int) -> tuple[int, ...]:
    """One number stands for every axis."""
    return tuple(values) * (count // len(values))


def _by_channel(vector: jax.Array, like: jax.Array) -> jax.Array:
    return vector.reshape(-1, *[1] * (like.ndim - 2))


def _convolution(x: jax.Array, weight: jax.Array, bias: Any, *geometry: Any) -> jax.Array:
    stride, padding, dilation, transposed, output_padding, groups = geometry
    stride, padding, dilation = (_each(v, x.ndim - 2) for v in (stride, padding, dilation))
    steps, spread, pads = stride, None, [(p, p) for p in padding]
    if transposed:  # The plain convolution of the spread-out input with the mirrored kernel.
        split = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        weight = jnp.flip(split.reshape(-1, *split.shape[2:]), tuple(range(2, x.ndim)))
        reach = np.multiply(dilation, np.subtract(weight.shape[2:], 1)) - padding
        pads = list(zip(reach.tolist(), (reach + output_padding).tolist(), strict=True))
        steps, spread = (1,) * len(stride), stride
    y = jax.lax.conv_general_dilated(x, weight, steps, pads, spread, dilation, None, groups)
    return y if bias is None else y + _by_channel(bias, y)


def _affine(y: jax.Array, weight: Any, bias: Any) -> tuple[jax.Array]:
    """ATen's norms also return statistics, which only a backward pass reads."""
    y = y if weight is None else y * _by_channel(weight, y)
    return (y if bias is None else y + _by_channel(bias, y),)


def _standardized(x: jax.Array, axes: Sizes, eps: float) -> jax.Array:
    centred = x - x.mean(axes, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(axes, keepdims=True) + eps)


def _batch_norm(
    x: jax.Array, weight: Any, bias: Any, mean: Any, var: Any, _: float, eps: float
) -> Any:
    gain = jax.lax.rsqrt(var + eps)
    return _affine(x - _by_channel(mean, x), gain if weight is None else gain * weight, bias)


def _own_statistics(x: jax.Array, weight: Any, bias: Any, *rest: Any) -> Any:
    """Instance norm arrives as this. As a real batch norm, `certify`'s probe refuses it."""
    return _affine(_standardized(x, (0, *range(2, x.ndim)), rest[-1]), weight, bias)


def _group_norm(x: jax.Array, weight: Any, bias: Any, *rest: Any) -> Any:
    *_, groups, eps = rest
    return _affine(
        _standardized(x.reshape(len(x), groups, -1), (2,), eps).reshape(x.shape), weight, bias
    )


def _layer_norm(x: jax.Array, shape: Sizes, weight: Any, bias: Any, eps: float) -> Any:
    y = _standardized(x, tuple(range(x.ndim - len(shape), x.ndim)), eps)
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias,)


def _pool(
    x: Any, reduce: Any, empty: float, window: Sizes, stride: Sizes, pads: Any, dilation: Sizes
) -> Any:
    lead = (1,) * (x.ndim - 2)
    pads = [(0, 0)] * len(lead) + list(pads)
    shapes = (*lead, *window), (*lead, *stride)
    return jax.lax.reduce_window(x, empty, reduce, *shapes, pads, None, (*lead, *dilation))


def _overhang(size: int, span: int, stride: int, padding: int, ceil_mode: bool) -> int:
    """How far the last window passes the padding. It must start before the input ends."""
    steps = (size + 2 * padding - span + (stride - 1) * ceil_mode) // stride
    steps -= ceil_mode and steps * stride >= size + padding
    return max(0, steps * stride + span - size - 2 * padding)


def _max_pool(
    x: jax.Array,
    window: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> Any:
    window, stride, padding, dilation = (
        _each(v, 2) for v in (window, stride or window, padding, dilation)
    )
    axes = zip(x.shape[-2:], window, stride, padding, dilation, strict=True)
    pads = [(p, p + _overhang(n, d * (w - 1) + 1, s, p, ceil_mode)) for n, w, s, p, d in axes]
    return (_pool(x, jax.lax.max, -np.inf, window, stride, pads, dilation),)


def _adaptive_max_pool(x: jax.Array, sizes: Sizes) -> tuple[jax.Array]:
    for axis, count in zip((x.ndim - 2, x.ndim - 1), sizes, strict=True):
        length = x.shape[axis]
        ends = ((i * length // count, -(-(i + 1) * length // count)) for i in range(count))
        windows = (jax.lax.slice_in_dim(x, start, stop, axis=axis) for start, stop in ends)
        x = jnp.stack([window.max(axis) for window in windows], axis)
    return (x,)


def _avg_pool(x: jax.Array, window: Sizes, *options: Any) -> jax.Array:
    defaults: tuple[Any, ...] = (), (0,), False, True, None
    stride, padding, ceil_mode, count_include_pad, divisor = options + defaults[len(options) :]
    window, stride, padding = (_each(v, 2) for v in (window, stride or window, padding))
    pads, counts = [], []
    for size, width, step, pad in zip(x.shape[-2:], window, stride, padding, strict=True):
        over = _overhang(size, width, step, pad, ceil_mode)
        counted = np.pad(np.pad(np.ones(size), pad, constant_values=count_include_pad), (0, over))
        counts.append(np.convolve(counted, np.ones(width), "valid")[::step])
        pads.append((pad, pad + over))
    sums = _pool(x, jax.lax.add, 0.0, window, stride, pads, (1, 1))
    return sums / (divisor or np.outer(counts[0], counts[1]).astype(x.dtype))


def _separable(operator: Any, x: jax.Array, size: Any, *options: Any) -> jax.Array:
    """Resizing and adaptive pooling are one linear map an axis, which PyTorch itself can give."""
    height, width = x.shape[-2:]
    # Channel i has ones in row or column i. The maps keep constants, so the other axis drops out.
    rows = torch.eye(height)[None, :, :, None].expand(1, height, height, width).contiguous()
    columns = torch.eye(width)[None, :, None, :].expand(1, width, height, width).contiguous()
    down, across = (operator(probe, size, *options)[0].numpy() for probe in (rows, columns))
    if (
        down.shape[1:] == (1, 1)
        and np.allclose(down, 1 / height)
        and np.allclose(across, 1 / width)
    ):
        return x.mean((-2, -1), keepdims=True)
    return jnp.einsum("...hw,hH,wW->...HW", x, down[:, :, 0], across[:, 0], precision="highest")


_RESIZES = (
    "upsample_nearest2d",
    "_upsample_nearest_exact2d",
    "upsample_bilinear2d",
    "upsample_bicubic2d",
    "_upsample_bilinear2d_aa",
    "_upsample_bicubic2d_aa",
    "_adaptive_avg_pool2d",
)
OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_separable, getattr(torch.ops.aten, name)) for name in _RESIZES},
    "convolution": _convolution,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "_native_batch_norm_legit": _own_statistics,
    "native_group_norm": _group_norm,
    "native_layer_norm": _layer_norm,
    "max_pool2d_with_indices": _max_pool,
    "adaptive_max_pool2d": _adaptive_max_pool,
    "avg_pool2d": _avg_pool,
}
