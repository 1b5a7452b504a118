"""A model, checked against its training data."""

import math
from typing import NamedTuple

import jax
import numpy as np

from smoothjax import _checks, _logits, _trees, adapters
from smoothjax._types import Key, Model, Params
from smoothjax.adapters import Classifier, forward
from smoothjax.backend import jaxprs
from smoothjax.backend.policy import Workload
from smoothjax.data import Split


class Start(NamedTuple):
    """The classifier with its first weights, and the data that it fits.

    Attributes:
        targets: A teacher's vote rates for each example, if the objective needs them.
        feature_scale: As for `Smoothed`.
    """

    classifier: Classifier
    split: Split
    workload: Workload
    targets: np.ndarray | None = None
    feature_scale: np.ndarray | None = None

    @classmethod
    def of(cls, key: Key, model: Model, params: Params, split: Split) -> "Start":
        """Check `params` against the model and the data. A linen module may have none yet."""
        example = np.zeros((2, *split.input_shape), np.float32)
        classifier = adapters.adapter_for(model, params).to_train(model, params, key, example[:1])
        _checks.parameter_count(sum(weight.size for weight in classifier.weights))
        classifier = classifier.replace(jax.tree.map(_trees.snapshot, classifier.variables))
        with forward.explained(split.input_shape):
            closed, result = jax.make_jaxpr(
                lambda variables: classifier.training_pass(variables, example, key, False, None),
                return_shape=True,
            )(classifier.variables)
        shape = getattr(result.logits, "shape", None)
        if shape is None or len(shape) != 2 or shape[1] < 2:
            raise ValueError(f"Logits must be (batch, classes >= 2), got shape {shape}.")
        _logits.as_labels(split.labels, len(split), shape[1])
        convolutional = jaxprs.contains(closed.jaxpr, "conv_general_dilated")
        return cls(classifier, split, Workload(math.prod(split.input_shape), convolutional))
