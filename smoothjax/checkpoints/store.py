"""Arrays in an Orbax checkpoint, with a JSON manifest that commits them.

Arrays go to a new folder first. Replacing the manifest then switches to them in one step, so a
crash at any point leaves the old checkpoint or the new one.

Orbax reads brackets in a path as a pattern, and a backslash as a separator. So it works in a
temporary folder, and never sees the user's path.
"""

import contextlib
import errno
import hashlib
import logging
import math
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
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
    _files.require_writable(manifest.parent)
    tree = jax.tree.map(np.asarray, tree)  # Host arrays open on any devices.
    folder, files = manifest.parent / f"arrays-{uuid.uuid4().hex[:12]}", {}
    try:
        with tempfile.TemporaryDirectory() as scratch, _checkpointer() as checkpointer:
            staged = Path(scratch).absolute() / "arrays"
            try:
                checkpointer.save(staged, tree)
            except ValueError as error:  # How TensorStore reports a full disk.
                raise OSError(f"Cannot write in {scratch}: {str(error)[:200]}") from error
            (staged / "commit_success.txt").write_text("")  # It would name this machine's paths.
            for file in sorted(path for path in staged.rglob("*") if path.is_file()):
                name = file.relative_to(staged).as_posix()
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with _files.replacing(folder / name) as temporary:
                    shutil.copyfile(file, temporary)
                files[name] = _sha256(file)
        arrays = {"folder": folder.name, "files": files}
        _files.write_json(manifest, {"format_version": FORMAT_VERSION, **content, "arrays": arrays})
    except Exception:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    _remove_arrays(manifest.parent, but=folder)


def remove(manifest: Path) -> None:
    """Delete what `write` wrote, and the folder around it if that leaves it empty."""
    manifest.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        _remove_arrays(manifest.parent)
        manifest.parent.rmdir()


def _remove_arrays(parent: Path, but: Path | None = None) -> None:
    for other in parent.iterdir():
        if other != but and _FOLDER.fullmatch(other.name.removesuffix(".orbax-checkpoint-tmp")):
            shutil.rmtree(other, ignore_errors=True)


def read_manifest(manifest: Path, schema: Any) -> dict[str, Any]:
    """The manifest, if this release can read it."""
    return _files.read_versioned(manifest, FORMAT_VERSION, schema)


def read_arrays(manifest: Path, content: Mapping[str, Any]) -> Any:
    """The tree that `write` stored, as NumPy arrays. Orbax sees no file that is damaged."""
    import orbax.checkpoint as ocp

    @contextlib.contextmanager
    def corrupt_on_failure() -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax and TensorStore raise many unrelated types.
            if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT):
                raise OSError(
                    error.errno,
                    f"Cannot read the checkpoint in {manifest.parent} through a copy in "
                    f"{tempfile.gettempdir()}: {error.strerror}",
                ) from error
            reason = str(error)[:120]
            raise ValueError(
                f"The checkpoint in {manifest.parent} is corrupt ({reason})."
            ) from error

    with tempfile.TemporaryDirectory() as scratch, _checkpointer() as checkpointer:
        staged = Path(scratch).absolute() / "arrays"
        with corrupt_on_failure():
            _stage(manifest.parent, content["arrays"], staged)
            shapes = checkpointer.metadata(staged).item_metadata.tree
            size = sum(math.prod(s.shape) * s.dtype.itemsize for s in jax.tree.leaves(shapes))
        _files.check_size(size, f"The checkpoint in {manifest.parent}")
        with corrupt_on_failure():
            arguments = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), shapes)
            return checkpointer.restore(staged, restore_args=arguments)


def _stage(parent: Path, arrays: Mapping[str, Any], staged: Path) -> None:
    """Copy the files that the manifest lists, after checking each."""
    if not _FOLDER.fullmatch(arrays["folder"]):
        raise ValueError(f"{arrays['folder']!r} is not one of its folders")
    # Under brackets, release 0.1 left the arrays in their process's part, which is whole.
    part = "" if "manifest.ocdbt" in arrays["files"] else "ocdbt.process_0/"
    for name, sha256 in arrays["files"].items():
        file, copy = parent / arrays["folder"] / name, staged / name.removeprefix(part)
        inside = copy.resolve().is_relative_to(staged.resolve())
        if not inside or not file.is_file() or _sha256(file) != sha256:
            raise ValueError(f"{name} is missing, or does not match its checksum")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
