"""Reads a referring set of any origin: a table with a text and a box in each row."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from tie_models.scoreboard.interface import ImageLoader, ReferringRow
from tie_models.scoreboard.measures.records import Box, Label
from tie_models.scoreboard.options import RowOptions
from tie_models.scoreboard.tables import (
    TABLE_SUFFIXES,
    StoredTable,
    dataset_rows,
    id_text,
    load_any_dataset,
    read_text_table,
)
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.cells import is_empty, parsed, read_box, read_number
from vl_common.files.rows import column_key
from vl_common.images import image_size, load_image
from vl_common.models.hub import is_hub_name
from vl_common.replies import BoxFormat, four_numbers

# The usual names of columns. Where a table has several, the first here is taken.
_TEXT_COLUMNS = (
    *("expression", "expressions", "referring_expression", "refexp", "sentence", "sentences", "sent", "sents"),
    *("normal_caption", "phrase", "caption", "captions", "text", "query", "description", "ref"),
)
_BOX_COLUMNS = (
    *("gt_bbox", "gt_box", "bbox_gt", "true_bbox", "true_box", "ground_truth", "gt"),
    *("bbox", "box", "bounding_box", "target_bbox", "target_box", "solution", "bboxes", "boxes"),
)
_IMAGE_COLUMNS = ("image", "img", "image_path", "img_path", "image_file", "file_name", "filename", "file_path", "path")
_SIZE_COLUMNS = (("image_width", "image_height"), ("img_width", "img_height"), ("img_w", "img_h"), ("width", "height"))
_MOST_BOXES_OUTSIDE = 0.1
"""The share of true boxes that may reach well beyond their image before their format is taken to be wrong."""

_Picture = tuple[str, tuple[int, int], ImageLoader]
"""An image's id, its size, and a way to load it."""


def chosen_split(splits: Collection[str], asked: str | None, source: str | Path) -> str:
    """Return the split that was asked for, or else the test split, the validation split or the only one."""
    if asked and asked not in ("all", *splits):
        raise UserError(f"{source} has no split {asked!r}; choose from {', '.join(splits)} or all")
    if asked or "test" in splits:
        return asked or "test"
    others = [name for name in ("validation", "val") if name in splits] or list(splits)
    if len(others) != 1:
        raise UserError(f"{source} has no test split: choose one of {', '.join(splits)} or all with `split`")
    if others != ["all"]:
        note(f"{source} has no test split, so its {others[0]} split is scored.")
    return others[0]


def open_table(data: str | Path, options: RowOptions) -> tuple[StoredTable, str]:
    """Load the chosen split, and name it. A table in one file has splits only if it has a column `split`."""
    path = Path(data)
    if not path.exists() and (not is_hub_name(str(data)) or path.suffix.lower() in TABLE_SUFFIXES):
        raise UserError(f"{data} does not exist. Name a table or a Hub dataset, or run `clevr-implicit build`")
    tables = [file for file in path.glob("*") if file.suffix.lower() in TABLE_SUFFIXES]
    if len(tables) == 1 and tables[0].stem not in ("metadata", "dataset_dict"):  # one table, beside its images
        path = tables[0]
    if not path.is_file():
        loaded = load_any_dataset(data, options.config)
        split = chosen_split(loaded, options.split, data)
        rows = dict(row for name in loaded if split in ("all", name) for row in dataset_rows(loaded[name], f"{name} "))
    elif options.config not in (None, "default"):
        raise UserError(f"{data} is one table, and has no `config` {options.config}")
    else:
        if path.suffix.lower() == ".parquet":
            rows = dict(dataset_rows(load_any_dataset(path, None)["train"]))
        else:
            rows = read_text_table(
                path, [column_key(options.text_column or "expression"), *_TEXT_COLUMNS, *_BOX_COLUMNS]
            )
        splits = {place: str(cells.get("split") or "all") for place, cells in rows.items()}
        split = chosen_split(dict.fromkeys(splits.values()) or ["all"], options.split, data)
        rows = {place: cells for place, cells in rows.items() if split in ("all", splits[place])}
    if not rows:
        raise UserError(f"{data} holds no rows")
    return StoredTable(path, rows), split


def _columns(table: StoredTable, options: RowOptions) -> dict[str, str]:
    """Return the columns of texts, boxes and images, by their options. Only the images may be lacking."""
    place, first = next(iter(table.rows.items()))
    # lmms-eval's RefCOCO has one `question` for all rows, and the sentences as a list in `answer`.
    answer = parsed(first.get("answer"), place)
    holds_sentences = isinstance(answer, list) and all(isinstance(each, str) for each in answer)
    with_pixels = [name for name in (*_IMAGE_COLUMNS, *first) if callable(first.get(name))]
    usual = {
        "text_column": [*_TEXT_COLUMNS, *(["answer"] if holds_sentences else []), "question", "problem"],
        "box_column": _BOX_COLUMNS,
        "image_column": [*with_pixels, *_IMAGE_COLUMNS],
    }
    columns = {}
    for option, names in usual.items():
        found = [name for name in names if name in table.names]
        if asked := getattr(options, option):
            columns[option] = table.named_column(option, asked)
        elif found or (option == "box_column" and len(found := table.coordinate_columns()) == 1):
            columns[option] = found[0]
        elif option != "image_column":
            raise UserError(f"{table.source} has no usual column for `{option}`; name one of {', '.join(table.names)}")
    return columns


def _sentences(cell: Any, place: str) -> dict[str, str]:
    """Return a cell's sentences, by what each adds to the row's id. RefCOCO's own files keep each in an object."""
    value, found = parsed(cell, place), []
    for each in value if isinstance(value, list) else [value]:
        if isinstance(each, Mapping):
            each = next((each[name] for name in ("sent", "raw", *_TEXT_COLUMNS) if name in each), None)
        found.append(" ".join(each.split()) if isinstance(each, str) else "")
    if not found or not all(found):
        raise UserError(f"{place}: {str(cell)[:60]!r} is neither a sentence nor a list of sentences")
    return {f"-{number}" if isinstance(value, list) else "": sentence for number, sentence in enumerate(found)}


def _load(source: Callable[[], bytes] | Path | None, size: tuple[int, int], place: str) -> Image.Image:
    if source is None:
        raise UserError(f"{place} has no image, and this model needs one. `image_column` names the column of images")
    image = load_image(source(), name=f"the image of {place}") if callable(source) else load_image(source)
    if image.size != size:
        raise UserError(f"{place} gives a size of {size[0]}×{size[1]}, but its image is {image.width}×{image.height}")
    return image


def _pictures(table: StoredTable, columns: Mapping[str, str]) -> dict[str, _Picture]:
    """Return each row's image. A file is opened now only if no column has its size."""
    free = set(table.names) - set(columns["box_column"].split(","))
    sides, folder = next((pair for pair in _SIZE_COLUMNS if set(pair) <= free), ()), Path(table.source)
    folder = folder.parent if folder.is_file() else folder
    pictures: dict[str, _Picture] = {}
    known: dict[tuple[str, str | None], _Picture] = {}
    for place, cells in table.rows.items():
        cell, source, key, where = cells.get(columns.get("image_column", "")), None, None, f"{table.source}, {place}"
        if callable(cell):
            source, key = cell, hashlib.sha256(cell()).hexdigest()[:16]
        elif not is_empty(cell):
            key = str(cell.get("path") if isinstance(cell, Mapping) else cell).replace("\\", "/")
            source = folder / "images" / key if (folder / "images" / key).is_file() else folder / key
        name = id_text(cells.get("image_id")) or key or place
        if (name, key) not in known:
            if sides and not any(is_empty(cells.get(side)) for side in sides):
                width, height = (
                    round(read_number(cells[side], f"{where}, column {side}", table.mark)) for side in sides
                )
            elif source:
                width, height = image_size(source(), name=where) if callable(source) else image_size(source)
            else:
                raise UserError(f"{where} has no image, and no 'width' and 'height'. `image_column` names the images")
            if min(width, height) < 1:
                raise UserError(f"{where}: an image cannot be {width}×{height}")
            known[name, key] = name, (width, height), partial(_load, source, (width, height), where)
        pictures[place] = known[name, key]
    return pictures


def _read_truth(
    table: StoredTable, column: str, pictures: Mapping[str, _Picture], box_format: BoxFormat
) -> dict[str, Box]:
    """Read the true boxes of the rows that have one, and refuse a format under which they make no sense."""
    boxes, outside = {}, []
    for place, (_, size, _) in pictures.items():
        where = f"{table.source}, {place}"
        if cell := parsed(table.value(place, column), where):
            cell = cell[0] if isinstance(cell, list) and len(cell) == 1 else cell
            x, y, width, height = boxes[place] = read_box(cell, where, box_format, size, table.mark)
            if min(x / size[0], y / size[1]) < -0.1 or max((x + width) / size[0], (y + height) / size[1]) > 1.1:
                outside.append(where)
    if len(outside) > _MOST_BOXES_OUTSIDE * len(boxes):
        raise UserError(
            f"as {box_format}, {len(outside):,} true boxes reach well beyond their image, as in {outside[0]}"
        )
    if boxes and all(max(box[2:]) <= 1 for box in boxes.values()):
        raise UserError(f"as {box_format}, no true box is larger than a pixel, so they may be fractions")
    return boxes


def _truth(
    table: StoredTable, column: str, pictures: Mapping[str, _Picture], asked: str | None
) -> tuple[dict[str, Box], BoxFormat]:
    """Read the true boxes in the format that the user declared, or that names such as `xmin` settle."""
    first = next(filter(None, (table.value(place, column) for place in table.rows)), None)
    layouts: Sequence[str] = getattr(four_numbers(first), "layouts", ())
    declared = asked or (layouts[0] if len(layouts) == 1 else None)
    fault = "the true boxes' format is never guessed. Pass `truth_format`."
    if declared:
        try:
            return _read_truth(table, column, pictures, BoxFormat.named(declared)), BoxFormat.named(declared)
        except UserError as error:
            fault = f"{str(error).replace('`box_format`', '`truth_format`')}. Check `truth_format`."
    fitting = []
    for name in ("xywh", "xyxy", "xywh-1", "xyxy-1", "cxcywh-1"):
        with suppress(UserError):
            _read_truth(table, column, pictures, BoxFormat.named(name))
            fitting.append(name)
    raise UserError(f"{fault} They would fit their images as {' or '.join(fitting)}." if fitting else fault)


def referring_rows(table: StoredTable, options: RowOptions) -> tuple[list[ReferringRow], dict[str, str]]:
    """Return a row for each sentence, and the options that say how the table was read.

    A list of sentences in the row `7` gives the rows `7-0`, `7-1` and so on. A column `candidates` may list boxes for
    a model to choose from.
    """
    columns = _columns(table, options)
    pictures, rows = _pictures(table, columns), []
    truth, box_format = _truth(table, columns["box_column"], pictures, options.truth_format)
    places = table.places_by_id() or {str(number): place for number, place in enumerate(table.rows)}
    for name, place in places.items():
        (image_id, size, load), where = pictures[place], f"{table.source}, {place}"
        listed = parsed(table.value(place, "candidates"), where)
        holds_boxes = isinstance(listed, list) and all(isinstance(each, list | Mapping) for each in listed)
        candidates = [read_box(each, where, box_format, size, table.mark) for each in listed] if holds_boxes else None
        label = Label(bbox=truth.get(place), boxes=candidates or None)
        if label.bbox and candidates and label.bbox not in candidates:
            raise UserError(f"{where}: the true box is not among the 'candidates'")
        for suffix, sentence in _sentences(table.value(place, columns["text_column"]), where).items():
            rows.append(ReferringRow(name + suffix, image_id, sentence, size, label, load))
    if empty := sum(min(box[2:]) == 0 for box in truth.values()):
        warn(f"{empty:,} true boxes have no area, so no model can hit them. A row with no referent has an empty cell")
    return rows, {**columns, "truth_format": str(box_format)}
