"""Reading PyTorch and safetensors weights, without running any code from the file."""

import os
import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from smoothjax import _files

SUFFIXES = (".safetensors", ".pth", ".pth.tar", ".pt", ".bin")


_SAFE_TORCH = (2, 10)  # as in the extra `torch`


class WeightFile(NamedTuple):
    tensors: dict[str, np.ndarray]
    arch: str | None  # as locuslab's checkpoints record it


def is_hub_name(source: str) -> bool:
    """Whether `source` names a timm model, such as timm/resnet50.a1_in1k, and not a file."""
    named = re.fullmatch(r"timm/[\w.-]+", source) and not source.endswith(SUFFIXES)
    return bool(named) and not Path(source).exists()


def read(source: _files.PathLike) -> WeightFile:
    """The tensors of a weights file, or of a timm model on the Hugging Face hub."""
    path = _download(str(source)) if is_hub_name(str(source)) else Path(source)
    if not path.is_file():
        raise FileNotFoundError(f"There is no weights file {path}.")
    _files.check_size(path.stat().st_size, str(path))
    with path.open("rb") as file:
        safetensors = file.read(9)[8:] == b"{" or path.suffix == ".safetensors"
    if safetensors:
        return _read_safetensors(path)
    try:
        return _read_torch(path)
    except ValueError as error:
        if path.name.lower().endswith((*SUFFIXES, ".tar", ".ckpt")):
            raise
        raise ValueError(
            f"{path} is a type of file that smoothjax does not read as a model. Give a saved "
            "model, PyTorch or safetensors weights, or module:factory."
        ) from error


def _download(name: str) -> Path:
    import huggingface_hub

    file, offline = "model.safetensors", os.environ.get("SMOOTHJAX_OFFLINE")
    try:
        # Even with local_files_only, the download calls home.
        fetch = (
            huggingface_hub.try_to_load_from_cache if offline else huggingface_hub.hf_hub_download
        )
        return Path(fetch(name, file))
    except Exception as error:  # The client's errors have no common base across its versions.
        cause = "SMOOTHJAX_OFFLINE is set" if offline else type(error).__name__
        raise OSError(
            f"Could not fetch {name} ({cause}). Download {file} from "
            f"https://huggingface.co/{name} and pass its path."
        ) from error


def _read_safetensors(path: Path) -> WeightFile:
    import safetensors
    from safetensors import flax  # Unlike the NumPy reader, it knows bfloat16.

    try:
        return WeightFile({key: np.asarray(v) for key, v in flax.load_file(path).items()}, None)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is truncated, or not a safetensors file ({error}).") from error


def _read_torch(path: Path) -> WeightFile:
    try:
        import torch
    except ImportError as error:
        raise ValueError(
            f'Reading {path} needs PyTorch: pip install ".[torch]" in the smoothjax checkout.'
        ) from error
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _SAFE_TORCH:
        raise ValueError(
            f"PyTorch {torch.__version__} can run code from a file that it reads, so {path} is "
            'left unread. Upgrade it with pip install ".[torch]", or use a safetensors file.'
        )
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            _files.check_size(sum(member.file_size for member in archive.infolist()), str(path))
    try:
        with warnings.catch_warnings(action="ignore"):
            content: Any = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Unpickling a damaged file can raise nearly anything.
        raise ValueError(
            f"{path} is corrupt, or holds more than plain weights ({type(error).__name__}). "
            "Pickled objects are never loaded; save the state_dict alone."
        ) from error
    arch = content.get("arch") if isinstance(content, Mapping) else None
    for wrapper in ("state_dict", "model_state_dict", "model", "net"):
        if isinstance(content, Mapping) and isinstance(content.get(wrapper), Mapping):
            content = content[wrapper]
    if not isinstance(content, Mapping):
        raise ValueError(f"{path} holds a {type(content).__name__}, not a state_dict.")
    tensors = {str(key): value for key, value in content.items() if torch.is_tensor(value)}
    _files.check_size(sum(4 * tensor.numel() for tensor in tensors.values()), str(path))
    arrays = {key: tensor.detach().float().numpy() for key, tensor in tensors.items()}
    return WeightFile(arrays, arch if isinstance(arch, str) else None)
