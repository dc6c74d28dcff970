"""Records what produced a result, so that a colleague can repeat it. Nothing private goes into the record."""

import os
import platform
import re
import shlex
from contextlib import suppress
from importlib import metadata
from pathlib import Path, PureWindowsPath
from typing import TypedDict

from vl_common import __version__
from vl_common.console import running_command

LIBRARIES = ("numpy", "pillow", "datasets", "torch", "transformers")
"""These can change any result."""

_ADDRESS = re.compile(r"(?P<scheme>\w+://)(?:[^/\s]*@)?(?P<place>[^?#\s]*)\S*")
_PATH_FROM_OUTSIDE = re.compile(r"(?:^|(?<=[=,]))(?:/|~[/\\]|\.\.[/\\]|[A-Za-z]:[/\\]|\\\\)[^,]*")


class Provenance(TypedDict):
    command: str | None
    """The command line, or None for a call from Python."""
    versions: dict[str, str]


def versions(*libraries: str) -> dict[str, str]:
    """The versions of this project, of Python, and of those of the named libraries that are installed."""
    found = {"clevr-implicit": __version__, "python": platform.python_version()}
    for name in libraries:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def without_private_details(word: str) -> str:
    """A command's word, with no password or query in an address, and no path that leads outside the working folder.

    >>> without_private_details("/data/models/captioner.py:caption")
    'captioner.py:caption'
    """
    word = _ADDRESS.sub(r"\g<scheme>\g<place>", word)
    here = re.escape(f"{Path.cwd()}{os.sep}")
    word = re.sub(rf"(?:^|(?<=[=,])){here}", "", word)
    return _PATH_FROM_OUTSIDE.sub(lambda path: PureWindowsPath(path[0]).name or ".", word)


def provenance(*libraries: str) -> Provenance:
    """The running command, and the versions of `LIBRARIES` and of any others that are named."""
    command = running_command()
    typed = shlex.join(map(without_private_details, command.words)) if command else None
    return {"command": typed, "versions": versions(*LIBRARIES, *libraries)}
