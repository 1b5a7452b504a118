"""ONNX files, run by ONNX Runtime."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from smoothjax import _files
from smoothjax.adapters.host import BlackBox

_FLOATS = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}
_NUMBERS = (*_FLOATS, "tensor(int64)", "tensor(int32)", "tensor(bool)")
_PROVIDERS = ("CUDAExecutionProvider", "CPUExecutionProvider")


def is_file(source: Any) -> bool:
    """Whether `source` is a path that ends in .onnx."""
    return isinstance(source, str | os.PathLike) and str(source).lower().endswith(".onnx")


class OnnxModel(BlackBox):
    """A graph with one float input. Its first output of numbers gives the votes.

    Images come in as NHWC, and are transposed unless the graph declares its channels last.

    Attributes:
        info: What it expects, in the form of a saved model's `info`.
    """

    def __init__(self, path: _files.PathLike) -> None:
        with Path(path).open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()
        self._session, self.num_classes = _session(path), None
        given = self._session.get_inputs()
        if len(given) != 1 or given[0].type not in _FLOATS:
            found = ", ".join(f"{each.name} of type {each.type}" for each in given)
            raise ValueError(f"{path} must take one input of floats, and it takes {found}.")
        outputs = [each.name for each in self._session.get_outputs() if each.type in _NUMBERS]
        if not outputs:
            raise ValueError(
                f"{path} has no output of scores or class numbers. Export a classifier from "
                "scikit-learn with the option zipmap=False."
            )
        self._input, self._output = given[0], outputs[0]
        sizes = [size if isinstance(size, int) else None for size in self._input.shape]
        self._batch, shape = (sizes[0] if sizes else None), sizes[1:]
        self._channels_first = len(shape) == 3 and _has_channels_first(shape)
        shape = [*shape[1:], shape[0]] if self._channels_first else shape
        self.info: dict[str, Any] = {"input_shape": shape if shape and all(shape) else None}

    def function(self, x: np.ndarray) -> np.ndarray:  # type: ignore[override]
        x = x.transpose(0, 3, 1, 2) if self._channels_first else x
        x, size = np.ascontiguousarray(x, _FLOATS[self._input.type]), self._batch or len(x)
        # A graph for one batch size gets its last batch filled up.
        whole = np.resize(x, (-(-len(x) // size) * size, *x.shape[1:])) if len(x) % size else x
        parts = [
            self._session.run([self._output], {self._input.name: whole[first : first + size]})[0]
            for first in range(0, len(x), size)
        ]
        outputs = np.concatenate(parts)[: len(x)]
        has_channels = self._channels_first and outputs.ndim == 4
        return np.moveaxis(outputs, 1, -1) if has_channels else outputs


def _has_channels_first(shape: list[int | None]) -> bool:
    """Whether the first axis is the shortest. ONNX's own operators have it so, if nothing tells."""
    first, last = (size or np.inf for size in (shape[0], shape[2]))
    return first <= last


def _session(path: _files.PathLike) -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise ValueError(
            'An ONNX file needs ONNX Runtime. Install the extra: pip install "smoothjax[onnx]".'
        ) from None
    providers = [name for name in _PROVIDERS if name in onnxruntime.get_available_providers()]
    try:
        return onnxruntime.InferenceSession(os.fspath(path), providers=providers)
    except Exception as error:  # Its errors have no common base.
        raise ValueError(f"{path} is damaged, or not an ONNX model ({error}).") from error
