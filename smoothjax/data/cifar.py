"""CIFAR-10 (Krizhevsky, 2009), from the official binary files."""

import gzip
import tarfile
import zlib
from pathlib import Path

import numpy as np

from smoothjax import _files
from smoothjax.data import download
from smoothjax.data.splits import ArraySplit

ARCHIVE = download.Remote(
    "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
    "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
RECORDS = 10_000  # in each file
_FOLDER = "cifar-10-batches-bin"
_RECORD_BYTES = 1 + 3 * 32 * 32


def load(split: str) -> ArraySplit:
    """The "train" or "test" split, in the original order."""
    names = [f"data_batch_{i}.bin" for i in range(1, 6)] if split == "train" else ["test_batch.bin"]
    records = np.concatenate(_find(names))
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return ArraySplit(np.ascontiguousarray(images), records[:, 0], classes=CLASSES)


def _find(names: list[str]) -> list[np.ndarray]:
    for place in download.folders("cifar10"):
        for folder in (place / _FOLDER, place):
            if all((folder / name).is_file() for name in names):
                return [_read_file(folder / name) for name in names]
        if (place / ARCHIVE.name).is_file():
            return _read_archive(place / ARCHIVE.name, names)
    return _read_archive(download.fetch("cifar10", [ARCHIVE], [ARCHIVE]) / ARCHIVE.name, names)


def _read_file(path: Path) -> np.ndarray:
    _check_length(path.stat().st_size, str(path))
    return _records(path.read_bytes(), str(path))


def _read_archive(path: Path, names: list[str]) -> list[np.ndarray]:
    """Members are read into memory and never extracted, so their names cannot reach the disk."""
    wanted, found = {f"{_FOLDER}/{name}" for name in names}, {}
    try:
        with tarfile.open(path, "r:gz") as archive:
            for member in archive:
                source = f"{member.name} in {path}"
                _files.check_size(member.size, source)
                if member.name in wanted and member.isfile():
                    _check_length(member.size, source)
                    if file := archive.extractfile(member):
                        found[member.name] = _records(file.read(), source)
        if missing := wanted - set(found):
            raise EOFError(f"{min(missing)} is missing")
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(
            f"{path} is truncated or corrupt ({error}). Delete it to have it downloaded again."
        ) from error
    return [found[name] for name in sorted(wanted)]


def _check_length(length: int, source: str) -> None:
    if length != RECORDS * _RECORD_BYTES:
        raise ValueError(
            f"{source} is truncated or corrupt: it has {length:,} bytes, not "
            f"{RECORDS * _RECORD_BYTES:,}. Delete it to have it downloaded again."
        )


def _records(content: bytes, source: str) -> np.ndarray:
    records = np.frombuffer(content, np.uint8).reshape(-1, _RECORD_BYTES)
    if records[:, 0].max() >= len(CLASSES):
        raise ValueError(f"{source} is corrupt: it holds the label {records[:, 0].max()}.")
    return records
