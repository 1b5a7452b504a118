"""Running a module in PyTorch itself, on its own device."""

import copy
import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from smoothjax.adapters.host import BlackBox

_BATCH_NORMS = (
    torch.nn.BatchNorm1d,
    torch.nn.BatchNorm2d,
    torch.nn.BatchNorm3d,
    torch.nn.SyncBatchNorm,
)


def channels_first(x: Any) -> Any:
    """A batch as PyTorch's modules take it. Images come as NHWC."""
    if x.ndim != 4:
        return x
    if x.shape[1] in (1, 3) and x.shape[3] > 4:
        raise ValueError(advice_on_layout(tuple(x.shape[1:])))
    return x.permute(0, 3, 1, 2).contiguous()


def advice_on_layout(shape: tuple[int, ...]) -> str:
    """What to do about images that have this shape, and so are NCHW."""
    return (
        f"Inputs of shape {shape} have their channels first. smoothjax takes images as NHWC, here "
        f"of shape {(*shape[1:], shape[0])}, and turns them for the module: pass "
        "x.transpose(0, 2, 3, 1)."
    )


def logits_in(result: Any) -> Any:
    """The tensor in what a module returns, with its classes last."""
    if isinstance(result, Mapping):
        logits = result["out" if "out" in result else "logits"]  # torchvision's name for masks
    elif isinstance(result, tuple | list) and result and not hasattr(result, "logits"):
        logits = result[0]
    else:
        logits = getattr(result, "logits", result)
    if not isinstance(logits, torch.Tensor):
        raise TypeError(f"it returns a {type(result).__name__}, not logits or their holder")
    return logits.permute(0, *range(2, logits.ndim), 1) if logits.ndim > 2 else logits


def as_numpy(tensor: Any) -> np.ndarray:
    """The tensor on the host, with floats in float32."""
    return (tensor.float() if tensor.is_floating_point() else tensor).detach().cpu().numpy()


def copy_of(module: Any, arrays: Mapping[str, Any] | None = None) -> Any:
    """A deep copy, with these values for its parameters and buffers."""
    # Hooks such as weight_norm's leave results on a module, which need detaching.
    values = (value for part in module.modules() for value in vars(part).values())
    results = (value for value in values if getattr(value, "grad_fn", None) is not None)
    twin = copy.deepcopy(module, {id(value): value.detach().clone() for value in results})
    for name, tensor in (*twin.named_parameters(), *twin.named_buffers()):
        if arrays and name in arrays:
            tensor.data = _like(tensor, arrays[name])
    return twin


def _like(tensor: Any, array: Any) -> Any:
    return torch.tensor(np.asarray(array)).to(tensor.device, tensor.dtype)


class InPyTorch(BlackBox):
    """A module in evaluation mode that nobody else uses. Its weights are in the order of names."""

    _lock = threading.RLock()  # A call with other weights lends them to the module.

    def __init__(self, module: Any) -> None:
        self._module, self.num_classes = module, None
        self._parameters = [tensor for _, tensor in sorted(module.named_parameters())]
        self._weights = [tensor.data for tensor in self._parameters]
        tensors = (*module.parameters(), *module.buffers(), torch.zeros(0))
        self._example = next(tensor for tensor in tensors if tensor.is_floating_point())

    def function(self, x: np.ndarray) -> np.ndarray:  # type: ignore[override]
        batch = channels_first(torch.from_numpy(x).to(self._example.device, self._example.dtype))
        with self._lock, torch.no_grad():
            own = [tensor.data for tensor in self._parameters]
            try:
                self._lend(self._weights)
                return as_numpy(logits_in(self._module(batch)))
            finally:
                self._lend(own)

    def _lend(self, weights: Sequence[Any]) -> None:
        for tensor, weight in zip(self._parameters, weights, strict=True):
            tensor.data = weight

    def with_weights(self, weights: Sequence[Any]) -> "InPyTorch":
        twin = copy.copy(self)
        twin._weights = list(map(_like, self._parameters, weights))
        return twin

    def batch_size(self, shape: tuple[int, ...]) -> int:
        rows = super().batch_size(shape)
        return rows if self._example.device.type == "cpu" else min(16 * rows, 2**16)

    def rounding(self, outputs: np.ndarray) -> float:
        return max(torch.finfo(self._example.dtype).eps, super().rounding(outputs))


def batch_statistics(module: Any, x: np.ndarray) -> dict[str, np.ndarray]:
    """Give each batch norm of the module the statistics that it finds in `x`, and return them."""
    found = {}

    def refit(name: str, norm: Any, given: Any) -> None:
        others = [axis for axis in range(given[0].ndim) if axis != 1]
        variance, mean = torch.var_mean(given[0].float(), others, correction=0)
        for statistic, value in (("running_mean", mean), ("running_var", variance)):
            getattr(norm, statistic).copy_(value)
            found[f"{name}.{statistic}".removeprefix(".")] = as_numpy(value)

    for name, part in module.named_modules():
        if isinstance(part, _BATCH_NORMS) and part.running_mean is not None:
            part.register_forward_pre_hook(functools.partial(refit, name))
    InPyTorch(module)(x)
    return found
