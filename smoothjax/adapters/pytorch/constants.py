"""Letting a module branch on its buffers, which torch.export takes for unknown values.

An ordinary call records each Python value that the module reads from buffers alone. While it is
exported, it gets the same values in the same order.
"""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_READS = ("__bool__", "__int__", "__float__", "__index__", "item", "tolist")
_UNKNOWN = object()


def _tensors(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


class Recorder(TorchFunctionMode):
    """Follows which tensors come from `buffers` alone, and notes the `values` read from tensors."""

    def __init__(self, buffers: Any) -> None:
        super().__init__()
        self.values: list[Any] = []
        self._constant = {id(tensor): tensor for tensor in buffers}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        operands = _tensors([*args, *kwargs.values()])
        constant = bool(operands) and all(id(tensor) in self._constant for tensor in operands)
        result = func(*args, **kwargs)
        if name in _READS:
            self.values.append(result if constant else _UNKNOWN)
        for tensor in _tensors(args[0] if name == "__setitem__" else result):
            if constant:
                self._constant[id(tensor)] = tensor
            else:  # It may be a constant that was changed in place.
                self._constant.pop(id(tensor), None)
        return result


class Replayer(TorchFunctionMode):
    """Answers reads with a `Recorder`'s values, where those were constant."""

    def __init__(self, values: list[Any]) -> None:
        super().__init__()
        self._values = iter(values)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_read = getattr(func, "__name__", "") in _READS
        value = next(self._values, _UNKNOWN) if is_read else _UNKNOWN
        return func(*args, **kwargs or {}) if value is _UNKNOWN else value
