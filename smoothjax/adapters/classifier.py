"""What the library needs to know about a model, whichever framework it comes from."""

import abc
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _trees
from smoothjax._types import Inputs, Key, Logits, Model, Params, Variables, Weights
from smoothjax.adapters import layers, linear, provenance
from smoothjax.adapters.host import BlackBox
from smoothjax.data import Split, overlap
from smoothjax.models import MLP
from smoothjax.models.base import Provenance


class NotInJaxError(TypeError):
    """What was asked needs a model that JAX can trace."""


class Pass(NamedTuple):
    """The result of one forward pass.

    Attributes:
        features: The input of each dense layer, in the order of the calls.
        state: The variables other than "params", with updated running statistics.
    """

    logits: jax.Array
    features: tuple[jax.Array, ...]
    state: dict[str, Any]


def widened(array: Any) -> jax.Array:
    """A copy in float32 or wider: noise added in a 16-bit type would lose its tails."""
    array = _trees.snapshot(array)
    return array.astype(jnp.float32) if array.dtype.itemsize < 4 else array


@dataclasses.dataclass(frozen=True, eq=False)
class Classifier(abc.ABC):
    """A base classifier f, with its noisy and its noiseless arrays told apart.

    A new kind of model sets `framework`, and implements `accepts`, `of`, `apply` and `export`.

    Attributes:
        model: The user's object.
        variables: The weights at "params". The rest, such as running statistics, gets no noise.
    """

    model: Model
    variables: Variables
    framework: ClassVar[str]  # its name in a checkpoint
    shows_weights: ClassVar[bool] = True

    @classmethod
    @abc.abstractmethod
    def accepts(cls, model: Model, params: Params) -> bool:
        """Whether this class takes the model."""

    @classmethod
    @abc.abstractmethod
    def of(cls, model: Model, params: Params) -> Self:
        """The classifier for these arguments of `certify`."""

    @abc.abstractmethod
    def apply(self, variables: Variables, x: Inputs) -> Logits:
        """The logits in evaluation mode."""

    @abc.abstractmethod
    def export(self, variables: Variables) -> tuple[Model, Params]:
        """The user's own structure around these variables, as `certify` takes it."""

    @classmethod
    def weights_in(cls, value: Any) -> Params:
        """The weights, shaped for `weight_sigma`, if `value` is a module of this kind."""
        return None

    @classmethod
    def output_axes(cls, tree: Params) -> list[int] | None:
        """Each leaf's axis of output channels, if this kind knows better than "the last"."""
        return None

    @classmethod
    def to_train(cls, model: Model, params: Params, key: Key, example: Inputs) -> Self:
        """The classifier that training starts from."""
        return cls.of(model, params)

    @classmethod
    def restored(cls, model: Model, template: Params, saved: Any, info: Mapping[str, Any]) -> Self:
        """The classifier for a checkpoint whose arrays came from `stored`."""
        blank = cls.of(model, template)
        return blank.replace(_trees.filled(blank.variables, saved))

    def stored(self) -> tuple[Any, dict[str, Any]]:
        """Nested dicts of arrays for a checkpoint, and JSON values that help to restore them."""
        return _trees.by_name(self.variables), {}

    def run(self, variables: Variables, x: Inputs, key: Key, train: bool) -> tuple[Logits, Any]:
        """The logits, and the variables that a pass updates. `key` is for dropout."""
        return self.apply(variables, x), {}

    def training_pass(
        self, variables: Variables, x: Inputs, key: Key, train: bool, on_dense: layers.Visit | None
    ) -> Pass:
        """`run`, with the inputs of the dense layers. `on_dense` may change their results."""
        features = []

        def visit(layer: layers.Layer, result: jax.Array) -> jax.Array:
            if not layer.is_dense:
                return result
            features.append(layer.rows())
            return on_dense(layer, result) if on_dense else result

        run = functools.partial(self.run, train=train)
        logits, state = layers.visiting(visit, run, variables, x, key)
        return Pass(logits, tuple(features), state)

    def check_near(self, x: Inputs, sigma: Any, reach: float) -> None:  # noqa: B027
        """Refuse a model that `apply` does not reproduce within `reach` sigmas of these inputs."""

    def apply_linear(self, variables: Variables, x: Inputs) -> Logits:
        """The logits of the linearised network: no activations, and average-pooling."""
        return linear.linearized(functools.partial(self.apply, variables), x)

    def frozen(self) -> Self:
        """The classifier with arrays that no later write to the caller's can reach."""
        structure = jax.tree.structure(self.variables["params"])
        state = jax.tree.map(_trees.snapshot, self.state)
        return self.replace(self.join(jax.tree.unflatten(structure, self.weights), state))

    def with_statistics_of(self, x: np.ndarray) -> Any:
        """The `state`, with the mean and the variance that each batch norm finds in this batch."""
        raise ValueError(
            "Adapting refits batch norm, which smoothjax finds in linen, NNX and PyTorch modules "
            "only. Fine-tune this model under noise instead."
        )

    def for_data(self, split: Split) -> Self:
        """The classifier for the inputs of this data set."""
        return self

    def replace(self, variables: Variables) -> Self:
        """This classifier with other variables."""
        return dataclasses.replace(self, variables=variables)

    def own_form(self) -> tuple[Model, Params]:
        """The model as its user's framework would have it, with these variables."""
        return self.export(self.variables)

    def trained(self, variables: Variables) -> Params:
        """What `train` returns, and `certify` takes as `params` beside the untrained model."""
        model, params = self.export(variables)
        return model if params is None else params

    @property
    def host(self) -> BlackBox | None:
        """The model outside JAX, if that is where its votes are best made."""
        return None

    @property
    def expects(self) -> dict[str, Any]:
        """What the model itself tells of its inputs and classes, in the form of a saved `info`."""
        return {}

    @property
    def class_names(self) -> Sequence[str] | None:
        """The names of its classes in label order, if it or its checkpoint knows them."""
        return self.provenance.classes if self.provenance else self.expects.get("classes")

    @property
    def noisy(self) -> Params:
        """The weights, shaped as the user shapes `weight_sigma`."""
        return self.variables["params"]

    @property
    def state(self) -> Any:
        """The arrays that never get noise."""
        return self.variables.get("state")

    def join(self, params: Params, state: Any) -> Variables:
        """The variables with these weights and this `state`."""
        return {"params": params, "state": state}

    @functools.cached_property
    def paths(self) -> list[_trees.Path]:
        """Where each weight sits in `noisy`."""
        return [path for path, _ in _trees.with_paths(self.noisy)]

    @functools.cached_property
    def weights(self) -> Weights:
        """The leaves that get noise."""
        for path, leaf in _trees.with_paths(self.noisy):
            dtype = np.dtype(float) if isinstance(leaf, float) else getattr(leaf, "dtype", None)
            if dtype is None or not jnp.issubdtype(dtype, jnp.floating):
                raise TypeError(
                    f"params has a leaf of type {dtype or type(leaf).__name__} at "
                    f"{_trees.show(path)}, which cannot take Gaussian noise. Close over it, and "
                    "pass float arrays only."
                )
        return [widened(leaf) for leaf in jax.tree.leaves(self.noisy)]

    @property
    def architecture(self) -> dict[str, Any] | None:
        """JSON values that fix what the model computes, or None if only its code does."""
        return None

    @property
    def mlp(self) -> MLP | None:
        """The model as a plain stack of dense ReLU layers, if it is known to be one."""
        return None

    @property
    def provenance(self) -> Provenance | None:
        """What the model expects and has seen, if it was loaded from a checkpoint."""
        if self.expects.get("input_range"):
            return provenance.from_info(self.expects)
        return provenance.recall(self.variables)

    @functools.cached_property
    def fitted_on(self) -> frozenset[str]:
        """The hashes of the inputs on which its batch norm was refitted."""
        return provenance.fitted_inputs_of(self.state)

    @functools.cached_property
    def training_data(self) -> overlap.Marks:
        """The data that it is known to have seen, from its checkpoint or from `train`."""
        stored = self.provenance.training_data if self.provenance else frozenset()
        return stored | provenance.training_data_of(self.weights)
