"""The released import path of `import_weights`."""

from smoothjax.checkpoints.importing import import_weights

__all__ = ["import_weights"]
