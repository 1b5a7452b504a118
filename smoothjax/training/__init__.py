"""Smooth training: the loop, objectives, penalties, recipes and posteriors."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
