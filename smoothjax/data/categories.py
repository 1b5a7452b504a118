"""A table's columns of names: its labels, and its features that hold categories."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from smoothjax import _checks
from smoothjax._sheets import Sheet
from smoothjax.data.splits import looks_continuous

_WHOLE = re.compile(r"([+-]?\d{1,9})([.,]0*)?")
_FRACTION = re.compile(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?")
_ADVICE = "Give --label a column of classes, or --task values to predict a number"


def names(sheet: Sheet, column: int) -> np.ndarray:
    """Each row's name, in one spelling. Names that differ are never taken to be the same."""
    codes, cells = pd.factorize(sheet.cells[:, column])
    found, spellings = [_spelt(cell) for cell in cells], dict[str, str]()
    for code, name in enumerate(found):
        problem = None
        if "\ufffd" in name:
            problem = "is in another encoding than it was read in. Give --encoding, such as cp1252"
        elif spellings.setdefault(name.casefold(), name) != name:
            problem = f"differs from {spellings[name.casefold()]} only in case"
        if problem:
            raise sheet.error(int(np.argmax(codes == code)), column, problem)
    return np.array(found, object)[codes]


def _spelt(cell: str) -> str:
    if number := _WHOLE.fullmatch(cell.replace("\u2212", "-")):
        return str(int(number[1]))
    if cell.casefold() in ("true", "false"):  # A spreadsheet changes their case.
        return cell.capitalize()
    return re.sub(r"\s", " ", unicodedata.normalize("NFC", cell))


def places(found: np.ndarray, known: Sequence[str]) -> np.ndarray:
    """Each name's place among those that are known, in any case, or -1."""
    codes, distinct = pd.factorize(found)
    by_name = {name.casefold(): place for place, name in enumerate(known)}
    return np.array([by_name.get(name.casefold(), -1) for name in distinct], int)[codes]


def labels(
    sheet: Sheet, column: int, known: Sequence[str] | None, outputs: int | None
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """Each row's class, and the classes' names, or None where the labels are class numbers.

    Args:
        known: The model's class names, if it has any.
        outputs: How many classes the model has, if there is a model.
    """
    found = names(sheet, column)
    distinct = sorted(set(found))
    if (row := _first_fraction(found, distinct)) is not None:
        problem = "is neither a class's name nor its number, so the target looks continuous"
        raise sheet.error(row, column, f"{problem}. {_ADVICE}")
    if all(map(str.isdecimal, distinct)):
        numbers, distinct = found.astype(np.int64), sorted(distinct, key=int)
        if not (known or outputs) and looks_continuous(numbers):
            raise ValueError(
                f"The target {sheet.title(column)} of {sheet.name} looks continuous: "
                f"{len(found):,} rows have {len(distinct):,} values. {_ADVICE}."
            )
        if _are_class_numbers(list(map(int, distinct)), known, outputs):
            return numbers, None
    if not known and outputs not in (None, len(distinct)):
        raise ValueError(
            f"{sheet.name} has {len(distinct)} labels, and the model has {outputs} classes without "
            "names. Write each label as its class's number, from 0."
        )
    classes = tuple(known or distinct)
    result = places(found, classes)
    if (result < 0).any():
        problem = f"is none of the model's classes, {', '.join(classes[:10])}"
        raise sheet.error(int(result.argmin()), column, problem)
    if not known and len(found) >= 5 * len(classes):
        for lone in np.flatnonzero(np.bincount(result)[result] == 1).tolist():
            slip = sheet.error(lone, column, "occurs only here")
            _checks.warn(f"{slip} Is it a slip? It becomes a class.")
    return result, classes


def _first_fraction(found: np.ndarray, distinct: list[str]) -> int | None:
    fractions = [name for name in distinct if _FRACTION.fullmatch(name)]
    return int(pd.Series(found).isin(fractions).argmax()) if fractions else None


def _are_class_numbers(values: list[int], known: Sequence[str] | None, outputs: int | None) -> bool:
    """Whether rising whole labels are the classes' own numbers, and not names such as 1 to K."""
    if known:
        return not any(map(str.isdecimal, known))
    if outputs:
        return values[-1] < outputs or len(values) != outputs
    return values[0] == 0 and values[-1] < 2 * len(values)
