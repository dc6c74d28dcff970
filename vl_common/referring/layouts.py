"""Turns the layouts in which people save tables into plain rows."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeGuard

from vl_common.files.rows import Cells, keyed_by_column, read_rows
from vl_common.files.splits import SPLIT_NAME
from vl_common.referring.columns import CONVERSATION_COLUMNS, ID_COLUMNS, QUESTION, REPLY, TEXT_COLUMNS
from vl_common.referring.tables import id_text

_MOST_LISTS_IN_A_WRAPPER = 3
"""The most lists of objects that a JSON object may hold and still be a wrapper around its rows, and not `{id: ...}`."""
_IMAGE_TOKEN = re.compile(r"<\|?image(?:_\d+)?\|?>")
_REFERRED = re.compile(r"<ref>([^<>]+)</ref>")


def read_text_table(path: Path, usual_names: Collection[str], ids: Collection[str] = ()) -> dict[str, Cells]:
    """Read a CSV, JSON, JSON Lines or Parquet file, and return its rows by their place, such as `line 3`.

    Args:
        usual_names: Names of columns, of which a CSV's header has at least one.
        ids: The ids that the file may use as keys, as in `{id: answer}`.
    """
    lines = list(read_rows(path, list(usual_names), keep_names=True))
    objects = [cells for _, cells in lines]
    rows = _rows_in(objects, usual_names, ids)
    if rows is objects and len(dict(lines)) == len(lines):
        return {f"line {line}": keyed_by_column(cells) for line, cells in lines}
    return {f"row {number}": keyed_by_column(cells) for number, cells in enumerate(rows, 1)}


def _is_list_of_objects(value: Any) -> TypeGuard[list[Cells]]:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _rows_in(objects: list[Cells], usual_names: Collection[str], ids: Collection[str]) -> list[Cells]:
    """Return the rows that a file's JSON objects hold. Usually the objects are the rows."""
    if objects and all(len(each) == 1 and next(iter(each)) in ids for each in objects):
        return [row for each in objects for row in _rows_by_id(each)]
    if len(objects) != 1:
        return objects
    (whole,) = objects
    if _is_list_of_objects(whole.get("images")) and isinstance(whole.get("annotations"), list):
        return _coco_rows(whole["images"], [each for each in whole["annotations"] if isinstance(each, dict)])
    if rows := _rows_of_columns(whole):
        return rows
    if not keyed_by_column(whole).keys().isdisjoint([*usual_names, *CONVERSATION_COLUMNS]):
        return objects
    for mapping in (whole, *whole.values()):
        if isinstance(mapping, dict) and any(key in ids for key in mapping):
            return _rows_by_id(mapping)
    lists = {name: value for name, value in whole.items() if _is_list_of_objects(value)}
    if lists and all(map(SPLIT_NAME.fullmatch, lists)):
        return [{"split": name, **row} for name, rows in lists.items() for row in rows]
    if 0 < len(lists) <= _MOST_LISTS_IN_A_WRAPPER:
        return max(lists.values(), key=len)
    return _rows_by_id(whole) if len(whole) > 1 else objects


def _rows_of_columns(whole: Cells) -> list[Cells] | None:
    """Return the rows of a table that is stored column by column, or None if this object is no such table.

    pandas writes each column as `{index: cell}`. A column may also be a list, if the table has a column of ids.
    """
    columns, names = list(whole.values()), keyed_by_column(whole).keys()
    if len(columns) < 2 or names.isdisjoint([*ID_COLUMNS, *TEXT_COLUMNS]):
        return None
    if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        return [{name: column[index] for name, column in whole.items()} for index in columns[0]]
    are_lists = all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns)
    if are_lists and not names.isdisjoint(ID_COLUMNS):
        return [dict(zip(whole, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return None


def _rows_by_id(mapping: Cells) -> list[Cells]:
    """Return the rows of `{id: answer}`, or of `{id: {column: cell}}`."""
    return [
        {"id": key, **value} if isinstance(value, dict) and value else {"id": key, "answer": value}
        for key, value in mapping.items()
    ]


def _coco_rows(images: list[Cells], annotations: list[Cells]) -> list[Cells]:
    """Return the rows of COCO-style JSON: its annotations if they have the texts, or else its `images`, as in MDETR."""
    if any(name in annotation for annotation in annotations[:1] for name in TEXT_COLUMNS):
        by_id = {id_text(image.pop("id", None)): image for image in images}
        return [{**by_id.get(id_text(each.get("image_id")), {}), **each} for each in annotations]
    boxes = defaultdict(list)
    for annotation in annotations:
        if annotation.get("isfinal", 1):  # the others are objects that the text only mentions
            boxes[id_text(annotation.get("image_id"))].append(annotation.get("bbox"))
    return [{**image, "bbox": boxes[id_text(image.get("id"))]} for image in images]


def _parts(turn: Cells) -> list[Cells]:
    content = turn.get("content") or turn.get("value") or ""
    return content if _is_list_of_objects(content) else [{"text": str(content)}]


def _exchanges(turns: list[Cells]) -> Iterator[Cells]:
    """Yield each question of a conversation with its reply, and with the image that a message names, if one does."""
    asked: Cells = {}
    for turn in turns:
        role, parts = turn.get("role") or turn.get("from"), _parts(turn)
        text = " ".join(part["text"] for part in parts if isinstance(part.get("text"), str))
        if role in ("user", "human"):
            referred = _REFERRED.search(text)
            asked[QUESTION] = referred[1] if referred else _IMAGE_TOKEN.sub("", text).strip()
            if paths := [part["image"] for part in parts if isinstance(part.get("image"), str)]:
                asked["image"] = paths[0]
        elif role in ("assistant", "gpt", "model"):
            yield {**asked, REPLY: text}


def without_conversations(rows: Mapping[str, Cells]) -> dict[str, Cells]:
    """Replace each conversation by the columns `question` and `reply`.

    A conversation with several replies gives a row for each. Those of the id `7` get the ids `7-0`, `7-1` and so on.
    """
    plain = {}
    for place, cells in rows.items():
        column = next((name for name in CONVERSATION_COLUMNS if _is_list_of_objects(cells.get(name))), None)
        exchanges = list(_exchanges(cells[column])) if column else []
        if not exchanges:
            plain[place] = cells
            continue
        others = {name: cell for name, cell in cells.items() if name != column}
        for number, exchange in enumerate(exchanges):
            if len(exchanges) == 1:
                plain[place] = exchange | others
            else:
                ids = {name: f"{id_text(others[name])}-{number}" for name in ID_COLUMNS if name in others}
                plain[f"{place}, reply {number + 1}"] = exchange | others | ids
    return plain
