"""Fitted scikit-learn estimators and pipelines, and those of libraries that follow its design."""

import copy
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from smoothjax import _checks
from smoothjax.adapters.host import BlackBox


def is_estimator(model: Any) -> bool:
    """Whether this is an object with scikit-learn's methods."""
    return not isinstance(model, type) and all(hasattr(model, m) for m in ("fit", "get_params"))


class Estimator(BlackBox):
    """A copy of an estimator, whose `predict` gives the votes.

    Classes that are whole numbers from 0 up keep their numbers. Any others, such as names, are
    numbered by their places in `classes_`.

    Attributes:
        info: What it expects, in the form of a saved model's `info`.
    """

    def __init__(self, estimator: Any) -> None:
        if not hasattr(estimator, "predict"):
            raise TypeError(
                f"A {type(estimator).__name__} has no predict method, so it cannot vote."
            )
        self._estimator, self._table = copy.deepcopy(estimator), dict[str, Any]()
        self._columns = list(getattr(estimator, "feature_names_in_", ()))
        self._classes = getattr(estimator, "classes_", None)
        if isinstance(self._classes, list):
            raise ValueError("The classifier has several targets. Give one that has a single one.")
        self.num_classes, self.info = None, dict[str, Any]()
        if self._classes is not None:
            names = list(map(str, self._classes))
            self._numbers = np.arange(len(names))
            if all(map(_is_class_number, self._classes.tolist())):
                self._numbers = self._classes.astype(np.int64)
                names = list(map(str, range(self._numbers.max() + 1)))
            self.num_classes, self.info["classes"] = len(names), names
        if self._columns:
            self.info["column_names"] = self._columns

    def for_table(self, table: Mapping[str, Any]) -> "Estimator":
        """The estimator for inputs that were read from a table, given the split's `table`."""
        twin = copy.copy(self)
        twin._table = dict(table)
        return twin

    def function(self, x: np.ndarray) -> np.ndarray:  # type: ignore[override]
        answers = np.asarray(self._estimator.predict(self._as_frame(x) if self._columns else x))
        if self._classes is None:
            return answers.astype(float)
        order = np.argsort(self._classes)
        return self._numbers[order[np.searchsorted(self._classes, answers.ravel(), sorter=order)]]

    def _as_frame(self, x: np.ndarray) -> Any:
        """The columns that it was fitted on: by name, in their own units, and with their text."""
        import pandas as pd

        from smoothjax.data import tables

        if "columns" not in self._table:
            return pd.DataFrame(x, columns=self._columns, copy=False)
        return tables.as_frame(x, self._table, self._columns)


def _is_class_number(label: Any) -> bool:
    return isinstance(label, numbers.Real) and label in range(_checks.MAX_CLASSES)
