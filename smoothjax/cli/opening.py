"""A command's MODEL and DATASET arguments, opened."""

import dataclasses
import functools
import sys
from pathlib import Path
from typing import Any

import numpy as np

from smoothjax import _checks, _imports, adapters, inputs
from smoothjax._types import Model, Params
from smoothjax.adapters import probe
from smoothjax.adapters.black_boxes import onnx
from smoothjax.adapters.forward import trace
from smoothjax.checkpoints import folders, hub, importing, pretrained, weight_files
from smoothjax.cli.options import Reading, ignored
from smoothjax.data import ArraySplit, Expected, Split, load_dataset, overlap
from smoothjax.data.images import ImageSplit
from smoothjax.data.sources import NAMED
from smoothjax.models import Denoiser, registry
from smoothjax.noise import NOISES
from smoothjax.noise.levels import parse_level
from smoothjax.sampling.weight_noise import level_to_sigma
from smoothjax.training import watching
from smoothjax.training.posterior import stored_weight_sigma

_PICKLES = (".pkl", ".pickle", ".joblib", ".sav")
RELU_NOTE = (
    "A weights file does not record its activations, and this import assumes ReLU. With any other "
    "it is another network: convert the module itself, with smoothjax.from_torch or as "
    "module:factory."
)


@dataclasses.dataclass(frozen=True)
class OpenedModel:
    """A model with its weights, and what is known about it.

    Attributes:
        weight_sigma: The weight noise that it was trained with, if that is known.
        own: What the user's factory built, for a saved model of their own.
    """

    model: Model
    params: Params
    info: dict[str, Any]
    weight_sigma: Any = None
    own: tuple[Model, Params] = (None, None)

    @functools.cached_property
    def classifier(self) -> adapters.Classifier:
        return adapters.adapt(self.model, self.params)

    def data(self, reading: Reading, split: str, labelled: bool = True) -> Split:
        """A split to evaluate the model on. Every command's inputs are checked here."""
        data = self._held_out(reading) if split == "val" else None
        data = data or self.read(reading, split, labelled)
        inputs.check_split(self.classifier.provenance, data)
        return data

    def _held_out(self, reading: Reading) -> Split | None:
        """The share of the training split that the model was validated on, if this is its data."""
        record = self.info.get("training")
        validation = record.get("validation") if isinstance(record, dict) else None
        if not validation or not validation["share"]:
            return None
        whole = self.read(reading, "train")
        part = whole.subset(watching.held_out(len(whole), validation["share"])[1])
        part.undivided = False
        return part if overlap.digest(part) == validation["data"] else None

    def read(self, reading: Reading, split: str, labelled: bool = True) -> Split:
        """A split, read the way this model's training data was."""
        info = self.info
        like = info.get("table") or {"column_names": info.get("column_names")}
        if reading.standardize and "training" in info and "std" not in like:
            raise ValueError(
                "The model was trained in the table's own units. Train it with --standardize too, "
                "or leave that out."
            )
        expected = Expected.of(info).but(num_classes=self._count_classes)
        return read_data(reading, split, expected, like, labelled)

    def _count_classes(self, shape: tuple[int, ...]) -> int | None:
        if own := getattr(self.model, "num_classes", None):
            return own
        if box := self.classifier.host:
            outputs = probe.first_call(box, np.zeros((2, *shape), np.float32))
            return outputs.shape[-1] if outputs.dtype.kind == "f" and outputs.ndim > 1 else None
        sizes = trace(self.classifier, shape).output_shape
        return sizes[-1] if sizes and sizes[-1] > 1 else None

    def denoiser(self, request: str | None) -> str | None:
        """The denoiser that was asked for, or else a shipped one that the model was adapted to."""
        if request is None and pretrained.is_name(own := self.info.get("denoiser")):
            return own
        return None if request == "none" else request

    def noise_kind(self, request: str | None) -> str:
        """The input noise that was asked for, or else the model's own."""
        own = self.info.get("noise", "gaussian")
        if request is None and own not in NOISES:  # A checkpoint never chooses code to import.
            raise ValueError(
                f"The model was trained with a noise of your own, {own}. Name it, or another, with "
                "--noise-kind."
            )
        return request or own

    def examples_of(self, data: Split, split: str) -> str:
        """What to call the examples of `data`, which was read as this split."""
        if overlap.seen(data, self.classifier.training_data):
            if split == "val":
                return "validation examples (training has seen them)"
            return "training examples (the model was trained on them)"
        if not data.has_labels:
            return "inputs without labels"
        return "examples (there are no splits)" if data.undivided else f"{split} examples"

    def noise(self, request: str | None) -> Any:
        """The `weight_sigma` argument for a level as typed, or for the model's own if None."""
        level = self.weight_sigma if request is None else parse_level(request)
        return level_to_sigma(0.0 if level is None else level, self.model, self.params)


def read_data(
    reading: Reading,
    split: str,
    expected: Expected,
    like: dict[str, Any] | None = None,
    labelled: bool = True,
) -> Split:
    """A split, with the command's options in place of what is `expected`."""
    size, limits = reading.image_size or expected.image_size, reading.limits
    if size != expected.image_size and expected.resize:
        raise ValueError(f"The model resizes images to {expected.image_size}. Omit --image-size.")
    data = load_dataset(
        reading.dataset,
        split,
        expected.but(image_size=size, value_range=limits),
        like=like,
        labelled=labelled,
        **reading.arguments,
    )
    for line in _describe_table(data):
        print(_checks.printable(line), file=sys.stderr)
    if not isinstance(data, ImageSplit):
        ignored("only folders of images and TFDS sets are resized", image_size=reading.image_size)
        if reading.dataset in NAMED:
            ignored(f"{reading.dataset} has a fixed range", range=limits)
    return data


def _describe_table(data: Split) -> list[str]:
    """Lines that say how a table was read, and which of its rows are left out."""
    if "columns" not in (table := data.table or {}):
        return []
    fixed = (
        f" These are fixed, and get no noise: {', '.join(table['fixed'])}."
        if table["fixed"]
        else ""
    )
    count = len(table["columns"])
    roles = f"The label is column {table['label']}, beside {count:,} features."
    if table["label"] is None:
        roles = f"There are {count:,} features and no label. If a column holds one, give --label."
    return [roles + fixed, *data.notes]


def is_factory(name: str) -> bool:
    """Whether `name` is `module:factory`."""
    is_ours = pretrained.is_name(name) or hub.is_name(name)
    return _imports.is_name(name) and not is_ours and not Path(name).exists()


def open_model(name: str, arch: str | None = None, normalization: str | None = None) -> OpenedModel:
    """A saved, shipped or hub model, a weights file or timm name, or `module:factory`."""
    path = Path(name)
    if path.suffix.lower() in _PICKLES:
        raise ValueError(
            f"{name} is a pickle, and opening one can run any code. If you trust it, write a "
            "function that loads and returns it, and name that as module:factory."
        )
    is_timm = weight_files.is_hub_name(name) and not hub.is_name(name)
    if (path.is_file() and not onnx.is_file(name)) or is_timm:
        return import_model(name, arch, normalization)
    code = from_factory(arch) if arch and is_factory(arch) and not is_factory(name) else None
    if (arch and not code) or normalization:
        raise ValueError(
            f"An architecture's name and a normalization are for a weights file, and {name} is not "
            "one. A saved model carries its own."
        )
    if is_factory(name):
        return from_factory(name)
    if not path.exists() and name.endswith(".pth.tar") and (path.parent / "model.json").exists():
        name = str(path.parent)  # Job scripts name OUTDIR/checkpoint.pth.tar after training.
    own = (code.model, code.params) if code else (None, None)
    try:
        model, params, info = folders.load_model(name, *own)
    except folders.NeedsModelError as error:
        raise ValueError(
            f"{name} holds the weights of a model of your own, and a checkpoint holds no code. "
            "Name the factory that builds it, as in `smoothjax certify --arch module:factory`, or "
            "as the ARCH to train."
        ) from error
    if isinstance(model, Denoiser):
        raise ValueError(f"{name} is a denoiser. Give it as --denoiser, before a classifier.")
    return OpenedModel(model, params, info, stored_weight_sigma(name, info, *own), own)


def import_model(
    weights: str, arch: str | None, normalization: str | None, shape: tuple[int, ...] | None = None
) -> OpenedModel:
    """PyTorch weights in one of our modules."""
    model: Any
    model, params = importing.import_weights(weights, arch, normalization, shape)
    if type(model) in registry.SMALL.values():  # A ResNet implies ReLU.
        _checks.warn(RELU_NOTE)
    size = model.provenance.input_shape
    # Only ImageNet models are evaluated on resized and cropped images.
    info = {"input_shape": size, "image_size": size[0] if size[0] > 64 and len(size) == 3 else None}
    return OpenedModel(model, params, info)


def from_factory(name: str) -> OpenedModel:
    """What the function `module:factory` builds. It is imported from the working directory."""
    made = _imports.load(name)()
    made = made if isinstance(made, tuple) else (made, None)
    if len(made) not in (2, 3) or not any(a.accepts(*made[:2]) for a in adapters.ADAPTERS):
        raise TypeError(
            f"{name} must return a model, (model, params) or (model, params, info); "
            f"got {type(made[0]).__name__}."
        )
    info = made[2] if len(made) == 3 else {}
    info = getattr(made[0], "smoothjax_info", {}) | info
    if adapters.BlackBoxClassifier.accepts(*made[:2]):
        box = adapters.adapt(*made[:2])
        return OpenedModel(box.model, None, box.expects | info)
    return OpenedModel(made[0], made[1], info, info.get("weight_sigma"))


def require_scaled_images(split: Split, dataset: str) -> None:
    """Refuse to train on float images far outside [0, 1], where sigma would mean something else."""
    floats = isinstance(split, ArraySplit) and split.input_range is None and split.x.ndim == 4
    if floats and inputs.is_far_outside((0, 1), x := split.inputs(slice(None))):
        raise ValueError(
            f"The images in {dataset} range over [{x.min():g}, {x.max():g}], not [0, 1]. State "
            "their range, for example --range 0,255, and do not standardise them: the model does."
        )
