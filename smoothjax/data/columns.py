"""What each column of a table is: the label, the split, a name of the rows, or a feature."""

import collections
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from smoothjax import _checks, _sheets
from smoothjax._sheets import Sheet

# A name of the first kind wins over one of the second, which may also be a feature's.
_LABELS = (
    ("label", "labels", "target", "class"),
    ("y", "diagnosis", "species", "outcome", "category"),
)
_UNNAMED = "unnamed:_"  # as pandas writes it
_ROW_NAMES = re.compile(r"(\w+[_.])?(id|idx|uuid)|id_\w+|index|row(_?(names?|number|no|id))?")
_DATE = re.compile(
    r"\d{4}[/-]\d\d?[/-]\d\d?|\d\d?[./-]\d\d?[./-]\d{2,4}|\d\d?:\d\d"
    r"|\d\d?[ -][a-z]{3,9}[ -]\d{2,4}$|[a-z]{3,9}\.? \d\d?,? \d{4}$",
    re.IGNORECASE,
)
_MOST_CATEGORIES = 1000

Column = str | int  # a name, a number from 1, "first" or "last"


class Roles(NamedTuple):
    """Columns by their places.

    Attributes:
        keys: Every column's name, in the form that a model keeps.
        names: The column that names the rows, if there is one.
        text: The features that hold categories, and not numbers.
        fixed: The features that get no noise, those of `text` included.
    """

    keys: list[str]
    label: int | None
    split: int | None
    names: int | None
    features: list[int]
    text: list[int]
    fixed: list[int]


def assign(
    sheet: Sheet,
    label: Column | None,
    drop: Sequence[Column],
    fixed: Sequence[Column],
    like: Mapping[str, Any],
    needs_label: bool,
) -> Roles:
    """The columns' roles. Those of the model's table, `like`, stay as they were."""
    keys = _keys(sheet)
    dropped, held = ([_find(sheet, keys, name) for name in names] for names in (drop, fixed))
    if label is None:
        target = _guess_label(sheet, keys, dropped, like)
        if target is None and needs_label:
            raise no_label(sheet)
    else:
        target = None if label == "none" and label not in keys else _find(sheet, keys, label)
    if target is not None and not needs_label and sheet.missing(target).all():
        dropped.append(target)
        target = None
    split = keys.index("split") if "split" in keys else None
    split = None if split in (target, *dropped) else split
    if like.get("columns"):
        places = {key: place for place, key in enumerate(keys)}
        taken = (None, target, *dropped)
        if lacking := [key for key in like["columns"] if places.get(key) in taken]:
            raise ValueError(f"{sheet.name} lacks the column {lacking[0]}, which the model needs.")
        features = [places[key] for key in like["columns"]]
        text = [places[key] for key in like.get("categories", ())]
        held += [places[key] for key in like.get("fixed", ())]
    elif like.get("column_names"):  # A user's model has names, and no record of how to read them.
        features = [_find(sheet, keys, name) for name in like["column_names"]]
        text = _text_columns(sheet, features, held)
    else:
        others = (place for place in range(len(keys)) if place not in (target, split, *dropped))
        features = [place for place in others if _is_a_feature(sheet, place, keys[place])]
        text = _text_columns(sheet, features, held)
    if not features:
        raise ValueError(f"{sheet.name} has no column of features.")
    if strays := [place for place in held if place not in features]:
        raise ValueError(f"--fixed names {sheet.title(strays[0])}, which is not a feature.")
    # What the user drops may be private, so it stays out of the logs.
    names = _id_column(sheet, keys, taken=(target, split, *features, *dropped))
    return Roles(keys, target, split, names, features, text, sorted({*held, *text}))


def no_label(sheet: Sheet) -> ValueError:
    """The error for a table that should have a label column."""
    return ValueError(f"{sheet.name} has no label column; give --label. {_listing(sheet)}")


def _keys(sheet: Sheet) -> list[str]:
    if sheet.header is None:
        return [str(place + 1) for place in range(sheet.cells.shape[1])]
    keys = [_sheets.key(name) or f"{_UNNAMED}{place}" for place, name in enumerate(sheet.header)]
    if twice := [key for key, count in collections.Counter(keys).items() if count > 1]:
        advice = " Give its --encoding, such as cp1252." if "\ufffd" in twice[0] else ""
        raise ValueError(f"{sheet.name} has two columns called {twice[0]}.{advice}")
    return keys


def _listing(sheet: Sheet) -> str:
    if sheet.header is None:
        return f"It has no header, so give a number from 1 to {sheet.cells.shape[1]}, or last."
    more = ", ..." if len(sheet.header) > 12 else ""
    return f"Its header is: {', '.join(name[:20] for name in sheet.header[:12])}{more}."


def _find(sheet: Sheet, keys: list[str], column: Column) -> int:
    places = {"first": 0, "last": len(keys) - 1} | {str(i + 1): i for i in range(len(keys))}
    places |= {key: place for place, key in enumerate(keys)}
    if (key := _sheets.key(str(column))) not in places:
        raise ValueError(f"{sheet.name} has no column called {column}. {_listing(sheet)}")
    return places[key]


def _guess_label(
    sheet: Sheet, keys: list[str], dropped: list[int], like: Mapping[str, Any]
) -> int | None:
    if like.get("label") in keys:
        return keys.index(like["label"])
    features = {*like.get("columns", ()), *map(_sheets.key, like.get("column_names") or ())}
    free = [key for i, key in enumerate(keys) if i not in dropped and key not in features]
    found = next(filter(None, ([key for key in free if key in tier] for tier in _LABELS)), [])
    if not found:
        return None
    last = [key for key in free if key != "split"][-1]
    if found == ["y"] and "x" in free and last not in ("x", "y"):  # They may be coordinates.
        found.append(last)
    if len(found) > 1:
        raise ValueError(
            f"In {sheet.name}, {' or '.join(found)} may be the label. Choose with --label."
        )
    return keys.index(found[0])


def _names_the_rows(sheet: Sheet, place: int, key: str) -> bool:
    cells = sheet.cells[:, place]
    words = _sheets.key(re.sub("([a-z])([A-Z])", r"\1_\2", sheet.title(place)))
    joined = key.endswith("id") and all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)
    return bool(key.startswith(_UNNAMED) or _ROW_NAMES.fullmatch(words) or joined)


def _id_column(sheet: Sheet, keys: list[str], taken: Sequence[int | None]) -> int | None:
    for place, key in enumerate(keys):
        if (
            place not in taken
            and _names_the_rows(sheet, place, key)
            and sheet.cells[:, place].any()
        ):
            return place
    return None


def _is_a_feature(sheet: Sheet, place: int, key: str) -> bool:
    """False for a column that names the rows. That is said, unless it is a plain index."""
    if not _names_the_rows(sheet, place, key):
        return True
    if not key.startswith(_UNNAMED) or (place > 0 and sheet.cells[:, place].any()):
        _checks.warn(
            f"Column {sheet.title(place)} of {sheet.name} seems to name the rows, and is left out. "
            "If it is a feature, give it another name."
        )
    return False


def _text_columns(sheet: Sheet, features: list[int], held: list[int]) -> list[int]:
    """The features that hold categories. Dates and free text are refused."""
    text, refused = [], {}
    for place in features:
        rows = np.flatnonzero(~sheet.missing(place))
        sample = sheet.cells[rows[:: len(rows) // 200 + 1], place]
        numbers = sum(bool(_sheets.NUMBER.fullmatch(cell)) for cell in sample)
        if 2 * sum(bool(_DATE.match(cell)) for cell in sample) > len(sample):
            refused[place] = sheet.error(int(rows[0]), place, "is a date or a time")
        # A word among numbers is a slip, unless the column is said to be fixed.
        elif 2 * numbers < len(sample) or (place in held and numbers < len(sample)):
            text.append(place)
            distinct = len(set(sheet.cells[rows, place]))
            if (
                distinct > min(max(len(rows) / 2, 10), _MOST_CATEGORIES)
                or distinct == len(rows) > 5
            ):
                problem = f"is free text, as {len(rows):,} rows have {distinct:,} different values"
                refused[place] = sheet.error(int(rows[0]), place, problem)
    if refused:
        names = ",".join(map(sheet.title, refused))
        raise ValueError(
            f"{next(iter(refused.values()))} Features are numbers or categories. Leave out what "
            f"is neither with --drop '{names}'."
        )
    return text
