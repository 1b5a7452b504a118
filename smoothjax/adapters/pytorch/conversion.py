"""From a PyTorch module to a JAX function, by interpreting the graph that torch.export gives."""

import contextlib
import functools
import traceback
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import torch
from torch.export.graph_signature import InputKind

from smoothjax import _logits
from smoothjax._types import Inputs, Logits
from smoothjax.adapters.pytorch import arithmetic, constants, layers, native, shapes

OPERATORS: dict[str, Callable[..., Any]] = (
    arithmetic.OPERATORS | layers.OPERATORS | shapes.OPERATORS
)
_TRAINING = ("native_dropout", "_native_batch_norm_legit_functional", "bernoulli", "rand", "randn")
_TOLERANCE, _ROUNDING = 1e-3, 1e-5  # see `_logits.differ`
_ROWS = 3


class _Wrapped(torch.nn.Module):
    """The module on NHWC images, returning bare logits.

    Attributes:
        context: Makes the context that each call of the module runs in.
    """

    def __init__(self, module: Any, context: Callable[[], Any] = contextlib.nullcontext) -> None:
        super().__init__()
        self.inner, self.context = module, context

    def forward(self, x: Any) -> Any:
        x = native.channels_first(x)
        with self.context():
            result = self.inner(x)
        return native.logits_in(result)


class Converted:
    """`(arrays by name, x) -> logits` for inputs of one shape, checked against the module."""

    def __init__(self, module: Any, shape: tuple[int, ...], arrays: Mapping[str, Any]) -> None:
        self._wrapped, self._arrays = _Wrapped(module), arrays
        x = np.random.default_rng(0).random((_ROWS, *shape), np.float32)
        where = f"a batch of shape {x.shape}, taken as NHWC"
        expected = self._in_pytorch(x, where)
        self._function = _as_function(module, torch.tensor(x))
        # Compiled ahead of time, which also works in the middle of another trace. The batch size
        # differs from the exported one, so that a graph which has fixed it is found out.
        with jax.default_matmul_precision("highest"):
            self._compiled = jax.jit(self._function).lower(arrays, x).compile()
        self._compare(x, expected, where, "Is the module random, or does it keep state?")

    def __call__(self, arrays: Mapping[str, Any], x: Inputs) -> Logits:
        return self._function(arrays, x)

    def check_near(self, x: np.ndarray, sigma: Any, reach: float) -> None:
        """Compare with PyTorch under ordinary noise, and at the furthest that noise takes `x`."""
        rng, shape = np.random.default_rng(0), (_ROWS, *x.shape[1:])
        ordinary = x[np.arange(_ROWS) * len(x) // _ROWS] + sigma * rng.normal(size=shape)
        # Each value is at its lowest in one row, and at its highest in the next.
        is_high = (rng.integers(2, size=shape[1:]) + np.indices(shape)[0]) % 2 == 1
        far = reach * sigma * rng.uniform(0.95, 1, shape)
        furthest = np.where(is_high, x.max(0) + far, x.min(0) - far)
        for rows in (ordinary.astype(np.float32), furthest.astype(np.float32)):
            where = f"inputs under noise, which reach from {rows.min():.3g} to {rows.max():.3g}"
            advice = "Clamp values before they become integers or indices."
            self._compare(rows, self._in_pytorch(rows, where), where, advice)

    def _in_pytorch(self, x: np.ndarray, where: str) -> np.ndarray:
        try:
            with torch.no_grad():
                return self._wrapped(torch.tensor(x)).numpy()
        except (RuntimeError, TypeError, ValueError, IndexError, KeyError) as error:
            raise ValueError(f"The module fails on {where}: {error}") from error

    def _compare(self, x: np.ndarray, expected: np.ndarray, where: str, advice: str) -> None:
        found = np.asarray(self._compiled(self._arrays, x))
        theirs, ours = (z.reshape(len(z), -1).astype(float) for z in (expected, found))
        if found.shape != expected.shape or _logits.differ(theirs, ours, _TOLERANCE, _ROUNDING):
            raise ValueError(f"The converted logits differ from PyTorch's on {where}. {advice}")


def _as_function(module: Any, x: Any) -> Callable[..., Logits]:
    with torch.no_grad(), constants.Recorder(module.buffers()) as recorder:
        _Wrapped(module)(x[:2])
    replay = functools.partial(constants.Replayer, recorder.values)
    wrapped = _Wrapped(module, replay if recorder.values else contextlib.nullcontext)
    try:
        return _interpreter(_export(wrapped, x[:2], {0: torch.export.Dim.DYNAMIC}), wrapped)
    except _FixedBatchError:  # As after len(x). Each row then goes through a graph for one row.
        one = _interpreter(_export(wrapped, x[:1], None), wrapped)
        return lambda arrays, x: jax.vmap(lambda row: one(arrays, row[None]).reshape(-1))(x)


class _FixedBatchError(Exception):
    """The module makes a Python number of its batch size."""


def _export(wrapped: Any, x: Any, sizes: Any) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            return torch.export.export(wrapped, (x,), dynamic_shapes=(sizes,)).run_decompositions()
    except Exception as error:  # PyTorch's tracing errors have no common base.
        if sizes and "Constraints violated" in str(error):
            raise _FixedBatchError from error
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
