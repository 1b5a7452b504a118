"""Appending to a log so that it survives any interruption."""

import base64
import contextlib
import hashlib
import io
import json
import os
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from smoothjax import _checks, _files, _schemas, _signals
from smoothjax.procedures import PROCEDURES
from smoothjax.results import cells, logs, parsing


class LogWriter:
    """A log, its settings file, and the partial counts of the block in progress.

    Constructing one only reads: it finds how many planned rows are `done`, or refuses a file
    that another run wrote, or one for which the caller knows an `obstacle`. The caller holds
    the lock.
    """

    def __init__(
        self, path: Path, meta: dict[str, Any], overwrite: bool, obstacle: str | None = None
    ) -> None:
        self.path, self.meta, self._overwrite = path, meta, overwrite
        self._partial = path.with_name(path.name + ".partial")
        self.done, self._size = 0, 0
        if not _holds_a_run(path, overwrite):
            return
        stored = logs.read_settings(path)
        changed = logs.differences(stored, meta, "shard") if stored else ["it has no settings file"]
        if changed or obstacle:
            raise self.refusal(obstacle or "; ".join(changed))
        # As it was written, since the name of the run in its partial counts follows from that.
        self.meta = json.loads(logs.settings_path(path).read_text("utf-8-sig"))
        content = path.read_bytes()
        if not content.startswith(self._header):
            raise self.refusal("its header has been changed")
        self._size = content.rfind(b"\n") + 1  # A cut-off line is written again.
        self.done = content.count(b"\n") - 1
        with warnings.catch_warnings(action="ignore", category=_checks.SmoothjaxWarning):
            found = parsing.parse(path, meta["kind"])[0]["idx"][: self.done]
        if len(found) != self.done or not np.array_equal(
            found, logs.planned_indices(meta)[: self.done]
        ):
            raise self.refusal("its rows are not the planned ones in order")

    @property
    def _names(self) -> list[str]:
        procedure = PROCEDURES[self.meta["kind"]]
        names = procedure.header()
        if self.meta.get("norm", "l2") != "l2":  # Without its settings it must not pass for L2.
            names.append("norm")
        if self.meta.get("has_names"):
            names += ["name", "class_name"] if procedure.task == "classes" else ["name"]
        return names

    @property
    def _header(self) -> bytes:
        return "\t".join(self._names).encode() + b"\n"

    @property
    def _run(self) -> str:
        identity = {name: self.meta[name] for name in (*logs.IDENTITY, "shard")}
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()

    @staticmethod
    def settings_to_resume(path: Path, overwrite: bool) -> dict[str, Any] | None:
        """The settings of the run that a writer would go on with, if there is one."""
        return logs.read_settings(path) if _holds_a_run(path, overwrite) else None

    def refusal(self, reason: str) -> ValueError:
        """The error for a file that another run wrote."""
        return ValueError(
            f"{self.path} exists and this run cannot resume it: {reason}. Choose another file, "
            + _files.OR_OVERWRITE.format(command="certify")
        )

    def begin(self) -> None:
        """Make the files ready for `append`."""
        if self._size:
            if self.path.stat().st_size > self._size:
                os.truncate(self.path, self._size)
            return
        # In this order, old rows never stand beside new settings.
        with _files.replacing(logs.settings_path(self.path)) as temporary:
            _files.write_json(temporary, self.meta)
            self.path.unlink(missing_ok=True)
            self._partial.unlink(missing_ok=True)
        _files.write_text(self.path, self._header.decode())
        self._size = len(self._header)

    def append(self, columns: Mapping[str, Any], seconds: float) -> None:
        """Add the rows of one block, all of them or none. They share its `seconds` equally."""
        count = len(columns["idx"])
        minutes, second = divmod(round(seconds / count, 6), 60)
        time = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{second:09.6f}"
        columns = {**columns, "time": [time] * count, "norm": [self.meta.get("norm")] * count}
        if "name" in self._names:
            columns["name"] = [cells.as_text(str(name)) for name in columns["name"]]
        if "class_name" in self._names:
            names = (logs.class_name(self.meta, number) for number in columns["predict"].tolist())
            columns["class_name"] = [*map(cells.as_text, names)]
        rows = zip(*(map(cells.written, columns[name]) for name in self._names), strict=True)
        text = "".join("\t".join(row) + "\n" for row in rows).encode()
        try:
            with self.path.open("ab") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            with contextlib.suppress(OSError):
                os.truncate(self.path, self._size)
            raise OSError(
                error.errno,
                f"Cannot write {self.path}: {error.strerror}. Its {self.done} rows are whole; "
                f"make room, then {_signals.how_to_resume(self._overwrite)}",
            ) from error
        self._size += len(text)
        self.done += count
        self._partial.unlink(missing_ok=True)

    def save_partial(self, state: dict[str, Any]) -> None:
        """Record the progress of the block that follows the rows written."""
        stages = [(made.tolist(), _packed(tally)) for made, tally in state["stages"]]
        content = {"run": self._run, "done": self.done, "state": state | {"stages": stages}}
        _files.write_json(self._partial, content)

    def load_partial(self) -> dict[str, Any] | None:
        """What `save_partial` recorded, if it is about this run's next block."""
        try:
            saved = json.loads(self._partial.read_bytes())
            _files.validate(saved, _schemas.PartialCounts, self._partial)
            stages = [
                (np.array(made), _unpacked(tally)) for made, tally in saved["state"]["stages"]
            ]
        except FileNotFoundError:
            return None
        except (OSError, ValueError, EOFError, RecursionError, zlib.error) as error:
            _checks.warn(f"The counts in {self._partial} are unusable, so are drawn again: {error}")
            return None
        ours = self._size and (saved["run"], saved["done"]) == (self._run, self.done)
        return saved["state"] | {"stages": stages} if ours else None


def _packed(array: np.ndarray) -> str:
    np.save(file := io.BytesIO(), array)
    return base64.b64encode(zlib.compress(file.getvalue(), 1)).decode()


def _unpacked(stored: str | list[list[int]]) -> np.ndarray:
    if isinstance(stored, list):  # Up to release 0.2, counts were written out.
        return np.array(stored, np.int64)
    return np.load(io.BytesIO(zlib.decompress(base64.b64decode(stored))))


def _holds_a_run(path: Path, overwrite: bool) -> bool:
    return not overwrite and path.exists() and path.stat().st_size > 0
