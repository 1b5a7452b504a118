"""PyTorch modules, as pure JAX functions. Parameters get noise, and buffers do not.

PyTorch is imported only once a module has been given.
"""

import copy
import sys
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np

from smoothjax import _checks, _trees
from smoothjax._types import Inputs, Logits, Model, Params, Variables
from smoothjax.adapters.classifier import Classifier


class TorchWeights(dict[str, Any]):
    """A module's parameters by name, in PyTorch's layouts."""


jax.tree_util.register_pytree_with_keys(
    TorchWeights,
    lambda named: (
        [(jax.tree_util.DictKey(n), named[n]) for n in sorted(named)],
        tuple(sorted(named)),
    ),
    lambda names, leaves: TorchWeights(zip(names, leaves, strict=True)),
)


def _is_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def _arrays(named: Any) -> dict[str, jax.Array]:
    return {name: _trees.snapshot(tensor.detach().numpy()) for name, tensor in named}


def _copy(module: Any) -> Any:
    """A deep copy. Hooks such as weight_norm's leave results on a module, which need detaching."""
    values = (value for part in module.modules() for value in vars(part).values())
    results = (value for value in values if getattr(value, "grad_fn", None) is not None)
    return copy.deepcopy(module, {id(value): value.detach().clone() for value in results})


class TorchModel:
    """A copy of a module in evaluation mode, as `(params, x) -> logits`. Images are NHWC."""

    def __init__(self, module: Any) -> None:
        module = getattr(module, "_orig_mod", module)  # Inside torch.compile.
        if type(module).__name__.endswith("DataParallel"):
            module = module.module
        if any(
            isinstance(part, sys.modules["torch"].jit.ScriptModule) for part in module.modules()
        ):
            raise ValueError(
                "The module is TorchScript, or holds some, which torch.export cannot read. Pass "
                "the nn.Module that it was scripted or traced from."
            )
        self._module = _copy(module).cpu().float().eval()
        self.params = TorchWeights(_arrays(self._module.named_parameters()))
        self.buffers = _arrays(self._module.named_buffers())
        self._own = self.buffers | self.params  # Training replaces those two in a copy.
        self._graphs: dict[tuple[int, ...], Any] = {}

    def convert(self, shape: tuple[int, ...]) -> Any:
        """`(arrays by name, x) -> logits` for inputs of this shape, checked against PyTorch."""
        from smoothjax.adapters.pytorch import conversion

        if shape not in self._graphs:
            turned = (*shape[1:], shape[0])
            if len(shape) == 3 and (
                turned in self._graphs or (shape[0] in (1, 3) and shape[2] > 4)
            ):
                raise ValueError(
                    f"Inputs of shape {shape} have their channels first. smoothjax takes images as "
                    f"NHWC, here of shape {turned}, and turns them for the module: pass "
                    "x.transpose(0, 2, 3, 1)."
                )
            self._graphs[shape] = conversion.Converted(self._module, shape, self._own)
        return self._graphs[shape]

    def __call__(self, params: Params, x: Inputs) -> Logits:
        return self.convert(x.shape[1:])(self.buffers | params, x)


def from_torch(module: Any, input_shape: Sequence[int]) -> tuple[TorchModel, TorchWeights]:
    """`(model, params)` for `certify`, where `model(params, x)` gives a PyTorch module's logits.

    `params` holds the module's parameters by name, and they all get weight noise. Buffers, such as
    running statistics, stay inside `model` and get none. The module is left unchanged.

    Args:
        module: Any `torch.nn.Module` that returns logits, a tuple that begins with them, or an
            object with `.logits`.
        input_shape: One input's shape. Images are HWC, and are transposed for the module.

    Raises:
        ValueError: If the module uses an unsupported operator or branches on its values, or if
            the converted logits differ from PyTorch's.
    """
    if not _is_module(module):
        raise TypeError(f"from_torch takes a torch.nn.Module, got {type(module).__name__}.")
    model = TorchModel(module)
    model.convert(tuple(_checks.whole("input_shape", size) for size in input_shape))
    return model, model.params


class TorchClassifier(Classifier):
    """A module, or what `from_torch` made of one. It stays in evaluation mode, even in `train`."""

    framework = "pytorch"

    @classmethod
    def accepts(cls, model: Model, params: Params) -> bool:
        return isinstance(model, TorchModel) or _is_module(model)

    @classmethod
    def of(cls, model: Model, params: Params) -> Self:
        model = TorchModel(model) if _is_module(model) else model
        if params is not None and (
            mismatch := _trees.mismatch(model.params, _trees.by_name(params))
        ):
            raise ValueError(f"params are not this PyTorch module's: {mismatch}.")
        weights = model.params if params is None else TorchWeights(params)
        return cls(model, {"params": weights, "state": model.buffers})

    @classmethod
    def weights_in(cls, value: Any) -> Params:
        if not _is_module(value):
            return None
        named = value.named_parameters()
        return TorchWeights(_arrays((name, tensor.cpu().float()) for name, tensor in named))

    @classmethod
    def output_axes(cls, tree: Params) -> list[int] | None:
        nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, TorchWeights))
        if not any(isinstance(node, TorchWeights) for node in nodes):
            return None
        sizes = [len(jax.tree.leaves(node)) for node in nodes]
        return np.repeat([isinstance(node, TorchWeights) - 1 for node in nodes], sizes).tolist()

    def apply(self, variables: Variables, x: Inputs) -> Logits:
        return self.model.convert(x.shape[1:])(variables["state"] | variables["params"], x)

    def check_near(self, x: Inputs, sigma: Any, reach: float) -> None:
        self.model.convert(x.shape[1:]).check_near(x, sigma, reach)

    def export(self, variables: Variables) -> tuple[Model, Params]:
        model = copy.copy(self.model)
        model.params, model.buffers = variables["params"], variables["state"]
        return model, model.params
