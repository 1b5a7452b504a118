"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Zalando), from their original files."""

import contextlib
import gzip
import hashlib
import math
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from smoothjax import _files
from smoothjax.data import download, npz
from smoothjax.data.splits import ArraySplit, Expected

_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


_PARTS = {"train": (0, 1), "test": (2, 3)}
_ELSEWHERE = {"mnist": ("MNIST/raw",), "fashion_mnist": ("FashionMNIST/raw", "fashion-mnist")}


class Source(NamedTuple):
    """SHA-256 sums follow the order of `_FILES`."""

    url: str
    compressed: tuple[str, ...]
    contents: tuple[str, ...]  # Repackaged copies, such as Debian's, differ only in their gzip.
    classes: tuple[str, ...]
    system_folder: Path | None = None


SOURCES = {
    "mnist": Source(
        "https://storage.googleapis.com/cvdf-datasets/mnist",
        (
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
        tuple("0123456789"),
    ),
    "fashion_mnist": Source(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        (
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
        (
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
        (
            "T-shirt/top",
            "Trouser",
            "Pullover",
            "Dress",
            "Coat",
            "Sandal",
            "Shirt",
            "Sneaker",
            "Bag",
            "Ankle boot",
        ),
        Path("/usr/share/datasets/fashion-mnist"),
    ),
}


def load(dataset: str, split: str) -> ArraySplit:
    """The "train" or "test" split, in the original order."""
    source = SOURCES[dataset]
    remotes = [
        download.Remote(f"{source.url}/{name}.gz", sha)
        for name, sha in zip(_FILES, source.compressed, strict=True)
    ]
    own = download.folders(dataset)
    places = download.places(dataset, *_ELSEWHERE[dataset], "raw")
    places += [source.system_folder] if source.system_folder else []
    hint = ", or install Debian's dataset-fashion-mnist" if source.system_folder else ""

    def read(index: int) -> np.ndarray:
        for path in _files_in(places, index):
            if path.parent in own:
                return read_idx(path, source.contents[index])
            # The two sets' files have the same names, so in a shared folder it may be the other.
            with contextlib.suppress(ValueError):
                return read_idx(path, source.contents[index])
        for path in filter(Path.is_file, (place / "mnist.npz" for place in places)):
            with contextlib.suppress(ValueError):
                return _read_keras(path, index, source.contents[index])
        folder = download.fetch(dataset, remotes, [remotes[index]], hint)
        return read_idx(folder / remotes[index].name, source.contents[index])

    images, labels = map(read, _PARTS[split])
    return ArraySplit(images[..., None], labels, classes=source.classes)


def _files_in(places: Iterable[Path], index: int) -> Iterator[Path]:
    names = (place / (_FILES[index] + end) for place in places for end in (".gz", ""))
    return filter(Path.is_file, names)


def load_folder(folder: Path, split: str) -> ArraySplit | None:
    """The split from a folder of IDX files with MNIST's names, if this is one."""
    paths = [next(_files_in((folder, folder / "raw"), index), None) for index in _PARTS[split]]
    if not all(paths):
        return None
    images, labels = (read_idx(path, None) for path in paths if path)
    return ArraySplit(images[..., None], labels)


def _read_keras(path: Path, index: int, sha256: str) -> np.ndarray:
    """One array of Keras's mnist.npz, if it is what the original file holds."""
    data = npz.load(path, "train" if index < 2 else "test", Expected())
    array = data.labels.astype(np.uint8) if index % 2 else data.x[..., 0]
    header = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape)
    if hashlib.sha256(header + array.tobytes()).hexdigest() != sha256:
        raise ValueError(f"{path} holds other data.")
    return array


def read_idx(path: Path, sha256: str | None) -> np.ndarray:
    """An IDX file of bytes, gzipped or not, whose contents have this checksum if one is given."""
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            header = file.read(4)
            if len(header) < 4 or header[:3] != b"\0\0\x08":
                raise EOFError("no IDX header")
            header += file.read(4 * header[3])
            shape = struct.unpack(f">{header[3]}I", header[4:])
            _files.check_size(math.prod(shape), str(path))
            body = file.read(math.prod(shape) + 1)
        if len(body) != math.prod(shape):
            raise EOFError("wrong length")
        if sha256 and hashlib.sha256(header + body).hexdigest() != sha256:
            raise EOFError("wrong checksum")
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise ValueError(
            f"{path} is truncated or corrupt ({error}). Delete it to have it downloaded again."
        ) from error
    return np.frombuffer(body, np.uint8).reshape(shape)
