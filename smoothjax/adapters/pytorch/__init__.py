"""PyTorch modules. Parameters get noise, and buffers do not.

A module votes in PyTorch. It is converted to JAX only for gradients, for `jax.jit`, or by
`from_torch`. PyTorch is imported only once a module has been given.
"""

import copy
import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

from smoothjax import _checks, _trees
from smoothjax._types import Inputs, Logits, Model, Params, Variables, Weights
from smoothjax.adapters.classifier import Classifier
from smoothjax.adapters.host import BlackBox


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


def _arrays(named: Any) -> dict[str, np.ndarray]:
    from smoothjax.adapters.pytorch import native

    return {name: native.as_numpy(tensor) for name, tensor in named}


class TorchModel:
    """A copy of a module in evaluation mode, as `(params, x) -> logits`. Images are NHWC.

    Attributes:
        votes_in_jax: Whether its votes come from the converted module.
    """

    def __init__(self, module: Any, votes_in_jax: bool = False) -> None:
        from smoothjax.adapters.pytorch import native

        module = getattr(module, "_orig_mod", module)  # Inside torch.compile.
        if type(module).__name__.endswith("DataParallel"):
            module = module.module
        self.module, self.votes_in_jax = native.copy_of(module).eval(), votes_in_jax
        self.params = TorchWeights(_arrays(self.module.named_parameters()))
        self.buffers = _arrays(self.module.named_buffers())
        self.own = self.buffers | self.params  # Training replaces those two in a copy.
        self._graphs: dict[tuple[int, ...], Any] = {}

    def convert(self, shape: tuple[int, ...]) -> Any:
        """`(arrays by name, x) -> logits` for inputs of this shape, checked against PyTorch."""
        from smoothjax.adapters.pytorch import conversion, native

        if shape not in self._graphs:
            turned = len(shape) == 3 and (*shape[1:], shape[0]) in self._graphs
            if turned or (len(shape) == 3 and shape[0] in (1, 3) and shape[2] > 4):
                raise ValueError(native.advice_on_layout(shape))
            scripted = sys.modules["torch"].jit.ScriptModule
            if any(isinstance(part, scripted) for part in self.module.modules()):
                raise ValueError(
                    "The module is TorchScript, or holds some, which torch.export cannot read. "
                    "Pass the nn.Module that it was scripted or traced from."
                )
            plain = native.copy_of(self.module).cpu().float()
            self._graphs[shape] = conversion.Converted(plain, shape, self.own)
        return self._graphs[shape]

    def __call__(self, params: Params, x: Inputs) -> Logits:
        arrays = jax.tree.map(jax.numpy.asarray, self.buffers | params)
        return self.convert(x.shape[1:])(arrays, x)


def from_torch(module: Any, input_shape: Sequence[int]) -> tuple[TorchModel, TorchWeights]:
    """`(model, params)` for `certify`, where `model(params, x)` gives a PyTorch module's logits.

    This converts the module to JAX. A module that is passed as it is runs in PyTorch instead.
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
    model = TorchModel(module, votes_in_jax=True)
    model.params = jax.tree.map(_trees.snapshot, model.params)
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
        return TorchWeights(_arrays(value.named_parameters()))

    @classmethod
    def output_axes(cls, tree: Params) -> list[int] | None:
        nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, TorchWeights))
        if not any(isinstance(node, TorchWeights) for node in nodes):
            return None
        sizes = [len(jax.tree.leaves(node)) for node in nodes]
        return np.repeat(
            [0 if isinstance(node, TorchWeights) else -1 for node in nodes], sizes
        ).tolist()

    @functools.cached_property
    def host(self) -> BlackBox | None:  # type: ignore[override]
        from smoothjax.adapters.pytorch import native

        arrays = self.state | self.noisy
        if self.model.votes_in_jax or _trees.is_traced(arrays):
            return None
        return native.InPyTorch(self.model.module if self._are_own(arrays) else self.as_module())

    @functools.cached_property
    def weights(self) -> Weights:  # type: ignore[override]
        # Those of our own copy cannot change, and copying a large model again would take long.
        return jax.tree.leaves(self.noisy) if self._are_own(self.noisy) else super().weights

    @property
    def expects(self) -> dict[str, Any]:
        return getattr(self.model.module, "smoothjax_info", {})

    def frozen(self) -> Self:
        return self if self._are_own(self.state | self.noisy) else super().frozen()

    def with_statistics_of(self, x: np.ndarray) -> Any:
        from smoothjax.adapters.pytorch import native

        return self.state | native.batch_statistics(self.as_module(), x)

    def own_form(self) -> tuple[Model, Params]:
        return super().own_form() if self.model.votes_in_jax else (self.as_module(), None)

    def as_module(self) -> Any:
        """A PyTorch module of its own, with these weights and buffers."""
        from smoothjax.adapters.pytorch import native

        return native.copy_of(self.model.module, self.state | self.noisy)

    def _are_own(self, arrays: Mapping[str, Any]) -> bool:
        return all(array is self.model.own[name] for name, array in arrays.items())

    def apply(self, variables: Variables, x: Inputs) -> Logits:
        arrays = jax.tree.map(jax.numpy.asarray, variables["state"] | variables["params"])
        return self.model.convert(x.shape[1:])(arrays, x)

    def check_near(self, x: Inputs, sigma: Any, reach: float) -> None:
        self.model.convert(x.shape[1:]).check_near(x, sigma, reach)

    def export(self, variables: Variables) -> tuple[Model, Params]:
        model = copy.copy(self.model)
        model.params, model.buffers = variables["params"], variables["state"]
        return model, model.params
