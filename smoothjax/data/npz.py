"""Users' own arrays in .npz and .npy files."""

import math
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import IO

import numpy as np

from smoothjax import _files
from smoothjax.data import masks
from smoothjax.data.splits import (
    FOR_VALUES,
    SPLIT_WORDS,
    ArraySplit,
    Expected,
    looks_continuous,
    rescale,
)

_INPUTS = ("x", "images", "data", "features", "inputs")
_LABELS = ("y", "labels", "target", "targets", "label", "masks", "mask")
_NAMES = ("names", "ids", "name", "id", "filenames")
_WORDS = {
    "train": (*SPLIT_WORDS["train"], "trn", "tr"),
    "test": (*SPLIT_WORDS["test"], "tst", "te"),
    "val": SPLIT_WORDS["val"],
}
_PLAIN = ""  # The split of arrays whose keys name none.
_ALL_WORDS = (*_WORDS["train"], *_WORDS["test"], _PLAIN)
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
            shapes = {
                key: _header(archive.open(member), f"{member} in {path}")[0]
                for key, member in members.items()
                if member.endswith(".npy")
            }
            pairs = _pairs(members) or _without_labels(shapes)
            word = _choose(pairs, list(members), split, path)

            def read(key: str, kinds: str = "biuf") -> np.ndarray:
                size = archive.getinfo(members[key]).file_size
                return _read(archive.open(members[key]), size, f"{members[key]} in {path}", kinds)

            x_key, y_key = pairs[word]
            x, y = read(x_key), None if y_key is None else read(y_key)
            names_key = _find(shapes, word, _NAMES)
            has_names = names_key and shapes[names_key] == x.shape[:1]
            names = read(names_key, "iuU") if names_key and has_names else None
    except (zipfile.BadZipFile, EOFError, zlib.error, NotImplementedError) as error:
        raise ValueError(f"{path} is truncated, or not an .npz file ({error}).") from error
    if word == _PLAIN:
        used = {key for pair in pairs.values() for key in pair}
        _refuse_stray_split({k: s for k, s in shapes.items() if k not in used}, x.shape, path)
    if y is not None and y.shape[:1] != x.shape[:1]:
        raise ValueError(f"{path} has {len(x)} inputs but {y.shape[0] if y.ndim else 0} labels.")
    labels, width = (None, None) if y is None else _as_labels(y, x, expected, f"{y_key} in {path}")
    data = _as_split(x, labels, width, expected, f"{x_key} in {path}")
    data.undivided, data.names = list(pairs) == [_PLAIN], names
    return data


def load_one(path: Path, expected: Expected) -> ArraySplit:
    """The inputs in an .npy file, which have no labels."""
    x = _read(path.open("rb"), path.stat().st_size, str(path), "biuf")
    is_one_input = expected.input_shape and x.size == math.prod(expected.input_shape)
    if is_one_input and (x.shape[:1] != (1,) or x.shape == expected.input_shape):
        x = x[None]
    data = _as_split(x, None, None, expected, str(path))
    data.undivided = True
    return data


def _as_split(
    x: np.ndarray, labels: np.ndarray | None, width: int | None, expected: Expected, source: str
) -> ArraySplit:
    if x.ndim < 2 or x.size == 0:
        raise ValueError(f"{source} has shape {x.shape}. It needs one row or image an example.")
    is_tagged = labels is not None and labels.dtype.kind == "i" and labels.shape == x.shape[:2]
    if not (_holds_signals(x, expected) or (is_tagged and x.ndim == 3)):
        return ArraySplit(_as_values(_as_layout(x, expected), expected, source), labels, width)
    data = ArraySplit(x.astype(np.float32), labels, width)
    data.input_range = None
    return data


def _find(keys: Iterable[str], word: str, roles: tuple[str, ...]) -> str | None:
    """The key for one of these roles in a split. x_test is also xtest and test-x."""
    bare = {re.sub(r"[\W_]", "", key): key for key in keys}
    names = (name for role in roles for name in (role + word, word + role))
    return next((bare[name] for name in names if name in bare), None)


def _pairs(keys: Collection[str]) -> dict[str, tuple[str, str | None]]:
    """The keys of the inputs and the labels, for each split word."""
    found = {word: (_find(keys, word, _INPUTS), _find(keys, word, _LABELS)) for word in _ALL_WORDS}
    return {word: (x, y) for word, (x, y) in found.items() if x and y}


def _without_labels(shapes: dict[str, tuple[int, ...]]) -> dict[str, tuple[str, str | None]]:
    """The same for a file of inputs alone. Any other array as long as they are may be labels."""
    arrays = {key: shape for key, shape in shapes.items() if not _find([key], _PLAIN, _NAMES)}
    found = {word: key for word in _ALL_WORDS if (key := _find(arrays, word, _INPUTS))}
    if len(arrays) == 1:
        found = found or {_PLAIN: next(iter(arrays))}
    lengths = {arrays[key][:1] for key in found.values()}
    if any(shape[:1] in lengths for key, shape in arrays.items() if key not in found.values()):
        return {}
    return {word: (key, None) for word, key in found.items()}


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


def _header(file: IO[bytes], source: str) -> tuple[tuple[int, ...], np.dtype]:
    npy = np.lib.format
    try:
        is_first = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, _, dtype = read(file)
    except ValueError as error:
        raise ValueError(f"{source} is not a NumPy array ({error}).") from error
    return shape, dtype


def _read(file: IO[bytes], size: int, source: str, kinds: str) -> np.ndarray:
    """The array in a file of `size` bytes. Its header is checked before memory is allocated."""
    with file:
        shape, dtype = _header(file, source)
        if dtype.kind not in kinds:
            raise ValueError(
                f"{source} holds {dtype}, not numbers. Pickled objects are never loaded; save "
                "inputs as one numeric array, classes as 0, 1, 2, ..., and names as strings."
            )
        _files.check_size(declared := math.prod(shape) * dtype.itemsize, source)
        if declared > size:
            raise ValueError(
                f"{source} is truncated: it declares {declared:,} bytes and has fewer."
            )
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _as_labels(
    y: np.ndarray, x: np.ndarray, expected: Expected, source: str
) -> tuple[np.ndarray, int | None]:
    """The labels for the task, and the number of classes where one-hot rows state it."""
    if expected.task == "values":
        return y.astype(np.float64), None
    if y.ndim > 2 or (y.ndim == 2 and expected.task == "positions"):
        has_channel = y.ndim == 4 and 1 in (y.shape[1], y.shape[3])
        y = y.squeeze(3 if y.shape[3] == 1 else 1) if has_channel else y
        return masks.as_labels(y, expected.ignore, source), None
    if y.ndim == 2 and y.shape[1] > 1:
        if not (np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all()):
            raise ValueError(
                f"{source} has {y.shape[1]} columns, but its rows are not one-hot. For numbers to "
                "predict give --task values, and for tags --task positions."
            )
        return y.argmax(1), y.shape[1]
    y = y.reshape(len(y))
    if not np.isfinite(y).all() or (y != np.round(y.astype(float))).any():
        raise ValueError(f"{source} must hold one whole class number an example. {FOR_VALUES}")
    if x.ndim == 2 and expected.num_classes is None and looks_continuous(y):
        raise ValueError(f"{source} looks continuous. It must hold classes. {FOR_VALUES}")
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
