"""tbio finds the few genes that matter for a cancer question, and says how well they predict."""

import lazy_loader

__version__ = "0.4.0"

# The public names of __init__.pyi load on first use, so the command line starts before PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
