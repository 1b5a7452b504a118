"""Data sets of tensorflow-datasets, read as ArrayRecord or tfrecord without TensorFlow."""

import contextlib
import functools
import io
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from smoothjax.data import images
from smoothjax.data.download import DataUnavailableError
from smoothjax.data.splits import Expected


def _prepared(tfds: Any, name: str) -> Any:
    try:
        builder = tfds.builder(name, file_format="array_record")
        builder.download_and_prepare()
    except Exception as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise ValueError(
            f"tfds:{name} could not be opened or prepared ({reason}). Some sets need "
            f"TensorFlow once, for: tfds build {name} --file_format=array_record"
        ) from error
    return builder


def _examples(builder: Any, split: str, decoders: Any) -> Any:
    """A split's examples, by index."""
    info = builder.info
    if getattr(info.file_format, "value", "tfrecord") != "tfrecord":
        return builder.as_data_source(split, decoders=decoders)
    paths = [Path(builder.data_dir) / name for name in info.splits[split].filenames]
    return _TfRecords(
        paths, functools.partial(info.features.deserialize_example_np, decoders=decoders)
    )


class _TfRecords:
    """Random access to tfrecord files, which TFDS reads only through TensorFlow.

    A record is its length in 8 bytes, a checksum in 4, its content, and a checksum in 4.
    """

    def __init__(self, paths: list[Path], decode: Callable[[bytes], Any]) -> None:
        self._decode, self._places = decode, []
        for path in paths:
            size = path.stat().st_size
            with path.open("rb") as file:
                while (start := file.tell() + 12) < size + 12:
                    length = int.from_bytes(file.read(8), "little")
                    if start + length + 4 > size:
                        raise ValueError(f"{path} is truncated or corrupt. Prepare the set again.")
                    self._places.append((path, start, length))
                    file.seek(start + length + 4)

    def __getitem__(self, index: int) -> Any:
        path, start, length = self._places[index]
        with path.open("rb") as file:
            file.seek(start)
            return self._decode(file.read(length))


class TfdsSplit(images.ImageSplit):
    """An image classification set, in TFDS's own (shuffled) order."""

    def __init__(self, name: str, split: str, expected: Expected) -> None:
        try:
            import tensorflow_datasets as tfds
            from tensorflow_datasets.core import read_only_builder
        except ImportError as error:
            raise ValueError(
                f'tfds:{name} needs the tfds extra: pip install ".[tfds]" in the checkout.'
            ) from error
        offline = os.environ.get("SMOOTHJAX_OFFLINE")
        try:  # Even making a new builder asks a server about the set.
            builder = read_only_builder.builder_from_files(name)
        except Exception as error:  # TFDS has no common base for what a builder may raise.
            if offline:
                raise DataUnavailableError(
                    f"tfds:{name} is not prepared on disk, and SMOOTHJAX_OFFLINE is set."
                ) from error
            builder = _prepared(tfds, name)
        info = builder.info
        image_key, label_key = info.supervised_keys or ("image", "label")
        features = dict(info.features.items()) if hasattr(info.features, "items") else {}
        if not (
            isinstance(features.get(image_key), tfds.features.Image)
            and isinstance(features.get(label_key), tfds.features.ClassLabel)
        ):
            raise ValueError(f"tfds:{name} does not have one image and one class an example.")
        # Where a set has both, its test labels are usually withheld.
        names = ["train"] if split == "train" else [split, "validation"]
        choices = [name for name in names if name in info.splits]
        self._title, self._key, self._lock = f"tfds:{name}", image_key, threading.Lock()
        for choice in choices:
            self._source = _examples(builder, choice, {image_key: tfds.decode.SkipDecoding()})
            labels = np.array([example[label_key] for example in self._source], np.int32)
            if labels.min() >= 0:
                break
        else:
            raise ValueError(
                f"tfds:{name} has no labelled {split} split, only {list(info.splits)}."
            )
        self.classes = tuple(info.features[label_key].names)
        super().__init__(labels, len(self.classes), expected)

    def _open(self, index: int) -> contextlib.AbstractContextManager[Image.Image]:
        with self._lock:
            encoded = self._source[index][self._key]
        return images.opened(io.BytesIO(encoded), self._name(index))

    def _name(self, index: int) -> str:
        return f"example {index} of {self._title}"
