"""Stops a push whose text would give away a token, or where things are on this computer."""

import io
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from vl_common.errors import UserError

_TEXT_SUFFIXES = {".csv", ".html", ".json", ".jsonl", ".md", ".svg", ".tex", ".txt", ".yaml"}
# Neither the middle of a web address nor a stretch of an embedded image counts.
_START = rb"(?<![\w+/.-])"
_TOKEN = re.compile(_START + rb"hf_[A-Za-z0-9]{30,}")


def _local_prefixes(folder: Path) -> set[bytes]:
    """The user's own folders, as they appear in plain text and in JSON."""
    places = {folder.resolve().parent, folder.absolute().parent, Path.cwd(), Path("~").expanduser()}
    texts = [f"{place}{os.sep}" for place in places if place != place.parent]
    return {os.fsencode(form) for text in texts for form in (text, json.dumps(text)[1:-1])}


def check_private_details(folder: Path, files: Mapping[str, Path | bytes]) -> None:
    prefixes = _local_prefixes(folder)
    for name, file in files.items():
        if PurePosixPath(name).suffix not in _TEXT_SUFFIXES:
            continue
        try:
            with io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as lines:
                for number, line in enumerate(lines, 1):
                    if found := _detail(line, prefixes):
                        raise UserError(f"{folder / name}, line {number}, holds {found}: remove it, then push again")
        except OSError as error:
            raise UserError(f"cannot read {folder / name}: {error.strerror}") from error


def _detail(line: bytes, prefixes: set[bytes]) -> str | None:
    if b"hf_" in line and _TOKEN.search(line):
        return "what looks like a Hugging Face token"
    for prefix in prefixes:
        if prefix in line and (match := re.search(_START + re.escape(prefix) + rb"[^\s\"<,]*", line)):
            return f"the local path {match.group().decode(errors='replace')[:200]}"
    return None
