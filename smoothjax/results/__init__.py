"""Logs, metrics and tables. Plots are in `smoothjax.results.plots`, which loads Matplotlib."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
