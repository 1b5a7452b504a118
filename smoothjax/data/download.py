"""Where named data sets live, and fetching them."""

import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pooch

_TIMEOUT_SECONDS, _RETRIES = 20, 2
_USUAL_ROOTS = (".", "data", "dataset_cache")  # what scripts give torchvision as its root


class DataUnavailableError(FileNotFoundError):
    """A named data set is not on disk and could not be downloaded."""


class Remote(NamedTuple):
    url: str
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def folders(dataset: str) -> list[Path]:
    """The places to look, in order: $SMOOTHJAX_DATA_DIR, then the user's cache."""
    chosen = os.environ.get("SMOOTHJAX_DATA_DIR")
    roots = [Path(chosen).expanduser()] if chosen else []
    return [root / dataset for root in (*roots, Path(pooch.os_cache("smoothjax")))]


def places(dataset: str, *others: str) -> list[Path]:
    """`folders`, and then where torchvision and Keras leave data, with their names for this set."""
    chosen, keras = os.environ.get("SMOOTHJAX_DATA_DIR"), os.environ.get("KERAS_HOME", "~/.keras")
    roots = [
        Path(root).expanduser() for root in (chosen, *_USUAL_ROOTS, f"{keras}/datasets") if root
    ]
    outer = [*folders(dataset), *(root / name for root in roots for name in ("", dataset))]
    return list(dict.fromkeys(place / name for place in outer for name in ("", *others)))


def fetch(
    dataset: str, remotes: Sequence[Remote], needed: Sequence[Remote], hint: str = ""
) -> Path:
    """Download `needed` and return their folder. A file appears only once its checksum matches.

    `remotes` lists all of the data set's files, for the message when that fails.
    """
    own = folders(dataset)
    try:
        folder = next((place for place in own[:-1] if _accepts_files(place)), own[-1])
        if os.environ.get("SMOOTHJAX_OFFLINE"):
            raise OSError("SMOOTHJAX_OFFLINE is set")
        pooch.get_logger().setLevel(logging.WARNING)
        files = pooch.Pooch(
            folder,
            base_url="",
            registry={remote.name: remote.sha256 for remote in needed},
            urls={remote.name: remote.url for remote in needed},
            retry_if_failed=_RETRIES,
        )
        for remote in needed:
            print(f"Downloading {remote.url}", file=sys.stderr)
            downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS, chunk_size=2**16)
            files.fetch(remote.name, downloader=downloader)
    except (OSError, ValueError) as error:
        cause = str(error)
        if isinstance(error, ValueError):
            cause = "the download was truncated or altered: its checksum is wrong"
        elif len(cause) > 80:
            cause = type(error).__name__
        listing = "".join(f"\n  {remote.url}" for remote in remotes)
        raise DataUnavailableError(
            f"{dataset} is not on disk and could not be downloaded ({cause}). "
            f"Put these files in {own[0]}{hint}:{listing}"
        ) from error
    return folder


def _accepts_files(folder: Path) -> bool:
    existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    return os.access(existing, os.W_OK) and bool(existing.stat().st_mode & 0o222)
