"""What every package shares: errors, files, images, seeds, intervals, pages, and the way to ask a model."""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
