"""Any kind of model as a `Classifier`: a file for each kind."""

import jax

from smoothjax import _trees
from smoothjax._types import Model, Params
from smoothjax.adapters import provenance
from smoothjax.adapters.black_boxes import BlackBoxClassifier
from smoothjax.adapters.classifier import Classifier
from smoothjax.adapters.denoised import Denoised
from smoothjax.adapters.equinox import EquinoxClassifier
from smoothjax.adapters.function import FunctionClassifier
from smoothjax.adapters.linen import LinenClassifier
from smoothjax.adapters.nnx import NnxClassifier
from smoothjax.adapters.pytorch import TorchClassifier
from smoothjax.data.overlap import Marks

# The first that accepts a model takes it. Every module is callable, so functions come last.
ADAPTERS: list[type[Classifier]] = [
    LinenClassifier,
    NnxClassifier,
    EquinoxClassifier,
    TorchClassifier,
    BlackBoxClassifier,
    Denoised,
    FunctionClassifier,
]


def adapter_for(model: Model, params: Params = None) -> type[Classifier]:
    """The kind of `Classifier` that takes this model."""
    for adapter in ADAPTERS:
        if adapter.accepts(model, params):
            return adapter
    raise TypeError(
        "model must be a linen module, an NNX, Equinox or PyTorch module, a scikit-learn "
        f"estimator, a BlackBox, or a function (params, x) -> logits; got {model!r}."
    )


def adapt(model: Model, params: Params) -> Classifier:
    """The model with its weights, in the form that the rest of the library works on."""
    return adapter_for(model, params).of(model, params)


def weights_of(params: Params) -> Params:
    """A tree of the arrays in `params`, which may be a module that holds its own."""
    trees = (adapter.weights_in(params) for adapter in ADAPTERS)
    return next((tree for tree in trees if tree is not None), params)


def note_training_data(classifier: Classifier, marks: Marks, started_from: str | None) -> None:
    """Record what these weights have seen, unless they still have the digest `started_from`."""
    own = weights_of(classifier.trained(classifier.variables))
    if started_from is None or _trees.digest(own) != started_from:
        provenance.note_training_data(classifier.weights, marks)


def output_axes(tree: Params) -> list[int]:
    """For each leaf, the axis of its output channels: its framework's, or else the last."""
    found = filter(None, (adapter.output_axes(tree) for adapter in ADAPTERS))
    return [max(axes) for axes in zip([-1] * len(jax.tree.leaves(tree)), *found, strict=True)]
