"""Finds captions, credit and boxes in one row of a table, whatever the table calls them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from masking_bench.records import Annotations, storable
from masking_bench.sources.formats.boxes import RowObjects, find_objects, read_box
from masking_bench.sources.formats.cells import is_empty, parsed
from vl_common.files.rows import column_key

BOX_FORMATS = ("xywh", "xyxy", "xywh-1", "xyxy-1", "cxcywh-1")
"""With `-1`, fractions of the image's width and height."""

_CAPTION_COLUMN = re.compile(r"(captions?|texts?|references?|reference_captions?|sentences?(_raw)?|raw)(_?\d+)?")
_CREDIT_COLUMNS = ("license", "licence", "source_url", "url")
_LIKELY_COLUMN = re.compile(
    r"caption|prompt|descri|comment|sentence|text|^alt|answer|label|categor|class|object|annotat|box|polygon|segment"
    r"|^[xy]_?(\d|min|max|cent)"
)
_BOOKKEEPING_COLUMN = re.compile(r"(^|_)(number|index|idx|count|length|tokens|url|path|date|time)$|(^|_)(id|ids)$")
_WORDS = re.compile(r"\b[^\W\d]+,? [^\W\d]+,? [^\W\d]")


class ReadRow(NamedTuple):
    annotations: Annotations
    objects: RowObjects
    unread_columns: list[str]
    """Those that look like annotations."""


def read_row(
    row: Mapping[str, Any],
    place: str,
    box_format: str | None,
    caption_column: str | None = None,
    other_uses: Collection[str] = (),
) -> ReadRow:
    """`caption_column`, if the row has it, replaces the usual ones. `other_uses` are columns that the caller reads."""
    cells = {column_key(name): value for name, value in row.items()}
    caption_columns = [name for name in cells if _CAPTION_COLUMN.fullmatch(name)]
    if caption_column and column_key(caption_column) in cells:
        caption_columns = [column_key(caption_column)]
    elif "comment" in cells and "comment_number" in cells:  # Flickr30k
        caption_columns.append("comment")
    objects = find_objects(cells, place)
    annotations = Annotations(
        references=texts(item for name in caption_columns for item in _items(cells[name], place)),
        license=", ".join(texts(_items(cells.get("license") or cells.get("licence"), place))),
        source_url=", ".join(texts(_items(cells.get("source_url") or cells.get("url"), place))),
        boxes=[read_box(box, place, box_format) for box in objects.boxes] if box_format else (),
        categories=list(map(storable, objects.names)) if box_format and any(objects.names) else (),
    )
    used = {*objects.columns, *_CREDIT_COLUMNS, *map(column_key, other_uses)}
    used.update(caption_columns if annotations.references else ())
    unread = [name for name, value in cells.items() if name not in used and _is_likely(name, value)]
    if objects.numbered and not any(objects.names) and "objects" in objects.columns:
        unread.append("objects.category")
    return ReadRow(annotations, objects, unread)


def read_annotations(row: Mapping[str, Any], place: str, box_format: str | None) -> Annotations:
    """`place` names the row in messages. Boxes are read only in a declared `box_format`."""
    return read_row(row, place, box_format).annotations


def raw_boxes(row: Mapping[str, Any]) -> list[Any]:
    """The row's boxes, as they are written."""
    return find_objects({column_key(name): value for name, value in row.items()}, "a row").boxes


def texts(items: Iterable[Any]) -> list[str]:
    """Each item that is not empty, on one line."""
    return [storable(unicodedata.normalize("NFC", " ".join(str(item).split()))) for item in items if not is_empty(item)]


def _items(cell: Any, place: str, depth: int = 0) -> Iterator[Any]:
    """The texts in a cell: one, a list, or records such as `{"raw": …}`."""
    value = cell if depth else parsed(cell, place)
    if isinstance(value, dict):
        tokens = value.get("tokens")
        spoken = " ".join(map(str, tokens)) if isinstance(tokens, list) else None
        value = value.get("raw") or value.get("caption") or value.get("text") or spoken
    if isinstance(value, list | tuple) and depth < 3:
        yield from (text for item in value for text in _items(item, place, depth + 1))
    else:
        yield value


def _is_likely(name: str, value: Any) -> bool:
    if is_empty(value) or value in ([], "[]") or _BOOKKEEPING_COLUMN.search(name):
        return False
    first = value[0] if isinstance(value, list) else value
    return bool(_LIKELY_COLUMN.search(name) or (isinstance(first, str) and _WORDS.search(first[:200])))
