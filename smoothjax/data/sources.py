"""Data sets by name or path."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from smoothjax import _checks
from smoothjax.data import cifar, download, folders, masks, mnist, npz, svhn
from smoothjax.data.folders import FolderSplit
from smoothjax.data.normalization import statistics
from smoothjax.data.splits import SPLIT_WORDS, TASKS, ArraySplit, Expected, Split
from smoothjax.data.tfds import TfdsSplit

NAMED = ("mnist", "fashion_mnist", "cifar10", "cifar100", "svhn", "imagenet", "digits", "fmnist")


_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")
_TABLES = (*_TEXT, *(f"{suffix}.gz" for suffix in _TEXT), ".xlsx", ".parquet")
_FILES = "a table (.csv, .tsv, .data, .csv.gz, .xlsx or .parquet), an .npz or .npy file, an image"


def canonical(name: str) -> str:
    """A data set's own name, given any of its names."""
    return "fashion_mnist" if name == "fmnist" else name


def load_dataset(
    source: Any,
    split: str = "test",
    expected: Expected | None = None,
    *,
    label: str | int | None = None,
    standardize: bool = False,
    like: Mapping[str, Any] | None = None,
    drop: Sequence[str | int] = (),
    fixed: Sequence[str | int] = (),
    drop_missing: bool = False,
    encoding: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    labelled: bool = True,
    task: str | None = None,
    ignore: int | None = None,
) -> Split:
    """The "train", "val" or "test" split of a data set, or "all" rows of a table.

    Args:
        source: `mnist`, `fashion_mnist` (or `fmnist`), `cifar10`, `cifar100`, `svhn`, `imagenet`,
            `digits`, `tfds:NAME`, a table's file, a pandas DataFrame, an .npz or .npy file, an
            image, or a folder of images, of class folders, or of images/ and masks/. Named sets are
            read from `$SMOOTHJAX_DATA_DIR/<name>/`, the user's cache, or where torchvision and
            Keras leave them, and are downloaded when missing.
        expected: What the model that will see the data knows about it.
        label: A table's label column, if it has no usual name. A column is given by its name, by
            its number from 1, or as "last". "none" says that there is no label.
        standardize: Give a table in standard deviations of each feature over its training rows.
        like: A saved model's `info["table"]`, to read a table as that model's was read.
        drop: Columns to leave out.
        fixed: Columns that get no noise, besides those of text, which never do.
        drop_missing: Leave out rows with a missing cell, or with a category that `like` lacks.
        encoding: Such as "cp1252", for a text file that is not UTF-8.
        decimal: The decimal mark, "." or ",", for a file that cannot show it.
        header: Whether the table has a header. By default its first rows tell.
        labelled: False reads a folder's images alone, whatever its class folders are called.
        task: What the labels are: "classes", "values" to predict, or a class for each of an
            input's "positions". By default they are classes, or masks if they have that shape.
        ignore: The value in masks that marks a position without a label, such as 255.
    """
    _checks.one_of("split", split, (*SPLIT_WORDS, "all"))
    expected, like = expected or Expected(), like or {}
    if task := task or expected.task or like.get("task"):
        expected = expected.but(task=_checks.one_of("task", task, TASKS))
    if ignore is not None:
        expected = expected.but(ignore=ignore)
    drop, fixed = ([each] if isinstance(each, str | int) else each for each in (drop, fixed))
    options: dict[str, Any] = {
        "label": label,
        "drop": drop,
        "fixed": fixed,
        "drop_missing": drop_missing,
    }
    options |= {"encoding": encoding, "decimal": decimal, "header": header}
    is_frame = hasattr(source, "iloc")
    name = canonical(source) if isinstance(source, str) else ""
    path = source if is_frame else Path(source).expanduser()
    if is_frame or (name not in NAMED and path.name.lower().endswith(_TABLES) and path.is_file()):
        from smoothjax.data import tables  # It loads pandas.

        return tables.load(path, split, expected, tables.Options(standardize, **options), like)
    if given := [option for option, value in options.items() if value not in (None, False, (), [])]:
        flag = given[0].replace("_", "-")
        raise ValueError(f"--{flag} is for a table, such as a CSV file, and {source} is none.")
    if split == "all":
        raise ValueError(f"Only a table has the split all, and {source} is none.")
    data = _load(name, path, split, expected, labelled)
    if not standardize and "std" not in like:
        return data
    training = (
        data
        if split == "train" or "std" in like
        else _load(name, path, "train", expected, labelled)
    )
    if not (isinstance(data, ArraySplit) and isinstance(training, ArraySplit) and data.x.ndim == 2):
        raise ValueError(f"--standardize is for tables, and {source} is none.")
    return data.standardized(statistics(like, training.x, source))


def _load(name: str, path: Path, split: str, expected: Expected, labelled: bool) -> Split:
    if split == "val" and name in NAMED and name != "imagenet":
        raise ValueError(f"{name} has no val split, only train and test.")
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
        readers = () if split == "val" else (mnist, cifar, svhn)
        known = (reader.load_folder(path, split) for reader in readers)
        masked = masks.load_folder(path, split, expected)
        return (
            masked
            or next(filter(None, known), None)
            or folders.load(path, split, expected, labelled)
        )
    if path.is_file() and folders.is_image(path):
        return folders.load(path, split, expected)
    if path.is_file() and npz.is_npz(path):
        return npz.load(path, split, expected)
    if path.is_file() and path.suffix.lower() == ".npy":
        return npz.load_one(path, expected)
    if path.is_file():
        raise ValueError(
            f"{path} is a type of file that smoothjax does not read as data. Give {_FILES}, or a "
            "folder of class folders."
        )
    raise ValueError(
        f"No data set, file or folder is called {name or str(path)!r}. Use {', '.join(NAMED)}, "
        f"tfds:NAME, {_FILES}, or a folder of class folders."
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
    expected = expected.but(
        image_size=expected.image_size or 224, num_classes=expected.num_classes or 1000
    )
    return FolderSplit(root, split, expected, upright=False)  # The field ignores EXIF here.
