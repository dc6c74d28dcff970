"""Stops a push that would give away a secret, a path on someone's computer, or where a photograph was taken.

Commands store none of these. But a folder may have been edited, or written by an earlier release or on another machine.
"""

import html
import io
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from vl_common.errors import UserError
from vl_common.images import IMAGE_SUFFIXES, holds_text_or_exif
from vl_common.privacy import HIDDEN, PATH_ROOT, TOKEN, WORD_START, public_endpoint, public_request_fields

_TEXT_SUFFIXES = {".csv", ".html", ".jinja", ".json", ".jsonl", ".md", ".py", ".svg", ".tex", ".txt", ".yaml"}
_VOCABULARIES = {"tokenizer.json", "vocab.json", "vocab.txt", "merges.txt"}
_BYTES_AT_A_TIME, _ROWS_AT_A_TIME, _LONGEST_QUOTE = 1 << 22, 64, 200
_WORDING = {"reply", "caption", "references", "expression", "text", "prompt", "question", "thinking", "counts"}
"""Fields in which a model or a dataset speaks, and may well say "/etc/hosts". `counts` is an encoded mask."""

_DATA_SUFFIXES = {*IMAGE_SUFFIXES, ".csv", ".tsv", ".jsonl", ".parquet", ".safetensors", ".gguf", ".ckpt", ".pt"}
_DATA_FILE = "|".join(map(re.escape, sorted(_DATA_SUFFIXES)))
_IN_A_PATH = r"[^\s\"'<>,]"
_PATH_IN_ANY_TEXT = re.compile(
    rf"{WORD_START}(?:(?:/home/|/Users/|[A-Za-z]:[/\\]+Users[/\\]+)\w{_IN_A_PATH}*"
    rf"|{PATH_ROOT}(?:{_IN_A_PATH}| (?=[\w-]+[/\\])){{0,300}}?(?i:{_DATA_FILE})\b)"
)
_JSON_TEXT = re.compile(
    r'(?:"(?P<field>\w+)": ?(?:\[\s*)?)?(?P<text>"(?:[/~\\]|[A-Za-z]:[/\\]|file:)(?:[^"\\\n]|\\.)*")'
)
_PATH_AS_A_VALUE = re.compile(PATH_ROOT)
_SECRET_IN_AN_ADDRESS = re.compile(
    r"://[^\s/:@\"]+:[^\s/@\"]+@|[?&;](?:api[_-]?key|key|(?:access_)?token|sig)=\w{4}", re.I
)
_REQUEST_FIELDS = re.compile(r"extra[_-]body\W{1,12}?(?=\{)")
_ENDPOINT = re.compile(r"endpoint\W{1,12}?(https?://[^\s\"'<|]+)")
_ESCAPED = re.compile(r"\\([^\w\s]|_)")
_EMBEDDED_PICTURE = re.compile(r";base64,[\w+/=]+")


class _Finding(NamedTuple):
    what: str
    position: int
    """Where it starts in the text."""


def check_private_details(folder: Path, files: Mapping[str, Path | bytes]) -> None:
    """Raise a `UserError` that names the first private detail in the files that are about to be pushed."""
    own_folders = _own_folders(folder)
    for name, file in files.items():
        path = PurePosixPath(name)
        try:
            if isinstance(file, Path) and path.suffix == ".parquet":
                _check_table(file, own_folders)
            elif path.suffix in _TEXT_SUFFIXES and path.name not in _VOCABULARIES:
                _check_text(folder / name, file, own_folders)
        except OSError as error:
            raise UserError(f"cannot read {folder / name}: {error.strerror}") from error


def _own_folders(folder: Path) -> re.Pattern[str]:
    """Make the pattern of a path in one of the user's own folders, as it appears in plain text and in JSON."""
    places = {folder.resolve().parent, folder.absolute().parent, Path.cwd(), Path("~").expanduser()}
    texts = [f"{place}{os.sep}" for place in places if place != place.parent]
    forms = sorted({re.escape(form) for text in texts for form in (text, json.dumps(text)[1:-1])})
    return re.compile(rf"{WORD_START}(?:{'|'.join(forms) or '(?!)'}){_IN_A_PATH}*")


def _check_text(path: Path, file: Path | bytes, own_folders: re.Pattern[str]) -> None:
    lines_before = 0
    with io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as opened:
        while lines := opened.readlines(_BYTES_AT_A_TIME):
            text = _EMBEDDED_PICTURE.sub("", b"".join(lines).decode(errors="replace"))
            if path.suffix in (".md", ".html", ".svg"):
                text = html.unescape(_ESCAPED.sub(r"\1", text))
            for found in _findings(text, own_folders, is_json=path.suffix in (".json", ".jsonl")):
                line = lines_before + text.count("\n", 0, found.position) + 1
                raise UserError(f"{path}, line {line}, holds {found.what}: remove it, or make the folder again")
            lines_before += len(lines)


def _check_table(path: Path, own_folders: re.Pattern[str]) -> None:
    with path.open("rb") as opened, pq.ParquetFile(opened, pre_buffer=False) as file:
        for batch in file.iter_batches(_ROWS_AT_A_TIME):
            for column in batch.schema.names:
                for field, values in _leaves(column, batch[column]):
                    if what := _detail_among(field, values, own_folders):
                        raise UserError(f"{path}, in the column {column}, holds {what}: build the dataset again")


def _leaves(field: str, values: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """Yield the plain arrays inside a column of lists and records, each with its field's name."""
    if pa.types.is_struct(values.type):
        for inner, each in zip(values.type, values.flatten(), strict=True):
            yield from _leaves(inner.name, each)
    elif hasattr(values, "flatten"):
        yield from _leaves(field, values.flatten())
    else:
        yield field, values


def _detail_among(field: str, values: pa.Array, own_folders: re.Pattern[str]) -> str | None:
    if pa.types.is_binary(values.type) or pa.types.is_large_binary(values.type):
        if any(map(holds_text_or_exif, values.drop_null().to_pylist())):
            return "a picture with EXIF data or text, which can be private"
    elif pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        suspects = pc.unique(values.filter(pc.match_substring_regex(values, r"[/\\]|\S{20}")))  # a path or a token
        lines = (json.dumps({field: text}, ensure_ascii=False) for text in suspects.to_pylist())
        for found in _findings("\n".join(lines), own_folders, is_json=True):
            return found.what
    return None


def _findings(text: str, own_folders: re.Pattern[str], is_json: bool) -> Iterator[_Finding]:
    """Find a text's private details. A secret is never repeated, since the message may end up in a log."""
    if match := TOKEN.search(text):
        yield _Finding("what looks like a key or a token", match.start())
    if match := _SECRET_IN_AN_ADDRESS.search(text):
        yield _Finding("an address with a password or a key", match.start())
    for match in _ENDPOINT.finditer(text):
        if (address := match[1].rstrip("\\").removesuffix("/chat/completions")) != public_endpoint(address):
            yield _Finding(
                f"an endpoint that may have a key in it, shown here as {public_endpoint(address)}", match.start()
            )
    for match in _REQUEST_FIELDS.finditer(text):
        if (fields := _json_at(text, match.end())) != public_request_fields(fields):
            shown = json.dumps(public_request_fields(fields))[:_LONGEST_QUOTE]
            yield _Finding(f"request fields that may be secret, shown here as {HIDDEN} in {shown}", match.start())
    for match in filter(None, (own_folders.search(text), _PATH_IN_ANY_TEXT.search(text))):
        yield _Finding(f"the local path {match[0][:_LONGEST_QUOTE]}", match.start())
    for match in _JSON_TEXT.finditer(text) if is_json else ():
        value = _json_at(match["text"], 0)
        if match["field"] not in _WORDING and isinstance(value, str) and _PATH_AS_A_VALUE.match(value):
            yield _Finding(f"the local path {value[:_LONGEST_QUOTE]}", match.start())


def _json_at(text: str, start: int) -> object:
    """Read the JSON value that starts at a position, even inside a JSON string. Return None if there is none."""
    rest = text[start : start + _BYTES_AT_A_TIME // 64]
    for form in (rest, _ESCAPED.sub(r"\1", rest)):
        with suppress(ValueError):
            return json.JSONDecoder().raw_decode(form)[0]
    return None
