"""A model, checked against its training data."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from smoothjax import _checks, _trees, adapters
from smoothjax._types import Key, Model, Params
from smoothjax.adapters import Classifier, forward
from smoothjax.backend import jaxprs
from smoothjax.backend.policy import Workload
from smoothjax.data import Split
from smoothjax.training.tasks import TASKS, Task, target_scale


class Start(NamedTuple):
    """The classifier with its first weights, and the data that it fits.

    Attributes:
        target_scale: See `tasks.target_scale`.
        targets: A teacher's vote rates for each example, if the objective needs them.
        feature_scale: As for `Smoothed`.
    """

    classifier: Classifier
    split: Split
    workload: Workload
    targets: np.ndarray | None = None
    feature_scale: np.ndarray | None = None
    task: Task = TASKS["classes"]
    target_scale: Any = 1
    output_shape: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, key: Key, model: Model, params: Params, split: Split, task: Task | None = None
    ) -> "Start":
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
        task = task or TASKS[split.task]
        task.check(shape := forward.output_shape(result.logits, len(example)), split)
        convolutional = jaxprs.contains(closed.jaxpr, "conv_general_dilated")
        work = Workload(math.prod(split.input_shape), convolutional)
        return cls(
            classifier, split, work, task=task, target_scale=target_scale(split), output_shape=shape
        )
