"""Tables as aligned text, Markdown, LaTeX or CSV. Whatever a cell holds, it stays text."""

import csv
import io
import re
from collections.abc import Sequence

import tabulate

from smoothjax import _checks

# For each format: tabulate's name for it, and how a note is written.
_STYLES = {
    "text": ("plain", "{}"),
    "markdown": ("pipe", "- {}"),
    "latex": ("latex_raw", r"\par{{\footnotesize {}}}"),
}
FORMATS = (*_STYLES, "csv")
_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's closing \\, a bare [ or * would be read as its argument.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


_BOLD = {"markdown": "**{}**", "latex": r"\textbf{{{}}}"}
# pdfLaTeX has no Greek or mathematics in text, and names of methods often do.
_SYMBOLS = (
    "αalpha βbeta γgamma δdelta εepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu µmu νnu ξxi "
    "πpi ρrho ςvarsigma σsigma τtau υupsilon φphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda "
    "ΞXi ΠPi ΣSigma ΥUpsilon ΦPhi ΨPsi ΩOmega ±pm ×times ·cdot ∞infty ≤leq ≥geq ≠neq ≈approx "
    "→rightarrow ←leftarrow ∈in ∇nabla ∂partial √surd ℓell"
)
_LATEX |= {symbol[0]: f"$\\{symbol[1:]}$" for symbol in _SYMBOLS.split()}
_LATEX |= {"²": "$^2$", "³": "$^3$", "−": "$-$"}
# Latin letters and marks that every LaTeX sets without a package.
_PLAIN_LATEX = re.compile(r"[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿĆćČčĚěĞğİıŁłŃńŇňŐőŒœŘřŚśŞşŠšŮůŰűŹźŻżŽž–—‘’“”]")


class Best(str):
    """A cell that Markdown and LaTeX set in bold."""


def _cell(value: object, style: str) -> str:
    text = escape(str(value), style)
    return _BOLD.get(style, "{}").format(text) if isinstance(value, Best) else text


def _in_latex(char: str) -> str:
    if char in _LATEX or _PLAIN_LATEX.match(char):
        return _LATEX.get(char, char)
    # XeLaTeX and LuaLaTeX take any character. pdfLaTeX would stop, so it gets the number.
    return rf"\ifdefined\Umathchar{{}}{char}\else{{}}(U+{ord(char):04X})\fi{{}}"


def escape(text: str, style: str) -> str:
    """`text` on one line, with no character left that `style` would interpret."""
    text = "".join(char if char.isprintable() else " " for char in text)
    if style == "markdown":
        text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        return re.sub(r"([\\`*_\[\]|$~])", r"\\\1", text)
    if style == "latex":
        return re.sub(r"-(?=-)", "-{}", "".join(map(_in_latex, text)))
    if style == "csv" and re.match(r"\s*[=+@-]", text) and not re.fullmatch(r"-[\d.e-]+", text):
        return "'" + text  # A spreadsheet would run it as a formula.
    return text


def render(rows: Sequence[Sequence[object]], style: str = "text", notes: Sequence[str] = ()) -> str:
    """A table whose first row is the header, with notes below it (none in CSV)."""
    _checks.one_of("format", style, FORMATS)
    cells = [[_cell(cell, style) for cell in row] for row in rows]
    if style == "csv":
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(cells)
        return text.getvalue()
    name, note = _STYLES[style]
    table = tabulate.tabulate(
        cells[1:],
        cells[0],
        name,
        disable_numparse=True,
        preserve_whitespace=True,
        colglobalalign="right",
        colalign=["left"],
    )
    below = [note.format(escape(text, style)) for text in notes]
    return "\n".join([table, "", *below] if below else [table]) + "\n"
