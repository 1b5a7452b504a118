"""The models that ship with the package, each as NAME.safetensors and NAME.json."""

from pathlib import Path
from typing import Any

import jax
import safetensors.numpy
from flax import traverse_util

from smoothjax import _files, _schemas
from smoothjax.checkpoints import store

PREFIX = "pretrained:"
FOLDER = Path(__file__).with_name("weights")


def is_name(source: object) -> bool:
    """Whether `source` asks for a shipped model."""
    return str(source).startswith(PREFIX)


def names() -> list[str]:
    """The shipped models."""
    return sorted(path.stem for path in FOLDER.glob("*.safetensors"))


def read(source: object) -> tuple[Any, dict[str, Any]]:
    """The linen variables and the `info` of "pretrained:NAME"."""
    if (name := str(source).removeprefix(PREFIX)) not in names():
        known = ", ".join(names()) or "none"
        raise ValueError(f"No pretrained model is called {name!r}. The package has: {known}.")
    info = _files.read_versioned(FOLDER / f"{name}.json", store.FORMAT_VERSION, _schemas.Versioned)
    arrays = safetensors.numpy.load_file(FOLDER / f"{name}.safetensors")
    widened = {path: array.astype("float32") for path, array in arrays.items()}
    return traverse_util.unflatten_dict(widened, sep="/"), info


def write(name: str, variables: Any, info: dict[str, Any], dtype: str = "float32") -> None:
    """Add a model to the package, given what `load_model` returns for its folder.

    With "float16", the model that ships is the rounded one.
    """
    FOLDER.mkdir(exist_ok=True)
    arrays = traverse_util.flatten_dict(jax.device_get(variables), sep="/")
    arrays = {path: array.astype(dtype) for path, array in arrays.items()}
    (FOLDER / f"{name}.safetensors").write_bytes(safetensors.numpy.save(arrays))
    _files.write_json(FOLDER / f"{name}.json", {k: v for k, v in info.items() if k != "arrays"})
