"""Data sets by name or path."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from smoothjax import _checks, _files
from smoothjax.data import cifar, download, mnist, npz, svhn, tables
from smoothjax.data.folders import FolderSplit
from smoothjax.data.splits import ArraySplit, Expected, Split
from smoothjax.data.tfds import TfdsSplit

NAMED = ("mnist", "fashion_mnist", "cifar10", "cifar100", "svhn", "imagenet", "digits", "fmnist")


def canonical(name: str) -> str:
    """A data set's own name, given any of its names."""
    return "fashion_mnist" if name == "fmnist" else name


def load_dataset(
    source: _files.PathLike,
    split: str = "test",
    expected: Expected | None = None,
    *,
    label: str | None = None,
    standardize: bool = False,
    like: Mapping[str, Any] | None = None,
) -> Split:
    """The "train" or "test" split of a data set.

    Args:
        source: `mnist`, `fashion_mnist` (or `fmnist`), `cifar10`, `cifar100`, `svhn`, `imagenet`,
            `digits`, `tfds:NAME`, a CSV, TSV or .npz file, or a folder of class folders. Named
            sets are read from `$SMOOTHJAX_DATA_DIR/<name>/`, the user's cache, or where
            torchvision and Keras leave them, and are downloaded when missing.
        expected: What the model that will see the data knows about it.
        label: The label column of a CSV or TSV file, if it has no usual name.
        standardize: Give a table in standard deviations of each feature over its training rows.
        like: A saved model's `info["table"]`, to read a table as that model's was read.
    """
    _checks.one_of("split", split, ("train", "test"))
    expected, like, path = expected or Expected(), like or {}, Path(source).expanduser()
    name = canonical(source) if isinstance(source, str) else ""
    if name not in NAMED and path.suffix.lower() in tables.SUFFIXES and path.is_file():
        return tables.load(path, split, expected, label, standardize, like)
    if label is not None:
        raise ValueError(f"--label names a column of a CSV or TSV file, and {source} is none.")
    data = _load(name, path, split, expected)
    if not standardize and "std" not in like:
        return data
    training = data if split == "train" or "std" in like else _load(name, path, "train", expected)
    if not (isinstance(data, ArraySplit) and isinstance(training, ArraySplit) and data.x.ndim == 2):
        raise ValueError(f"--standardize is for tables, and {source} is none.")
    return data.standardized(tables.statistics(like, training.x, source))


def _load(name: str, path: Path, split: str, expected: Expected) -> Split:
    if name in mnist.SOURCES:
        return mnist.load(name, split)
    if name in cifar.SOURCES:
        return cifar.load(name, split)
    if name == "svhn":
        return svhn.load(split)
    if name == "digits":
        return _digits(split)
    if name == "imagenet":
        return _imagenet(split, expected)
    if name.startswith("tfds:"):
        return TfdsSplit(name.removeprefix("tfds:"), split, expected)
    if path.is_dir():
        known = (reader.load_folder(path, split) for reader in (mnist, cifar, svhn))
        return next(filter(None, known), None) or FolderSplit(path, split, expected)
    if path.is_file():
        return npz.load(path, split, expected)
    raise ValueError(
        f"No data set, file or folder is called {name or str(path)!r}. Use {', '.join(NAMED)}, "
        "tfds:NAME, a CSV, TSV or .npz file, or a folder of class folders."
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
