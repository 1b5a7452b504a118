"""Train classifiers and certify their L2 robustness under noise on weights and inputs.

The public names are listed in `__init__.pyi`. Each is imported on first use, so `import smoothjax`
alone loads no JAX.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
