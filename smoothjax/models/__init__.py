"""Plain linen modules, which know nothing of the hardware, and PyTorch weights for them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
