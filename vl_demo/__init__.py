"""A page for trying both papers in a browser. It needs the `demo` extra."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
