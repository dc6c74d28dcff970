"""Reads text, JSON and XML as people save them: UTF-8, UTF-16 or UTF-32 with its byte-order mark, or Windows-1252."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from bs4 import UnicodeDammit

from vl_common.console import warn
from vl_common.errors import UserError

DEFAULT_MAX_BYTES = 256 * 2**20
_ENCODINGS = ("utf-8", "utf-16le", "utf-16be", "utf-32le", "utf-32be", "windows-1252")
_FOLLOWER = "[\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"  # noqa: RUF001
_GARBLED = re.compile(
    # UTF-8 read as Windows-1252
    rf"[ÂÃÄÅÎÏÐÑØÙ]{_FOLLOWER}|[à-èê-ï]{_FOLLOWER}{{2}}|ðŸ"
    # another script read as Windows-1252: whole words without one plain letter
    r"|(?<![^\W\d])[À-ÖØ-öø-ÿ]{3,}(?![^\W\d])"
    # and Chinese or Japanese, which give strings of signs
    rf"|(?:[À-ÿ]|{_FOLLOWER}){{5}}|(?:[\u201aƒ].){{3}}|\ufffd"
)


def read_text(path: Path, max_bytes: int = DEFAULT_MAX_BYTES) -> str:
    """Return the file's text, with its line ends as stored."""
    try:
        size = path.stat().st_size
        if size > max_bytes:
            raise UserError(f"{path} holds {size / 2**20:,.0f} MiB; the limit is {max_bytes / 2**20:,.0f} MiB")
        data = path.read_bytes()
    except FileNotFoundError:
        raise UserError(f"{path} does not exist") from None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    if not data:
        return ""
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding
    if encoding not in _ENCODINGS or decoded.contains_replacement_characters or "\0" in text[:4]:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252: save it as UTF-8")
    if encoding == "windows-1252":
        warn(f"{path} is not Unicode, and was read as Windows-1252. If its letters come out wrong, save it as UTF-8.")
    return text


def read_json(
    path: Path, max_bytes: int = DEFAULT_MAX_BYTES, object_hook: Callable[[dict[str, Any]], Any] | None = None
) -> Any:
    """Return the value that a JSON file holds. `object_hook` is called on each object, as in `json.loads`."""
    text = read_text(path, max_bytes)
    try:
        return json.loads(text, object_hook=object_hook)
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON: {error.msg} (line {error.lineno}, column {error.colno})") from None
    except (RecursionError, ValueError):
        raise UserError(f"{path} is not valid JSON: it is nested too deeply or holds an endless number") from None


def read_xml(path: Path, max_bytes: int) -> ElementTree.Element:
    """Return the root element. Entities are refused, since they can name other files or grow without end."""
    text = read_text(path, max_bytes)
    if "<!ENTITY" in text:
        raise UserError(f"{path} declares XML entities, which are not read")
    try:
        return ElementTree.fromstring(text.strip("\ufeff\x1a\0 \t\r\n"))
    except (ElementTree.ParseError, ValueError) as error:
        raise UserError(f"{path} is not valid XML: {error}") from None


def warn_if_garbled(texts: Iterable[str], origin: object) -> None:
    """Warn where some of `texts` were once decoded wrongly, as `cafÃ©` was."""
    if found := [text for text in texts if not text.isascii() and _GARBLED.search(text)]:
        warn(
            f"{origin} seems to mix text encodings: {len(found):,} caption(s) are garbled, such as {found[0][:80]!r}. "
            "Correct them, and save the file as UTF-8."
        )
