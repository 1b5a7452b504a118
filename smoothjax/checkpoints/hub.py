"""Models by their names on the Hugging Face hub, or in folders of its layout.

Only JSON and safetensors files are read, and no code of a repository is ever run.
"""

import importlib
import os
from pathlib import Path
from typing import Any, NamedTuple

PREFIX = "hf:"


class Snapshot(NamedTuple):
    """A model's files.

    Attributes:
        source: Its name with its revision, or else its folder's own name.
    """

    folder: Path
    source: str


def is_name(source: object) -> bool:
    """Whether `source` is hf:NAME or hf:FOLDER."""
    return isinstance(source, str) and source.startswith(PREFIX)


def fetch(source: str, weights: bool = True) -> Snapshot:
    """The files of hf:NAME, hf:NAME@REVISION or hf:FOLDER, through the hub's own cache."""
    import huggingface_hub
    from huggingface_hub import errors

    given = source.removeprefix(PREFIX)
    if (folder := Path(given).expanduser()).is_dir():
        return Snapshot(folder, f"{PREFIX}{folder.resolve().name}")
    name, _, revision = given.partition("@")
    offline = bool(os.environ.get("SMOOTHJAX_OFFLINE")) or huggingface_hub.constants.HF_HUB_OFFLINE
    try:
        folder = Path(
            huggingface_hub.snapshot_download(
                name,
                revision=revision or None,
                allow_patterns=["*.json", "*.safetensors"] if weights else ["*.json"],
                local_files_only=offline,
            )
        )
    except (errors.HFValidationError, errors.HfHubHTTPError) as error:
        raise ValueError(
            f"{given} is no folder, and the Hugging Face hub has no such model that you may read. "
            "Check its name, and for a private or gated one, log in with `hf auth login`."
        ) from error
    except Exception as error:  # The client's other errors have no common base.
        cause = "downloads are switched off" if offline else "the hub did not give it"
        raise OSError(
            f"{given} is not in the Hugging Face cache, and {cause} ({type(error).__name__}). "
            "Check its name and the connection, or give a folder that holds it as hf:FOLDER."
        ) from error
    return Snapshot(folder, f"{PREFIX}{name}@{folder.name}")


def require_safetensors(folder: Path, source: str) -> None:
    """Refuse weights that come only as pickles."""
    if not any(folder.glob("*.safetensors")):
        raise ValueError(
            f"{source} has no safetensors file, and other formats can run code when they are read."
        )


def with_extra(module: str) -> Any:
    """One of our modules that import the packages of the extra `hf`."""
    try:
        return importlib.import_module(f"smoothjax.checkpoints.{module}")
    except ImportError as error:
        raise ValueError(
            f'Models from Hugging Face need an extra: pip install "smoothjax[hf]". ({error})'
        ) from error
