"""Knowing a model's training data again, so that it is never passed off as held out."""

import hashlib
from collections.abc import Collection

import numpy as np

from smoothjax.data.splits import ArraySplit, Split

_MARKED = 64


def _hashes(split: Split, indices: np.ndarray) -> list[str]:
    rows = (row for block in split.blocks(indices) for row in block)
    return [hashlib.sha256(np.ascontiguousarray(row).data).hexdigest()[:16] for row in rows]


def marks(split: Split) -> list[str]:
    """Hashes of some examples, which a shuffled, cut or converted copy still holds.

    A table whose rows repeat gets none, because fresh rows would match them too.
    """
    if len(split.input_shape) == 1:
        sample = _hashes(split, split.evenly_spaced(100_000))
        if len(set(sample)) < 0.995 * len(sample):
            return []
    return sorted(set(_hashes(split, split.evenly_spaced(_MARKED))))


def digest(split: Split) -> str:
    """SHA-256 of the labels and the arrays, or of 16 images where they are decoded on demand."""
    sample = split.x if isinstance(split, ArraySplit) else split.inputs(split.evenly_spaced(16))
    sha = hashlib.sha256()
    for index, array in enumerate((sample, split.labels)):
        sha.update(f"{index}:{array.dtype.name}:{array.shape}".encode())
        sha.update(np.ascontiguousarray(array).data)
    return sha.hexdigest()


def seen(split: Split, known: Collection[str]) -> bool:
    """Whether `split` holds training data, given that data's `digest` and `marks`."""
    if not known:
        return False
    rows = split.evenly_spaced(None if isinstance(split, ArraySplit) else _MARKED)
    # Real data sets hold the odd duplicate, so one match proves nothing.
    return digest(split) in known or len(set(known).intersection(_hashes(split, rows))) > 1
