"""How one value stands in a cell of a log."""

import re
from typing import Any

import numpy as np

# A spreadsheet would run such a cell as a formula.
_FORMULA = re.compile(r"'*\s*[=+@-]")


def written(value: Any) -> str:
    """A number, several numbers in brackets, or text that is ready for its cell."""
    if isinstance(value, str):
        return value
    # A float's repr reads back exactly, so no radius is rounded up.
    if isinstance(value, np.generic):
        return repr(value.item() + 0)
    numbers = [repr(number + 0) for number in np.ravel(value).tolist()]
    return numbers[0] if len(numbers) == 1 else f"[{' '.join(numbers)}]"


def as_text(name: str) -> str:
    """A user's name on one line, in a form that neither a spreadsheet nor a terminal acts on."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)
    if _FORMULA.match(text):
        text = "'" + text
    return '"{}"'.format(text.replace('"', '""')) if '"' in text else text


def name_in(cell: str) -> str:
    """The name, without the apostrophe that `as_text` may have put before it."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
