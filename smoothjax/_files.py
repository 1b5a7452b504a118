"""Writing files so that a crash or a full disk leaves the old contents whole."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import msgspec

from smoothjax import _schemas

PathLike = str | os.PathLike[str]

_DEFAULT_LIMIT = 8 * 2**30


def check_size(declared: int, what: str) -> None:
    """Refuse a file that says it needs more memory than $SMOOTHJAX_MAX_BYTES (8 GiB)."""
    limit = int(os.environ.get("SMOOTHJAX_MAX_BYTES", _DEFAULT_LIMIT))
    if declared > limit:
        raise ValueError(
            f"{what} declares {declared:,} bytes, past the limit of {limit:,}. "
            "If that is right, raise SMOOTHJAX_MAX_BYTES."
        )


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` if the block succeeds."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_text(path: Path, text: str) -> None:
    """Replace the file's contents in one step."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="\n")


def to_json(value: Any) -> str:
    """JSON text, in which arrays are lists and NumPy's numbers are plain ones."""

    def plain(other: Any) -> Any:
        if not hasattr(other, "tolist"):
            raise TypeError(f"JSON cannot hold a {type(other).__name__}")
        return other.tolist()

    return json.dumps(value, allow_nan=False, default=plain)


def write_json(path: Path, value: Any) -> None:
    """Replace the file with `value`, one top-level entry a line."""
    if isinstance(value, Mapping):
        entries = (f" {json.dumps(k)}: {to_json(v)}" for k, v in value.items())
        write_text(path, "{\n" + ",\n".join(entries) + "\n}\n")
    else:
        write_text(path, to_json(value) + "\n")


def read_versioned(path: Path, newest: int, schema: Any) -> dict[str, Any]:
    """One of our JSON files, unless it is damaged or from a later release."""
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is corrupt, or not a smoothjax file ({error}).") from error
    validate(content, _schemas.Versioned, path)
    if (version := content["format_version"]) > newest:
        raise ValueError(
            f"{path} has format version {version}, newer than the {newest} that this smoothjax "
            "reads. Upgrade smoothjax."
        )
    validate(content, schema, path)
    return content


def validate(content: Any, schema: Any, path: Path) -> None:
    """Refuse the contents of `path` unless they fit one of the `_schemas`."""
    try:
        msgspec.convert(content, schema)
    except msgspec.ValidationError as error:
        raise ValueError(f"{path} is corrupt, or not a smoothjax file ({error}).") from error


def check_extra(name: str, extra: Mapping[str, Any], reserved: Iterable[str], schema: Any) -> None:
    """Refuse a user's further entries for one of our files, unless it would open again."""
    if taken := sorted(set(extra) & set(reserved)):
        raise ValueError(
            f"{name} has the entry {taken[0]!r}, which smoothjax writes itself. Give yours "
            "another name."
        )
    types = {field.name: field.type for field in msgspec.structs.fields(schema)}
    for key, value in extra.items():
        try:
            msgspec.convert((key, json.loads(to_json(value))), tuple[str, types.get(key, Any)])  # type: ignore[misc]
        except (TypeError, ValueError) as error:
            wanted = "what smoothjax keeps under that name" if key in types else "plain JSON"
            raise ValueError(f"{name}[{key!r}] is not {wanted} ({error}).") from error


# Advice that holds in Python, in a command that has the flag, and in a script that has not.
OR_OVERWRITE = "or replace it: overwrite=True, or --overwrite on `smoothjax {command}`."


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """Each setting that differs, as "name: old, now new"."""
    found = []
    for name, new in json.loads(to_json(wanted)).items():
        old = stored.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            found += differences(old, dict.fromkeys(old) | new)
        elif old != new:
            found.append(f"{name} was {_brief(old)}, now {_brief(new)}")
    return found


def _brief(value: Any) -> str:
    text = str(value)
    return text if len(text) <= 40 else text[:24] + "..."


def require_writable(folder: Path) -> None:
    """Make `folder` and prove that it takes files, before any work is spent."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            pass
    except OSError as error:
        reason = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror
        raise OSError(error.errno, f"Cannot write to {folder}: {reason}") from error


@contextlib.contextmanager
def sole_writer(lock: Path, what: Path) -> Iterator[None]:
    """Hold an operating-system lock, which ends with its process however that dies."""
    require_writable(lock.parent)
    held = filelock.FileLock(lock, blocking=False)
    try:
        held.acquire()
    except filelock.Timeout:
        raise ValueError(
            f"Another process is writing {what} (it holds the lock). Wait for it, or stop it."
        ) from None
    try:
        yield
    finally:
        held.release()
