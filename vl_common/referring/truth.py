"""Reads the true boxes of a referring set, and checks that their declared format makes sense of them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from vl_common.errors import UserError
from vl_common.files.cells import box_columns, parsed, read_box
from vl_common.referring.tables import StoredTable
from vl_common.replies import BoxFormat, declines, find_boxes, four_numbers
from vl_common.replies.box_formats import NO_SIZE
from vl_common.replies.names import NamedNumbers

_MOST_BOXES_OUTSIDE = 0.1
"""The share of true boxes that may reach well beyond their image before their format is taken to be wrong."""
_COMMON_FORMATS = ("xywh", "xyxy", "xywh-1", "xyxy-1", "cxcywh-1")

_Sizes = Mapping[str, tuple[int, int]]
"""The size of each row's image, by the row's place."""


def _is_written_as_a_reply(cell: Any) -> bool:
    """Say whether a cell holds more than one box's numbers: words, tags, labelled detections or a list of lists."""
    if isinstance(cell, str):
        return bool(re.search(r"[a-df-zA-DF-Z<(]", cell))
    if isinstance(cell, Mapping):
        return not box_columns(cell)
    return isinstance(cell, list) and any(isinstance(item, list | Mapping) for item in cell)


def _one_box(cell: Any, where: str) -> Any:
    """Return the one box that a cell holds, as `read_box` takes it, or None if the row has no referent."""
    cell = parsed(cell, where)
    if isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]
    if not cell or not _is_written_as_a_reply(cell):
        return cell or None
    boxes = find_boxes(cell)
    if len(boxes) > 1:
        raise UserError(
            f"{where} has {len(boxes)} true boxes. A row is scored against one box, or against none if its cell is "
            "empty, so leave out the rows that refer to several objects"
        )
    if declines(cell):
        return None
    return boxes[0] if boxes else cell


def _in_pixels(
    table: StoredTable, cells: Mapping[str, object], sizes: _Sizes, box_format: BoxFormat
) -> dict[str, list[float]]:
    """Return the true boxes in pixels, and refuse a format under which they make no sense."""
    boxes, outside = {}, []
    for place, cell in cells.items():
        where, size = f"{table.source}, {place}", sizes[place]
        x, y, width, height = boxes[place] = read_box(cell, where, box_format, size, table.mark)
        if size == NO_SIZE:
            continue
        if min(x / size[0], y / size[1]) < -0.1 or max((x + width) / size[0], (y + height) / size[1]) > 1.1:
            outside.append(where)
    if len(outside) > _MOST_BOXES_OUTSIDE * len(boxes):
        raise UserError(
            f"as {box_format}, {len(outside):,} true boxes reach well beyond their image, as in {outside[0]}"
        )
    if boxes and all(max(box[2:]) <= 1 for box in boxes.values()):
        raise UserError(f"as {box_format}, no true box is larger than a pixel, so they may be fractions")
    return boxes


def _format_by_names(cell: Any) -> str | None:
    """Return the format that names such as `xmin` settle, if a cell has them."""
    numbers = cell if isinstance(cell, NamedNumbers) else four_numbers(cell)
    return numbers.layouts[0] if isinstance(numbers, NamedNumbers) and len(numbers.layouts) == 1 else None


def read_truth(
    table: StoredTable, column: str, sizes: _Sizes, truth_format: str | None
) -> tuple[dict[str, list[float]], BoxFormat]:
    """Return the true box of each row that has one, by the row's place, and the format that they were read in.

    That format is the one that the user declared, or else the one that names such as `xmin` settle.
    """
    cells = {place: _one_box(table.value(place, column), f"{table.source}, {place}") for place in table.rows}
    cells = {place: cell for place, cell in cells.items() if cell is not None}
    declared = truth_format or _format_by_names(next(iter(cells.values()), None))
    fault = "the true boxes' format is never guessed. Pass `truth_format`."
    if declared:
        try:
            box_format = BoxFormat.named(declared)
            return _in_pixels(table, cells, sizes, box_format), box_format
        except UserError as error:
            fault = f"{str(error).replace('`box_format`', '`truth_format`')}. Check `truth_format`."
    fitting = []
    for name in () if NO_SIZE in sizes.values() else _COMMON_FORMATS:
        with suppress(UserError):
            _in_pixels(table, cells, sizes, BoxFormat.named(name))
            fitting.append(name)
    raise UserError(f"{fault} They would fit their images as {' or '.join(fitting)}." if fitting else fault)
