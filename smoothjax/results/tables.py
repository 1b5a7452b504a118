"""Tables as aligned text, Markdown, LaTeX or CSV. Whatever a cell holds, it stays text."""

import csv
import io
import re
from collections.abc import Sequence

from smoothjax import _checks

FORMATS = ("text", "markdown", "latex", "csv")
_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}",
    # After a row's closing \\, a bare [ or * would be read as its argument.
    "[": "{[}", "]": "{]}", "*": "{*}",
}  # fmt: skip


def escape(text: str, style: str) -> str:
    """`text` on one line, with no character left that `style` would interpret."""
    text = "".join(char if char.isprintable() else " " for char in text)
    if style == "markdown":
        text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        return re.sub(r"([\\`*_\[\]|$~])", r"\\\1", text)
    if style == "latex":
        return "".join(_LATEX.get(char, char) for char in text)
    if style == "csv" and re.match(r"\s*[=+@-]", text) and not re.fullmatch(r"-[\d.e-]+", text):
        return "'" + text  # A spreadsheet would run it as a formula.
    return text


def render(rows: Sequence[Sequence[object]], style: str = "text", notes: Sequence[str] = ()) -> str:
    """A table whose first row is the header, with notes below it (none in CSV)."""
    _checks.one_of("format", style, FORMATS)
    cells = [[escape(str(cell), style) for cell in row] for row in rows]
    notes = [escape(note, style) for note in notes]
    columns = len(cells[0])
    if style == "csv":
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(cells)
        return text.getvalue()
    if style == "markdown":
        cells.insert(1, ["---"] + ["---:"] * (columns - 1))
        lines = ["| " + " | ".join(row) + " |" for row in cells]
        lines += ["", *(f"- {note}" for note in notes)] if notes else []
    elif style == "latex":
        head, *body = (" & ".join(row) + r" \\" for row in cells)
        lines = [rf"\begin{{tabular}}{{l{'r' * (columns - 1)}}}", r"\hline", head, r"\hline", *body]
        lines += [
            r"\hline",
            r"\end{tabular}",
            *(rf"\par{{\footnotesize {note}}}" for note in notes),
        ]
    else:
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = ["  ".join([r[0].ljust(first), *map(str.rjust, r[1:], widths)]) for r in cells]
        lines += ["", *notes] if notes else []
    return "\n".join(lines) + "\n"
