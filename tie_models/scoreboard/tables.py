"""Reads a referring set of any origin: a table with a text and a box in each row, in a file, a folder or on the Hub."""

import glob
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
from datasets.utils.file_utils import xopen
from PIL import Image

from hub_cards.storage.dataset_folder import quiet_datasets
from tie_models.measures.records import Box, Label
from tie_models.scoreboard.interface import ImageLoader, ReferringRow
from tie_models.scoreboard.options import RowOptions
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.cells import box_columns, decimal_mark, is_empty, parsed, read_box, read_number
from vl_common.files.rows import column_key, read_rows
from vl_common.images import image_size, load_image
from vl_common.models.hub import is_hub_name
from vl_common.replies import BoxFormat
from vl_common.replies.names import four_named, plain_name
from vl_common.seeds import derive_seed

TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")

# The usual names of columns. Where a table has several, the first here is taken.
ID_COLUMNS = ("id", "sent_id", "question_id", "ref_id", "annotation_id", "uid")
_TEXT_COLUMNS = (
    *("expression", "expressions", "referring_expression", "refexp", "sentence", "sentences", "sent", "sents"),
    *("normal_caption", "phrase", "caption", "captions", "text", "query", "description", "ref", "question", "problem"),
)
_BOX_COLUMNS = (
    *("gt_bbox", "gt_box", "bbox_gt", "true_bbox", "true_box", "ground_truth", "gt"),
    *("bbox", "box", "bounding_box", "target_bbox", "target_box", "solution", "bboxes", "boxes"),
)
_IMAGE_COLUMNS = ("image", "img", "image_path", "img_path", "image_file", "file_name", "filename", "file_path", "path")
_SIZE_COLUMNS = (("image_width", "image_height"), ("img_width", "img_height"), ("img_w", "img_h"), ("width", "height"))
_MOST_BOXES_OUTSIDE = 0.1
"""The share of true boxes that may reach well beyond their image before their format is taken to be wrong."""


@dataclass(frozen=True)
class StoredTable:
    """One split of a table, with its columns named by `column_key`."""

    source: str | Path
    split: str
    rows: Sequence[tuple[str, dict[str, Any]]]
    """Each row's place, for messages, and its cells. A cell of pixels is a function that gives the encoded image."""
    names: Sequence[str]
    folder: Path
    """Where the paths of images start."""


def usual_split(splits: Collection[str], source: str | Path) -> str:
    """Choose the test split, or else the validation split, or else the only one."""
    if "test" in splits:
        return "test"
    others = [name for name in ("validation", "val") if name in splits] or list(splits)
    if len(others) != 1:
        raise UserError(f"{source} has no test split: choose one of {', '.join(splits)} or all with `split`")
    note(f"{source} has no test split, so its {others[0]} split is scored.")
    return others[0]


def _chosen_splits(splits: Collection[str], asked: str | None, source: str | Path) -> tuple[str, list[str]]:
    split = asked or usual_split(splits, source)
    if split != "all" and split not in splits:
        raise UserError(f"{source} has no split {split!r}; choose from {', '.join(splits)} or all")
    return split, list(splits) if split == "all" else [split]


def open_table(data: str | Path, options: RowOptions) -> StoredTable:
    """Load the chosen split. A table in one file has splits only if it has a column `split`."""
    path = Path(data)
    if not path.exists() and (not is_hub_name(str(data)) or path.suffix.lower() in TABLE_SUFFIXES):
        raise UserError(f"{data} does not exist. Name a table or a Hub dataset, or run `clevr-implicit build`")
    tables = [file for file in path.glob("*") if file.suffix.lower() in TABLE_SUFFIXES]
    if len(tables) == 1 and tables[0].stem not in ("metadata", "dataset_dict"):  # one table, beside its images
        path = tables[0]
    if path.is_file():
        if options.config not in (None, "default"):
            raise UserError(f"{data} is one table, and has no `config` {options.config}")
        rows = list(_file_rows(path, options))
        splits = dict.fromkeys(str(cells.get("split") or "all") for _, cells in rows)
        split, chosen = _chosen_splits(splits, options.split or ("all" if len(splits) < 2 else None), data)
        rows = [(place, cells) for place, cells in rows if str(cells.get("split") or "all") in chosen]
    else:
        loaded = _load_dataset(data, options.config)
        split, chosen = _chosen_splits(loaded, options.split, data)
        rows = [row for name in chosen for row in _dataset_rows(loaded[name], f"{data}, split {name}")]
    if not rows:
        raise UserError(f"{data} holds no rows")
    names = list(dict.fromkeys(name for _, cells in rows for name in cells))
    return StoredTable(data, split, rows, names, path.parent if path.is_file() else path)


def rows_in_file(path: Path, keys: Sequence[str]) -> list[tuple[str, dict[str, Any]]]:
    """Return each row's place in the file, and its cells. JSON may also be one object that holds the list of rows."""
    rows = [(f"line {line}", cells) for line, cells in read_rows(path, keys)]
    only = rows[0][1] if len(rows) == 1 and rows[0][1].keys().isdisjoint(keys) else {}
    lists = [cell for cell in only.values() if isinstance(cell, list) and all(isinstance(row, dict) for row in cell)]
    if len(lists) == 1:
        rows = [("", {column_key(name): cell for name, cell in row.items()}) for row in lists[0]]
    if len({place for place, _ in rows}) < len(rows) or len(lists) == 1:  # a line's number would not tell them apart
        return [(f"row {number}", cells) for number, (_, cells) in enumerate(rows, 1)]
    return rows


def _file_rows(path: Path, options: RowOptions) -> Iterator[tuple[str, dict[str, Any]]]:
    if path.suffix.lower() == ".parquet":
        return _dataset_rows(_load_dataset(path, None)["train"], str(path))
    header_has = [column_key(options.text_column)] if options.text_column else [*_TEXT_COLUMNS, *_BOX_COLUMNS]
    return ((f"{path}, {place}", cells) for place, cells in rows_in_file(path, header_has))


def _load_dataset(data: str | Path, config: str | None) -> Mapping[str, datasets.Dataset]:
    path = Path(data).resolve()
    # The library's cache ignores what files hold, so their states go into its key.
    files = [(file, file.stat().st_ctime_ns) for file in sorted([path, *path.rglob("*")]) if file.is_file()]
    fresh = {"description": f"files {derive_seed(*files):x}"} if files else {}
    try:
        with quiet_datasets():
            if path.is_file():
                return datasets.DatasetDict.from_parquet({"train": glob.escape(str(path))}, **fresh)
            if (path / "state.json").is_file() or (path / "dataset_dict.json").is_file():
                saved = datasets.load_from_disk(str(path))
                return saved if isinstance(saved, Mapping) else {"test": saved}
            return datasets.load_dataset(str(path if files else data), None if config == "default" else config, **fresh)
    except (OSError, ValueError, pa.ArrowException, datasets.exceptions.DatasetsError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise UserError(f"cannot load the dataset {data}: {cause}") from error


def _dataset_rows(dataset: datasets.Dataset, source: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield rows that hold no pixels, so that memory does not grow with the images."""
    pictures = [field.name for field in dataset.data.schema if re.match(r"(struct<.*)?\w*binary", str(field.type))]
    stored = {name: dataset.select_columns([name]).with_format("arrow") for name in pictures}
    others = dataset.remove_columns(pictures).with_format("arrow")
    for number, cells in enumerate(cells for batch in others.iter(1000) for cells in batch.to_pylist()):
        cells |= {name: partial(_encoded, column, number) for name, column in stored.items()}
        yield f"{source}, row {number}", {column_key(name): cell for name, cell in cells.items()}


def _encoded(column: datasets.Dataset, number: int) -> bytes:
    cell = column[number].column(0)[0].as_py()
    if isinstance(cell, Mapping) and not cell.get("bytes") and cell.get("path"):
        try:
            with xopen(cell["path"], "rb") as file:
                return bytes(file.read())
        except OSError as error:
            raise UserError(f"cannot read the image {cell['path']}: {error.strerror or error}") from error
    return bytes((cell.get("bytes") if isinstance(cell, Mapping) else cell) or b"")


def _column(table: StoredTable, option: str, asked: str | None, usual: Sequence[str]) -> str | None:
    """Return the column that the user named with `option`, or else the first of the usual ones that the table has."""
    if asked and column_key(asked) not in table.names:
        raise UserError(f"`{option}`: {table.source} has no column {asked!r}; it has {', '.join(table.names)}")
    return column_key(asked) if asked else next((name for name in usual if name in table.names), None)


def _missing(table: StoredTable, what: str, option: str) -> UserError:
    return UserError(
        f"{table.source} has no usual column of {what}; name one of {', '.join(table.names)} with `{option}`"
    )


def _text_column(table: StoredTable, asked: str | None) -> str:
    # lmms-eval's RefCOCO has one `question` for all rows, and the sentences as a list in `answer`.
    answer = parsed(table.rows[0][1].get("answer"), table.rows[0][0])
    holds_sentences = isinstance(answer, list) and all(isinstance(each, str) for each in answer)
    usual = [*_TEXT_COLUMNS[:-2], *["answer"] * holds_sentences, *_TEXT_COLUMNS[-2:]]
    if name := _column(table, "text_column", asked, usual):
        return name
    raise _missing(table, "sentences", "text_column")


def _box_columns(table: StoredTable, asked: str | None) -> list[str]:
    if asked and asked.count(",") == 3:
        return [str(_column(table, "box_column", name, ())) for name in asked.split(",")]
    name = _column(table, "box_column", asked, _BOX_COLUMNS)
    of_the_image = ("width", "height") if {"w", "h"} <= set(table.names) else ()
    if names := [name] if name else box_columns(each for each in table.names if each not in of_the_image):
        return names
    raise _missing(table, "true boxes", "box_column")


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


def id_text(cell: Any) -> str:
    """Write an id as text. pandas writes the id 7 as 7.0 once its column has had a gap."""
    return re.sub(r"^(\d+)\.0$", r"\1", "" if cell is None else str(cell).strip())


def _ids(table: StoredTable) -> list[str]:
    """Return each row's id from the first usual column that tells all rows apart, or else its number from 0."""
    for name in (name for name in ID_COLUMNS if name in table.names):
        ids = [id_text(cells.get(name)) for _, cells in table.rows]
        if all(ids) and len(set(ids)) == len(ids):
            return ids
        if name == "id":
            fault = f"repeats the id {Counter(ids).most_common(1)[0][0]!r}" if all(ids) else "has a row with no id"
            raise UserError(f"{table.source} {fault}")
    return [str(number) for number in range(len(table.rows))]


def _load(source: Callable[[], bytes] | Path | None, size: tuple[int, int], place: str) -> Image.Image:
    if source is None:
        raise UserError(f"{place} has no image, and this model needs one. `image_column` names the column of images")
    image = load_image(source(), name=f"the image of {place}") if callable(source) else load_image(source)
    if image.size != size:
        raise UserError(f"{place} gives a size of {size[0]}×{size[1]}, but its image is {image.width}×{image.height}")
    return image


def _images(
    table: StoredTable, column: str | None, box_names: Collection[str], mark: str | None
) -> Iterator[tuple[str, tuple[int, int], ImageLoader]]:
    """Yield each row's image: its id, its size and a way to load it. It is opened if no column has the size."""
    sides = next((pair for pair in _SIZE_COLUMNS if set(pair) <= set(table.names) - set(box_names)), None)
    known: dict[Any, tuple[tuple[int, int], ImageLoader]] = {}
    for place, cells in table.rows:
        cell, source, key = cells.get(column or ""), None, None
        if callable(cell):
            source, key = cell, hashlib.sha256(cell()).hexdigest()[:16]
        elif not is_empty(cell):
            key = str(cell.get("path") if isinstance(cell, Mapping) else cell).replace("\\", "/")
            places = [table.folder / key, table.folder / "images" / key]
            source = next(filter(Path.is_file, places), places[0])
        name = id_text(cells.get("image_id")) or key or place.rpartition(", ")[2]
        if (name, key) not in known:
            if sides and not any(is_empty(cells.get(side)) for side in sides):
                width, height = (round(read_number(cells[side], f"{place}, column {side}", mark)) for side in sides)
            elif source:
                width, height = image_size(source(), name=place) if callable(source) else image_size(source)
            else:
                raise UserError(f"{place} has no image, and no 'width' and 'height'. `image_column` names the images")
            if min(width, height) < 1:
                raise UserError(f"{place}: an image cannot be {width}×{height}")
            known[name, key] = (width, height), partial(_load, source, (width, height), place)
        yield name, *known[name, key]


def _box_cell(cells: Mapping[str, Any], names: Sequence[str], place: str) -> Any:
    """Return a row's true box as the table has it, or None for a row with no referent."""
    if all(is_empty(cells.get(name)) for name in names):
        return None
    if len(names) == 4:
        return {name: cells.get(name) for name in names} if box_columns(names) else [cells.get(name) for name in names]
    value = parsed(cells[names[0]], place)
    return (value[0] if isinstance(value, list) and len(value) == 1 else value) or None


_StoredBox = tuple[Any, str, tuple[int, int]]
"""A cell that holds a box, its place, and the size of its image."""


def _read_boxes(stored: Sequence[_StoredBox], box_format: BoxFormat, mark: str | None) -> list[Box]:
    """Read the true boxes, and refuse a format under which they make no sense."""
    boxes = [read_box(cell, place, box_format, size, mark) for cell, place, size in stored]
    outside = [
        place
        for (x, y, width, height), (_, place, size) in zip(boxes, stored, strict=True)
        if min(x / size[0], y / size[1]) < -0.1 or max((x + width) / size[0], (y + height) / size[1]) > 1.1
    ]
    if len(outside) > _MOST_BOXES_OUTSIDE * len(boxes):
        raise UserError(
            f"as {box_format}, {len(outside):,} true boxes reach well beyond their image, as in {outside[0]}"
        )
    if boxes and all(max(box[2:]) <= 1 for box in boxes):
        raise UserError(f"as {box_format}, no true box is larger than a pixel, so they may be fractions")
    return boxes


def _fitting_formats(stored: Sequence[_StoredBox], mark: str | None) -> str:
    """Word a hint on the usual formats under which the true boxes make sense."""
    fitting = []
    for name in ("xywh", "xyxy", "xywh-1", "xyxy-1", "cxcywh-1"):
        try:
            _read_boxes(stored[:: 1 + len(stored) // 500], BoxFormat.named(name), mark)
        except UserError:
            continue
        fitting.append(name)
    return f" They would fit their images as {' or '.join(fitting)}." if fitting else ""


def _named_layout(cell: Any) -> str | None:
    """Return the layout that names such as `xmin` settle. With `x` and `y`, the box could also start at its centre."""
    names = [plain_name(re.sub(r"^b?box_", "", name)) for name in cell] if isinstance(cell, Mapping) else []
    _, layouts = four_named(dict.fromkeys(names)) or ((), ())
    return layouts[0] if len(layouts) == 1 else None


def _true_boxes(stored: Sequence[_StoredBox], asked: str | None, mark: str | None) -> tuple[list[Box], BoxFormat]:
    """Read the true boxes in the format that the user declared, or that the names of their coordinates spell out."""
    declared = asked or (_named_layout(stored[0][0]) if stored else None)
    if declared is None:
        raise UserError(
            f"pass `truth_format`, since the true boxes' format is never guessed.{_fitting_formats(stored, mark)}"
        )
    try:
        box_format = BoxFormat.named(declared)
    except UserError:
        raise UserError(f"`truth_format` must be a format such as xywh, xyxy or xyxy-1, not {declared!r}") from None
    try:
        return _read_boxes(stored, box_format, mark), box_format
    except UserError as error:
        raise UserError(f"{error}. Check `truth_format`.{_fitting_formats(stored, mark)}") from None


def _label(box: Box | None, listed: Any, read: Callable[[Any], Box], place: str) -> Label:
    """Return a row's label. `listed` is its cell of `candidates`, which counts only if it is a list of boxes."""
    holds_boxes = isinstance(listed, list) and all(isinstance(each, list | Mapping) for each in listed)
    candidates = list(map(read, listed)) if holds_boxes else []
    if box and candidates and box not in candidates:
        raise UserError(f"{place}: the true box is not among the 'candidates'")
    return Label(bbox=box, boxes=candidates or None)


def _image_column(table: StoredTable, asked: str | None) -> str | None:
    """Return the column of images. Stored pixels go before paths."""
    with_pixels = [name for name, cell in table.rows[0][1].items() if callable(cell)]
    with_pixels.sort(key=lambda name: name not in _IMAGE_COLUMNS)
    return _column(table, "image_column", asked, [*with_pixels, *_IMAGE_COLUMNS])


def referring_rows(table: StoredTable, options: RowOptions) -> tuple[list[ReferringRow], dict[str, str]]:
    """Return a row for each sentence, and the options that say how the table was read.

    A list of sentences in the row `7` gives the rows `7-0`, `7-1` and so on. A column `candidates` may list boxes for
    a model to choose from.
    """
    text_name, box_names = _text_column(table, options.text_column), _box_columns(table, options.box_column)
    image_name = _image_column(table, options.image_column)
    mark = decimal_mark(cell for _, cells in table.rows for name, cell in cells.items() if not name.endswith("id"))
    images = list(_images(table, image_name, box_names, mark))
    stored = {
        number: (cell, place, images[number][1])
        for number, (place, cells) in enumerate(table.rows)
        if (cell := _box_cell(cells, box_names, place)) is not None
    }
    boxes, box_format = _true_boxes(list(stored.values()), options.truth_format, mark)
    truth, rows = dict(zip(stored, boxes, strict=True)), []
    for number, (name, (place, cells)) in enumerate(zip(_ids(table), table.rows, strict=True)):
        image_id, size, load = images[number]
        read = partial(read_box, place=place, box_format=box_format, size=size, mark=mark)
        label = _label(truth.get(number), parsed(cells.get("candidates"), place), read, place)
        for suffix, sentence in _sentences(cells.get(text_name), f"{place}, column {text_name}").items():
            rows.append(ReferringRow(name + suffix, image_id, sentence, size, label, load))
    if empty := sum(min(box[2:]) == 0 for box in boxes):
        warn(f"{empty:,} true boxes have no area, so no model can hit them. A row with no referent has an empty cell")
    columns = {"text_column": text_name, "box_column": ",".join(box_names), "truth_format": str(box_format)}
    return rows, columns | ({"image_column": image_name} if image_name else {})
