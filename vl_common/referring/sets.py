"""Reads a referring set of any origin: a table with a text and a box in each row."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from vl_common.console import warn
from vl_common.errors import UserError
from vl_common.files.cells import is_empty, parsed, read_box
from vl_common.files.rows import Cells, column_key
from vl_common.files.splits import EVERY_SPLIT, SPLIT_NAME, chosen_split, split_key
from vl_common.models.hub import is_hub_name
from vl_common.referring.columns import BOX_COLUMNS, IMAGE_COLUMNS, QUESTION_COLUMNS, REPLY, TEXT_COLUMNS
from vl_common.referring.layouts import read_text_table, without_conversations
from vl_common.referring.options import TableOptions
from vl_common.referring.pictures import find_pictures
from vl_common.referring.tables import TABLE_SUFFIXES, StoredTable, without_folders
from vl_common.referring.truth import read_truth
from vl_common.replies import BoxFormat

_NOT_TABLES = ("metadata", "dataset_dict")
"""The names of files that belong to a folder which `datasets` reads whole."""
_SPLIT_IN_FILE_NAME = re.compile(rf"(?:.*[\W_])??({SPLIT_NAME.pattern})", re.IGNORECASE)
_MOST_PLACES_NAMED = 5


@dataclass(frozen=True, slots=True)
class TableRow:
    """One expression of a referring set. Boxes are `[x, y, width, height]` in pixels."""

    id: str
    image_id: str
    expression: str
    size: tuple[int, int]
    """The image's width and height, or `NO_SIZE` if the table does not give them and the image is not at hand."""
    bbox: list[float] | None
    """The referent's box, or None if the expression refers to nothing."""
    candidates: list[list[float]] | None
    """The boxes of the objects that a model may choose from, where the table lists them."""
    partner_bbox: list[float] | None
    """The box of the object that the referent is compared with, where the table gives it."""
    image: Callable[[], Image.Image]
    """The function that loads the image. Rows about one image share it."""
    cells: Cells


@dataclass(frozen=True)
class ReferringTable:
    """One split of a referring set."""

    split: str
    rows: list[TableRow]
    columns: dict[str, str]
    """The options that would read it in the same way again, such as `text_column`."""
    names: list[str]
    """The names of all its columns."""


def read_referring_table(data: str | Path, options: TableOptions) -> ReferringTable:
    """Read a split of a referring set from a file, a folder or the Hub.

    Example:
        read_referring_table("refcoco/testA.jsonl", TableOptions(truth_format="xywh")).rows[0].expression

    Args:
        data: A table, a folder or a Hub name.
        options: The split, the format of the true boxes, and any columns whose names are unusual.

    Returns:
        The split, with a row for each sentence and its true box in pixels.
    """
    return referring_table(*open_table(data, options), options)


def _split_of_file(rows: Mapping[str, Cells], asked: str | None, data: str | Path) -> tuple[dict[str, Cells], str]:
    """Return the rows of the chosen split, by the column `split`, and that split's name."""
    written = {place: str(cells["split"]).strip() for place, cells in rows.items() if not is_empty(cells.get("split"))}
    spellings = {split_key(name): name for name in reversed(dict.fromkeys(written.values()))}
    split = chosen_split(list(reversed(spellings.values())) or [EVERY_SPLIT], asked, data)
    if split == EVERY_SPLIT:
        return dict(rows), split
    if unnamed := [place for place in rows if place not in written]:
        shown = ", ".join(unnamed[:_MOST_PLACES_NAMED]) + (", …" if len(unnamed) > _MOST_PLACES_NAMED else "")
        warn(f"{len(unnamed):,} rows of {data} have no split, and are left out: {shown}. `split=all` takes every row")
    return {place: rows[place] for place, name in written.items() if split_key(name) == split_key(split)}, split


def _rows_of_file(path: Path, options: TableOptions) -> dict[str, Cells]:
    if path.suffix.lower() != ".parquet":
        usual = [column_key(options.text_column or "expression"), *TEXT_COLUMNS, *BOX_COLUMNS, *QUESTION_COLUMNS]
        return read_text_table(path, usual)
    from vl_common.files.hub_tables import dataset_rows, load_any_dataset

    return dict(dataset_rows(load_any_dataset(path, None)["train"]))


def _files_of_refcocos_splits(tables: Sequence[Path]) -> dict[str, Path]:
    """Return a folder's tables by the splits that their names end in, if one of those is `testA` or `testB`.

    `datasets` does not know these two. It would leave their files out, or add them to `test`.
    """
    named = [(match[1], file) for file in sorted(tables) if (match := _SPLIT_IN_FILE_NAME.fullmatch(file.stem))]
    keys = [split_key(name) for name, _ in named]
    if {"testa", "testb"}.isdisjoint(keys):
        return {}
    if len(set(keys)) < len(keys):
        raise UserError(f"{tables[0].parent} has several tables for one split, so name one of its files")
    return dict(named)


def _split_of_folder(
    files: Mapping[str, Path], options: TableOptions, data: str | Path
) -> tuple[dict[str, Cells], str]:
    split = chosen_split(files, options.split, data)
    chosen = [file for name, file in files.items() if split in (EVERY_SPLIT, name)]
    rows = {f"{file.name} {place}": cells for file in chosen for place, cells in _rows_of_file(file, options).items()}
    return rows, split


def _split_of_dataset(data: str | Path, options: TableOptions) -> tuple[dict[str, Cells], str]:
    from vl_common.files.hub_tables import dataset_rows, load_any_dataset

    loaded = load_any_dataset(data, options.config)
    split = chosen_split(loaded, options.split, data)
    names = [name for name in loaded if split in (EVERY_SPLIT, name)]
    return {place: cells for name in names for place, cells in dataset_rows(loaded[name], f"{name} ")}, split


def open_table(data: str | Path, options: TableOptions) -> tuple[StoredTable, str]:
    """Return the cells of the chosen split, and its name. One file has splits only if it has a column `split`."""
    path = Path(data)
    if not path.exists() and (not is_hub_name(str(data)) or path.suffix.lower() in TABLE_SUFFIXES):
        raise UserError(f"{data} does not exist. Name a table or a Hub dataset, or run `clevr-implicit build`")
    tables = [file for file in path.glob("*") if file.suffix.lower() in TABLE_SUFFIXES]
    if len(tables) == 1 and tables[0].stem not in _NOT_TABLES:  # one table, beside its images
        path = tables[0]
    if path.is_dir() and not options.config and (files := _files_of_refcocos_splits(tables)):
        rows, split = _split_of_folder(files, options, data)
    elif not path.is_file():
        rows, split = _split_of_dataset(data, options)
    elif options.config not in (None, "default"):
        raise UserError(f"{data} is one table, and has no `config` {options.config}")
    else:
        rows, split = _split_of_file(_rows_of_file(path, options), options.split, data)
    if not rows:
        raise UserError(f"{data} holds no rows")
    return StoredTable(path, without_conversations(rows)), split


def _columns(table: StoredTable, options: TableOptions) -> dict[str, str]:
    """Return the columns of texts, boxes, images and ids, by their options. Only the last two may be lacking."""
    place, first = next(iter(table.rows.items()))
    # lmms-eval's RefCOCO has one `question` for all rows, and the sentences as a list in `answer`.
    answer = parsed(first.get("answer"), place)
    holds_sentences = isinstance(answer, list) and all(isinstance(each, str) for each in answer)
    with_pixels = [name for name in (*IMAGE_COLUMNS, *first) if callable(first.get(name))]
    four_columns = table.coordinate_columns()
    present = {
        "text_column": table.present(*TEXT_COLUMNS, *(["answer"] if holds_sentences else []), *QUESTION_COLUMNS),
        "box_column": table.present(*BOX_COLUMNS) or (four_columns if len(four_columns) == 1 else table.present(REPLY)),
        "image_column": table.present(*with_pixels, *IMAGE_COLUMNS),
    }
    columns = {}
    for option, names in present.items():
        if asked := getattr(options, option):
            columns[option] = table.named_column(option, asked)
        elif names:
            columns[option] = names[0]
        elif option != "image_column":
            raise UserError(f"{table.source} has no usual column for `{option}`; name one of {', '.join(table.names)}")
    if named_ids := table.present(*id_columns(options.id_column)[:1]):
        columns["id_column"] = named_ids[0]
    return columns


def id_columns(id_column: str | None) -> list[str]:
    """Return the names in the option `id_column`: the referring set's column, and then that of the file of answers."""
    return [column_key(name) for name in id_column.split(",")] if id_column else []


def _sentences(cell: Any, place: str) -> dict[str, str]:
    """Return a cell's sentences, by what each adds to the row's id. RefCOCO's own files keep each in an object."""
    if cell is None:
        raise UserError(f"{place} has no text: its cell is neither a sentence nor a list of sentences")
    value, sentences = parsed(cell, place), []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, Mapping):
            item = next((item[name] for name in ("sent", "raw", *TEXT_COLUMNS) if name in item), None)
        sentences.append(" ".join(item.split()) if isinstance(item, str) else "")
    if not sentences or not all(sentences):
        raise UserError(f"{place}: {str(cell)[:60]!r} is neither a sentence nor a list of sentences")
    if not isinstance(value, list):
        return {"": sentences[0]}
    return {f"-{number}": sentence for number, sentence in enumerate(sentences)}


def _other_boxes(
    table: StoredTable, place: str, box_format: BoxFormat, size: tuple[int, int]
) -> tuple[list[list[float]] | None, list[float] | None]:
    """Return a row's `candidates` and its `partner_bbox`, which are in the format of the true boxes."""
    where = f"{table.source}, {place}"
    listed, partner = (parsed(table.value(place, column), where) for column in ("candidates", "partner_bbox"))
    holds_boxes = isinstance(listed, list) and all(isinstance(each, list | Mapping) for each in listed)
    candidates = [read_box(each, where, box_format, size, table.mark) for each in listed] if holds_boxes else []
    return candidates or None, read_box(partner, where, box_format, size, table.mark) if partner else None


def referring_table(table: StoredTable, split: str, options: TableOptions) -> ReferringTable:
    """Give an opened table a row for each sentence. A list of sentences in the row `7` gives `7-0`, `7-1` and so on."""
    columns = _columns(table, options)
    pictures = find_pictures(table, columns.get("image_column"), columns["box_column"], options.images)
    sizes = {place: picture.size for place, picture in pictures.items()}
    truth, box_format = read_truth(table, columns["box_column"], sizes, options.truth_format)
    places = table.places_by_id(columns.get("id_column"))
    places = places or {str(number): place for number, place in enumerate(table.rows)}
    public_ids, rows = without_folders(places), []
    for name, place in places.items():
        picture, box, where = pictures[place], truth.get(place), f"{table.source}, {place}"
        candidates, partner = _other_boxes(table, place, box_format, picture.size)
        if box and candidates and box not in candidates:
            raise UserError(f"{where}: the true box is not among the 'candidates'")
        rows += [
            TableRow(
                id=public_ids[name] + suffix,
                image_id=picture.id,
                expression=sentence,
                size=picture.size,
                bbox=box,
                candidates=candidates,
                partner_bbox=partner,
                image=picture.load,
                cells=table.rows[place],
            )
            for suffix, sentence in _sentences(table.value(place, columns["text_column"]), where).items()
        ]
    if empty := sum(min(box[2:]) == 0 for box in truth.values()):
        warn(f"{empty:,} true boxes have no area, so no model can hit them. A row with no referent has an empty cell")
    return ReferringTable(split, rows, {**columns, "truth_format": str(box_format)}, table.names)
