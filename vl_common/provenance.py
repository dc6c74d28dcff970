"""Records what produced a result, so that a colleague can repeat it. Nothing private goes into the record."""

import json
import os
import platform
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib import metadata
from typing import TypedDict

from vl_common import __version__
from vl_common.console import running_command
from vl_common.privacy import HIDDEN, public_endpoint, public_request_fields, scrubbed, without_private_details

LIBRARIES = ("numpy", "pillow", "datasets", "torch", "transformers")
"""The libraries whose versions every result records, since they can change any result."""


class Provenance(TypedDict):
    """What produced a result."""

    command: str | None
    """The command line, or None for a call from Python."""
    versions: dict[str, str]


def versions(*libraries: str) -> dict[str, str]:
    """Return the versions of this project, of Python, and of those of the named libraries that are installed."""
    found = {"clevr-implicit": __version__, "python": platform.python_version()}
    for name in libraries:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _public_words(words: Sequence[str]) -> Iterator[str]:
    """Yield the words of a command without their secrets and their local paths."""
    for before, word in zip(["", *words], words, strict=False):
        flag, _, value = word.partition("=")
        if before in _PUBLIC_VALUES:
            yield _PUBLIC_VALUES[before](word)
        elif flag in _PUBLIC_VALUES and value:
            yield f"{flag}={_PUBLIC_VALUES[flag](value)}"
        else:
            yield scrubbed(without_private_details(word))


def _public_json(text: str) -> str:
    try:
        given = json.loads(text)
    except ValueError:
        return HIDDEN
    public = public_request_fields(given)
    return text if public == given else json.dumps(public, ensure_ascii=False)


_PUBLIC_VALUES: dict[str, Callable[[str], str]] = {
    "--extra-body": _public_json,
    "--endpoint": lambda address: public_endpoint(address.removesuffix("/chat/completions")),
    "--api-key-env": lambda name: name if name in os.environ else HIDDEN,  # the key itself may have been pasted
}
"""The flags whose values can hold a secret, each with the function that gives what may be recorded."""


def provenance(*libraries: str) -> Provenance:
    """Record the running command, and the versions of `LIBRARIES` and of any others that are named."""
    command = running_command()
    typed = shlex.join(_public_words(command.words)) if command else None
    return {"command": typed, "versions": versions(*LIBRARIES, *libraries)}
