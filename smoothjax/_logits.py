"""Checks of a model's outputs, and of the labels that go with them. They need no JAX."""

from typing import Any

import numpy as np

from smoothjax import _checks

_FAR = 100  # A class that trails by this many times the usual lead is taken to be masked.
UNKNOWN = 0  # The number of classes of a model that returns only the number of its class.


def count_classes(shape: tuple[int, ...]) -> int:
    """The number of classes, given the shape of a classifier's output for one input."""
    if shape in ((), (1,)):
        raise ValueError(
            "The model returns a single logit z for each input, which would always win. Return "
            "two columns, [0, z]. If x is one input, pass x[None]. If it predicts a number, use "
            "certify_values, or --task values."
        )
    if len(shape) > 1:
        raise ValueError(
            f"Logits must be (batch, classes); got shape {shape} for each input. For a class at "
            "each position, use certify_positions, or --task positions."
        )
    return shape[0]


def classes_of(outputs: np.ndarray) -> np.ndarray:
    """The answers of a model that returns scores, or the classes' numbers."""
    return outputs.argmax(-1) if outputs.dtype.kind != "i" else outputs


def as_labels(y: Any, size: int, num_classes: int) -> np.ndarray:
    """One class index for each of `size` inputs."""
    labels = np.asarray(y)
    if labels.shape != (size,) or labels.dtype.kind not in "iu":
        raise ValueError(
            f"Labels must be {size} integers, one per input; got {labels.dtype} of shape "
            f"{labels.shape}."
        )
    num_classes = num_classes or _checks.MAX_CLASSES
    if (bad := np.flatnonzero((labels < 0) | (labels >= num_classes))).size:
        raise ValueError(
            f"Label {labels[bad[0]]} (input {bad[0]}) is out of range: the model has "
            f"{num_classes} classes, 0 to {num_classes - 1}."
        )
    return labels.astype(np.int32)


def check_masks(masks: np.ndarray, shape: tuple[int, ...]) -> None:
    """Refuse masks that do not fit a model with this output for one input."""
    if masks.dtype.kind != "i" or masks.shape[1:] != shape[:-1] or len(shape) < 2:
        raise ValueError(
            f"The labels have shape {masks.shape[1:]} for each input, and the model's output "
            f"{shape}. A mask of class numbers needs logits of shape (positions..., classes)."
        )
    if shape[-1] and masks.max() >= shape[-1]:
        raise ValueError(
            f"The masks hold the label {masks.max()}, and the model has {shape[-1]} classes. If it "
            "marks positions to ignore, say so with ignore= or --ignore."
        )


def check_targets(targets: np.ndarray, shape: tuple[int, ...]) -> None:
    """Refuse floats to predict that do not fit a model with this output for one input."""
    wanted, found = ([size for size in each if size != 1] for each in (targets.shape[1:], shape))
    if wanted != found:
        raise ValueError(
            f"The labels are numbers to predict, of shape {targets.shape[1:]} for each input, and "
            f"the model's output has shape {shape}. If they are classes, give integer labels."
        )


def as_rows(outputs: Any, are_values: bool = False) -> Any:
    """A batch of outputs as a matrix for `differ`, with numbers of one scale in each row."""
    if are_values or outputs.ndim == 1 or outputs.shape[-1] == 1:
        return outputs.reshape(len(outputs), -1).T
    return outputs.reshape(-1, outputs.shape[-1])


def differ(expected: Any, found: Any, tolerance: float, rounding: float) -> Any:
    """Whether any logit in `found`, of shape (rows, classes), is not that in `expected`.

    `tolerance` is relative to how far the classes trail the winner. Neither a masked class, such
    as one at -1e9, nor an offset on all classes can widen it for the others. `rounding` is a
    further allowance, relative to each logit itself. NaN and infinities must match exactly.
    """
    xp = expected.__array_namespace__()
    finite = xp.isfinite(expected)
    sizes = xp.where(finite, xp.abs(expected), 0)
    top = xp.where(finite, expected, -xp.inf).max(1, keepdims=True)
    trails = xp.where(finite, top - expected, 0)
    leads = xp.where(trails > 0, trails, xp.inf).min(1)
    usual_lead = xp.sort(leads)[(len(leads) - 1) // 2]
    spread = xp.where(trails <= _FAR * usual_lead, trails, 0).max()
    slack = tolerance * xp.maximum(spread, trails) + rounding * sizes
    close = xp.abs(found - xp.where(finite, expected, 0)) <= slack
    equal = (found == expected) | (xp.isnan(found) & xp.isnan(expected))
    return ~xp.where(finite, close, equal).all()
