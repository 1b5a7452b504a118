"""Knowing a model's training data again, so that it is never passed off as held out."""

import hashlib
from typing import Any

import msgspec
import numpy as np

from smoothjax._schemas import Grid
from smoothjax.data import grids
from smoothjax.data.splits import ArraySplit, Split

Marks = frozenset[str | Grid]
_MARKED = 64


def row_hashes(x: np.ndarray) -> list[str]:
    """A short hash of each input."""
    return [hashlib.sha256(np.ascontiguousarray(row, "<f4").data).hexdigest()[:16] for row in x]


def _hashes(split: Split, indices: np.ndarray) -> list[str]:
    return [each for block in split.blocks(indices) for each in row_hashes(block)]


def _table(split: Split) -> np.ndarray | None:
    return split.inputs(slice(None)) if len(split.input_shape) == 1 else None


def _in_any_order(table: np.ndarray) -> str:
    rows = grids.hash_rows(np.ascontiguousarray(table + 0, "<f4").view("<u4"))
    return hashlib.sha256(np.sort(rows).astype("<u8").data).hexdigest()


def marks(split: Split) -> Marks:
    """What a shuffled, cut or converted copy of the examples is known by."""
    if (table := _table(split)) is not None:
        return frozenset([_in_any_order(table), grids.of_rows(table)])
    return frozenset(_hashes(split, split.evenly_spaced(_MARKED)))


def to_json(known: Marks) -> list[Any]:
    """The marks as a checkpoint stores them."""
    return msgspec.to_builtins(sorted(known, key=str))


def from_json(stored: list[Any]) -> Marks:
    """The inverse of `to_json`."""
    return frozenset(msgspec.convert(stored, list[str | Grid]))


def digest(split: Split) -> str:
    """SHA-256 of the labels and the arrays, or of 16 images where they are decoded on demand."""
    sample = split.x if isinstance(split, ArraySplit) else split.inputs(split.evenly_spaced(16))
    sha = hashlib.sha256()
    for index, array in enumerate((sample, split.labels)):
        sha.update(f"{index}:{array.dtype.name}:{array.shape}".encode())
        sha.update(np.ascontiguousarray(array).data)
    return sha.hexdigest()


def seen(split: Split, known: Marks) -> bool:
    """Whether `split` holds training data, given that data's `digest` and `marks`."""
    if not known:
        return False
    if (table := _table(split)) is not None:
        own = (mark for mark in known if isinstance(mark, Grid))
        if _in_any_order(table) in known or any(grids.holds_its_rows(g, table) for g in own):
            return True
    rows = split.evenly_spaced(None if isinstance(split, ArraySplit) else _MARKED)
    # Real data sets hold the odd duplicate, so one match proves nothing.
    return digest(split) in known or len(known.intersection(_hashes(split, rows))) > 1
