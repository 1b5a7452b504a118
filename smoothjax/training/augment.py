"""Augmentation of images that are already on the device."""

import jax
import jax.numpy as jnp

from smoothjax.backend.cpu_rewrites import generated_once
from smoothjax.training.network import fork

WARP_POINTS = 4  # Along each side
WARP_SIZE = 1 / 40  # The standard deviation of a point's move, in sides
BLEND = 0.45  # The largest share of the other image
AUGMENTATIONS = ("none", "shift", "shift_flip", "blend", "crop_flip", "warp")
_BLEND_TAG = 2**31  # A small tag would give a key that the shift also gets, by splitting.


def augment(kind: str, keys: jax.Array, x: jax.Array) -> jax.Array:
    """Warp, shift or blend each NHWC image as `Recipe.augment` describes."""
    if kind == "none":
        return x
    if x.ndim != 4:
        raise ValueError(f'augment="{kind}" needs NHWC images, got shape {x.shape}. Use "none".')
    if kind == "warp":
        return jax.vmap(_warp)(keys, x)
    if kind == "blend":
        return _blend(fork(keys, _BLEND_TAG), augment("shift_flip", keys, x))
    pad = 4 if kind == "crop_flip" else max(1, x.shape[1] // 14)

    def one(key: jax.Array, image: jax.Array) -> jax.Array:
        top, left, flip = jax.random.randint(key, (3,), 0, jnp.array([2 * pad + 1] * 2 + [2]))
        image = jax.lax.dynamic_slice(image, (top, left, 0), x.shape[1:])
        return jnp.where(flip, image[:, ::-1], image) if kind.endswith("flip") else image

    fill = "reflect" if kind == "shift_flip" else "constant"
    return jax.vmap(one)(keys, jnp.pad(x, ((0, 0), (pad, pad), (pad, pad), (0, 0)), fill))


def _blend(keys: jax.Array, x: jax.Array) -> jax.Array:
    """Lay a faint copy of the image before over each one, and restore the contrast."""
    draw = jax.vmap(lambda key: jax.random.uniform(key, (1, 1, 1), x.dtype, 0, BLEND))
    share = generated_once(lambda: draw(keys))
    blended = (1 - share) * x + share * jnp.roll(x, 1, axis=0)
    mean = x.mean((0, 1, 2))
    return mean + (blended - mean) / jnp.hypot(1 - share, share)


def _warp(key: jax.Array, image: jax.Array) -> jax.Array:
    """Move a coarse grid of points at random, and the pixels between them smoothly."""
    sides = image.shape[:2]
    moves = jax.random.normal(key, (2, WARP_POINTS, WARP_POINTS), jnp.float32)
    field = WARP_SIZE * jax.image.resize(moves, (2, *sides), "cubic")
    places = [at + side * by for at, side, by in zip(jnp.indices(sides), sides, field, strict=True)]
    resample = jax.vmap(lambda plane: jax.scipy.ndimage.map_coordinates(plane, places, 1), 2, 2)
    return resample(image).astype(image.dtype)
