"""The one scoring engine, and what is built on it: the comparison of scored models and the diagnosis of one.

Follow a row through `engine`: `rows` opens it, `models` asks about it, `reading` turns the reply into an answer,
`measures.judging` judges that, and `folders` stores it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
