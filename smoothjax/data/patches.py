"""Random squares of images, to train a denoiser on."""

import math
from typing import Any

import numpy as np

from smoothjax.data.splits import NO_LABEL, ArraySplit, Split

_KEPT_BYTES = 2**31  # Up to here, images are decoded once and kept.


class Patches(Split):
    """As many patches of each image as would tile it, half of them mirrored.

    Each has one more channel, of zeros, which leaves room for its noise level.
    """

    def __init__(self, images: Split, sides: tuple[int, int]) -> None:
        self._origin = self._images = images
        height, width, channels = images.input_shape
        self.input_shape, self.num_classes = (*sides, channels + 1), 0
        count = len(images) * (height // sides[0]) * (width // sides[1])
        self.labels = np.full(count, NO_LABEL, np.int32)
        size = 4 * len(images) * math.prod(images.input_shape)
        if not isinstance(images, ArraySplit) and size <= _KEPT_BYTES:
            self._images = ArraySplit(np.concatenate(list(images.blocks(np.arange(len(images))))))

    @property
    def origin(self) -> Split:
        return self._origin

    def inputs(self, indices: Any, seed: tuple[int, ...] | None = None) -> np.ndarray:
        wanted, (height, width, _) = np.arange(len(self))[indices], self.input_shape
        patches = np.zeros((len(wanted), *self.input_shape), np.float32)
        for patch, index in zip(patches, wanted.tolist(), strict=True):
            image = self._images.inputs(slice(first := index % len(self._images), first + 1))[0]
            room = len(image) - height + 1, image.shape[1] - width + 1, 2
            top, left, mirrored = np.random.default_rng([*(seed or ()), index]).integers(room)
            cut = image[top : top + height, left : left + width]
            patch[..., :-1] = cut[:, ::-1] if mirrored else cut
        return patches
