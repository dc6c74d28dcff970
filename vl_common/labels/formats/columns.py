"""Finds captions, credit and boxes in the rows of a table or a dataset, whatever it calls its columns."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from vl_common.console import warn
from vl_common.errors import UserError
from vl_common.files.cells import box_columns, decimal_mark, is_empty, parsed, read_box, read_number
from vl_common.files.rows import column_key
from vl_common.labels.findings import some_of
from vl_common.labels.formats.captions import tidy_texts
from vl_common.labels.records import FRACTIONS, Entry, Label, LabelFile, stated_size
from vl_common.replies.box_formats import BoxFormat

_CAPTION_COLUMN = re.compile(r"(captions?|texts?|references?|reference_captions?|sentences?(_raw)?|raw)(_?\d+)?")
_CREDIT_COLUMNS = ("license", "licence", "source_url", "url")
_OBJECT_COLUMNS = ("objects", "annotations", "instances")
_BOX_COLUMNS = ("boxes", "bboxes", "bbox", "box", "bounding_boxes", "bounding_box")
_CLASS_COLUMNS = (
    "category_name",
    "class_name",
    "label_name",
    "categories",
    "category",
    "labels",
    "label",
    "classes",
    "class",
)
_SCORE_COLUMNS = ("score", "scores", "confidence", "confidences", "conf")
_ABOUT_OBJECTS = re.compile(r"label|categor|class|object|box|polygon|segment|^[xy]_?(\d|min|max|cent)")
_ABOUT_TEXT = re.compile(r"caption|prompt|descri|comment|sentence|text|^alt|answer|annotat")
_BOOKKEEPING = re.compile(r"(^|_)(number|index|idx|count|length|tokens|url|path|date|time|id|ids)$")
_THREE_WORDS = re.compile(r"\b[^\W\d]+,? [^\W\d]+,? [^\W\d]")
_FINE_GRID = 10**6
"""The side of the image in whose pixels fractions are read, so that `read_box` rounds nothing away."""


@dataclass(frozen=True)
class TableOptions:
    """How to read a table whose own column names do not say."""

    image_column: str | None = None
    """The column that names the images, in place of the usual ones such as `file_name`."""
    caption_column: str | None = None
    """The column of captions, in place of the usual ones such as `caption` and `text`."""
    box_format: str | None = None
    """The format of the boxes, such as `xyxy`, or `cxcywh-1` for fractions of the image. The default is `xywh`."""

    def parsed_box_format(self) -> BoxFormat:
        found = BoxFormat.named(self.box_format or "xywh")
        if found.padded or found.scale == "resized":
            raise UserError(f"`box_format`: {self.box_format} describes a model's answers, and not a table's labels")
        return found


class TableRow(NamedTuple):
    """One row of a table of labels, with the name of its image."""

    image: str
    place: str
    """What messages call the row."""
    cells: Mapping[str, object]
    """The row's cells, by `column_key`."""


def read_columns(
    rows: Sequence[TableRow], origin: object, options: TableOptions, other_uses: Collection[str]
) -> LabelFile:
    """Return an entry for each row, and warn of columns that look like labels and are not among `other_uses`."""
    reader = _RowReader(options, decimal_mark(cell for row in rows for cell in row.cells.values()))
    entries = [reader.entry(row) for row in rows]
    names = {label.name for entry in entries for label in entry.labels or ()} - {""}
    if names and all(re.fullmatch(r"-?[\d.]+", name) for name in names):  # but `20` among words is a name
        warn(f"{origin}: its classes are only numbers, such as {min(names)}, so its boxes have no names")
        names = set()
        for entry in entries:
            entry.labels = entry.labels and [replace(label, name="") for label in entry.labels]
    categories, sizes = tuple(sorted(names)), {entry.name: entry.size for entry in entries if entry.size}
    for entry in entries:
        entry.categories, entry.size = categories, entry.size or sizes.get(entry.name)
        if entry.labels is not None:  # rows of one box each add up, but two whole lists or two sizes are two entries
            entry.key = entry.key or entry.size
    _warn_of_unread(rows, origin, {*reader.columns_used, *_CREDIT_COLUMNS, *other_uses})
    return LabelFile(entries, options_used=reader.options_used)


class _RowReader:
    """Reads one row after another, and remembers which columns and options it had a use for."""

    def __init__(self, options: TableOptions, mark: str | None) -> None:
        self.columns_used: set[str] = set()
        self.options_used: set[str] = set()
        self._caption_column = options.caption_column and column_key(options.caption_column)
        self._box_format, self._mark = options.parsed_box_format(), mark

    def entry(self, row: TableRow) -> Entry:
        _, place, cells = row
        entry = Entry(row.image, captions=self._captions(row))
        entry.licence = ", ".join(_texts(cells.get("license") or cells.get("licence"), place))
        entry.url = ", ".join(_texts(cells.get("source_url") or cells.get("url"), place))
        entry.split = "".join(tidy_texts([cells.get("split")])).lower()
        entry.labels, is_whole_list = self._objects(row)
        if entry.labels is not None:
            entry.size = FRACTIONS if self._box_format.scale else self._image_size(row)
            entry.key = place if is_whole_list else None
        return entry

    def _captions(self, row: TableRow) -> list[str]:
        columns = [name for name in row.cells if _CAPTION_COLUMN.fullmatch(name)]
        if self._caption_column and self._caption_column in row.cells:
            columns = [self._caption_column]
            self.options_used.add("caption_column")
        elif "comment" in row.cells and "comment_number" in row.cells:  # Flickr30k
            columns.append("comment")
        captions = [text for name in columns for text in _texts(row.cells[name], row.place)]
        self.columns_used.update(columns if captions else ())
        return captions

    def _image_size(self, row: TableRow) -> tuple[int, int] | None:
        for names in (("image_width", "image_height"), ("width", "height")):
            if names[0] in row.cells and names[0] not in box_columns(row.cells):
                with suppress(UserError):
                    return stated_size(*(read_number(row.cells.get(name), row.place, self._mark) for name in names))
        return None

    def _objects(self, row: TableRow) -> tuple[list[Label] | None, bool]:
        """Return the row's labels, and whether it gives them as a list. They may lie in a column such as `objects`."""
        for column in _OBJECT_COLUMNS:
            value = parsed(row.cells.get(column), row.place)
            records = [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]
            keyed = ({column_key(name): cell for name, cell in record.items()} for record in records)
            found = [self._labels(cells, row.place, (*_CLASS_COLUMNS, "name"))[0] for cells in keyed]
            if value == [] or any(labels is not None for labels in found):
                self.columns_used.add(column)
                return [label for labels in found for label in labels or ()], True
        return self._labels(row.cells, row.place, (*_CLASS_COLUMNS, "objects"))

    def _labels(
        self, cells: Mapping[str, object], place: str, class_columns: Sequence[str]
    ) -> tuple[list[Label] | None, bool]:
        boxes, is_list = self._written_boxes(cells, place)
        if not boxes:
            return boxes, is_list

        def per_box(columns: Sequence[str]) -> Iterator[list[Any]]:
            for column in filter(cells.__contains__, columns):
                value = parsed(cells[column], place)
                values = value if isinstance(value, list) else [value]
                if not is_empty(value) and len(values) == len(boxes):
                    self.columns_used.add(column)
                    yield values

        # Where one column numbers the classes and another names them, the names are meant.
        classes = ([_class_name(value) for value in values] for values in per_box(class_columns))
        names = min(classes, key=lambda names: all(map(str.isdigit, names)), default=[""] * len(boxes))
        scores = next(per_box(_SCORE_COLUMNS), [None] * len(boxes))
        return [
            Label(name, self._box(box, place), score=self._score(score, place))
            for name, box, score in zip(names, boxes, scores, strict=True)
        ], is_list

    def _written_boxes(self, cells: Mapping[str, object], place: str) -> tuple[list[Any] | None, bool]:
        for column in _BOX_COLUMNS:
            if column in cells and not is_empty(value := parsed(cells[column], place)):
                self.columns_used.add(column)
                is_list = isinstance(value, list) and (not value or isinstance(parsed(value[0], place), list | dict))
                return (value if is_list else [value]), is_list
        columns = box_columns(cells)
        values = [parsed(cells[column], place) for column in columns]
        if all(map(is_empty, values)):
            return None, False
        self.columns_used.update(columns)
        is_list = all(isinstance(value, list) and len(value) == len(values[0]) for value in values)
        boxes = zip(*values, strict=True) if is_list else [values]
        return [dict(zip(columns, box, strict=True)) for box in boxes], is_list

    def _box(self, written: Any, place: str) -> list[float]:
        if self._box_format.scale or not isinstance(written, dict):
            self.options_used.add("box_format")
        box = read_box(written, place, self._box_format, (_FINE_GRID, _FINE_GRID), self._mark)
        if self._box_format.scale and max(box) > 2 * _FINE_GRID:
            raise UserError(f"{place}: {written} is not a box in the format {self._box_format}")
        return [number / _FINE_GRID for number in box] if self._box_format.scale else box

    def _score(self, cell: Any, place: str) -> float | None:
        return None if is_empty(cell) else read_number(cell, place, self._mark or ".")


def _class_name(cell: Any) -> str:
    return "".join(tidy_texts([cell])) if isinstance(cell, str | int | float) else ""


def _texts(cell: Any, place: str, depth: int = 0) -> list[str]:
    """Return the texts in a cell: one, a list, or records such as `{"raw": …}`."""
    value = cell if depth else parsed(cell, place)
    if isinstance(value, dict):
        tokens = value.get("tokens")
        spoken = " ".join(map(str, tokens)) if isinstance(tokens, list) else None
        value = value.get("raw") or value.get("caption") or value.get("text") or spoken
    if isinstance(value, list | tuple) and depth < 3:
        return [text for item in value for text in _texts(item, place, depth + 1)]
    return tidy_texts([value])


def _warn_of_unread(rows: Sequence[TableRow], origin: object, used: Collection[str]) -> None:
    cells = ((name, cell) for row in rows for name, cell in row.cells.items() if name not in used)
    unread = list(dict.fromkeys(name for name, cell in cells if _may_hold_labels(name, cell)))
    about_objects = [name for name in unread if _ABOUT_OBJECTS.search(name)]
    if others := [name for name in unread if name not in about_objects]:
        warn(f"{origin}: column(s) not read: {some_of(others, 20)}. If one holds references, pass `caption_column`.")
    if about_objects:
        warn(
            f"{origin}: column(s) not read: {some_of(about_objects, 20)}. Boxes are read from 'boxes', 'bbox' or four "
            "named columns, and classes where there is one for each box."
        )


def _may_hold_labels(name: str, cell: Any) -> bool:
    if is_empty(cell) or cell in ([], "[]") or _BOOKKEEPING.search(name):
        return False
    first = cell[0] if isinstance(cell, list) else cell
    is_prose = isinstance(first, str) and _THREE_WORDS.search(first[:200])
    return bool(is_prose or _ABOUT_OBJECTS.search(name) or _ABOUT_TEXT.search(name))
