"""Saved models: weights with all that is needed to use them correctly."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import smoothjax
from smoothjax import _files, _schemas, adapters, devices
from smoothjax._types import Model, Params
from smoothjax.adapters import Classifier, provenance
from smoothjax.adapters.black_boxes import onnx
from smoothjax.backend.compiling import standard_promotion
from smoothjax.checkpoints import hub, pretrained, store
from smoothjax.data import overlap
from smoothjax.models import registry
from smoothjax.models.base import Provenance
from smoothjax.noise import Noise, as_noise, name_of
from smoothjax.noise.levels import Level, parse_level

MANIFEST, RESUME_MANIFEST = "model.json", "resume/state.json"


class NeedsModelError(ValueError):
    """The checkpoint holds weights, and the code for them is the user's."""


def save_model(
    path: _files.PathLike,
    model: Model,
    params: Params,
    *,
    input_shape: Sequence[int],
    sigma: float | None = None,
    weight_sigma: Level | None = None,
    input_range: tuple[float, float] | None = (0.0, 1.0),
    classes: Sequence[str] | None = None,
    extra: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    noise: str | Noise = "gaussian",
    feature_scale: Any = None,
) -> None:
    """Write any model that `certify` takes to the folder `path`.

    With several hosts, only the first writes.

    Args:
        input_shape: One input's shape.
        sigma: The input noise that it was trained with, if known.
        weight_sigma: The weight noise that it was trained with, if known.
        input_range: The range of valid inputs, or None for features in units of their own.
        classes: Class names in label order. Class folders are matched against them.
        extra: Further JSON values for `info`.
        noise: The kind of input noise that it was trained with.
        feature_scale: As for `Smoothed`, which takes this one by default.
    """
    if not devices.is_writer():
        return
    manifest = Path(path) / MANIFEST
    if manifest.exists() and not overwrite:
        raise FileExistsError(f"{path} already holds a model. Choose another folder, or overwrite.")
    classifier = adapters.adapt(model, params)
    if "preprocessor" in classifier.expects:  # A model from the hub opens again without any code.
        arrays, layout = hub.with_extra("hub_classifiers").stored(classifier.as_module())  # type: ignore[attr-defined]
        classes = classifier.expects["classes"] if classes is None else classes
    else:
        arrays, layout = classifier.stored()
    info = {
        "smoothjax": smoothjax.__version__,
        "architecture": classifier.architecture,
        "framework": classifier.framework,
        "input_shape": [int(size) for size in input_shape],
        "input_range": input_range,
        "classes": classes,
        "sigma": None if sigma is None else float(sigma),
        "weight_sigma": None if weight_sigma is None else parse_level(weight_sigma),
        "noise": name_of(as_noise(noise)),
        "norm": as_noise(noise).norm,
    }
    if feature_scale is None and classifier.provenance:
        feature_scale = classifier.provenance.feature_scale
    if feature_scale is not None:
        info["feature_scale"] = np.asarray(feature_scale, float).tolist()
    extra = {name: value for name, value in (extra or {}).items() if name != "format_version"}
    _files.check_extra("extra", extra, (), _schemas.SavedModel)
    _files.check_extra("info", info, (), _schemas.SavedModel)
    if seen := classifier.training_data | overlap.from_json(extra.get("training_data", [])):
        info["training_data"] = overlap.to_json(seen)
    if classifier.fitted_on:
        info["fitted_on"] = sorted(classifier.fitted_on)
    store.write(manifest, {**extra, **info, **layout}, arrays)


def load_model(
    path: _files.PathLike, model: Model = None, params: Params = None
) -> tuple[Model, Params, dict[str, Any]]:
    """Open a saved model as `(model, params, info)`. The first two go straight into `certify`.

    `info` is the folder's model.json: `architecture` (with the normalisation), `input_shape`,
    the training noise `sigma` and `weight_sigma`, `format_version`, and more.

    Args:
        path: A folder, "pretrained:NAME" for a model that ships with the package, an .onnx
            file, or "hf:NAME" or "hf:FOLDER" for an image classifier of `transformers`. That takes
            NHWC images in [0, 1], and `Expected.of(info)` reads photos at its size.
        model: A checkpoint holds no code, so pass a model of your own here. An NNX or Equinox
            module serves as a template, and is left unchanged.
        params: A template, needed only for a stateful Equinox module's `State`, and for a
            function whose weights are not in plain dicts, lists and tuples.
    """
    if onnx.is_file(path):
        return (box := onnx.OnnxModel(path)), None, dict(box.info)
    if hub.is_name(path):
        module = hub.with_extra("hub_classifiers").load(path)
        return module, None, dict(module.smoothjax_info)
    classifier, info = open_classifier(path, model, params)
    return *classifier.export(classifier.variables), info


@standard_promotion
def open_classifier(
    path: _files.PathLike, model: Model = None, template: Params = None
) -> tuple[Classifier, dict[str, Any]]:
    """`load_model`, in the form that the library works on."""
    saved, info = pretrained.read(path) if pretrained.is_name(path) else _read(Path(path))
    info = {"noise": "gaussian", "norm": "l2"} | info
    if "label" in (info.get("table") or {}):  # Earlier releases kept the classes beside the table.
        outputs = (info["architecture"] or {}).get("num_classes")
        info["table"] = {"classes": info["classes"], "num_classes": outputs} | info["table"]
    known, training = provenance.from_info(info), info.get("training")
    if "transformers" in info:
        module = hub.with_extra("hub_classifiers").restored(saved, info, str(path))
        classifier = adapters.adapt(module, None)
    elif model is None:
        classifier = adapters.adapt(_our_module(path, info, known), jax.device_put(saved))
    else:
        classifier = _users_own(path, model, template, jax.device_put(saved), info)
        provenance.remember(classifier.variables, known)
    started_from = training.get("starting_weights") if isinstance(training, dict) else None
    adapters.note_training_data(classifier, known.training_data, started_from)
    provenance.note_fitted_inputs(classifier.state, info.get("fitted_on", ()))
    return classifier, info


def _our_module(path: _files.PathLike, info: dict[str, Any], known: Provenance) -> Model:
    if info["architecture"] is None:
        raise NeedsModelError(
            f"{path} holds the weights of a user-defined module. Pass that module: "
            "load_model(path, model=MyModule(...))."
        )
    try:
        return registry.from_description(info["architecture"]).clone(provenance=known)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{Path(path) / MANIFEST} is corrupt ({error!r}).") from error


def _users_own(
    path: _files.PathLike, model: Model, template: Params, saved: Any, info: dict[str, Any]
) -> Classifier:
    adapter, framework = adapters.adapter_for(model, template), info.get("framework", "linen")
    is_wrapped = (framework, adapter.framework) == ("linen", "function")
    try:
        if framework != adapter.framework and not is_wrapped:
            raise ValueError(f"it is of the kind {adapter.framework}, and they are {framework}.")
        return adapter.restored(model, template, saved, info)
    except ValueError as error:
        raise ValueError(f"The model does not fit the weights in {path}: {error}") from error


def _read(folder: Path) -> tuple[Any, dict[str, Any]]:
    manifest = folder / MANIFEST
    if not manifest.is_file():
        raise FileNotFoundError(
            f"Training in {folder} has not finished. Run the training command again, without "
            "overwriting."
            if (folder / RESUME_MANIFEST).is_file()
            else f"{folder} is not a saved model: it has no {MANIFEST}."
        )
    info = store.read_manifest(manifest, _schemas.SavedModel)
    return store.read_arrays(manifest, info), info
