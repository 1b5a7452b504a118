"""Reading a table or a log into cells of text, with pandas, and finding its header.

The header is found from the shape of the table alone. No column's name plays a part.
"""

import codecs
import collections
import gzip
import io
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import webencodings

from smoothjax import _checks, _files

_MISSING = {
    case(word)
    for word in ("", "NA", "N/a", "#N/A", "NaN", "null", "?")
    for case in (str, str.lower, str.upper, str.title)
}
NUMBER = re.compile(r"[+\u2212-]?[.,]?\d(?:[\d.,]|[ '\u00a0\u202f]\d{3})*(?:[eE][+\u2212-]?\d+)?")
_SEPARATORS = "\t;,| "
_HEAD = 100  # How many lines show the separator and the header.
_SPARE = 8  # How many cells past the widest of those lines are looked at.


class Sheet(NamedTuple):
    """The rows of a table, without its titles and blank rows.

    Attributes:
        header: The columns' names, or None for a file that has none.
        cells: Text, as (rows, columns).
        lines: Each row's number in its source.
        separator: None for a source whose numbers are not text, such as a workbook.
        unended: The number of the file's last line, if that has no line ending.
    """

    name: str
    header: list[str] | None
    cells: np.ndarray
    lines: np.ndarray
    separator: str | None = None
    unended: int | None = None

    def only(self, rows: Any) -> "Sheet":
        """The sheet with these rows."""
        return self._replace(cells=self.cells[rows], lines=self.lines[rows])

    def missing(self, column: int) -> np.ndarray:
        """Which rows have no value in this column."""
        return pd.Series(self.cells[:, column], dtype=object).isin(_MISSING).to_numpy()

    def place(self, row: int) -> str:
        """A row, for messages."""
        return f"{self.name}, {'line' if self.separator else 'row'} {self.lines[row]}"

    def title(self, column: int) -> str:
        """A column's name, or else its number."""
        return (self.header and self.header[column]) or str(column + 1)

    def error(self, row: int, column: int, problem: str) -> ValueError:
        """An error that names the line, the column and the cell."""
        cell = self.cells[row, column]
        what = f"{cell[:40]!r} {problem}" if cell else f"the cell {problem}"
        return ValueError(f"{self.place(row)}, column {self.title(column)}: {what}.")


def key(name: str) -> str:
    """A column's name, without the differences in case and spacing that people make."""
    return re.sub(r"[\s-]+", "_", name.strip().lstrip("\ufeff#").strip().casefold())


def read(
    path: Path,
    encoding: str | None = None,
    header: bool | None = None,
    comments: bool = False,
    separator: str | None = None,
) -> Sheet:
    """The table in a text file, which may be gzipped, or in a workbook or a Parquet file.

    Args:
        header: Whether it has one. By default its first rows tell.
        comments: Whether lines that begin with "# " are left out.
        separator: By default the first lines tell.
    """
    _files.check_size(path.stat().st_size, str(path))
    try:
        if path.suffix.lower() == ".parquet":
            return of_frame(pd.read_parquet(path), str(path))
        if path.suffix.lower() == ".xlsx":
            return _under_header(str(path), _as_text(_worksheet(path)), header)
        text = _text(path, encoding)
        text = re.sub("(?m)^# .*", "", text) if comments else text
        separator, width = _layout(text, separator or _SEPARATORS)
        sheet = _under_header(str(path), _split(text, separator, width + _SPARE), header, separator)
    except ImportError as error:
        raise ValueError(f'Reading {path} needs PyArrow: pip install ".[parquet]".') from error
    except (
        pd.errors.ParserError,
        zipfile.BadZipFile,
        gzip.BadGzipFile,
        zlib.error,
        EOFError,
    ) as error:
        raise ValueError(f"{path} is cut off or damaged ({error}).") from error
    return sheet._replace(unended=None if text.endswith("\n") else text.count("\n") + 1)


def of_frame(frame: pd.DataFrame, name: str) -> Sheet:
    """The table in a DataFrame. Its index is left out."""
    header = [str(column).strip() for column in frame.columns]
    return Sheet(name, header, _as_text(frame), np.arange(1, len(frame) + 1))


def _text(path: Path, encoding: str | None) -> str:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        _files.check_size(file.seek(0, io.SEEK_END), str(path))
        file.seek(0)
        content = file.read()
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ValueError(f"{path} is a workbook or an archive. Save it as CSV, or name it .xlsx.")
    try:
        codec = codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"Unknown encoding {encoding!r}. Use one such as cp1252.") from None
    text, _ = webencodings.decode(content, webencodings.Encoding(codec.name, codec))
    # pandas would end a cell at a null character.
    return re.sub("\r\n?", "\n", text.rstrip("\x1a")).replace("\0", "\ufffd")


def _worksheet(path: Path) -> pd.DataFrame:
    sheets = pd.read_excel(
        path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
    )
    name = max(sheets, key=lambda name: sheets[name].size)
    if sum(len(sheet) > 0 for sheet in sheets.values()) > 1:
        _checks.warn(f"{path} has several sheets. Only the largest, {name}, is read.")
    return sheets[name]


def _as_text(frame: pd.DataFrame) -> np.ndarray:
    cells = np.empty(frame.shape, object)
    for place, (_, column) in enumerate(frame.items()):
        cells[:, place] = [str(value).strip() for value in column.tolist()]
    cells[frame.isna().to_numpy(bool)] = ""
    return cells


def _split(text: str, separator: str, width: int) -> np.ndarray:
    """The first `width` cells of every row, blank ones included."""
    # pandas takes the width from the first line, so that is one of our own.
    source = io.BytesIO((separator.join("x" * width) + "\n" + text).encode())
    options = {"na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
    return _as_text(
        pd.read_csv(source, sep=separator, usecols=range(width), dtype=object, **options)
    )


def _widths(cells: np.ndarray) -> np.ndarray:
    """How many cells each row has, up to its last one that is not empty."""
    filled = cells != ""
    return np.where(filled.any(1), filled.shape[1] - filled[:, ::-1].argmax(1), 0)


def _usual_width(cells: np.ndarray) -> int:
    """The width of the rows that hold most cells, or 0 if no row has two."""
    counts = collections.Counter(width for width in _widths(cells).tolist() if width > 1)
    return max(counts, key=lambda width: width * counts[width], default=0)


def _layout(text: str, separators: str) -> tuple[str, int]:
    """The separator that leaves most of the first lines as numbers, and their greatest width."""
    lines = text.split("\n", _HEAD)[:_HEAD]
    head = "\n".join(lines) + "\n"
    head += '"' * (head.count('"') % 2)  # The cut may have fallen inside a quoted cell.

    def trial(separator: str) -> tuple[bool, int]:
        try:
            cells = _split(head, separator, 2 + max(line.count(separator) for line in lines))
        except pd.errors.ParserError:
            return False, 0
        widths, usual = _widths(cells), _usual_width(cells)
        numbers = filter(NUMBER.fullmatch, cells[widths == usual].flat)
        digits = sum(len(number.rstrip(",")) for number in numbers)  # As in "41, Private"
        return bool(2 * (widths > 1).sum() > (widths > 0).sum() or digits), digits

    separator = max(separators, key=trial)
    return separator, 1 + max(line.count(separator) for line in lines)


def _under_header(
    name: str, cells: np.ndarray, has_header: bool | None, separator: str | None = None
) -> Sheet:
    lines = np.arange(1, len(cells) + 1)
    if separator:  # A quoted cell may hold several lines.
        lines += np.cumsum([0, *("".join(row).count("\n") for row in cells)])[:-1]
    sheet = Sheet(name, None, cells, lines, separator).only(_widths(cells) > 0)
    if not sheet.cells.size or not (width := _usual_width(sheet.cells[:_HEAD])):
        raise ValueError(f"{name} is empty, or holds no table: a row needs two or more cells.")
    first, is_header = _first_row(sheet.cells[:_HEAD], width, has_header)
    sheet = sheet.only(slice(first, None))
    if is_header:
        header = sheet.cells[0].tolist()
        sheet = sheet.only((sheet.cells != header).any(1))  # Joined files repeat it.
        header = header[1:] if separator == " " and header[0] == "#" else header  # numpy.savetxt
        width = int(_widths(np.array([header], object))[0])
        sheet = sheet._replace(header=header[:width])
    if (too_wide := np.flatnonzero((widths := _widths(sheet.cells)) > width)).size:
        row = int(too_wide[0])
        raise ValueError(
            f"{sheet.place(row)}: {widths[row]} cells where the table has {width} columns. "
            "Put quotes around a cell that holds the separator."
        )
    return sheet._replace(cells=sheet.cells[:, :width])


def _first_row(head: np.ndarray, width: int, has_header: bool | None) -> tuple[int, bool]:
    """Where the table begins below any titles, and whether that row is a header."""
    filled = (head != "").sum(1)
    is_wide = filled >= max(2, width - 1)  # The column of row names may have no name.
    numbers = np.vectorize(lambda cell: bool(NUMBER.fullmatch(cell)))(head)
    words = ~numbers & np.vectorize(lambda cell: cell not in _MISSING)(head)
    body = np.flatnonzero(2 * filled > width)[1:]
    numeric = numbers[body].any(0) & (numbers[body].sum(0) >= words[body].sum(0))
    recurs = np.transpose([pd.Series(column).duplicated(False) for column in head.T])
    categorical = ~numeric & (2 * (recurs & words)[body].sum(0) > len(body))

    if numeric.any():
        is_data = numbers[:, numeric].any(1) & (2 * words[:, numeric].sum(1) < numeric.sum() + 1)
    else:
        is_data = (recurs & words)[:, categorical].any(1)
    first = int(next(iter(np.flatnonzero(is_data & (2 * filled > width))), len(head)))
    if has_header is not False and (above := np.flatnonzero(is_wide[:first])).size:
        return (int(above[-1]) if first < len(head) else int(above[0])), True
    first = min(first, int(is_wide.argmax()))
    # A header whose names are numbers looks like data, but for a word that fits in no other row.
    own = words[first] & categorical
    has_names = (words[first] & numeric).any() or (own.any() and not recurs[first, own].any())
    counts_up = [cell for cell in head[first] if cell] == list(map(str, range(filled[first])))
    has_names |= counts_up and width > 2 and not recurs[first, :width].all()
    return first, bool(has_names if has_header is None else has_header)
