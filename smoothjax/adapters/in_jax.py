"""A model in JAX that is called from the host, beside one that is not in JAX."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from smoothjax._types import Inputs, Logits, Weights
from smoothjax.adapters.classifier import Classifier
from smoothjax.adapters.forward import Forward, trace
from smoothjax.adapters.host import BlackBox
from smoothjax.backend import parallel, policy


def on_host(classifier: Classifier) -> BlackBox:
    """Any model as a function on NumPy arrays."""
    return classifier.host or InJax(classifier)


class InJax(BlackBox):
    """It is compiled once, for tiles of a few rows, and takes any batch in such tiles."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier, self.num_classes = classifier, None
        self._arrays = jax.device_put((classifier.weights, classifier.state))
        self._programs: dict[Any, tuple[Forward, Any]] = {}

    def function(self, x: np.ndarray) -> np.ndarray:  # type: ignore[override]
        size = min(max(2**16 // math.prod(x.shape[1:]), 1), 1024)
        tiles = np.resize(x, (-(-len(x) // size), size, *x.shape[1:]))
        if (kind := (x.shape[1:], x.dtype)) not in self._programs:
            forward = trace(self._classifier, *kind)
            arguments = forward, *self._arrays, tiles[0]
            program = policy.current().compile(_tuned, forward.workload, *arguments)
            self._programs[kind] = forward, program
        forward, program = self._programs[kind]
        parts = parallel.on_cores(
            lambda tile: np.asarray(program(forward, *self._arrays, tile)),
            map(jax.device_put, tiles),
        )
        outputs = np.concatenate(parts)[: len(x)]
        return outputs if outputs.dtype.itemsize > 2 else outputs.astype(np.float32)

    def with_weights(self, weights: Sequence[Any]) -> "InJax":
        twin = copy.copy(self)
        twin._arrays = list(weights), self._arrays[1]
        return twin


def _tuned(forward: Forward, weights: Weights, state: Any, x: Inputs) -> Logits:
    with jax.default_matmul_precision("highest"):
        return policy.current().tuned(forward, forward.workload)(weights, state, x)
