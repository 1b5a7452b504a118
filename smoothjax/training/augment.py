"""Augmentation of images that are already on the device."""

import jax
import jax.numpy as jnp


def augment(kind: str, keys: jax.Array, x: jax.Array) -> jax.Array:
    """Shift each NHWC image with zero fill, and for "crop_flip" mirror half of them."""
    if kind == "none":
        return x
    if x.ndim != 4:
        raise ValueError(f'augment="{kind}" needs NHWC images, got shape {x.shape}. Use "none".')
    pad = 4 if kind == "crop_flip" else max(1, x.shape[1] // 14)

    def one(key: jax.Array, image: jax.Array) -> jax.Array:
        top, left, flip = jax.random.randint(key, (3,), 0, jnp.array([2 * pad + 1] * 2 + [2]))
        image = jax.lax.dynamic_slice(image, (top, left, 0), x.shape[1:])
        return jnp.where(flip, image[:, ::-1], image) if kind == "crop_flip" else image

    return jax.vmap(one)(keys, jnp.pad(x, ((0, 0), (pad, pad), (pad, pad), (0, 0))))
