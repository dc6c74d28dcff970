"""Reads an image folder's `metadata.jsonl` or `metadata.csv`."""

from __future__ import annotations

import csv
import io
import json
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from masking_bench.records import Annotations
from masking_bench.sources.columns import column_key, read_annotations
from vl_common.errors import UserError
from vl_common.textfiles import read_text

METADATA_NAMES = ("metadata.jsonl", "metadata.csv")
_FILE_COLUMNS = ("file_name", "filename", "file", "image", "path")
_MOST_TITLE_LINES = 20
_BETWEEN_OBJECTS = re.compile(r"[\s,\ufeff\x1a\x00]*")

_Rows = Iterator[tuple[int, dict[str, Any]]]


def file_key(name: str) -> str:
    """One spelling for a relative path, as Windows, macOS and Linux write it."""
    return posixpath.normpath(unicodedata.normalize("NFC", " ".join(name.split())).replace("\\", "/"))


def read_metadata(path: Path, box_format: str = "xywh") -> dict[str, Annotations]:
    """Annotations by `file_key`, relative to the file's folder. Several rows about one image add up."""
    text = re.sub(r"\r+\n?", "\n", read_text(path))
    found: dict[str, Annotations] = {}
    for line, row in _csv_rows(text, path) if path.suffix.lower() == ".csv" else _json_rows(text, path):
        place = f"{path}, line {line}"
        cells = {column_key(name): value for name, value in row.items()}
        name = next((cells[column] for column in _FILE_COLUMNS if cells.get(column)), None)
        if not isinstance(name, str):
            raise UserError(f"{place} has no file_name")
        new, old = read_annotations(row, place, box_format), found.get(file_key(name), Annotations())
        found[file_key(name)] = replace(
            new,
            references=[*old.references, *(caption for caption in new.references if caption not in old.references)],
            boxes=[*old.boxes, *(box for box in new.boxes if box not in old.boxes)],
            license=old.license or new.license,
            source_url=old.source_url or new.source_url,
        )
    return found


def _json_rows(text: str, path: Path) -> _Rows:
    """Objects one after another, however they are broken into lines, or one array of them."""
    decoder, position, line = json.JSONDecoder(strict=False), 0, 1
    while (gap := _BETWEEN_OBJECTS.match(text, position)) and gap.end() < len(text):
        line += gap.group().count("\n")
        try:
            value, position = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}, line {line} is not valid JSON: {getattr(error, 'msg', 'too large')}") from None
        for row in value if isinstance(value, list) else [value]:
            if not isinstance(row, dict):
                raise UserError(f"{path}, line {line} is not a JSON object")
            yield line, row
        line += text.count("\n", gap.end(), position)


def _csv_rows(text: str, path: Path) -> _Rows:
    lines = io.StringIO(text.rstrip("\x1a\x00")).readlines()
    skipped, delimiter, header = _find_header(lines, path)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    # Spreadsheets allow a column name twice; numbering keeps both captions.
    names = [f"{name}_{index}" if name in header[:index] else name for index, name in enumerate(header)]
    try:
        for raw in reader:
            cells, line = [cell.strip() for cell in raw], skipped + reader.line_num
            if any(cells[len(names) :]):
                raise UserError(
                    f"{path}, line {line} has more cells than the header: quote text that holds {delimiter!r}"
                )
            if any(cells) and list(map(column_key, cells)) != header:
                yield line, dict(zip(names, cells, strict=False))
    except csv.Error as error:
        raise UserError(f"{path}, line {skipped + reader.line_num} is not valid CSV: {error}") from None


def _find_header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    """The first line that names a file column, split by whichever delimiter gives the most columns."""
    for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1):
        splits = {mark: next(csv.reader([line[:10_000]], delimiter=mark, skipinitialspace=True)) for mark in ",;\t|"}
        headers = {mark: [column_key(cell.lstrip("\ufeff#")) for cell in cells] for mark, cells in splits.items()}
        if marks := [mark for mark, header in headers.items() if set(header) & set(_FILE_COLUMNS)]:
            best = max(marks, key=lambda mark: len(headers[mark]))
            return number, best, headers[best]
    raise UserError(f"{path} has no file_name column")
