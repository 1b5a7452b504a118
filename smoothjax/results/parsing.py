"""A log's columns, as our writer, the field's scripts or a spreadsheet left them."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from smoothjax import _checks, _sheets
from smoothjax._sheets import Sheet
from smoothjax.results import norms

_REQUIRED = ("idx", "label", "predict", "correct")
_INTEGERS = ("idx", "label", "predict", "selected", "count", "runner_up_count", "n")
_REALS = ("radius", "p_lower", "at_radius", "top_radius")
_RADIUS_NAMES = re.compile(r"((certified|cert|robust)_?)?(l2_?)?(radius|radii)(_l2)?")
_TRUTHS = {"true": True, "false": False, "yes": True, "no": False}

_REAL = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
# "1.000" and "1,000" may be one or a thousand, so exactly three zeros are left out here.
_INTEGER = re.compile(r"([+-]?[0-9]{1,18})([.,](0{0,2}|0{4,}))?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:([,.' \u00a0\u202f])[0-9]{3}){1,5}")


def parse(path: Path, more: Mapping[str, type]) -> tuple[dict[str, np.ndarray], bool]:
    """The usual columns and any `more`, and whether an incomplete last line was left out."""
    sheet = _sheets.read(path, header=True, comments=True)
    header = [_sheets.key(name) for name in sheet.header or ()]
    if lacking := [name for name in _REQUIRED if name not in header]:
        raise ValueError(
            f"{path} is not a log: its header lacks the columns {', '.join(lacking)}. "
            "A log starts with: idx label predict radius correct time."
        )
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise ValueError(f"{path} has two columns called {twice[0]}.")
    sheet, cut_off = _whole_rows(sheet)

    header = _with_radius(header, path)
    table = _Table(sheet, header)
    known = dict.fromkeys(_INTEGERS, int) | dict.fromkeys(_REALS, float) | dict(more)
    types = {name: kind for name, kind in known.items() if name in header}
    columns = {name: table.integers(name) for name in types if types[name] is not float}
    columns["correct"] = table.truths("correct")
    columns |= {
        name: table.reals(name, columns["correct"]) for name in types if types[name] is float
    }
    if "norm" in header and (norm := table.norm()):
        columns["norm"] = np.full(len(sheet.cells), norm)
    table.check(columns)
    return columns, cut_off


def _whole_rows(sheet: Sheet) -> tuple[Sheet, bool]:
    """The sheet without a last line that a crash cut off, and whether there was one."""
    short, cut_off = sheet.cells[:, -1] == "", False
    if sheet.unended in sheet.lines:
        cut_off = bool(short[-1])
        fate = "has no line ending and may be cut off; it has every column, so it is counted"
        _checks.warn(f"{sheet.place(-1)} {'is cut off and was left out' if cut_off else fate}.")
    if cut_off:
        sheet, short = sheet.only(slice(-1)), short[:-1]
    if (short := short & (sheet.cells[:, -2] == "")).any():  # The last alone may be a spare note.
        row = int(short.argmax())
        raise ValueError(
            f"{sheet.place(row)}: {np.count_nonzero(sheet.cells[row])} fields where the header has "
            f"{sheet.cells.shape[1]}. The line is cut off or garbled; repair or delete it."
        )
    return sheet, cut_off


def _with_radius(header: list[str], path: Path) -> list[str]:
    """The header, with a column such as certified_radius under our name for it."""
    if "radius" in header:
        return header
    if len(known := [name for name in header if _RADIUS_NAMES.fullmatch(name)]) == 1:
        return ["radius" if name == known[0] else name for name in header]
    if others := [name for name in header if re.search("radi[ui]|^(r|rad)$", name)]:
        _checks.warn(
            f"{path} is read as a log of predictions, without radii. If its column {others[0]} "
            "holds the certified L2 radius, rename it to radius."
        )
    return header


class _Table:
    """Cells by column, with errors that name the line."""

    def __init__(self, sheet: Sheet, header: list[str]) -> None:
        self.sheet = sheet
        self.cells = {
            name: [cell.replace("\u2212", "-") for cell in column]
            for name, column in zip(header, sheet.cells.T, strict=True)
        }
        reals = "".join(cell for name in _REALS for cell in self.cells.get(name, ()))
        self.decimal_marks = set(reals) & set(".,")

    def fail(self, row: int, column: str, problem: str) -> ValueError:
        value = self.cells[column][row][:40]
        return ValueError(f"{self.sheet.place(row)}: {column} is {value!r}, {problem}.")

    def integers(self, column: str) -> np.ndarray:
        values = []
        for row, cell in enumerate(self.cells[column]):
            # The radii show which mark is the decimal one, and so which can group thousands.
            grouped = _GROUPED.fullmatch(cell)
            if grouped and self.decimal_marks and grouped[1] not in self.decimal_marks:
                values.append(int(re.sub(r"\D", "", cell)))
            elif match := _INTEGER.fullmatch(cell):
                values.append(int(match[1]))
            else:
                raise self.fail(row, column, "not a plain whole number")
        return np.array(values, np.int64)

    def reals(self, column: str, correct: np.ndarray) -> np.ndarray:
        values = []
        for row, cell in enumerate(self.cells[column]):
            value = float(cell.replace(",", ".")) if _REAL.fullmatch(cell) else math.nan
            if column == "radius" and value == -1 and not correct[row]:
                value = 0  # Some scripts mark a row without a certificate so.
            if not math.isfinite(value) or (value < 0 and column in _REALS):
                raise self.fail(row, column, "not a finite number of 0 or more (NaN is no result)")
            if "," in cell and len(self.decimal_marks) > 1:
                raise self.fail(row, column, "but other rows have decimal points")
            values.append(value)
        return np.array(values, np.float64)

    def truths(self, column: str) -> np.ndarray:
        values = []
        for row, cell in enumerate(self.cells[column]):
            number = re.fullmatch(r"([01])([.,]0{0,2})?", cell)
            if not number and cell.lower() not in _TRUTHS:
                raise self.fail(row, column, "not 0, 1, TRUE or FALSE")
            values.append(number[1] == "1" if number else _TRUTHS[cell.lower()])
        return np.array(values, bool)

    def norm(self) -> str | None:
        """The norm that the column of that name gives. Another tool's may hold something else."""
        cells = [cell.lower() for cell in self.cells["norm"]]
        if (named := next((cell for cell in cells if cell in norms.LABELS), None)) is not None:
            for row, cell in enumerate(cells):
                if cell != named:
                    raise self.fail(row, "norm", f"but other rows are in {named}")
        return named

    def check(self, columns: dict[str, np.ndarray]) -> None:
        """Refuse rows that contradict themselves or each other."""
        idx, label, predict = columns["idx"], columns["label"], columns["predict"]
        repeated = np.ones(len(idx), bool)
        repeated[np.unique(idx, return_index=True)[1]] = False
        problems = [
            (repeated, "idx", "a duplicate of an earlier row"),
            (label < 0, "label", "but classes are numbered from 0"),
            (predict < -1, "predict", "neither a class nor -1"),
            (columns["correct"] != (predict == label), "correct", "at odds with label and predict"),
        ]
        if "count" in columns and "n" in columns:
            problems.append((columns["count"] > columns["n"], "count", "more than n"))
        for bad, column, problem in problems:
            if bad.any():
                raise self.fail(int(bad.argmax()), column, problem)
