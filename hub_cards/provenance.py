"""Records what produced a result."""

import platform
from importlib import metadata

from vl_common import __version__


def versions(*libraries: str) -> dict[str, str]:
    """The versions of this project, Python and the named libraries."""
    found = {name: metadata.version(name) for name in libraries}
    return {"clevr-implicit": __version__, "python": platform.python_version(), **found}
