"""Bounds on robust error, the paper's theorems as numbers, and weight statistics."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
