"""A table's numbers, with the decimal mark and the marks for thousands that its file uses."""

import re
from collections.abc import Callable

import numpy as np

from smoothjax import _checks
from smoothjax._sheets import Sheet

# A mark is a decimal one unless it could group thousands, as in 1,234.
_DECIMAL = {
    mark: re.compile(
        rf"(?:(?<![\d.,])0?|\d{{4}}|[{other}]\d+)[{mark}]\d|[{mark}](?!\d{{3}}(?![\deE]))"
    )
    for mark, other in (".,", ",.")
}
_GAPS = re.compile(r"(?<=\d)[ '\u00a0\u202f](?=\d{3}(?!\d))")


def read(sheet: Sheet, columns: list[int], stated: str | None, earlier: str | None) -> np.ndarray:
    """These columns in float64.

    Args:
        stated: The decimal mark that the user gave.
        earlier: The one that they gave in training. It serves if this file cannot show its own.
    """
    texts = ["\0".join(sheet.cells[:, column]) for column in columns]
    decimal = _shown_mark(sheet, columns, texts, stated) or stated or earlier
    decimal = decimal or _assumed_mark(sheet, columns, texts)
    thousands = "," if decimal == "." else "."
    # Python would read 1_000 as a number.
    changes = str.maketrans({thousands: None, decimal: ".", "\u2212": "-", "_": "?"})

    def parse(text: str) -> np.ndarray | None:
        text = text.translate(changes)
        text = _GAPS.sub("", text) if " " in text or "'" in text or not text.isascii() else text
        try:
            found = np.array(text.split("\0"), np.float64)
        except ValueError:
            return None
        return found if (np.abs(found) <= np.finfo(np.float32).max).all() else None

    values = np.empty((len(sheet.cells), len(columns)))
    for place, (column, text) in enumerate(zip(columns, texts, strict=True)):
        if (found := parse(text)) is None:
            problem = "is not a finite number. Repair it, or leave the column out with --drop"
            raise _at_first(sheet, [column], lambda cell: parse(cell) is None, problem)
        values[:, place] = found
    return values


def _shown_mark(
    sheet: Sheet, columns: list[int], texts: list[str], stated: str | None
) -> str | None:
    used = [mark for mark in ".," if any(mark in text for text in texts)]
    shown = [mark for mark in used if any(map(_DECIMAL[mark].search, texts))]
    if len(shown) > 1:
        rare = min(shown, key=lambda mark: sum(text.count(mark) for text in texts))
        problem = "is not a number as the rest of the file writes them"
        raise _at_first(sheet, columns, _DECIMAL[rare].search, problem)
    if stated and shown not in ([], [stated]):
        problem = f"does not have the decimal mark that --decimal gives, {stated!r}"
        raise _at_first(sheet, columns, _DECIMAL[shown[0]].search, problem)
    return shown[0] if shown else None


def _assumed_mark(sheet: Sheet, columns: list[int], texts: list[str]) -> str:
    """The point, where every mark in the file could also group thousands."""
    used = [mark for mark in ".," if any(mark in text for text in texts)]
    if not used or (used == ["."] and sheet.separator in (",", None)):
        return "."
    problem = "may have decimals or thousands. State the decimal mark with --decimal"
    doubt = _at_first(sheet, columns, lambda cell: used[-1] in cell, problem)
    if "," in used or sheet.separator == ";":
        raise doubt
    _checks.warn(f"{doubt} Without that, its points are read as decimal points.")
    return "."


def _at_first(
    sheet: Sheet, columns: list[int], is_bad: Callable[[str], object], problem: str
) -> ValueError:
    cells = ((row, column) for row in range(len(sheet.cells)) for column in columns)
    return sheet.error(*next(place for place in cells if is_bad(sheet.cells[place])), problem)
