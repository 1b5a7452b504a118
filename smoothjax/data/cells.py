"""Finding the header, the rows and the numbers of a CSV or TSV file."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from smoothjax import _files

_HEADER_LINES = 50
_SEPARATORS = "\t;,| "
# A mark is a decimal one unless it could group thousands, as in 1,234.
_DECIMAL = {
    mark: re.compile(
        rf"(?:(?<![\d.,])0?|\d{{4}}|[{other}]\d+)[{mark}]\d|[{mark}](?!\d{{3}}(?![\deE]))"
    )
    for mark, other in (".,", ",.")
}
_GAPS = re.compile(r"(?<=\d)[ '\u00a0\u202f](?=\d{3}(?!\d))")
Row = tuple[int, list[str]]  # line number, cells


class Sheet(NamedTuple):
    """A table's text, from its header on."""

    path: Path
    lines: list[str]
    separator: str
    start: int
    header: list[str]

    def rows(self) -> Iterator[Row]:
        """The rows under the header, without blank ones and the headers of joined files."""
        width = len(self.header)
        for number, cells in _rows(self.lines, self.start, self.separator, self.path):
            if cells == self.header:
                continue
            if len(cells) > width:
                raise ValueError(
                    f"{self.path}, line {number}: {len(cells)} cells where the header has {width}. "
                    "Put quotes around a cell that holds the separator."
                )
            yield number, cells + [""] * (width - len(cells))

    def error(self, number: int, column: int, cell: str, problem: str) -> ValueError:
        """An error that names the line and the column."""
        name = self.header[column] or column + 1
        what = f"{cell[:40]!r} {problem}" if cell else "the cell is missing"
        return ValueError(f"{self.path}, line {number}, column {name}: {what}.")


def _rows(lines: list[str], start: int, separator: str, path: Path) -> Iterator[Row]:
    reader = csv.reader(
        itertools.islice(lines, start, None), delimiter=separator, skipinitialspace=True
    )
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield start + reader.line_num, cells
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {start + reader.line_num} is not a row ({error})."
        ) from error


def open_sheet(path: Path, is_header: Callable[[list[str]], bool], wanted: str) -> Sheet:
    """The table under the first line of several cells that `is_header` accepts."""
    lines, widest = _files.text_lines(path), list[str]()
    for separator in _SEPARATORS:
        for start, line in enumerate(lines[:_HEADER_LINES]):
            try:
                _, cells = next(_rows([line], 0, separator, path), (0, []))
                below = next(_rows(lines[: 2 * _HEADER_LINES], start + 1, separator, path), None)
            except ValueError:  # With another separator, the line may be one huge cell.
                continue
            # A title has fewer cells than the rows under it, or split at spaces, any number.
            fits = below and (
                len(below[1]) == len(cells) if separator == " " else len(below[1]) <= len(cells) + 1
            )
            if sum(map(bool, cells)) > 1 and (fits or (separator != " " and not below)):
                if is_header(cells):
                    return Sheet(path, lines, separator, start + 1, cells)
                widest = max(widest, cells, key=len)
    if not widest:
        raise ValueError(
            f"{path} holds no table: it needs a header, and rows of two or more cells."
        )
    names = ", ".join(cell[:20] for cell in widest[:8]) + ", ..." * (len(widest) > 8)
    raise ValueError(f"{path} has no {wanted}. Its header seems to be: {names}.")


def numbers(sheet: Sheet, columns: list[int]) -> np.ndarray:
    """These columns in float64, with the decimal mark that the file shows."""
    texts = ["\0".join([cells[i] for i in columns]) for _, cells in sheet.rows()]
    used = [mark for mark in ".," if any(mark in text for text in texts)]
    shown = [mark for mark in used if any(map(_DECIMAL[mark].search, texts))]
    if not shown and ("," in used or (used and sheet.separator == ";")):
        problem = "may have decimals or thousands; save it with commas between cells, as 1.5"
        raise _first(sheet, columns, lambda cell: used[-1] in cell, problem)
    if len(shown) > 1:
        rare = min(shown, key=lambda mark: sum(text.count(mark) for text in texts))
        problem = "is not a number as the rest of the file writes them"
        raise _first(sheet, columns, lambda cell: bool(_DECIMAL[rare].search(cell)), problem)
    marks = {ord("."): None, ord(","): "."} if shown == [","] else {ord(","): None}
    table = marks | {0x2212: "-", ord("_"): "?"}  # Python would read 1_000.

    def parse(text: str) -> np.ndarray | None:
        text = text.translate(table)  # type: ignore[arg-type]
        text = _GAPS.sub("", text) if " " in text or "'" in text or not text.isascii() else text
        try:
            found = np.array(text.split("\0"), np.float64)
        except ValueError:
            return None
        return found if (np.abs(found) <= np.finfo(np.float32).max).all() else None

    values = np.empty((len(texts), len(columns)))
    for index, text in enumerate(texts):
        if (row := parse(text)) is None or len(row) != len(columns):
            raise _first(
                sheet,
                columns,
                lambda c: "\0" in c or parse(c) is None,
                "is not a finite number",
                index,
            )
        values[index] = row
    return values


def _first(
    sheet: Sheet, columns: list[int], is_bad: Callable[[str], bool], problem: str, start: int = 0
) -> ValueError:
    rows = itertools.islice(sheet.rows(), start, None)
    number, column, cell = next(
        (n, i, cells[i]) for n, cells in rows for i in columns if is_bad(cells[i])
    )
    return sheet.error(number, column, cell, problem)
