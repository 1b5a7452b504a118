"""Which rows of a table belong to a split."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from smoothjax._schemas import Grid
from smoothjax._sheets import Sheet
from smoothjax.data import categories, grids
from smoothjax.data.splits import SPLIT_WORDS

_TEST_SHARE, _SEED, _MARKS = 0.2, b"smoothjax 0", 64

Parts = dict[str, np.ndarray]  # for each split, which rows it has


def as_stated(sheet: Sheet, column: int) -> Parts:
    """The splits that a column names. Without test rows, the validation rows serve as those."""
    words = sheet.cells[:, column]
    parts = {name: categories.places(words, known) >= 0 for name, known in SPLIT_WORDS.items()}
    if not (named := parts["train"] | parts["test"] | parts["val"]).all():
        raise sheet.error(int(named.argmin()), column, "is none of train, val and test")
    own = parts["test"] & ~parts["val"]
    return parts | {"test": own if own.any() else parts["val"]}


def by_values(name: str, values: np.ndarray, like: Mapping[str, Any]) -> Parts:
    """A fifth of the rows to test on, or all of them if the model's table, `like`, had none."""
    test = _held_out(_hashes(values))
    if is_new(name, values, like):
        return {"train": ~test, "test": np.ones_like(test)}
    if "grid" in like and _holds_training_rows(values[test], like):
        raise ValueError(
            f"{name} holds rows that the model was trained on, but with other values, as after "
            "rounding. So the rows that were held out cannot be told. Use the file as it was."
        )
    return {"train": ~test, "test": test}


def is_new(name: str, values: np.ndarray, like: Mapping[str, Any]) -> bool:
    """Whether a model was trained on the table `like`, and shows none of its rows in this one."""
    known = np.array([int(mark, 16) for mark in like.get("rows", ())], np.uint64)
    if not like.get("label") or np.isin(known, _hashes(values)).any():
        return False
    if "grid" in like:
        return not _holds_training_rows(values, like)
    # Nothing would show rounded training rows, so the file's name must vouch for it.
    return not set(re.findall("[a-z]+", Path(name).stem.lower())).isdisjoint(SPLIT_WORDS["test"])


def _holds_training_rows(values: np.ndarray, like: Mapping[str, Any]) -> bool:
    return grids.holds_its_rows(msgspec.convert(like["grid"], Grid), values)


def marks(training: np.ndarray) -> dict[str, Any]:
    """What a model keeps, in order to know these rows in another file."""
    rows = [f"{mark:016x}" for mark in np.unique(_hashes(training))[:_MARKS]]
    return {"rows": rows, "grid": msgspec.to_builtins(grids.of_rows(training))}


def _hashes(values: np.ndarray) -> np.ndarray:
    """A seeded random number for each row, which depends on nothing but its values."""
    rows = np.ascontiguousarray(values + 0.0, "<f4")
    digests = (hashlib.blake2b(row.data, digest_size=8, key=_SEED).digest() for row in rows)
    return np.frombuffer(b"".join(digests), "<u8")


def _held_out(hashes: np.ndarray) -> np.ndarray:
    """About a fifth of the rows. Sorting or adding rows moves none. Equal rows stay together."""
    distinct = np.unique(hashes)
    count = int((distinct < _TEST_SHARE * 2.0**64).sum())
    # By chance, a small table could have too few or too many.
    count = min(max(count, 1, len(distinct) // 10), max(1, len(distinct) // 3))
    return hashes <= distinct[count - 1]
