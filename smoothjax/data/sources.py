"""Data sets by name or path."""

import os
from pathlib import Path

import numpy as np

from smoothjax import _checks, _files
from smoothjax.data import cifar, download, mnist, npz
from smoothjax.data.folders import FolderSplit
from smoothjax.data.splits import ArraySplit, Expected, Split
from smoothjax.data.tfds import TfdsSplit

NAMED = ("mnist", "fashion_mnist", "cifar10", "imagenet", "digits")


def load_dataset(
    source: _files.PathLike, split: str = "test", expected: Expected | None = None
) -> Split:
    """The "train" or "test" split of a data set.

    Args:
        source: `mnist`, `fashion_mnist`, `cifar10`, `imagenet`, `digits`, `tfds:NAME`, an .npz
            file, or a folder of class folders. Named sets are read from
            `$SMOOTHJAX_DATA_DIR/<name>/`, else the user's cache, and downloaded when missing.
        expected: What the model that will see the data knows about it.
    """
    _checks.one_of("split", split, ("train", "test"))
    expected = expected or Expected()
    name = source if isinstance(source, str) else ""
    if name in mnist.SOURCES:
        return mnist.load(name, split)
    if name == "cifar10":
        return cifar.load(split)
    if name == "digits":
        return _digits(split)
    if name == "imagenet":
        return _imagenet(split, expected)
    if name.startswith("tfds:"):
        return TfdsSplit(name.removeprefix("tfds:"), split, expected)
    path = Path(source).expanduser()
    if path.is_dir():
        return FolderSplit(path, split, expected)
    if path.is_file():
        return npz.load(path, split, expected)
    raise ValueError(
        f"No data set, file or folder is called {str(source)!r}. Use {', '.join(NAMED)}, "
        "tfds:NAME, an .npz file, or a folder of class folders."
    )


def _digits(split: str) -> ArraySplit:
    """scikit-learn's 1,797 8x8 digits (Alpaydin and Kaynak). Every fifth is a test image."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    chosen = (np.arange(len(digits.target)) % 5 == 0) == (split == "test")
    images = digits.images[chosen, :, :, None] / 16
    return ArraySplit(images, digits.target[chosen], classes=tuple("0123456789"))


def _imagenet(split: str, expected: Expected) -> Split:
    chosen = os.environ.get("IMAGENET_DIR")
    places = [Path(chosen).expanduser()] if chosen else download.folders("imagenet")
    root = next((place for place in places if place.is_dir()), None)
    if root is None:
        raise download.DataUnavailableError(
            f"ImageNet is not in {places[0]}, and its licence rules out a download. Set "
            "IMAGENET_DIR to a folder that holds train/ and val/, each with one folder a class."
        )
    expected = expected._replace(
        image_size=expected.image_size or 224, num_classes=expected.num_classes or 1000
    )
    return FolderSplit(root, split, expected, upright=False)  # The field ignores EXIF here.
