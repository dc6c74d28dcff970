"""TIE: T5 adds masks to an implicit expression, ViLT fills them from the image, and a grounder finds the box."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
