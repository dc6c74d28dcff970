"""Stops a push that would give away a token, a path on this computer, or where a photograph was taken."""

import io
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import pyarrow.parquet as pq

from vl_common.errors import UserError
from vl_common.images import holds_text_or_exif

_TEXT_SUFFIXES = {".csv", ".html", ".json", ".jsonl", ".md", ".svg", ".tex", ".txt", ".yaml"}
# Neither the middle of a web address nor a stretch of an embedded image counts.
_START = rb"(?<![\w+/.-])"
_TOKEN = re.compile(_START + rb"hf_[A-Za-z0-9]{30,}")
_MODEL_NAMED_BY_PATH = re.compile(rb'"model": "((?:/|~|\.\./|[A-Za-z]:\\)[^"]*)')


def _local_prefixes(folder: Path) -> set[bytes]:
    """The user's own folders, as they appear in plain text and in JSON."""
    places = {folder.resolve().parent, folder.absolute().parent, Path.cwd(), Path("~").expanduser()}
    texts = [f"{place}{os.sep}" for place in places if place != place.parent]
    return {os.fsencode(form) for text in texts for form in (text, json.dumps(text)[1:-1])}


def check_private_details(folder: Path, files: Mapping[str, Path | bytes]) -> None:
    prefixes = _local_prefixes(folder)
    for name, file in files.items():
        if isinstance(file, Path) and file.suffix == ".parquet" and _has_picture_metadata(file):
            raise UserError(
                f"a picture in {file} holds EXIF data or text, which can be private: build the dataset again"
            )
        if PurePosixPath(name).suffix not in _TEXT_SUFFIXES:
            continue
        try:
            with io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as lines:
                for number, line in enumerate(lines, 1):
                    if found := _detail(line, prefixes):
                        raise UserError(f"{folder / name}, line {number}, holds {found}: remove it, then push again")
        except OSError as error:
            raise UserError(f"cannot read {folder / name}: {error.strerror}") from error


def _has_picture_metadata(path: Path) -> bool:
    """Look in each stored picture. A build strips metadata, but an earlier release may have made the dataset."""
    with path.open("rb") as opened, pq.ParquetFile(opened, pre_buffer=False) as file:
        batches = file.iter_batches(16, columns=["image"]) if "image" in file.schema_arrow.names else ()
        images = (image for batch in batches for image in batch["image"].to_pylist() if isinstance(image, dict))
        return any(holds_text_or_exif(image["bytes"] or b"") for image in images)


def _detail(line: bytes, prefixes: set[bytes]) -> str | None:
    if b"hf_" in line and _TOKEN.search(line):
        return "what looks like a Hugging Face token"
    if named := _MODEL_NAMED_BY_PATH.search(line):
        return f"the local path {named[1].decode(errors='replace')[:200]}"
    for prefix in prefixes:
        if prefix in line and (match := re.search(_START + re.escape(prefix) + rb"[^\s\"<,]*", line)):
            return f"the local path {match.group().decode(errors='replace')[:200]}"
    return None
