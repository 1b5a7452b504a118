"""Denoised smoothing (Salman et al., 2020): the base model is classifier(denoiser(x))."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _checks, _imports
from smoothjax._types import Inputs, Logits, Model, Params, Variables, Weights
from smoothjax.adapters.black_boxes import BlackBoxClassifier
from smoothjax.adapters.classifier import Classifier
from smoothjax.adapters.function import FunctionClassifier
from smoothjax.adapters.host import BlackBox
from smoothjax.adapters.in_jax import on_host
from smoothjax.data import overlap
from smoothjax.models.unet import with_level


class Denoiser(abc.ABC):
    """A map from noisy inputs to clean ones, for any noise level. It gets no weight noise.

    Attributes:
        name: What logs call it.
        training_data: Marks by which its training data is known again.
    """

    name: str
    training_data: overlap.Marks = frozenset()

    @abc.abstractmethod
    def at(self, sigma: Any, shape: tuple[int, ...]) -> Classifier:
        """The map for one noise level and one shape of input, as a model."""

    def __call__(self, x: Inputs, sigma: Any) -> np.ndarray:
        x = np.asarray(x, np.float32)
        return _same_shape(x, on_host(self.at(sigma, x.shape[1:]))(x.copy()))


class Function(Denoiser):
    """A user's function `(noisy x, sigma) -> x`. One that JAX cannot trace gets NumPy arrays."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self._function, self.name = function, _imports.name_of(function)

    def at(self, sigma: Any, shape: tuple[int, ...]) -> Classifier:
        def denoise(x: Inputs) -> Any:
            return self._function(x, sigma)

        try:
            jax.eval_shape(denoise, jax.ShapeDtypeStruct((2, *shape), jnp.float32))
        except Exception:  # If the fault is not about tracing, it shows again on the host.
            return BlackBoxClassifier.of(BlackBox(denoise), None)
        return FunctionClassifier.of(lambda _, x: denoise(x), None)


@dataclasses.dataclass(frozen=True, eq=False)
class Convolutional(Denoiser):
    """One of our `models.Denoiser`, which was trained on the noise levels in `sigma_range`."""

    model: Model
    params: Params
    sigma_range: Sequence[float]
    name: str = "denoiser"
    training_data: overlap.Marks = frozenset()

    def at(self, sigma: Any, shape: tuple[int, ...]) -> Classifier:
        if len(shape) != 3 or shape[2] != self.model.num_classes:
            raise ValueError(
                f"The denoiser takes NHWC images with {self.model.num_classes} channels, and these "
                f"inputs have shape {shape}."
            )
        least, most = self.sigma_range
        if isinstance(sigma, float) and not least / 1.5 <= sigma <= most * 1.5:
            _checks.warn(
                f"sigma={sigma:g}, but the denoiser was trained for {least:g} to {most:g}. "
                "Certificates stay valid, but are usually best within that range."
            )
        model = self.model

        def denoise(arrays: Any, x: Inputs) -> Inputs:
            return model.apply(arrays["variables"], with_level(x, arrays["sigma"])).clip(0, 1)

        level = jnp.asarray(sigma, jnp.float32)
        return FunctionClassifier.of(denoise, {"variables": self.params, "sigma": level})


@dataclasses.dataclass(frozen=True, eq=False)
class Denoised(Classifier):
    """A classifier behind a denoiser, whose arrays are part of the `state`.

    Attributes:
        back: The classifier, without its arrays.
        front: The denoiser at one noise level, without its arrays.
    """

    back: Classifier
    front: Classifier
    framework = "denoised"

    @classmethod
    def behind(cls, front: Classifier, back: Classifier) -> Self:
        """`back` on the outputs of `front`."""
        state = {"classifier": back.state, "denoiser": front.variables}
        variables = {"params": back.variables["params"], "state": state}
        return cls(back.model, variables, back.replace({}), front.replace({}))

    @classmethod
    def accepts(cls, model: Model, params: Params) -> bool:
        return isinstance(model, cls)

    @classmethod
    def of(cls, model: Model, params: Params) -> Self:
        return model

    def export(self, variables: Variables) -> tuple[Model, Params]:
        return self.replace(variables), None

    def parts(self, variables: Variables) -> tuple[Classifier, Classifier]:
        """The denoiser and the classifier, with these arrays."""
        own = self.back.join(variables["params"], variables["state"]["classifier"])
        return self.front.replace(variables["state"]["denoiser"]), self.back.replace(own)

    def apply(self, variables: Variables, x: Inputs) -> Logits:
        front, back = self.parts(variables)
        denoised = _same_shape(x, front.apply(front.variables, x))
        return back.apply(back.variables, denoised.astype(x.dtype))

    def check_near(self, x: Inputs, sigma: Any, reach: float) -> None:
        for part in self.parts(self.variables):
            part.check_near(x, sigma, reach)

    @property
    def noisy(self) -> Params:
        return self.parts(self.variables)[1].noisy

    @property
    def weights(self) -> Weights:  # type: ignore[override]
        return self.parts(self.variables)[1].weights

    @property
    def host(self) -> BlackBox | None:
        front, back = self.parts(self.variables)
        return _Composed(on_host(front), on_host(back)) if front.host or back.host else None


class _Composed(BlackBox):
    def __init__(self, front: BlackBox, back: BlackBox) -> None:
        self._front, self._back = front, back
        self.num_classes, self.digest = back.num_classes, back.digest

    def function(self, x: np.ndarray) -> np.ndarray:  # type: ignore[override]
        return self._back(np.require(_same_shape(x, self._front(x)), x.dtype, ["C", "W"]))

    def with_weights(self, weights: Sequence[Any]) -> BlackBox:
        return _Composed(self._front, self._back.with_weights(weights))

    def batch_size(self, shape: tuple[int, ...]) -> int:
        return min(self._front.batch_size(shape), self._back.batch_size(shape))

    def rounding(self, outputs: np.ndarray) -> float:
        return max(self._front.rounding(outputs), self._back.rounding(outputs))


def _same_shape(x: Any, denoised: Any) -> Any:
    if getattr(denoised, "shape", None) != x.shape:
        found = getattr(denoised, "shape", type(denoised).__name__)
        raise ValueError(f"The denoiser turned a batch of shape {x.shape} into {found}.")
    return denoised
