"""Tables about a folder's images: `metadata.jsonl`, Roboflow's `_annotations.csv`, Karpathy's splits and their like."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from vl_common.errors import UserError
from vl_common.files.cells import box_columns, is_empty, unquoted
from vl_common.files.rows import column_key, read_rows
from vl_common.files.textfiles import read_json
from vl_common.images import IMAGE_SUFFIXES
from vl_common.labels.formats.columns import TableOptions, TableRow, read_columns
from vl_common.labels.records import LabelFile
from vl_common.labels.walk import first_lines, start_of

_METADATA_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.tsv", "metadata.parquet", "_annotations.csv")
_TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet")
_FILE_COLUMNS = (
    *("file_name", "filename", "file", "image", "path", "file_path", "filepath", "image_file_name", "image_filename"),
    *("image_name", "image_path", "image_file", "img", "img_name", "img_path"),
)
_ID_COLUMNS = ("image_id", "img_id", "id")
_MODELS_OUTPUT = re.compile(r"pred|detections|submission|generat|result|output|backup|copy|old\b", re.IGNORECASE)


def is_metadata(path: Path) -> bool:
    return path.name.lower() in _METADATA_NAMES


def is_karpathy(path: Path) -> bool:
    start = start_of(path) if path.suffix.lower() == ".json" else ""
    return start.startswith("{") and bool(re.search(r'"images"\s*:\s*\[', start)) and '"sentences"' in start


def may_be_table(path: Path) -> bool:
    """Say whether a file may be a table of labels, by its name or by a header with an image and a box.

    A file that is named like a model's output is not one, because it must not pass for the truth.
    """
    if path.suffix.lower() not in _TABLE_SUFFIXES:
        return False
    cells = re.split(r"[,;\t|]", "".join(first_lines(path, 1))[:10_000])
    header = [column_key(cell.strip(' "')) for cell in cells]
    if path.stem.lower() == "results" and "comment_number" in header:  # Flickr30k's
        return True
    has_boxes = bool({*_FILE_COLUMNS, *_ID_COLUMNS}.intersection(header) and ("bbox" in header or box_columns(header)))
    is_named = re.search(r"meta.?data|caption|annotation", path.stem, re.IGNORECASE)
    return bool(has_boxes or is_named) and not _MODELS_OUTPUT.search(path.stem)


def read_table(path: Path, options: TableOptions) -> LabelFile:
    rows, name_columns = [], set()
    for place, cells in _rows(path, options):
        if not all(map(is_empty, cells.values())):
            name_columns.add(column := _name_column(cells, options.image_column, place))
            rows.append(TableRow(_image_name(cells, column), place, cells))
    table = read_columns(rows, path, options, other_uses={*name_columns, *_FILE_COLUMNS})
    if name_columns.intersection(_spellings(options.image_column)):
        table.options_used.add("image_column")
    return table


def _rows(path: Path, options: TableOptions) -> Iterator[tuple[str, Mapping[str, object]]]:
    """Yield each row's place, for messages, and its cells by `column_key`."""
    stored = None
    if is_karpathy(path):
        stored = {"images": read_json(path, object_hook=_without_tokens).get("images")}
    elif path.suffix.lower() == ".json":
        with suppress(UserError):  # JSON Lines, or damage that `read_rows` will name
            stored = read_json(path)
    if isinstance(stored, dict) and (records := list(_unpacked(stored))):
        for number, record in enumerate(records, 1):
            yield f"{path}, row {number}", {column_key(name): cell for name, cell in record.items()}
        return
    unit = "row" if path.suffix.lower() == ".parquet" else "line"
    for number, cells in read_rows(path, [*_FILE_COLUMNS, *_spellings(options.image_column), *_ID_COLUMNS]):
        yield f"{path}, {unit} {number}", cells


def _without_tokens(record: dict[str, object]) -> object:
    """Keep only a sentence's text, since its tokens are most of Karpathy's files."""
    return record["raw"] if "raw" in record and "tokens" in record else record


def _unpacked(stored: dict[str, Any]) -> Iterator[Mapping[str, object]]:
    """Yield the rows in `{"a.jpg": captions or a row}`, pandas' `{"file_name": {"0": …}}` or `{"data": [rows]}`."""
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


def _spellings(image_column: str | None) -> list[str]:
    """Return the names that a column of images may have: `datasets` makes `mask` from `mask_file_name`."""
    return [column_key(image_column), f"{column_key(image_column)}_file_name"] if image_column else []


def _name_column(cells: Mapping[str, object], asked: str | None, place: str) -> str:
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
    """Return an image's path, which `datasets` writes as `{"bytes": …, "path": …}`."""
    value = unquoted(cell)
    return value.get("path") if isinstance(value, dict) else cell


def _image_name(cells: Mapping[str, object], column: str) -> str:
    name, folder = str(_path_in(cells[column])), cells.get("filepath")
    if column == "filename" and isinstance(folder, str) and not is_empty(folder):  # Karpathy's two columns
        return folder if _is_image_name(folder) else f"{folder}/{name}"
    return name
