"""Arrays in an Orbax checkpoint, with a JSON manifest that commits them.

Arrays go to a new folder first. Replacing the manifest then switches to them in one step, so a
crash at any point leaves the old checkpoint or the new one.
"""

import hashlib
import logging
import math
import re
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from smoothjax import _files

FORMAT_VERSION = 1
_FOLDER = re.compile(r"arrays-[0-9a-f]{12}")


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp

    # One process works alone, so Orbax must not wait for the others.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    logging.getLogger("absl").setLevel(logging.ERROR)
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write(manifest: Path, content: Mapping[str, Any], tree: Any) -> None:
    """Store the nested dicts `tree`, and `content` in the manifest."""
    parent = manifest.parent.absolute()  # Orbax takes absolute paths only.
    _files.require_writable(parent)
    tree = jax.tree.map(np.asarray, tree)  # Host arrays open on any devices.
    folder = parent / f"arrays-{uuid.uuid4().hex[:12]}"
    try:
        try:
            with _checkpointer() as checkpointer:
                checkpointer.save(folder, tree)
        except ValueError as error:  # How TensorStore reports a full disk.
            raise OSError(f"Cannot write {folder}: {str(error)[:200]}") from error
        names = sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
        arrays = {"folder": folder.name, "files": {name: _sha256(folder / name) for name in names}}
        _files.write_json(manifest, {"format_version": FORMAT_VERSION, **content, "arrays": arrays})
    except Exception:
        for partial in parent.glob(f"{folder.name}*"):
            shutil.rmtree(partial, ignore_errors=True)
        raise
    for other in parent.iterdir():
        if other != folder and _FOLDER.match(other.name):
            shutil.rmtree(other, ignore_errors=True)


def read_manifest(manifest: Path) -> dict[str, Any]:
    """The manifest, if this release can read it."""
    return _files.read_versioned(manifest, FORMAT_VERSION)


def read_arrays(manifest: Path, content: Mapping[str, Any]) -> Any:
    """The tree that `write` stored, as NumPy arrays. Orbax sees no file that is damaged."""
    import orbax.checkpoint as ocp

    def corrupt(reason: object) -> ValueError:
        return ValueError(f"The checkpoint in {manifest.parent} is corrupt ({str(reason)[:120]}).")

    # Orbax and TensorStore raise many unrelated types for a file that they cannot use.
    with _checkpointer() as checkpointer:
        try:
            name = content["arrays"]["folder"]
            if not _FOLDER.fullmatch(name):
                raise ValueError(f"{name!r} is not one of its folders")
            folder = manifest.parent.absolute() / name
            for file, sha256 in content["arrays"]["files"].items():
                if not (folder / file).is_file() or _sha256(folder / file) != sha256:
                    raise ValueError(f"{file} is missing, or does not match its checksum")
            shapes = checkpointer.metadata(folder).item_metadata.tree
            size = sum(math.prod(s.shape) * s.dtype.itemsize for s in jax.tree.leaves(shapes))
        except Exception as error:
            raise corrupt(error) from error
        _files.check_size(size, f"The checkpoint in {manifest.parent}")
        try:
            arguments = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), shapes)
            return checkpointer.restore(folder, restore_args=arguments)
        except Exception as error:
            raise corrupt(error) from error
