"""Models that show only their answers: a user's function, an estimator, or an ONNX file."""

from typing import Any, Self

from smoothjax._types import Inputs, Key, Logits, Model, Params, Variables
from smoothjax.adapters.black_boxes import estimators, onnx
from smoothjax.adapters.classifier import Classifier, NotInJaxError
from smoothjax.adapters.host import BlackBox
from smoothjax.data import Split


class BlackBoxClassifier(Classifier):
    """It votes on the host, and refuses whatever needs its weights or its gradients."""

    framework = "black box"
    shows_weights = False

    @classmethod
    def accepts(cls, model: Model, params: Params) -> bool:
        return isinstance(model, BlackBox) or estimators.is_estimator(model) or onnx.is_file(model)

    @classmethod
    def of(cls, model: Model, params: Params) -> Self:
        if params is not None:
            raise ValueError("A black box holds its own weights. Pass params=None.")
        if onnx.is_file(model):
            model = onnx.OnnxModel(model)
        elif not isinstance(model, BlackBox):
            model = estimators.Estimator(model)
        return cls(model, {"params": None})

    @property
    def host(self) -> BlackBox:
        return self.model

    @property
    def expects(self) -> dict[str, Any]:
        return getattr(self.model, "info", {})

    def for_data(self, split: Split) -> Self:
        if not isinstance(self.model, estimators.Estimator):
            return self
        return self.of(self.model.for_table(split.table or {}), None)

    def apply(self, variables: Variables, x: Inputs) -> Logits:
        raise NotInJaxError(
            "The model is a black box, which runs outside JAX and has no gradients. It certifies "
            "and predicts, on one host. Attacks, training, `logits` and jax.jit need a model that "
            "JAX can trace, or a PyTorch module."
        )

    @classmethod
    def to_train(cls, model: Model, params: Params, key: Key, example: Inputs) -> Self:
        raise NotInJaxError("A black box has no gradients, so it cannot be trained here.")

    def stored(self) -> tuple[Any, dict[str, Any]]:
        raise NotInJaxError("A black box shows no weights to save. Keep it in its own format.")

    def export(self, variables: Variables) -> tuple[Model, Params]:
        return self.model, None
