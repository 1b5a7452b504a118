"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), from the official binary or Python files."""

import gzip
import tarfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from smoothjax import _files
from smoothjax.data import download, pickles
from smoothjax.data.splits import ArraySplit

_SITE = "https://www.cs.toronto.edu/~kriz"
ARCHIVE = download.Remote(
    f"{_SITE}/cifar-10-binary.tar.gz",
    "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
RECORDS = 10_000  # in each binary file of CIFAR-10
_PIXELS = 3 * 32 * 32
Batch = tuple[np.ndarray, np.ndarray]  # rows of pixels, and labels


class Source(NamedTuple):
    """One data set. The binary version's files have the Python version's names, with .bin."""

    archive: download.Remote
    binary_folder: str
    python_folder: str
    files: dict[str, list[str]]
    classes: int


SOURCES = {
    "cifar10": Source(
        ARCHIVE,
        "cifar-10-batches-bin",
        "cifar-10-batches-py",
        {"train": [f"data_batch_{i}" for i in range(1, 6)], "test": ["test_batch"]},
        10,
    ),
    "cifar100": Source(
        download.Remote(
            f"{_SITE}/cifar-100-binary.tar.gz",
            "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        ),
        "cifar-100-binary",
        "cifar-100-python",
        {"train": ["train"], "test": ["test"]},
        100,
    ),
}


def load(dataset: str, split: str) -> ArraySplit:
    """The "train" or "test" split, in the original order. CIFAR-100 has its fine labels."""
    source = SOURCES[dataset]
    places = download.places(dataset, f"{source.python_folder}-target")  # Keras 3 adds that.
    if (found := _find(source, split, places)) is None:
        folder = download.fetch(dataset, [source.archive], [source.archive])
        found = _read_archive(source, split, folder / source.archive.name, ".bin")
    return found


def load_folder(folder: Path, split: str) -> ArraySplit | None:
    """The split from a folder of either set's files, if this is one."""
    found = (_find(source, split, [folder]) for source in SOURCES.values())
    return next((data for data in found if data is not None), None)


def _find(source: Source, split: str, places: Iterable[Path]) -> ArraySplit | None:
    for place in places:
        for inner, end in ((source.binary_folder, ".bin"), (source.python_folder, "")):
            # CIFAR-100's names, train and test, say too little outside a folder named for it.
            bare = source.classes == 10 or "cifar" in place.absolute().name.lower()
            for folder in (place / inner, place) if bare else (place / inner,):
                paths = [folder / (name + end) for name in source.files[split]]
                if all(map(Path.is_file, paths)):
                    return _joined(source, [_read_file(source, path) for path in paths])
            archive = place / source.archive.name.replace("binary", "binary" if end else "python")
            if archive.is_file():
                return _read_archive(source, split, archive, end)
    return None


def _read_file(source: Source, path: Path) -> Batch:
    _files.check_size(path.stat().st_size, str(path))
    return _batch(source, path.read_bytes(), path.suffix, str(path))


def _read_archive(source: Source, split: str, path: Path, end: str) -> ArraySplit:
    """Members are read into memory and never extracted, so their names cannot reach the disk."""
    folder = source.binary_folder if end else source.python_folder
    wanted, found = [f"{folder}/{name}{end}" for name in source.files[split]], {}
    try:
        with tarfile.open(path, "r:gz") as archive:
            for member in archive:
                _files.check_size(member.size, where := f"{member.name} in {path}")
                if (
                    member.name in wanted
                    and member.isfile()
                    and (file := archive.extractfile(member))
                ):
                    found[member.name] = _batch(source, file.read(), end, where)
        if missing := set(wanted) - set(found):
            raise EOFError(f"{min(missing)} is missing")
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise _corrupt(str(path), str(error)) from error
    return _joined(source, [found[name] for name in wanted])


def _corrupt(where: str, reason: str) -> ValueError:
    return ValueError(
        f"{where} is truncated or corrupt ({reason}). Delete it to have it downloaded again."
    )


def _batch(source: Source, content: bytes, end: str, where: str) -> Batch:
    if end:
        first = 1 if source.classes == 10 else 2  # CIFAR-100 has a coarse label too.
        count, rest = divmod(len(content), first + _PIXELS)
        if rest or not count or (first == 1 and count != RECORDS):
            raise _corrupt(where, f"it has {len(content):,} bytes")
        records = np.frombuffer(content, np.uint8).reshape(count, -1)
        pixels, labels = records[:, first:], records[:, first - 1]
    else:
        batch, key = (
            pickles.load_dict(content, where),
            "labels" if source.classes == 10 else "fine_labels",
        )
        pixels, listed = batch.get("data"), batch.get(key)  # type: ignore[assignment]
        numbers = isinstance(listed, list) and all(type(label) is int for label in listed)
        labels = np.asarray(listed if numbers or isinstance(listed, np.ndarray) else ())
        fits = isinstance(pixels, np.ndarray) and pixels.shape == (*labels.shape, _PIXELS)
        if not (
            fits and pixels.ndim == 2 and pixels.dtype == np.uint8 and labels.dtype.kind in "iu"
        ):
            raise _corrupt(where, f"it lacks rows of {_PIXELS:,} bytes in data, with their {key}")
    if (bad := labels[(labels < 0) | (labels >= source.classes)]).size:
        raise _corrupt(where, f"it holds the label {bad[0]}")
    return pixels, labels


def _joined(source: Source, batches: list[Batch]) -> ArraySplit:
    pixels, labels = map(np.concatenate, zip(*batches, strict=True))
    images = np.ascontiguousarray(pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
    return ArraySplit(images, labels, source.classes, CLASSES if source.classes == 10 else None)
