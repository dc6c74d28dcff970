"""Reads text and JSON as people save them: UTF-8, UTF-16 or UTF-32 with its byte-order mark, or Windows-1252."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from vl_common.console import warn
from vl_common.errors import UserError

DEFAULT_MAX_BYTES = 256 * 2**20
# Given every code page to choose from, the library garbles short Western texts. Without "ascii" it does not
# stop at plausible UTF-8, and may prefer Windows-1252. UTF-16 needs its byte-order mark, or `a_b` becomes Chinese.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]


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
    if (text := from_bytes(data, cp_isolation=_ENCODINGS).best()) is None:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252: save it as UTF-8")
    if text.encoding == "cp1252":
        warn(f"{path} is not Unicode, and was read as Windows-1252. If its letters come out wrong, save it as UTF-8.")
    return str(text)


def read_json(
    path: Path, max_bytes: int = DEFAULT_MAX_BYTES, object_hook: Callable[[dict[str, Any]], Any] | None = None
) -> Any:
    text = read_text(path, max_bytes)
    try:
        return json.loads(text, object_hook=object_hook)
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON: {error.msg} (line {error.lineno}, column {error.colno})") from None
    except (RecursionError, ValueError):
        raise UserError(f"{path} is not valid JSON: it is nested too deeply or holds an endless number") from None
