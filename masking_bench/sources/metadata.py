"""Reads a table about a folder's images, such as `metadata.jsonl`, `metadata.parquet` or `captions.txt`."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from masking_bench.records import Annotations
from masking_bench.sources.columns import read_row
from masking_bench.sources.formats.boxes import PointCheck
from masking_bench.sources.formats.cells import is_empty
from masking_bench.sources.formats.entries import AnnotationFormat, Contents, Entry, combined, first_lines
from masking_bench.sources.gathering.checks import frame_of
from masking_bench.sources.listing import Selection
from vl_common.errors import UserError
from vl_common.files.cells import unquoted
from vl_common.files.image_names import file_key
from vl_common.files.rows import column_key, read_rows
from vl_common.files.textfiles import read_json
from vl_common.images import IMAGE_SUFFIXES

METADATA_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.tsv", "metadata.parquet")
_TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet")
_FILE_COLUMNS = (
    *("file_name", "filename", "file", "image", "path", "file_path", "filepath", "image_file_name", "image_filename"),
    *("image_name", "image_path", "image_file", "img", "img_name", "img_path"),
)
_ID_COLUMNS = ("image_id", "img_id", "id")

_Rows = Iterable[tuple[str, Mapping[str, Any]]]


def read_metadata(path: Path, box_format: str = "xywh") -> dict[str, Annotations]:
    """Annotations by `file_key`, relative to the file's folder. Several rows about one image add up."""
    parts = defaultdict(list)
    for entry in _read(path, Selection(box_format=box_format)).entries:
        parts[file_key(entry.name)].append(entry.annotations)
    return {name: combined(found) for name, found in parts.items()}


def table_contents(rows: _Rows, selection: Selection) -> Contents:
    """`rows` pairs each row's place, for messages, with its cells by `column_key`."""
    contents, box_format = Contents([]), selection.box_format or "xywh"
    unread: dict[str, None] = {}
    labelled, points = [], PointCheck()
    for place, cells in rows:
        if all(map(is_empty, cells.values())):
            continue
        column = _name_column(cells, selection.image_column, place)
        row = read_row(cells, place, box_format, selection.caption_column, [column, *_FILE_COLUMNS])
        points.see(row.objects.boxes, place)
        unread.update(dict.fromkeys(row.unread_columns))
        if row.objects.columns and all(row.objects.names):
            labelled.append(len(contents.entries))
        split = "" if is_empty(cells.get("split")) else str(cells["split"]).strip()
        contents.entries.append(Entry(_image_name(cells, column), row.annotations, split, frame_of(box_format)))
        applied = {
            "image_column": column in _spellings(selection.image_column),
            "caption_column": column_key(selection.caption_column or " ") in cells.keys() - {""},
            "box_format": any(frame_of(box_format) or not isinstance(box, dict) for box in row.objects.boxes),
        }
        contents.options_used.update(option for option, used in applied.items() if used)
    points.finish()
    names = tuple(sorted({name for entry in contents.entries for name in entry.annotations.categories} - {""}))
    for index in labelled if names else ():
        entry = contents.entries[index]
        contents.entries[index] = replace(entry, annotations=replace(entry.annotations, source_categories=names))
    contents.unread_columns = list(unread)
    return contents


def _spellings(image_column: str | None) -> list[str]:
    """`datasets` makes the column `mask` from the metadata's `mask_file_name`."""
    return [column_key(image_column), f"{column_key(image_column)}_file_name"] if image_column else []


def _name_column(cells: Mapping[str, Any], asked: str | None, place: str) -> str:
    present = [column for column in _spellings(asked) if column in cells]
    present = present or [column for column in _FILE_COLUMNS if column in cells]
    present = present or [column for column, cell in cells.items() if _is_image_name(cell)][:1]
    for column in present or [column for column in _ID_COLUMNS if column in cells]:
        if not is_empty(cell := _path_in(cells[column])) and isinstance(cell, str | int | float):
            return column
    raise UserError(f"{place} has no {present[0] if present else 'file_name'}")


def _is_image_name(cell: Any) -> bool:
    return isinstance(cell, str) and "://" not in cell and posixpath.splitext(cell)[1].lower() in IMAGE_SUFFIXES


def _path_in(cell: Any) -> Any:
    """`datasets` writes an image as `{"bytes": …, "path": …}`."""
    value = unquoted(cell)
    return value.get("path") if isinstance(value, dict) else cell


def _image_name(cells: Mapping[str, Any], column: str) -> str:
    name, folder = str(_path_in(cells[column])), cells.get("filepath")
    if column == "filename" and isinstance(folder, str) and not is_empty(folder):  # Karpathy's two columns
        return folder if _is_image_name(folder) else f"{folder}/{name}"
    return name


def _read(path: Path, selection: Selection) -> Contents:
    if path.suffix.lower() == ".json" and (rows := _rows_inside_one_object(path)) is not None:
        return table_contents(rows, selection)
    unit = "row" if path.suffix.lower() == ".parquet" else "line"
    numbered = read_rows(path, [*_FILE_COLUMNS, *_spellings(selection.image_column), *_ID_COLUMNS])
    return table_contents(((f"{path}, {unit} {number}", cells) for number, cells in numbered), selection)


def _rows_inside_one_object(path: Path) -> _Rows | None:
    with suppress(UserError):  # JSON Lines, or damage that `read_rows` will name
        if isinstance(stored := read_json(path), dict) and (rows := list(_unpacked(stored))):
            keyed = ({column_key(name): cell for name, cell in row.items()} for row in rows)
            return ((f"{path}, row {number}", cells) for number, cells in enumerate(keyed, 1))
    return None


def _unpacked(stored: dict[str, Any]) -> Iterator[Mapping[str, Any]]:
    """`{"a.jpg": captions or a row}`, pandas' `{"file_name": {"0": …}, …}`, or `{"data": [rows]}`."""
    names = next((cell for name, cell in stored.items() if column_key(name) in (*_FILE_COLUMNS, *_ID_COLUMNS)), None)
    tables = [cell for cell in stored.values() if isinstance(cell, list) and cell]
    tables = [table for table in tables if all(isinstance(row, dict) for row in table)]
    if any(map(_is_image_name, stored)):
        for name, cell in stored.items():
            yield {**(cell if isinstance(cell, dict) else {"caption": cell}), "file_name": name}
    elif isinstance(names, list | dict) and all(
        type(c) is type(names) and len(c) == len(names) for c in stored.values()
    ):
        for index in names if isinstance(names, dict) else range(len(names)):
            yield {name: cell.get(index) if isinstance(cell, dict) else cell[index] for name, cell in stored.items()}
    elif names is None and len(tables) == 1:
        yield from tables[0]


def _is_named_as_annotations(path: Path) -> bool:
    """A file of a model's own captions must not pass for references."""
    words = re.search(r"meta.?data|caption|annotation", path.stem, re.IGNORECASE)
    not_truth = re.search(r"pred|generat|result|output|backup|copy|old\b", path.stem, re.IGNORECASE)
    if path.suffix.lower() not in _TABLE_SUFFIXES:
        return False
    is_flickr = path.stem.lower() == "results" and "comment_number" in column_key(" ".join(first_lines(path)))
    return is_flickr or (bool(words) and not not_truth)


METADATA = AnnotationFormat("a table", lambda path: path.name.lower() in METADATA_NAMES, _read)
NAMED_TABLE = AnnotationFormat("a table", _is_named_as_annotations, _read, guessed=True)
