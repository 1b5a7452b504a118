"""Data sources and batching. Everything here yields NumPy arrays."""

from smoothjax.data.download import DataUnavailableError
from smoothjax.data.sources import load_dataset
from smoothjax.data.splits import ArraySplit, Expected, Split

__all__ = ["ArraySplit", "DataUnavailableError", "Expected", "Split", "load_dataset"]
