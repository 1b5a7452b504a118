"""A small U-Net for images of any size, and the denoiser that is built on it."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from smoothjax import _checks
from smoothjax.models.base import Network, activate, pack_pixels, require_images, unpack_pixels


class UNet(Network):
    """Logits for each pixel, as (batch, height, width, classes).

    Attributes:
        widths: The channels at each resolution. Each has half the side of the one before.
        patch: The side of the squares of pixels that the first resolution takes as one.
    """

    num_classes: int = 2
    widths: tuple[int, ...] = (16, 32, 64)
    patch: int = 1

    def __post_init__(self) -> None:
        _checks.whole("patch", self.patch, maximum=16)
        _checks.whole("The number of widths", len(self.widths), maximum=8)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, linear: bool = False) -> jax.Array:
        return self.body(self.normalize(require_images(self, x)), linear)

    @nn.nowrap
    def body(self, x: jax.Array, linear: bool) -> jax.Array:
        """The network after its normalisation."""

        def block(name: str, x: jax.Array) -> jax.Array:
            y = nn.Conv(x.shape[-1], (3, 3), name=f"{name}_conv1")(activate(x, linear))
            last = nn.Conv(x.shape[-1], (3, 3), kernel_init=nn.zeros_init(), name=f"{name}_conv2")
            return x + last(activate(y, linear))

        (height, width), unit = x.shape[1:3], self.patch << (len(self.widths) - 1)
        x = jnp.pad(x, ((0, 0), (0, -height % unit), (0, -width % unit), (0, 0)))
        x, skips = nn.Conv(self.widths[0], (3, 3), name="stem")(pack_pixels(x, self.patch)), []
        for level, channels in enumerate(self.widths[1:], 1):
            skips.append(x)
            x = block(f"down{level}", nn.Dense(channels, name=f"down{level}")(pack_pixels(x, 2)))
        for level, skip in reversed(list(enumerate(skips))):
            finer = unpack_pixels(nn.Dense(4 * skip.shape[-1], name=f"up{level}")(x), 2)
            x = block(f"up{level}", skip + finer)
        head = nn.Conv(self.num_classes * self.patch**2, (3, 3), kernel_init=_SMALL, name="head")
        return unpack_pixels(head(x), self.patch)[:, :height, :width]


_SMALL = nn.initializers.variance_scaling(0.01, "fan_in", "normal")


class Denoiser(UNet):
    """An estimate of the clean image, given a noisy one with its noise level as a last channel.

    `num_classes` is the number of the image's own channels. `with_level` adds that channel.
    """

    num_classes: int = 3
    widths: tuple[int, ...] = (32, 48, 96, 128)
    patch: int = 2

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, linear: bool = False) -> jax.Array:
        if x.ndim != 4 or x.shape[-1] != self.num_classes + 1:
            raise ValueError(
                f"The denoiser takes NHWC images with {self.num_classes} channels, and these have "
                f"shape {(*x.shape[1:-1], x.shape[-1] - 1)}."
            )
        noisy, sigma = x[..., :-1], x[..., -1:]
        mean, std = (jnp.array(value, x.dtype, ndmin=4) for value in (self.mean, self.std))
        # Both inputs keep about the same size at every noise level.
        scaled = (noisy - mean) * jax.lax.rsqrt(std**2 + sigma**2)
        level = 4 * sigma / (sigma + std.mean()) - 2
        return mean + std * self.body(jnp.concatenate([scaled, level], -1), linear)


def with_level(x: jax.Array, sigma: Any) -> jax.Array:
    """What a `Denoiser` takes. `sigma` broadcasts to the noisy images `x`."""
    levels = jnp.broadcast_to(jnp.asarray(sigma, x.dtype), x.shape)
    return jnp.concatenate([x, levels.max(-1, keepdims=True)], -1)
