"""Reads text and JSON as people save them: UTF-8 or UTF-16, with or without a byte-order mark."""

import codecs
import json
from pathlib import Path
from typing import Any

from vl_common.errors import UserError

DEFAULT_MAX_BYTES = 256 * 2**20


def _encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a mark, UTF-16 shows in the zero byte beside the first ASCII character.
    if data[1:2] == b"\0":
        return "utf-16-le"
    return "utf-16-be" if data[:1] == b"\0" else "utf-8-sig"


def read_text(path: Path, max_bytes: int = DEFAULT_MAX_BYTES) -> str:
    """The file's text, with line ends as stored. Bytes that are not UTF-8 are read as Windows-1252."""
    try:
        size = path.stat().st_size
        if size > max_bytes:
            raise UserError(f"{path} holds {size / 2**20:,.0f} MiB; the limit is {max_bytes / 2**20:,.0f} MiB")
        data = path.read_bytes()
    except FileNotFoundError:
        raise UserError(f"{path} does not exist") from None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    encoding = _encoding(data)
    for candidate in (encoding, "cp1252") if encoding == "utf-8-sig" else (encoding,):
        try:
            return data.decode(candidate)
        except UnicodeDecodeError:
            continue
    raise UserError(f"{path} is not a text file in UTF-8 or UTF-16")


def read_json(path: Path, max_bytes: int = DEFAULT_MAX_BYTES) -> Any:
    text = read_text(path, max_bytes)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON: {error.msg} (line {error.lineno}, column {error.colno})") from None
    except (RecursionError, ValueError):
        raise UserError(f"{path} is not valid JSON: it is nested too deeply or holds an endless number") from None
