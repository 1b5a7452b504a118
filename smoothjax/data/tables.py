"""Users' tables: their label column, their split, and their standardisation."""

import collections
import hashlib
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from smoothjax import _checks
from smoothjax.data import cells
from smoothjax.data.splits import SPLIT_WORDS, ArraySplit, Expected, rescale

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".xls", ".xlsx", ".ods", ".gz")
# A name of the first kind wins over one of the second, which may also be a feature's.
_LABELS = (
    ("label", "labels", "target", "class"),
    ("y", "diagnosis", "species", "outcome", "category"),
)
_ROW_NAMES = re.compile(r"|unnamed:_\d+|id|index|row|rownames")
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?")
_TEST_SHARE, _SEED, _MARKS = 0.2, b"smoothjax 0", 64
Table = Mapping[str, Any]


def _key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lstrip("\ufeff#").strip().casefold())


def load(
    path: Path, split: str, expected: Expected, label: str | None, standardize: bool, like: Table
) -> ArraySplit:
    """The split of a CSV or TSV file. `like` is the `table` of a model's training data."""
    asked = [(_key(label),)] if label else [*[(like.get("label"),)] * ("label" in like), *_LABELS]
    wanted = (
        f"column called {label}" if label else "label column of a usual name; give it with --label"
    )
    sheet = cells.open_sheet(
        path, lambda header: any(_key(name) in tier for tier in asked for name in header), wanted
    )
    keys = list(map(_key, sheet.header))
    if twice := [
        name
        for name, count in zip(*np.unique(keys, return_counts=True), strict=True)
        if name and count > 1
    ]:
        raise ValueError(f"{path} has two columns called {twice[0]}.")
    found = next(filter(None, ([key for key in keys if key in tier] for tier in asked)))
    if len(found) > 1:
        raise ValueError(f"In {path}, {' or '.join(found)} may be the label. Choose with --label.")
    target, stated = keys.index(found[0]), keys.index("split") if "split" in keys else None
    rows = [(n, row[target], "" if stated is None else row[stated]) for n, row in sheet.rows()]
    if not rows:
        raise ValueError(f"{path} has no rows under its header.")
    columns = _features(sheet, keys, (target, stated), like.get("columns"))
    x, names = cells.numbers(sheet, columns), [keys[i] for i in columns]
    labels, classes = _labels(sheet, target, [row[:2] for row in rows], expected.classes)
    hashes = _hashes(x[:, np.argsort(names)])
    if stated is not None:
        test = np.array([_is_test(sheet, stated, number, word) for number, _, word in rows])
    elif _is_a_test_file(path, hashes, like):
        test = np.ones(len(x), bool)
    else:
        test = _held_out(hashes)
    if not (chosen := test == (split == "test")).any():
        raise ValueError(f"{path} has no {split} rows among its {len(x):,}.")
    table: dict[str, Any] = {"label": found[0], "columns": names}
    table["rows"] = [f"{mark:016x}" for mark in np.unique(hashes[~test])[:_MARKS]]
    if limits := expected.range_of(x):
        x = rescale(x, limits, str(path))
    shape = expected.input_shape
    grey = shape and len(shape) == 3 and shape[2] == 1 and shape[0] * shape[1] == x.shape[1]
    rows_chosen = x[chosen].reshape(-1, *shape) if shape and grey else x[chosen]
    count = len(classes or ()) or int(labels.max()) + 1
    data = ArraySplit(rows_chosen, labels[chosen], count, classes)
    data.table = table
    if standardize or "std" in like:
        data.raw = x[chosen]
        return data.standardized(statistics(like, x[~test], path))
    return data


def statistics(like: Table, training: np.ndarray, source: object) -> dict[str, list[float]]:
    """Each feature's mean and standard deviation: a model's own, or else the training rows'."""
    if "std" in like:
        if {len(like["std"]), len(like.get("mean", ()))} != {training.shape[1]}:
            raise ValueError(
                f"{source} has {training.shape[1]} features, and the model {len(like['std'])}."
            )
        return {"mean": like["mean"], "std": like["std"]}
    if not len(training):
        raise ValueError(f"{source} has no training rows to standardise by.")
    varies = np.ptp(training, axis=0) > 0
    spread = np.where(varies, training.std(0, dtype=np.float64), 1)
    return {"mean": training.mean(0, dtype=np.float64).tolist(), "std": spread.tolist()}


def _features(
    sheet: cells.Sheet, keys: list[str], taken: Any, known: list[str] | None
) -> list[int]:
    """The columns of features, in the order of the model's if it has any."""
    if known:
        places = {key: index for index, key in enumerate(keys)}
        if lacking := [name for name in known if name not in places]:
            raise ValueError(f"{sheet.path} lacks the column {lacking[0]}, which the model needs.")
        return [places[name] for name in known]
    left = [i for i, key in enumerate(keys) if i not in taken and _ROW_NAMES.fullmatch(key)]
    for i in left:
        if (keys[i] and not keys[i].startswith("unnamed")) or (
            i and any(r[i] for _, r in sheet.rows())
        ):
            _checks.warn(
                f"Column {sheet.header[i] or i + 1} of {sheet.path} seems to name the rows, "
                "and is left out. If it is a feature, give it another name."
            )
    if not (columns := [i for i in range(len(keys)) if i not in taken and i not in left]):
        raise ValueError(f"{sheet.path} has no column of features.")
    return columns


def _labels(
    sheet: cells.Sheet, column: int, rows: list[tuple[int, str]], known: tuple[str, ...] | None
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """Class numbers as they are, and any other labels by their place among the class names."""
    lines = {cell: number for number, cell in reversed(rows)}

    def refuse(cell: str, problem: str) -> ValueError:
        return sheet.error(lines[cell], column, cell, problem)

    names, spellings = {}, dict[str, str]()
    for cell in sorted(lines, key=lambda cell: lines[cell]):
        if cell.casefold() in _MISSING:
            raise refuse(cell, "marks a missing label")
        number = re.fullmatch(r"([+-]?\d{1,9})([.,]0*)?", cell.replace("\u2212", "-"))
        if not number and re.fullmatch(r"[+-]?\d*[.,]\d+", cell):
            raise refuse(cell, "is neither a class's name nor its number")
        truth = cell.casefold() in ("true", "false")  # A spreadsheet changes their case.
        names[cell] = (
            str(int(number[1]))
            if number
            else cell.capitalize()
            if truth
            else unicodedata.normalize("NFKC", cell)
        )
        if spellings.setdefault(names[cell].casefold(), names[cell]) != names[cell]:
            raise refuse(cell, f"differs from the label {spellings[cell.casefold()]} only in case")
    if all(map(str.isdecimal, names.values())) and not set(names.values()) <= set(known or ()):
        return np.array([int(names[cell]) for _, cell in rows]), None
    classes = known or tuple(sorted(set(names.values())))
    counts = collections.Counter(names[cell] for _, cell in rows)
    for cell in names if len(rows) >= 5 * len(counts) and not known else ():
        if counts[names[cell]] == 1:
            _checks.warn(f"{refuse(cell, 'occurs only here')} Is it a slip? It becomes a class.")
    places = {name.casefold(): place for place, name in enumerate(classes)}
    for cell, name in names.items():
        if name.casefold() not in places:
            raise refuse(cell, f"is none of the model's classes, {', '.join(classes[:10])}")
    return np.array([places[names[cell].casefold()] for _, cell in rows]), classes


def _is_test(sheet: cells.Sheet, column: int, number: int, word: str) -> bool:
    if word.casefold() not in (*SPLIT_WORDS["train"], *SPLIT_WORDS["test"]):
        raise sheet.error(number, column, word, "is neither train nor test")
    return word.casefold() in SPLIT_WORDS["test"]


def _hashes(x: np.ndarray) -> np.ndarray:
    """A seeded random number for each row, which depends on nothing but its values."""
    rows = np.ascontiguousarray(x + 0.0, "<f4")
    digests = (hashlib.blake2b(row.data, digest_size=8, key=_SEED).digest() for row in rows)
    return np.frombuffer(b"".join(digests), "<u8")


def _held_out(hashes: np.ndarray) -> np.ndarray:
    """About a fifth of the rows. Sorting or adding rows moves none. Equal rows stay together."""
    distinct = np.unique(hashes)
    count = int((distinct < _TEST_SHARE * 2.0**64).sum())
    # By chance, a small table could have too few or too many.
    count = min(max(count, 1, len(distinct) // 10), max(1, len(distinct) // 3))
    return hashes <= distinct[count - 1]


def _is_a_test_file(path: Path, hashes: np.ndarray, like: Table) -> bool:
    """Whether it is named as a test set, and shows none of the rows that the model trained on."""
    named = set(re.findall("[a-z]+", path.stem.lower())) & set(SPLIT_WORDS["test"])
    marks = np.array([int(mark, 16) for mark in like.get("rows", ())], np.uint64)
    return bool(named and like.get("label") and not np.isin(marks, hashes).any())
