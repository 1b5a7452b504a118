"""Examples with random access, and prefetching."""

import abc
import collections
import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from smoothjax import _checks

UNIT_RANGE = (0.0, 1.0)
NO_LABEL = -1  # of an example that has none, or of a position that is to be ignored
ROUNDING = 1e-3  # How far out of its range arithmetic, in 16 bits too, may have left a pixel.
# What files and folders call each split, best first.
SPLIT_WORDS = {
    "train": ("train", "training"),
    "test": ("test", "testing", "val", "valid", "validation"),
    "val": ("val", "valid", "validation"),
}
TASKS = ("classes", "values", "positions")
FOR_VALUES = "If it is a number to predict, give --task values."
_In = TypeVar("_In")
_Out = TypeVar("_Out")


class _Fields(NamedTuple):
    input_shape: tuple[int, ...] | None = None
    num_classes: int | Callable[[tuple[int, ...]], int | None] | None = None
    classes: tuple[str, ...] | None = None
    image_size: int | None = None
    value_range: tuple[float, float] | None = None
    training_range: tuple[float, float] | None = None


class Expected(_Fields):
    """What is known about the data that a model wants. Readers use it to settle ambiguities.

    Attributes:
        num_classes: A number, or a function of the input shape where only running the model tells.
        image_size: Resize and crop images to this square, as is usual for ImageNet.
        value_range: The stored values that stand for 0 and 1, where the type does not say.
        training_range: The `value_range` of the model's training data. It stands in for that,
            except on floats that are already in [0, 1], and on bytes if it reaches past 255.
        resize: The model's own way to bring a photo to `input_shape`.
        task: What its labels are. See `load_dataset`.
        ignore: The value in its masks that marks a position without a label.
    """

    # Programs unpack the tuple, so these three are no fields of it. `but` sets them.
    resize: Callable[[Any], Any] | None = None
    task: str | None = None
    ignore: int | None = None

    def but(self, **changes: Any) -> "Expected":
        """A copy with these attributes changed."""
        fields = {name: changes.pop(name) for name in self._fields if name in changes}
        changed = self._replace(**fields)
        vars(changed).update(vars(self) | changes)
        return changed

    @classmethod
    def of(cls, info: Mapping[str, Any]) -> "Expected":
        """What the model with this `info` from `load_model` wants."""
        resize = None
        if info.get("preprocessor"):
            from smoothjax.data import preprocessors

            resize = preprocessors.resizer(info["preprocessor"])
        shape, classes = (tuple(info.get(name) or ()) for name in ("input_shape", "classes"))
        outputs = len(classes) or (info.get("architecture") or {}).get("num_classes")
        size, limits = info.get("image_size"), _training_range(info)
        found = cls(shape or None, outputs, classes or None, size, None, limits)
        return found.but(
            resize=resize, task=info.get("label_task"), ignore=info.get("ignored_label")
        )

    @property
    def has_model(self) -> bool:
        """Whether the data is read for a model that is already there, and so needs no labels."""
        return self.input_shape is not None or self.num_classes is not None

    def outputs(self, shape: tuple[int, ...]) -> int | None:
        """How many classes the model has for inputs of this shape, if there is a model."""
        return self.num_classes(shape) if callable(self.num_classes) else self.num_classes

    def range_of(self, x: np.ndarray) -> tuple[float, float] | None:
        """The stored values of `x` that stand for 0 and 1, if they were stated."""
        if self.value_range or not self.training_range:
            return self.value_range
        if x.dtype == np.uint8 and x.ndim != 2 and self.training_range[1] > 255:
            return None
        scaled = x.dtype.kind == "f" and x.min() >= 0 and x.max() <= 1
        return None if scaled else self.training_range


def _training_range(info: Mapping[str, Any]) -> tuple[float, float] | None:
    """The stored values that stood for 0 and 1 when the model was trained."""
    limits = tuple(info["value_range"]) if info.get("value_range") else None
    if info.get("smoothjax") != "0.1.0":
        return limits
    # That release ignored --range on 8-bit folders, and divided tables of bytes by 255.
    if limits and limits[1] <= 255 and not str(info.get("dataset")).endswith(".npz"):
        return None
    return limits or ((0, 255) if len(info["input_shape"]) == 1 and info["input_range"] else None)


class Split(abc.ABC):
    """One split of a data set.

    Attributes:
        labels: For each example its class number, a mask of class numbers, or floats to predict.
        names: Each example's file name or row ID, where the source has any.
        input_shape: One example's shape; HWC for images.
        classes: The class names in label order, where they are known.
        input_range: (0, 1) for images, None for features in units of their own.
        undivided: Whether the source has no splits, so that this is all of it.
        table: How a table was read and standardised, as JSON values that a model keeps.
        fixed: Which of an input's values get no noise, such as a table's categories; None for none.
        notes: Sentences on the examples that were left out.
    """

    labels: np.ndarray
    input_shape: tuple[int, ...]
    num_classes: int
    classes: tuple[str, ...] | None = None
    input_range: tuple[float, float] | None = UNIT_RANGE
    undivided: bool = False
    table: dict[str, Any] | None = None
    fixed: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    names: np.ndarray | None = None

    @property
    def task(self) -> str:
        """What the labels are: "classes", "positions" or "values"."""
        if self.labels.dtype.kind == "f":
            return "values"
        return "classes" if self.labels.ndim == 1 else "positions"

    @property
    def has_labels(self) -> bool:
        """Whether the source gives any."""
        return self.task != "classes" or bool((self.labels != NO_LABEL).any())

    @property
    def origin(self) -> "Split":
        """The data that these examples were cut from."""
        return self

    @property
    def feature_names(self) -> list[str] | None:
        """For each value of an input, the table's column that it comes from."""
        if not self.table or "columns" not in self.table:
            return None
        categories = self.table.get("categories", {})
        return [name for name in self.table["columns"] for _ in categories.get(name, [name])]

    @property
    def units(self) -> str:
        """What a distance between its inputs is measured in, to follow "L2 distance"."""
        if self.table and "std" in self.table:
            return "in standard deviations of each feature"
        if self.input_range == UNIT_RANGE:
            return "between images with pixels in [0, 1]"
        return "in the inputs' own units"

    def __len__(self) -> int:
        return len(self.labels)

    @abc.abstractmethod
    def inputs(self, indices: Any, seed: tuple[int, ...] | None = None) -> np.ndarray:
        """These examples as floats. With a `seed`, resized images are cropped at random."""

    def subset(self, indices: Any) -> "Split":
        """A split of these examples."""
        return _Subset(self, np.arange(len(self))[indices])

    def evenly_spaced(self, count: int | None) -> np.ndarray:
        """The indices of at most `count` examples spread over the split; None for all."""
        count = min(count or len(self), len(self))
        return np.arange(count) * len(self) // count

    def blocks(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        """The inputs at `indices`, some megabytes at a time."""
        size = max(1, 2**22 // int(np.prod(self.input_shape)))
        return prefetch(self.inputs, np.split(indices, range(size, len(indices), size)))

    def digest(
        self, indices: np.ndarray, inspect: Callable[[np.ndarray], None] | None = None
    ) -> str:
        """SHA-256 of these examples as the model sees them, whatever their path or format."""
        sha = hashlib.sha256(f"{self.input_shape}".encode())
        sha.update(self.labels[indices].astype("<f8" if self.task == "values" else "<i8").data)
        for block in self.blocks(indices):
            if inspect:
                inspect(block)
            sha.update(np.ascontiguousarray(block).data)
        return sha.hexdigest()


class ArraySplit(Split):
    """Examples in memory. `x` holds floats or bytes. An image's bytes stand for x / 255.

    Attributes:
        raw: A standardised table's rows in their own units.
    """

    raw: np.ndarray | None = None

    def __init__(
        self,
        x: Any,
        labels: Any = None,
        num_classes: int | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        x, classes = as_array(x), None if classes is None else tuple(map(str, classes))
        if x.dtype != np.uint8 and x.dtype.kind != "f":
            raise TypeError(f"Inputs must be floats or uint8, got {x.dtype}. {advice_on_type(x)}")
        if x.ndim < 2 or x.size == 0:
            raise ValueError(f"Inputs must be a non-empty batch, got shape {x.shape}.")
        labels = np.full(len(x), NO_LABEL, np.int32) if labels is None else _checked(labels, len(x))
        if x.dtype != np.uint8 or x.ndim == 2:  # A table keeps its own units.
            with np.errstate(over="ignore"):
                x = x.astype(np.float32, copy=False)
            if not np.isfinite([low := x.min(), high := x.max()]).all():
                first = np.flatnonzero(~np.isfinite(x.reshape(len(x), -1)).all(1))[0]
                raise ValueError(f"Input {first} holds NaN or infinite values. Repair or drop it.")
            if x.ndim == 2 or low < -ROUNDING or high > 1 + ROUNDING:
                self.input_range = None
        self.x, self.labels, self.classes = x, labels, classes
        self.input_shape = x.shape[1:]
        largest = 0 if self.task == "values" else int(labels.max()) + 1
        self.num_classes = num_classes or (len(classes) if classes else largest)

    def inputs(self, indices: Any, seed: tuple[int, ...] | None = None) -> np.ndarray:
        return as_float(self.x[indices])

    def subset(self, indices: Any) -> "ArraySplit":
        part = copy.copy(self)
        part.x, part.labels, part.notes = self.x[indices], self.labels[indices], ()
        if part.x.ndim != self.x.ndim or not len(part.x):
            raise ValueError(f"indices must choose a non-empty batch, got {indices!r}.")
        part.names = None if self.names is None else self.names[indices]
        part.raw = None if self.raw is None else self.raw[indices]
        return part

    def standardized(self, statistics: dict[str, list[float]]) -> "ArraySplit":
        """This table in standard deviations, given each feature's `mean` and `std`."""
        result = copy.copy(self)
        result.raw = self.x if self.raw is None else self.raw
        values = (result.raw - np.array(statistics["mean"])) / statistics["std"]
        result.x = values.astype(np.float32).reshape(self.x.shape)
        result.table = (self.table or {}) | statistics
        return result


def _checked(labels: Any, size: int) -> np.ndarray:
    """A user's labels, as int32 or float64."""
    labels = np.asarray(labels)
    if labels.shape[:1] != (size,) or labels.dtype.kind not in "iuf":
        raise ValueError(
            f"{size} inputs need as many integer labels, or floats to predict; got {labels.dtype} "
            f"of shape {labels.shape}."
        )
    if labels.dtype.kind == "f":
        if not np.isfinite(labels).all():
            raise ValueError("The targets hold NaN or infinite values. Repair or drop those rows.")
        if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
            raise ValueError("The labels are one-hot. Give integer labels: labels.argmax(1).")
        return labels.astype(np.float64)
    if labels.shape[1:] == (1,):
        raise ValueError(f"{size} inputs need as many integer labels; got shape {labels.shape}.")
    if labels.min() < (0 if labels.ndim == 1 else NO_LABEL) or labels.max() >= _checks.MAX_CLASSES:
        bad = labels.min() if labels.min() < 0 else labels.max()
        raise ValueError(
            f"Label {bad} (input {np.argwhere(labels == bad)[0, 0]}) is out of range: classes are "
            f"numbered from 0, and there may be {_checks.MAX_CLASSES:,}."
        )
    return labels.astype(np.int32)


class _Subset(Split):
    def __init__(self, whole: Split, indices: np.ndarray) -> None:
        self._whole, self._indices, self.labels = whole, indices, whole.labels[indices]
        self.input_shape, self.input_range = whole.input_shape, whole.input_range
        self.num_classes, self.classes, self.table = whole.num_classes, whole.classes, whole.table
        self.fixed, self.names = whole.fixed, None if whole.names is None else whole.names[indices]

    def inputs(self, indices: Any, seed: tuple[int, ...] | None = None) -> np.ndarray:
        return self._whole.inputs(self._indices[indices], seed)


def as_split(data: Any, labelled: bool = True) -> Split:
    """A `Split`, from one or from a pair (x, labels). Unless `labelled`, also from x alone."""
    if isinstance(data, tuple | list) and len(data) == 2:
        data = ArraySplit(*data)
    elif hasattr(data, "shape") and not labelled:
        data = ArraySplit(data)
    if not isinstance(data, Split):
        raise TypeError(
            "data must be a pair (x, labels) or the result of load_dataset, got "
            f"{type(data).__name__}."
        )
    if labelled and not data.has_labels:
        raise ValueError(
            "This needs labels, and the data has none. Put images in a folder for each class, give "
            "a table a label column, or add y to an .npz file."
        )
    return data


def require_one_array(x: Any) -> None:
    """Refuse a dict or a tuple of batches, which a model with several inputs would take."""
    batches = isinstance(x, tuple) and any(np.ndim(part) > 1 for part in x)
    if isinstance(x, Mapping) or batches:
        raise TypeError(
            f"x must be one array, got a {type(x).__name__} of several inputs. Join them into one "
            "array, and take that apart inside the model."
        )


def as_array(x: Any) -> np.ndarray:
    """A user's batch as one NumPy array."""
    require_one_array(x)
    try:
        return np.asarray(x)
    except ValueError as error:
        raise ValueError(
            "x must be one array, but its items differ in shape. Give every input the same shape. "
            "For a model with several inputs, join them into one array."
        ) from error


def advice_on_type(x: Any) -> str:
    """What to do about inputs that are not floats."""
    if x.dtype.kind not in "iub":
        return "Give one array of real numbers."
    if x.dtype == np.uint8 or x.ndim > 3:
        return "Scale it first, for example x / 255.0."
    return (
        "Noise means nothing on token numbers or categories, so certify the part of the model "
        "after its embedding. If these are measurements, pass x.astype(float)."
    )


def looks_continuous(labels: np.ndarray) -> bool:
    """Whether whole numbers seem to be measurements, which seldom repeat, and not classes."""
    distinct = np.unique(labels)
    has_gaps = distinct[-1] - distinct[0] >= len(distinct)
    return len(distinct) > 20 and len(labels) < (5 if has_gaps else 1.5) * len(distinct)


def as_float(x: Any) -> Any:
    """Bytes as floats in [0, 1], and floats as they are. Works on NumPy and JAX arrays."""
    return x.astype(np.float32) / np.float32(255) if x.dtype == np.uint8 else x


def rescale(x: np.ndarray, value_range: tuple[float, float], source: str) -> np.ndarray:
    """Map a stated range onto [0, 1]."""
    low, high = value_range
    if not low < high:
        raise ValueError(f"The range of values must rise, got {low:g} to {high:g}.")
    if x.min() < low or x.max() > high:
        raise ValueError(
            f"{source} has values from {x.min():g} to {x.max():g}, outside the stated range "
            f"{low:g} to {high:g}."
        )
    return (x.astype(np.float32) - np.float32(low)) / np.float32(high - low)


def prefetch(
    load: Callable[[_In], _Out], requests: Iterable[_In], ahead: int = 2
) -> Iterator[_Out]:
    """`map(load, requests)`, with at most `ahead` results prepared in the background."""
    pending: collections.deque[Future[_Out]] = collections.deque()
    pool = ThreadPoolExecutor(1)
    try:
        for request in requests:
            pending.append(pool.submit(load, request))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
