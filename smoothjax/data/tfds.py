"""Data sets of tensorflow-datasets, read in ArrayRecord format without TensorFlow."""

import contextlib
import io
import os
import threading
from typing import Any

import numpy as np
from PIL import Image

from smoothjax.data import images
from smoothjax.data.download import DataUnavailableError
from smoothjax.data.splits import Expected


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
        try:
            if offline:  # Even making a builder asks a server about the set.
                builder = read_only_builder.builder_from_files(name, file_format="array_record")
            else:
                builder = tfds.builder(name, file_format="array_record")
                builder.download_and_prepare()
        except Exception as error:  # TFDS has no common base for what a builder may raise.
            if offline:
                raise DataUnavailableError(
                    f"tfds:{name} is not prepared on disk, and SMOOTHJAX_OFFLINE is set."
                ) from error
            reason = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise ValueError(
                f"tfds:{name} could not be opened or prepared ({reason}). Some sets need "
                f"TensorFlow once, for: tfds build {name} --file_format=array_record"
            ) from error
        info = builder.info
        image_key, label_key = info.supervised_keys or ("image", "label")
        features = dict(info.features.items()) if hasattr(info.features, "items") else {}
        if not (
            isinstance(features.get(image_key), tfds.features.Image)
            and isinstance(features.get(label_key), tfds.features.ClassLabel)
        ):
            raise ValueError(f"tfds:{name} does not have one image and one class an example.")
        # Where a set has both, its test labels are usually withheld.
        choices = [s for s in (split, "validation") if s in info.splits and split in (s, "test")]
        self._title, self._key, self._lock = f"tfds:{name}", image_key, threading.Lock()
        for choice in choices:
            self._source: Any = builder.as_data_source(
                choice, decoders={image_key: tfds.decode.SkipDecoding()}
            )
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
