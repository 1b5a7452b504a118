"""Users' tables as features and labels."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smoothjax import _checks, _sheets
from smoothjax._sheets import Sheet
from smoothjax.data import categories, columns, holdout, numerals
from smoothjax.data.columns import Column, Roles
from smoothjax.data.normalization import statistics
from smoothjax.data.splits import ArraySplit, Expected, rescale

Table = Mapping[str, Any]
_KEPT_OPTIONS = ("drop_missing", "encoding", "decimal")  # A model keeps these for later files.


class Options(NamedTuple):
    """How to read a table. See `load_dataset` for the fields."""

    standardize: bool = False
    label: Column | None = None
    drop: Sequence[Column] = ()
    fixed: Sequence[Column] = ()
    drop_missing: bool = False
    encoding: str | None = None
    decimal: str | None = None
    header: bool | None = None


def load(source: Any, split: str, expected: Expected, options: Options, like: Table) -> ArraySplit:
    """A split of a file or a DataFrame. `like` is the `table` of a model's training data."""
    if options.decimal is not None:
        _checks.one_of("decimal", options.decimal, (".", ","))
    kept = {name: getattr(options, name) or like.get(name) for name in _KEPT_OPTIONS}
    if isinstance(source, Path):
        sheet = _sheets.read(source, kept["encoding"], options.header)
    else:
        sheet = _sheets.of_frame(source, "The DataFrame")
    if not len(sheet.cells):
        raise ValueError(f"{sheet.name} has no rows under its header.")
    needs_label = not (expected.has_model or like.get("columns"))
    roles = columns.assign(sheet, options.label, options.drop, options.fixed, like, needs_label)
    sheet, notes = _complete_rows(sheet, roles, like, bool(kept["drop_missing"]))

    numeric = [place for place in roles.features if place not in roles.text]
    target = [roles.label] if expected.task == "values" and roles.label is not None else []
    numbers = numerals.read(sheet, numeric + target, options.decimal, like.get("decimal"))
    numbers, targets = np.hsplit(numbers, [len(numeric)])
    words = {place: categories.names(sheet, place) for place in roles.text}
    table = {name: value for name, value in kept.items() if value} | _layout(roles, words, like)
    limits = expected.range_of(numbers) if numeric else None
    scaled = rescale(numbers, limits, sheet.name) if limits else numbers
    x = _encoded(roles, dict(zip(numeric, scaled.T, strict=True)), words, table)
    shape = _input_shape(x, expected)

    labels, classes, count = None, None, None
    if target:
        labels = targets[:, 0]
    elif roles.label is not None:
        labels, classes, count = _classes(sheet, roles.label, shape, expected, like)
    elif options.label is None and not _fits(shape, expected):
        raise columns.no_label(sheet)

    values = _by_name(roles, dict(zip(numeric, numbers.T, strict=True)), words)
    if roles.split is not None:
        parts = holdout.as_stated(sheet, roles.split)
    elif labels is None:  # No row is of use for training, so none is held out.
        parts = dict.fromkeys(("train", "test"), np.ones(len(x), bool))
    else:
        parts = holdout.by_values(sheet.name, values, like if split == "test" else {})
    chosen = _rows_of(split, parts, sheet.name)
    training = chosen if split == "all" else parts["train"]
    table |= holdout.marks(values[training]) if training.any() else {}
    if not chosen.all():
        notes.append(
            f"The {split} split has {chosen.sum():,} of the {len(chosen):,} rows. The other "
            f"{(~chosen).sum():,} are left out."
        )

    labels = None if labels is None else labels[chosen]
    data = ArraySplit(x[chosen].reshape(-1, *shape), labels, count, classes)
    data.table = table | {"classes": classes and list(classes), "num_classes": count}
    data.table |= {"task": data.task} if data.task != "classes" else {}
    data.notes, data.names = tuple(notes), _names(sheet, roles.names)[chosen]
    if labels is None:
        data.undivided = roles.split is None
    elif split == "train" and roles.split is None:  # All rows of a new file are its test rows.
        data.undivided = holdout.is_new(sheet.name, values, like)
    if roles.fixed:
        data.fixed = np.isin(data.feature_names or (), table["fixed"]).reshape(shape)
    if options.standardize or "std" in like:
        data.raw = x[chosen]
        return data.standardized(statistics(like, x[training], sheet.name))
    return data


def _classes(
    sheet: Sheet, column: int, shape: tuple[int, ...], expected: Expected, like: Table
) -> tuple[np.ndarray, tuple[str, ...] | None, int]:
    """Each row's class, with the classes' names and their number."""
    if expected.task == "positions":
        raise ValueError(f"{sheet.name} is a table, and masks come from an .npz file or a folder.")
    outputs = expected.outputs(shape) or like.get("num_classes")
    known = like.get("classes") or expected.classes
    labels, classes = categories.labels(sheet, column, known, outputs)
    return labels, classes, len(classes) if classes else max(int(labels.max()) + 1, outputs or 0)


def _fits(shape: tuple[int, ...], expected: Expected) -> bool:
    """Whether the model takes rows of this shape, as far as that can be told."""
    if expected.input_shape:
        return shape == expected.input_shape
    try:
        expected.outputs(shape)
    except ValueError:
        return False
    return True


def _names(sheet: Sheet, column: int | None) -> np.ndarray:
    """Each row's ID, or else its place in the file."""
    if column is not None:
        return sheet.cells[:, column]
    word = "line" if sheet.separator else "row"
    return np.array([f"{word} {number}" for number in sheet.lines.tolist()], object)


def _rows_of(split: str, parts: holdout.Parts, source: str) -> np.ndarray:
    if split == "all":
        return np.ones_like(parts["train"])
    if split not in parts or not parts[split].any():
        raise ValueError(f"{source} has no {split} rows among its {len(parts['train']):,}.")
    return parts[split]


def _complete_rows(sheet: Sheet, roles: Roles, like: Table, drop: bool) -> tuple[Sheet, list[str]]:
    """The sheet without rows that the model cannot take, if `drop` allows that, and their count."""
    advice = "Leave such rows out with --drop-missing, or train without the column with --drop"
    lacking = np.zeros(len(sheet.cells), bool)
    for place in roles.features if roles.label is None else (*roles.features, roles.label):
        missing = sheet.missing(place)
        if missing.any() and not drop:
            row = int(missing.argmax())
            marked = "is not a finite number or a name: it marks a cell that is missing"
            problem = marked if sheet.cells[row, place] else "is missing"
            raise sheet.error(row, place, f"{problem}. {advice}")
        lacking |= missing
    notes = [f"{lacking.sum():,} rows with a missing cell are left out."] if lacking.any() else []
    sheet = sheet.only(~lacking) if lacking.any() else sheet

    unknown = np.zeros(len(sheet.cells), bool)
    for key, known in like.get("categories", {}).items():
        place = roles.keys.index(key)
        unknown |= categories.places(categories.names(sheet, place), known) < 0
        if unknown.any() and not drop:
            problem = f"is a category that training never saw. {advice}"
            raise sheet.error(int(unknown.argmax()), place, problem)
    if unknown.any():
        notes.append(
            f"{unknown.sum():,} rows with a category that training never saw are left out."
        )
        sheet = sheet.only(~unknown)
    if not len(sheet.cells):
        raise ValueError(f"{sheet.name} has no complete row. Leave sparse columns out with --drop.")
    return sheet, notes


def _by_name(roles: Roles, numbers: dict[int, Any], words: dict[int, Any]) -> np.ndarray:
    """A number for each cell, whatever the order of the columns and the other rows' categories."""
    codes = {
        place: [zlib.crc32(name.casefold().encode()) >> 8 for name in found]
        for place, found in words.items()
    }
    cells, order = numbers | codes, sorted(roles.features, key=lambda place: roles.keys[place])
    return np.column_stack([cells[place] for place in order]).astype(np.float64)


def _layout(roles: Roles, words: dict[int, Any], like: Table) -> dict[str, Any]:
    own = {roles.keys[place]: sorted(set(found)) for place, found in words.items()}
    return {
        "label": None if roles.label is None else roles.keys[roles.label],
        "columns": [roles.keys[place] for place in roles.features],
        "categories": like.get("categories", own),
        "fixed": [roles.keys[place] for place in roles.features if place in roles.fixed],
    }


def _encoded(roles: Roles, numbers: dict[int, Any], words: dict[int, Any], table: Table) -> Any:
    """The features in order, with a column of 0 and 1 for each category."""
    one_hot = {}
    for place, found in words.items():
        known = table["categories"][roles.keys[place]]
        one_hot[place] = categories.places(found, known)[:, None] == np.arange(len(known))
    features = numbers | one_hot
    return np.column_stack([features[place] for place in roles.features]).astype(np.float64)


def _input_shape(x: np.ndarray, expected: Expected) -> tuple[int, ...]:
    """A row's shape, which is an image's for a model of grey images with as many pixels."""
    shape = expected.input_shape
    if shape and len(shape) == 3 and shape[2] == 1 and shape[0] * shape[1] == x.shape[1]:
        return shape
    return x.shape[1:]


def as_frame(x: np.ndarray, table: Table, names: Sequence[str]) -> pd.DataFrame:
    """The columns with these names, given rows that were read as `table` says."""
    if "std" in table:
        x = x * table["std"] + table["mean"]
    found, start = {}, 0
    for key in table["columns"]:
        words = table["categories"].get(key)
        cells = x[:, start : start + len(words or [key])]
        found[key] = cells[:, 0] if words is None else _typed(words)[cells.argmax(1)]
        if words is None and key in table["fixed"]:  # It may be a category's number.
            is_whole = np.isclose(found[key], found[key].round(), 0, 1e-4)
            found[key] = np.where(is_whole, found[key].round(), found[key])
        start += cells.shape[1]
    if lacking := [name for name in names if _sheets.key(name) not in found]:
        raise ValueError(f"The table lacks the column {lacking[0]}, which the model needs.")
    return pd.DataFrame({name: found[_sheets.key(name)] for name in names})


def _typed(words: Sequence[str]) -> np.ndarray:
    """Categories as pandas would have read them."""
    if set(words) <= {"False", "True"}:
        return np.array(words) == "True"
    return np.array(words, object)
