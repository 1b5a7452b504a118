"""Decoding, resizing and cropping images, and splits that do so on demand."""

import abc
import contextlib
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from smoothjax import _checks
from smoothjax.data.splits import Expected, Split, as_float, rescale

MAX_PIXELS = 64_000_000
_DEEP_MODES = ("I", "F")  # first letters of Pillow's 16- and 32-bit modes
_GREY_MODES = ("1", "L", *_DEEP_MODES)


@contextlib.contextmanager
def opened(file: Any, name: str) -> Iterator[Image.Image]:
    """An image whose header has been checked. Failures inside the block name it."""
    try:
        with Image.open(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ValueError(
            f"{name} declares more than the limit of {MAX_PIXELS:,} pixels."
        ) from error
    except (OSError, SyntaxError) as error:
        raise ValueError(f"{name} is truncated, or not an image ({error}).") from error


def center_crop(
    image: Image.Image, size: int, resampling: Image.Resampling = Image.Resampling.BILINEAR
) -> Image.Image:
    """Resize the shorter side to 256/224 of `size` and cut out the middle, as torchvision does."""
    short, shorter = size * 256 // 224, min(image.size)
    width, height = (side * short // shorter for side in image.size)
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    left, top = round((width - size) / 2), round((height - size) / 2)
    resized = image.resize((width, height), resampling)
    return resized.crop((left, top, left + size, top + size))


def random_crop(image: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    """A patch of 8% to 100% of the area with aspect 3/4 to 4/3, mirrored half of the time."""
    width = height = float(min(image.size))
    for _ in range(10):
        area = image.width * image.height * rng.uniform(0.08, 1)
        aspect = (4 / 3) ** rng.uniform(-1, 1)
        if area * aspect <= image.width**2 and area / aspect <= image.height**2:
            width, height = math.sqrt(area * aspect), math.sqrt(area / aspect)
            break
    left, top = (rng.uniform(0, max(0, s)) for s in (image.width - width, image.height - height))
    box = left, top, min(left + width, image.width), min(top + height, image.height)
    patch = image.resize((size, size), Image.Resampling.BILINEAR, box)
    return patch.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else patch


class ImageSplit(Split):
    """Images that are decoded when they are asked for, so that memory stays bounded."""

    upright = False  # whether to obey an image's EXIF orientation

    def __init__(self, labels: np.ndarray, num_classes: int, expected: Expected) -> None:
        self.labels, self.num_classes, self._expected = labels, num_classes, expected
        size, shape = expected.image_size, expected.input_shape
        if shape and (len(shape) != 3 or shape[2] not in (1, 3)):
            raise ValueError(f"The model takes inputs of shape {shape}, not grey or RGB images.")
        if shape and expected.resize:
            self.input_shape = shape
        elif size:
            _checks.whole("The image size", size, maximum=math.isqrt(MAX_PIXELS))
            self.input_shape = size, size, shape[2] if shape else 3
        else:
            self.input_shape = shape or self._common_shape()

    @abc.abstractmethod
    def _open(self, index: int) -> contextlib.AbstractContextManager[Image.Image]: ...

    @abc.abstractmethod
    def _name(self, index: int) -> str: ...

    def has_one_size(self) -> bool:
        """Whether the images can go without resizing."""
        sizes = set()
        for index in range(len(self)):
            with self._open(index) as image:
                sizes.add(image.size)
        return len(sizes) == 1

    def _common_shape(self) -> tuple[int, int, int]:
        """The first image's size, and three channels if any image has colour."""
        with self._open(0) as image:
            on_its_side = self.upright and image.getexif().get(ExifTags.Base.Orientation) in range(
                5, 9
            )
            height, width = image.size if on_its_side else image.size[::-1]
        for index in range(len(self)):
            with self._open(index) as image:
                if not image.mode.startswith(_GREY_MODES):
                    return height, width, 3
        return height, width, 1

    def _decode(self, index: int, seed: tuple[int, ...] | None) -> np.ndarray:
        height, width, channels = self.input_shape
        size, name = self._expected.image_size, self._name(index)
        with self._open(index) as image:
            if self.upright:
                ImageOps.exif_transpose(image, in_place=True)
            if not size and image.size != (width, height):
                raise ValueError(
                    f"{name} has size {image.width}x{image.height}, but {width}x{height} is "
                    "expected. Resize the images, or give an image size (smoothjax's --image-size)."
                )
            if deep := image.mode.startswith(_DEEP_MODES):
                limits = self._expected.value_range or self._expected.training_range
                if limits is None:
                    raise ValueError(
                        f"{name} has 16 or more bits a pixel, so its range must be stated, for "
                        "example with smoothjax's --range 0,65535."
                    )
                image = Image.fromarray(rescale(np.asarray(image), limits, name))
            else:
                if image.mode == "P":
                    image = image.convert("RGBA")
                image = image.convert("L" if channels == 1 else "RGB")
            if self._expected.resize and not deep and (seed is None or height != width):
                image = self._expected.resize(image)
            elif size and seed is not None:
                image = random_crop(image, size, np.random.default_rng([*seed, index]))
            elif size:
                image = center_crop(image, size)
            pixels = np.asarray(image).reshape(height, width, -1)
        limits = None if deep else self._expected.range_of(pixels)
        pixels = rescale(pixels, limits, name) if limits else as_float(pixels)
        return np.broadcast_to(pixels, self.input_shape)

    def inputs(self, indices: Any, seed: tuple[int, ...] | None = None) -> np.ndarray:
        wanted = np.arange(len(self))[indices].tolist()
        with ThreadPoolExecutor() as pool:
            return np.stack(list(pool.map(lambda index: self._decode(index, seed), wanted)))
