"""Image classifiers of `transformers`, as PyTorch modules on images in [0, 1]."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
import transformers
from PIL import Image

from smoothjax.checkpoints import hub
from smoothjax.data import preprocessors

# These entries of a configuration can name code on the hub.
_UNSAFE = ("auto_map", "custom_pipelines", "quantization_config", "implementation")


class Normalized(torch.nn.Module):
    """The network behind its own normalisation, which so comes after the noise.

    Attributes:
        smoothjax_info: What it expects, in the form of a saved model's `info`.
    """

    def __init__(self, network: Any, about: dict[str, Any]) -> None:
        super().__init__()
        self.network, config = network.eval(), network.config
        mixing, shift, shape = _normalisation(about["preprocessor"])
        self.register_buffer("mixing", torch.tensor(mixing[..., None, None]), persistent=False)
        self.register_buffer("shift", torch.tensor(shift), persistent=False)
        self.smoothjax_info = about | {
            "input_shape": list(shape),
            "input_range": [0.0, 1.0],
            "image_size": shape[0],
            "classes": [config.id2label[number] for number in range(config.num_labels)],
        }

    def forward(self, x: Any) -> Any:
        return self.network(torch.nn.functional.conv2d(x, self.mixing, self.shift)).logits


def _normalisation(settings: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """The matrix and the shift that take a resized pixel to the network, and the images' shape."""
    whole, resize = preprocessors.of(settings), preprocessors.resizer(settings)

    def processed(image: Image.Image) -> np.ndarray:
        return np.moveaxis(np.asarray(whole(image)["pixel_values"][0], np.float32), 0, -1)

    colours = (0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255)
    plain = (processed(Image.new("RGB", (64, 64), colour)) for colour in colours)
    shift, *columns = (image[len(image) // 2, image.shape[1] // 2] for image in plain)
    mixing = (np.array(columns) - shift).T
    photo = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype="uint8")
    )
    resized, expected = np.asarray(resize(photo)) / 255, processed(photo)
    shape = np.asarray(resize(photo.rotate(90, expand=True))).shape
    if not (
        resized.shape == shape == expected.shape
        and np.allclose(resized @ mixing.T + shift, expected, atol=0.05)
    ):
        raise ValueError(
            "The model's image processor does more than resize to one shape and normalise. Wrap "
            "the model in a PyTorch module of your own."
        )
    return mixing, shift, shape


def _config(entries: dict[str, Any], source: str) -> Any:
    kind, classifiers = (
        entries.get("model_type"),
        transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING,
    )
    heads = entries.get("architectures") or []
    known = kind in transformers.CONFIG_MAPPING and transformers.CONFIG_MAPPING[kind] in classifiers
    if not known or not any("ImageClassification" in head for head in heads):
        raise ValueError(
            f"{source} is not an image classifier that transformers itself implements: it is "
            f"{' and '.join(heads) or kind or 'of an unknown kind'}. A repository's own code is "
            "never run. For a diffusion model use --denoiser, and for timm `smoothjax import`."
        )
    return transformers.AutoConfig.for_model(**_safe(entries))


def _safe(entries: dict[str, Any]) -> dict[str, Any]:
    kept = {name: v for name, v in entries.items() if not any(word in name for word in _UNSAFE)}
    return {
        name: _safe(v) if isinstance(v, dict) and name != "label2id" else v
        for name, v in kept.items()
    }


def _network(config: Any, source: str, folder: Path | None = None, **options: Any) -> Any:
    transformers.utils.logging.disable_progress_bar()
    kind = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING[type(config)]
    if isinstance(kind, tuple):  # DeiT has a head with a teacher, and one without.
        kind = next((each for each in kind if each.__name__ in config.architectures), kind[0])
    options |= {"config": config, "dtype": torch.float32, "output_loading_info": True}
    network, report = kind.from_pretrained(folder, **options)
    if lacking := sorted(key for key in report["missing_keys"] if "num_batches" not in key):
        raise ValueError(f"{source} lacks weights that its classifier needs, such as {lacking[0]}.")
    return network


def _read_json(path: Path, source: str) -> dict[str, Any]:
    if not path.is_file():
        raise ValueError(
            f"{source} is not an image classifier of transformers: it has no {path.name}."
        )
    return json.loads(path.read_bytes())


def load(source: str) -> Normalized:
    """The classifier hf:NAME or hf:FOLDER."""
    folder, _ = hub.fetch(source, weights=False)  # A model of another kind may be huge.
    _config(_read_json(folder / "config.json", source), source)
    folder, pinned = hub.fetch(source)
    config = _config(_read_json(folder / "config.json", source), source)
    hub.require_safetensors(folder, source)
    settings = _safe(_read_json(folder / "preprocessor_config.json", source))
    network = _network(config, source, folder, use_safetensors=True, local_files_only=True)
    return Normalized(
        network, {"source": pinned, "preprocessor": settings | {"model_type": config.model_type}}
    )


def stored(module: Normalized) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Arrays and JSON values for a checkpoint, in the form that every later transformers reads."""
    with tempfile.TemporaryDirectory() as folder:
        module.network.save_pretrained(folder)
        files = sorted(Path(folder).glob("*.safetensors"))
        arrays = {k: v for file in files for k, v in safetensors.numpy.load_file(file).items()}
        config = json.loads(Path(folder, "config.json").read_bytes())
    kept = {name: module.smoothjax_info[name] for name in ("source", "preprocessor", "image_size")}
    return arrays, kept | {"transformers": config}


def restored(arrays: dict[str, np.ndarray], info: dict[str, Any], source: str) -> Normalized:
    """The inverse of `stored`."""
    tensors = {name: torch.tensor(array) for name, array in arrays.items()}
    network = _network(_config(info["transformers"], source), source, state_dict=tensors)
    return Normalized(network, {name: value for name, value in info.items() if name != "arrays"})
