"""A log's columns, as our writer, the field's scripts or a spreadsheet left them."""

import functools
import math
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from smoothjax import _checks, _sheets
from smoothjax._sheets import Sheet
from smoothjax.procedures import PROCEDURES, Procedure
from smoothjax.procedures.base import VOTE_COLUMNS
from smoothjax.results import cells, norms

_REQUIRED = ("idx", "label", "predict", "correct")
_VOTES = {*VOTE_COLUMNS, "p_lower"}
_REALS = ("radius", "p_lower", "at_radius", "top_radius")
_USUAL: dict[str, type] = {
    **dict.fromkeys(("idx", "label", "predict", *VOTE_COLUMNS), int),
    **dict.fromkeys(_REALS, float),
    **dict.fromkeys(("name", "class_name"), str),
}
_FIRST_CELL = re.compile(rb'\W*idx"?([\t;,|])')
_RADIUS_NAMES = re.compile(r"((certified|cert|robust)_?)?(l2_?)?(radius|radii)(_l2)?")
_TRUTHS = {"true": True, "false": False, "yes": True, "no": False}

_REAL = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
# "1.000" and "1,000" may be one or a thousand, so exactly three zeros are left out here.
_INTEGER = re.compile(r"([+-]?[0-9]{1,18})([.,](0{0,2}|0{4,}))?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:([,.' \u00a0\u202f])[0-9]{3}){1,5}")


def parse(path: Path, kind: str | None) -> tuple[dict[str, np.ndarray], bool]:
    """The columns, and whether an incomplete last line was left out.

    `kind` is the procedure's, if a settings file tells it.
    """
    with path.open("rb") as file:  # Names and masks may be full of other separators.
        stated = _FIRST_CELL.match(file.read(16))
    sheet = _sheets.read(path, header=True, comments=True, separator=stated and stated[1].decode())
    header = [_sheets.key(name) for name in sheet.header or ()]
    procedure = PROCEDURES.get(kind or kind_of(header), Procedure)
    required = _REQUIRED if procedure.task == "classes" else procedure.columns.keys() | {"idx"}
    if lacking := [name for name in required if name not in header]:
        raise ValueError(
            f"{path} is not a log: its header lacks the columns {', '.join(lacking)}. "
            "A log starts with: idx label predict radius correct time."
        )
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise ValueError(f"{path} has two columns called {twice[0]}.")
    sheet, cut_off = _whole_rows(sheet)

    header = _with_radius(header, path) if procedure.task == "classes" else header
    table = _Table(sheet, header)
    readers = {int: table.integers, float: table.reals, list: table.lists, str: table.texts}
    types = _USUAL | dict(procedure.columns)
    columns = {name: readers[types[name]](name) for name in types if name in header}
    if procedure.task == "classes":
        columns["correct"] = table.correct
    if "norm" in header and (norm := table.norm()):
        columns["norm"] = np.full(len(sheet.cells), norm)
    table.check(columns)
    return columns, cut_off


def kind_of(names: Iterable[str]) -> str:
    """The procedure that writes these columns, for a log without settings."""
    found = {*names, "selected", "n"}
    fitting = [
        kind
        for kind, procedure in PROCEDURES.items()
        if procedure.columns.keys() - _VOTES and procedure.columns.keys() <= found
    ]
    usual = "certify" if "radius" in found else "predict"
    return max(fitting, key=lambda kind: len(PROCEDURES[kind].columns), default=usual)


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
        self.sheet, self.header = sheet, header
        self.cells = {
            name: [cell.replace("\u2212", "-") for cell in column]
            for name, column in zip(header, sheet.cells.T, strict=True)
        }
        reals = "".join(cell for name in _REALS for cell in self.cells.get(name, ()))
        self.decimal_marks = set(reals) & set(".,")

    @functools.cached_property
    def correct(self) -> np.ndarray:
        return self.truths("correct")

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

    def reals(self, column: str) -> np.ndarray:
        values = []
        for row, cell in enumerate(self.cells[column]):
            value = float(cell.replace(",", ".")) if _REAL.fullmatch(cell) else math.nan
            if column == "radius" and value == -1 and not self.correct[row]:
                value = 0  # Some scripts mark a row without a certificate so.
            if not math.isfinite(value) or (value < 0 and column in _REALS):
                raise self.fail(row, column, "not a finite number of 0 or more (NaN is no result)")
            if "," in cell and len(self.decimal_marks) > 1:
                raise self.fail(row, column, "but other rows have decimal points")
            values.append(value)
        return np.array(values, np.float64)

    def lists(self, column: str) -> np.ndarray:
        """(rows, numbers). They may be infinite, and NaN stands for none."""
        values = []
        for row, cell in enumerate(self.cells[column]):
            try:
                values.append([float(part) for part in cell.strip("[]").replace(",", ".").split()])
            except ValueError:
                raise self.fail(row, column, "not a number, or several in brackets") from None
            if len(values[-1]) != max(len(values[0]), 1):
                raise self.fail(row, column, "not as many numbers as the other rows have")
        return np.array(values or np.zeros((0, 1)), np.float64)

    def texts(self, column: str) -> np.ndarray:
        own = self.sheet.cells[:, self.header.index(column)]
        return np.array([*map(cells.name_in, own)], object)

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
        found = [cell.lower() for cell in self.cells["norm"]]
        if (named := next((cell for cell in found if cell in norms.LABELS), None)) is not None:
            for row, cell in enumerate(found):
                if cell != named:
                    raise self.fail(row, "norm", f"but other rows are in {named}")
        return named

    def check(self, columns: dict[str, np.ndarray]) -> None:
        """Refuse rows that contradict themselves or each other."""
        idx, label, predict = columns["idx"], columns["label"], columns["predict"]
        repeated = np.ones(len(idx), bool)
        repeated[np.unique(idx, return_index=True)[1]] = False
        problems = [(repeated, "idx", "a duplicate of an earlier row")]
        if "correct" in columns:
            is_right = (predict == label) & (label >= 0)
            problems += [
                # Inputs without labels all have -1.
                ((label < 0) & (label != -1).any(), "label", "but classes are numbered from 0"),
                (predict < -1, "predict", "neither a class nor -1"),
                (columns["correct"] != is_right, "correct", "at odds with label and predict"),
            ]
        if "count" in columns and "n" in columns:
            problems.append((columns["count"] > columns["n"], "count", "more than n"))
        for bad, column, problem in problems:
            if bad.any():
                raise self.fail(int(bad.argmax()), column, problem)
