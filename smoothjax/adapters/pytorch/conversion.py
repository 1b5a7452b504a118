"""From a PyTorch module to a JAX function, by interpreting the graph that torch.export gives."""

import traceback
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import torch
from torch.export.graph_signature import InputKind

from smoothjax._types import Inputs, Logits
from smoothjax.adapters.pytorch import arithmetic, layers, shapes

OPERATORS: dict[str, Callable[..., Any]] = (
    arithmetic.OPERATORS | layers.OPERATORS | shapes.OPERATORS
)
_TRAINING = ("native_dropout", "_native_batch_norm_legit_functional", "bernoulli", "rand", "randn")
_TOLERANCE = 1e-3  # of the largest logit


class _Wrapped(torch.nn.Module):
    """The module on NHWC images, returning bare logits."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.inner = module

    def forward(self, x: Any) -> Any:
        result = self.inner(x.permute(0, 3, 1, 2).contiguous() if x.ndim == 4 else x)
        logits = (
            result["logits"] if isinstance(result, Mapping) else getattr(result, "logits", result)
        )
        if not isinstance(logits, torch.Tensor):
            raise TypeError(f"it returns a {type(result).__name__}, not logits or their holder")
        return logits


def convert(
    module: Any, shape: tuple[int, ...], arrays: Mapping[str, Any]
) -> Callable[..., Logits]:
    """`(arrays by name, x) -> logits`, if that gives the module's logits."""
    wrapped, x = _Wrapped(module), np.random.default_rng(0).random((3, *shape), np.float32)
    try:
        with torch.no_grad():
            expected = wrapped(torch.tensor(x)).numpy()
    except (RuntimeError, TypeError, ValueError, IndexError, KeyError) as error:
        raise ValueError(
            f"The module fails on a batch of shape {x.shape}, taken as NHWC: {error}"
        ) from error
    function = _interpreter(_export(wrapped, torch.tensor(x[:2])), wrapped)
    # Compiled ahead of time, which also works in the middle of another trace. The batch size
    # differs from the exported one, so that a graph which has fixed it is found out.
    with jax.default_matmul_precision("highest"):
        found = np.asarray(jax.jit(function).lower(arrays, x).compile()(arrays, x))
    gap = np.abs(found - expected).max() if found.shape == expected.shape else np.inf
    if not gap <= _TOLERANCE * np.abs(expected).max():
        raise ValueError(
            f"The converted logits differ from PyTorch's by {gap:.3g}, where the largest is "
            f"{np.abs(expected).max():.3g}. Is the module random, or does it keep state?"
        )
    return function


def _export(wrapped: Any, x: Any) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            batch = ({0: torch.export.Dim.DYNAMIC},)
            return torch.export.export(wrapped, (x,), dynamic_shapes=batch).run_decompositions()
    except Exception as error:  # PyTorch's tracing errors have no common base.
        names = {id(module): name for name, module in wrapped.named_modules()}
        owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
        where = next(
            (_place(names[id(o)], type(o).__name__) for o in owners[::-1] if id(o) in names), ""
        )
        reason = str(error).strip().splitlines()[0]
        if "DataDependent" in type(error).__name__:
            reason = "it has control flow on a tensor's values; use torch.where instead"
        raise ValueError(f"The module cannot be converted{where}: {reason}.") from error


def _place(path: str, kind: str) -> str:
    name = path.removeprefix("inner").removeprefix(".")
    return f" in {name} ({kind})" if name else " in its own forward"


def _operator(node: Any) -> Callable[..., Any]:
    name = getattr(node.target, "overloadpacket", node.target).__name__
    if name in OPERATORS:
        return OPERATORS[name]
    path, kind = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
    where = _place(path, str(kind).rpartition(".")[2])
    if name in _TRAINING:
        raise ValueError(
            f"The module is still random or training{where}, through {name}, after eval()."
        )
    raise ValueError(f"The operator {node.target} is not supported. The module uses it{where}.")


def _interpreter(program: Any, wrapped: Any) -> Callable[..., Logits]:
    specs = {spec.arg.name: spec for spec in program.graph_signature.input_specs}
    # A tied parameter has several names, and is stored under its first.
    everything = [
        *wrapped.named_parameters(remove_duplicate=False),
        *wrapped.named_buffers(remove_duplicate=False),
    ]
    first: dict[int, str] = {}
    stored = {
        name: first.setdefault(id(tensor), name).removeprefix("inner.")
        for name, tensor in everything
    }
    nodes = list(program.graph.nodes)
    operators = {node: _operator(node) for node in nodes if node.op == "call_function"}
    result = next(node for node in nodes if node.name == program.graph_signature.user_outputs[0])

    def function(arrays: Mapping[str, Any], x: Inputs) -> Logits:
        values: dict[Any, Any] = {}

        def read(argument: Any) -> Any:
            if isinstance(argument, torch.dtype):
                return jax.dtypes.canonicalize_dtype(str(argument).removeprefix("torch."))
            return values[argument] if isinstance(argument, torch.fx.Node) else argument

        for node in nodes:
            if node in operators:
                arguments, options = torch.fx.node.map_aggregate((node.args, node.kwargs), read)
                values[node] = operators[node](*arguments, **options)
            elif node.op == "placeholder" and specs[node.name].kind == InputKind.USER_INPUT:
                values[node] = jax.numpy.asarray(x)
            elif node.op == "placeholder" and (target := specs[node.name].target) in stored:
                values[node] = arrays[stored[target]]
            elif node.op == "placeholder":
                values[node] = jax.numpy.asarray(program.constants[target].detach().numpy())
        return values[result]

    return function
