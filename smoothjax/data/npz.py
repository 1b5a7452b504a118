"""Users' own arrays in .npz files."""

import math
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from smoothjax import _files
from smoothjax.data.splits import SPLIT_WORDS, ArraySplit, Expected, looks_continuous, rescale

_INPUTS = ("x", "images", "data", "features", "inputs")
_LABELS = ("y", "labels", "target", "targets", "label")
_WORDS = {
    "train": (*SPLIT_WORDS["train"], "trn", "tr"),
    "test": (*SPLIT_WORDS["test"], "tst", "te"),
    "val": SPLIT_WORDS["val"],
}
_PLAIN = ""  # The split of arrays whose keys name none.
_CHANNELS = (1, 3, 4)


def is_npz(path: Path) -> bool:
    """Whether the file is called .npz, or is an archive of arrays under another name."""
    if path.suffix.lower() == ".npz" or not zipfile.is_zipfile(path):
        return path.suffix.lower() == ".npz"
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith(".npy") for name in archive.namelist())


def load(path: Path, split: str, expected: Expected) -> ArraySplit:
    """The arrays of `split`, or the only arrays of a file without splits."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
            pairs = _pairs(members)
            word = _choose(pairs, list(members), split, path)
            x_key, y_key = pairs[word]
            x, y = (_read(archive, members[key], path) for key in (x_key, y_key))
            if word == _PLAIN:
                used = {key for pair in pairs.values() for key in pair}
                left = {
                    k: _header(archive, m, path)[0]
                    for k, m in members.items()
                    if k not in used and m.endswith(".npy")
                }
                _refuse_stray_split(left, x.shape, path)
    except (zipfile.BadZipFile, EOFError, zlib.error, NotImplementedError) as error:
        raise ValueError(f"{path} is truncated, or not an .npz file ({error}).") from error
    source = f"{x_key} in {path}"
    if x.ndim < 2 or x.size == 0:
        raise ValueError(f"{source} has shape {x.shape}. It needs one row or image an example.")
    labels, width = _as_labels(y, f"{y_key} in {path}")
    if len(labels) != len(x):
        raise ValueError(f"{path} has {len(x)} inputs but {len(labels)} labels.")
    if x.ndim == 2 and expected.num_classes is None and looks_continuous(labels):
        raise ValueError(f"{y_key} in {path} looks continuous. It must hold classes.")
    if _holds_signals(x, expected):
        data = ArraySplit(x.astype(np.float32), labels, width)
        data.input_range = None
    else:
        data = ArraySplit(_as_values(_as_layout(x, expected), expected, source), labels, width)
    data.undivided = list(pairs) == [_PLAIN]
    return data


def _pairs(keys: Iterable[str]) -> dict[str, tuple[str, str]]:
    """The keys of the inputs and the labels, for each split word. x_test is xtest and test-x."""
    bare = {re.sub(r"[\W_]", "", key): key for key in keys}

    def find(word: str, roles: tuple[str, ...]) -> str | None:
        names = (name for role in roles for name in (role + word, word + role))
        return next((bare[name] for name in names if name in bare), None)

    words = (*_WORDS["train"], *_WORDS["test"], _PLAIN)
    found = {word: (find(word, _INPUTS), find(word, _LABELS)) for word in words}
    return {word: (x, y) for word, (x, y) in found.items() if x and y}


def _choose(pairs: Collection[str], keys: list[str], split: str, path: Path) -> str:
    """The split's word. Plain keys beside a test set are the training set."""
    beside_training = any(word in pairs for word in _WORDS["train"])
    for word in _WORDS[split] if beside_training or split == "val" else (*_WORDS[split], _PLAIN):
        if word in pairs:
            return word
    raise ValueError(
        f"{path} has the keys {', '.join(keys) or '(none)'}, and no {split} data among them. "
        f"Name the arrays x and y, images and labels, or x_{split} and y_{split}."
    )


def _refuse_stray_split(
    shapes: dict[str, tuple[int, ...]], like: tuple[int, ...], path: Path
) -> None:
    """Unread arrays that look like more examples would leave the training rows as the test set."""
    for key, shape in shapes.items():
        labelled = any(k != key and s[:1] == shape[:1] and len(s) <= 2 for k, s in shapes.items())
        if shape[1:] == like[1:] and (labelled or re.search("train|test|val", key)):
            raise ValueError(
                f"{path} also holds {key}, of shape {shape}, which may be another split. Name the "
                "arrays x_train, y_train, x_test and y_test, or leave it out."
            )


def _header(archive: zipfile.ZipFile, member: str, path: Path) -> tuple[tuple[int, ...], np.dtype]:
    source, npy = f"{member} in {path}", np.lib.format
    with archive.open(member) as file:
        try:
            first = npy.read_magic(file) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
                file
            )
        except ValueError as error:
            raise ValueError(f"{source} is not a NumPy array ({error}).") from error
    return shape, dtype


def _read(archive: zipfile.ZipFile, member: str, path: Path) -> np.ndarray:
    """One array, whose header is checked before its memory is allocated."""
    source, (shape, dtype) = f"{member} in {path}", _header(archive, member, path)
    if dtype.kind not in "biuf":
        raise ValueError(
            f"{source} holds {dtype}, not numbers. Pickled objects are never loaded; save inputs "
            "as one numeric array, and classes as 0, 1, 2, ..."
        )
    declared = math.prod(shape) * dtype.itemsize
    _files.check_size(declared, source)
    if declared > archive.getinfo(member).file_size:
        raise ValueError(f"{source} is truncated: it declares {declared:,} bytes and has fewer.")
    with archive.open(member) as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _as_labels(y: np.ndarray, source: str) -> tuple[np.ndarray, int | None]:
    """Class indices, and the number of classes where one-hot rows state it."""
    if y.ndim == 2 and y.shape[1] > 1:
        if not (np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all()):
            raise ValueError(f"{source} has {y.shape[1]} columns, but its rows are not one-hot.")
        return y.argmax(1), y.shape[1]
    if y.ndim == 2:
        y = y[:, 0]
    if y.ndim != 1 or not np.isfinite(y).all() or (y != np.round(y.astype(float))).any():
        raise ValueError(f"{source} must hold one whole class number an example.")
    return y.astype(np.int64), None


def _holds_signals(x: np.ndarray, expected: Expected) -> bool:
    """Whether (examples, a, b) is channels and time, in units of their own, and not grey images."""
    if x.ndim != 3 or x.dtype == np.uint8 or expected.value_range or expected.training_range:
        return False
    if expected.input_shape:
        return len(expected.input_shape) == 2
    short, long = sorted(x.shape[1:])
    return long > (2 if short < 8 else 3) * short and bool(x.min() < 0 or x.max() > 1)


def _as_layout(x: np.ndarray, expected: Expected) -> np.ndarray:
    """NHWC for images. Rows of features stay as they are, unless they are flattened images."""
    wanted = expected.input_shape
    if x.shape[1:] == wanted:
        return x
    if x.ndim == 3:
        x = x[..., None]
    elif x.ndim == 4 and x.shape[1] in _CHANNELS and x.shape[3] not in _CHANNELS:
        x = x.transpose(0, 2, 3, 1)
    if wanted and x[0].size == math.prod(wanted):
        # With one channel there is only one way to flatten.
        flat, image = sorted((x.shape[1:], wanted), key=len)
        if len(flat) == 1 and image[-1] == 1:
            return x.reshape(len(x), *wanted)
    return x


def _as_values(x: np.ndarray, expected: Expected, source: str) -> np.ndarray:
    if limits := expected.range_of(x):
        return rescale(x, limits, source)
    if x.dtype == np.uint8:
        return x
    if x.dtype.kind in "iu" and x.ndim > 2:
        raise ValueError(
            f"{source} holds {x.dtype} images with values from {x.min()} to {x.max()}. Their "
            "range must be stated, for example with smoothjax's --range 0,65535 or --range 0,255."
        )
    return x if x.dtype.kind == "f" else x.astype(np.float32)
