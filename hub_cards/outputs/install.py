"""Writes the command that installs this package, from the address that this copy was installed from."""

import json
import re
import shlex
import subprocess
from functools import cache
from importlib import metadata
from urllib.parse import urlsplit
from urllib.request import url2pathname

PACKAGE = "clevr-implicit"
_SCP_ADDRESS = re.compile(r"^[\w.-]+@([\w.-]+):(?!//)/?")


def _public(address: str) -> str | None:
    """Return an address without its credentials and its query, or None for a path on this computer."""
    parts = urlsplit(_SCP_ADDRESS.sub(r"ssh://git@\1/", address))
    if parts.scheme not in ("https", "http", "ssh", "git") or not parts.hostname:
        return None
    user = "git@" if parts.scheme == "ssh" else ""
    return f"{parts.scheme}://{user}{parts.netloc.rpartition('@')[2]}{parts.path}"


def _origin_of(folder: str) -> str:
    """Return the address that a checkout was cloned from. It is empty for any other folder."""
    asked = ["git", "config", "--file", f"{folder}/.git/config", "--get", "remote.origin.url"]
    try:
        return subprocess.run(asked, capture_output=True, text=True, check=False).stdout.strip()
    except OSError:
        return ""


def requirement_from(direct_url: str | None, version: str) -> str | None:
    """Name the package for pip, given the direct_url.json that pip wrote, which an install from an index lacks.

    >>> requirement_from('{"url": "https://example.org/ours.git", "vcs_info": {"vcs": "git", "commit_id": "1f"}}', "1")
    'clevr-implicit @ git+https://example.org/ours.git@1f'
    """
    if direct_url is None:
        return f"{PACKAGE}>={version}"
    source = json.loads(direct_url)
    if "dir_info" in source:
        origin = _public(_origin_of(url2pathname(urlsplit(source["url"]).path)))
        return origin and f"{PACKAGE} @ git+{origin}"
    address = _public(source["url"])
    if address and (checkout := source.get("vcs_info")):
        address = f"{checkout['vcs']}+{address}@{checkout['commit_id']}"
    return address and f"{PACKAGE} @ {address}"


@cache
def install_command() -> str | None:
    """Return the pip command that gives a reader this package, or None if it came from no address that they can use."""
    # A checkout can hold its own egg-info, which no installer wrote and which says nothing of an address.
    for installed in metadata.distributions(name=PACKAGE):
        if installed.read_text("INSTALLER") is not None:
            requirement = requirement_from(installed.read_text("direct_url.json"), installed.version)
            return requirement and f"pip install {shlex.quote(requirement)}"
    return None
