"""Users' own arrays in .npz files."""

import math
import zipfile
import zlib
from pathlib import Path

import numpy as np

from smoothjax import _files
from smoothjax.data.splits import ArraySplit, Expected, rescale

_PAIRS = (("x", "y"), ("images", "labels"), ("data", "target"), ("data", "labels"),
          ("features", "labels"), ("inputs", "targets"), ("x", "labels"))  # fmt: skip
_SPLIT_WORDS = {"train": ("train",), "test": ("test", "val", "valid")}
_CHANNELS = (1, 3, 4)


def load(path: Path, split: str, expected: Expected) -> ArraySplit:
    """The arrays of `split`, or the only arrays of a file without splits."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
            x_key, y_key = _keys(list(members), split, path)
            x, y = (_read(archive, members[key], path) for key in (x_key, y_key))
    except (zipfile.BadZipFile, EOFError, zlib.error, NotImplementedError) as error:
        raise ValueError(f"{path} is truncated, or not an .npz file ({error}).") from error
    source = f"{x_key} in {path}"
    if x.ndim < 2 or x.size == 0:
        raise ValueError(f"{source} has shape {x.shape}. It needs one row or image an example.")
    labels, width = _as_labels(y, f"{y_key} in {path}")
    if len(labels) != len(x):
        raise ValueError(f"{path} has {len(x)} inputs but {len(labels)} labels.")
    data = ArraySplit(_as_values(_as_layout(x, expected), expected, source), labels, width)
    data.undivided = "_" not in x_key
    return data


def _keys(present: list[str], split: str, path: Path) -> tuple[str, str]:
    patterns = [p for word in _SPLIT_WORDS[split] for p in (f"{{}}_{word}", f"{word}_{{}}")]
    for pattern in (*patterns, "{}"):
        for pair in _PAIRS:
            x_key, y_key = (pattern.format(name) for name in pair)
            if x_key in present and y_key in present:
                return x_key, y_key
    raise ValueError(
        f"{path} has the keys {', '.join(present) or '(none)'}, and no {split} data among them. "
        f"Name the arrays x and y, images and labels, or x_{split} and y_{split}."
    )


def _read(archive: zipfile.ZipFile, member: str, path: Path) -> np.ndarray:
    """One array, whose header is checked before its memory is allocated."""
    source, npy = f"{member} in {path}", np.lib.format
    with archive.open(member) as file:
        try:
            first = npy.read_magic(file) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
                file
            )
        except ValueError as error:
            raise ValueError(f"{source} is not a NumPy array ({error}).") from error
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
        return npy.read_array(file, allow_pickle=False)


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
    if expected.value_range is not None:
        return rescale(x, expected.value_range, source)
    if x.dtype == np.uint8:
        return x
    if expected.training_range and (x.dtype.kind != "f" or x.min() < 0 or x.max() > 1):
        return rescale(x, expected.training_range, source)
    if x.dtype.kind in "iu" and x.ndim > 2:
        raise ValueError(
            f"{source} holds {x.dtype} images with values from {x.min()} to {x.max()}. Their "
            "range must be stated, for example --range 0,65535 or --range 0,255."
        )
    return x if x.dtype.kind == "f" else x.astype(np.float32)
