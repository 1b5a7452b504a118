"""Pickles of plain containers and NumPy arrays, read without calling anything that they name."""

import io
import math
import pickle
import re
from typing import Any

import numpy as np

_NUMPY = re.compile(r"numpy(\._?core\.(multiarray|numeric))?")


class _Recorded:
    """Stands in for a NumPy object, and keeps what the pickle would have built it from."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if _NUMPY.fullmatch(module) and name in ("ndarray", "dtype", "_reconstruct", "_frombuffer"):
            return type(name, (_Recorded,), {})
        if (module, name) == ("_codecs", "encode"):  # Bytes, as protocol 2 writes them.
            return lambda text, _: str.encode(text, "latin-1")
        raise pickle.UnpicklingError(
            f"it names {module}.{name}, and only plain containers and NumPy arrays are allowed"
        )


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode("latin-1")
    if not isinstance(value, _Recorded):
        return value
    if value.state is None:
        content, kind, shape, order = value.arguments
    else:
        _, shape, kind, fortran, content = value.state
        order = "F" if fortran else "C"
    dtype = np.dtype(_plain(kind.state[1]) + _plain(kind.arguments[0]))
    if dtype.kind not in "biuf" or len(content) != math.prod(shape) * dtype.itemsize:
        raise pickle.UnpicklingError("an array in it does not hold plain numbers")
    return np.frombuffer(content, dtype).reshape(shape, order=order)


def load_dict(content: bytes, source: str) -> dict[str, Any]:
    """The dict that `content` holds, with text for its keys and NumPy arrays among its values."""
    try:
        loaded = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        return {_plain(key): _plain(value) for key, value in loaded.items()}
    except Exception as error:  # A damaged pickle can raise almost anything.
        raise ValueError(f"{source} is refused, truncated or corrupt ({error}).") from error
