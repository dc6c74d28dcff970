"""Loads a table from a file, a folder or the Hub. Referring sets and files of answers are both read through it."""

import glob
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
from datasets.utils.file_utils import xopen

from hub_cards.storage.dataset_folder import quiet_datasets
from vl_common.errors import UserError
from vl_common.files.cells import box_columns, decimal_mark, is_empty, read_number
from vl_common.files.rows import column_key, read_rows
from vl_common.replies.names import four_named, plain_name
from vl_common.seeds import derive_seed

TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
ID_COLUMNS = ("id", "sent_id", "question_id", "ref_id", "annotation_id", "uid")
_COORDINATE = re.compile(
    r"(?P<prefix>.*?)_?(?P<name>[xy]_?(?:min|max|[012])|c?[xy]|[wh]|width|height|left|top|right|bottom)(_\(?px\)?)?"
)

Cells = dict[str, Any]
"""A row, by `column_key`. A cell of pixels is a function that gives the encoded image."""


@dataclass(frozen=True)
class StoredTable:
    """Rows by their place, such as `line 3`. A column may also be a field, as `result.box`, or four, as `a,b,c,d`."""

    source: str | Path
    rows: Mapping[str, Cells]

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for cells in self.rows.values() for name in cells))

    @cached_property
    def mark(self) -> str | None:
        """The decimal mark of its numbers."""
        return decimal_mark(cell for row in self.rows.values() for name, cell in row.items() if not name.endswith("id"))

    def value(self, place: str, column: str) -> Any:
        """Return what a row has in a column, or None if that is empty."""
        cells = self.rows[place]
        names = [column] if column in cells else column.split(",")
        values = [_field(cells, name) for name in names]
        if all(map(is_empty, values)):
            return None
        if len(names) == 1:
            return values[0]
        if not all(re.search(r"\d", str(value)) for value in values):
            return values  # these make no box, and the caller knows whether that is a miss or a fault
        where = (f"{self.source}, {place}, column {name}" for name in names)
        numbers = [read_number(value, next(where), self.mark) for value in values]
        coordinates = [match["name"] for name in names if (match := _COORDINATE.fullmatch(name))]
        return dict(zip(coordinates, numbers, strict=True)) if box_columns(coordinates) else numbers

    def named_column(self, option: str, asked: str) -> str:
        """Return the column that the user named with `option`."""
        names = [column_key(asked)] if column_key(asked) in self.names else list(map(column_key, asked.split(",")))
        for name in names:
            if name not in self.names and all(_field(cells, name) is None for cells in self.rows.values()):
                raise UserError(f"`{option}`: {self.source} has no column {name!r}; it has {', '.join(self.names)}")
        return ",".join(names)

    def coordinate_columns(self, of_points: bool = False) -> list[str]:
        """Group the columns that hold a coordinate each by their prefix, as in `pred_x,pred_y,pred_w,pred_h`."""
        families: dict[str, dict[str, str]] = {}
        for name in sorted(self.names, key=len):  # the shorter name wins, since a `width` beside a `w` is the image's
            if match := _COORDINATE.fullmatch(name):
                families.setdefault(match["prefix"], {}).setdefault(plain_name(match["name"]), name)
        if of_points:
            return [f"{family['x']},{family['y']}" for family in families.values() if family.keys() >= {"x", "y"}]
        return [",".join(four[0]) for family in families.values() if (four := four_named(family))]

    def places_by_id(self) -> dict[str, str]:
        """Return the rows' places by the first usual column that tells them apart. It is empty if none does."""
        for column in (name for name in ID_COLUMNS if name in self.names):
            places: dict[str, str] = {}
            for place, cells in self.rows.items():
                name = id_text(cells.get(column))
                if name and name not in places:
                    places[name] = place
                elif column == "id":
                    fault = f"repeats the id {name[:80]!r} of {places[name]}" if name else "has no id"
                    raise UserError(f"{self.source}, {place} {fault}")
            if len(places) == len(self.rows):
                return places
        return {}


def _field(cells: Mapping[str, Any], name: str) -> Any:
    outer, _, inner = name.partition(".")
    if name in cells or not isinstance(cells.get(outer), Mapping):
        return cells.get(name)
    return _field({column_key(key): value for key, value in cells[outer].items()}, inner)


def id_text(cell: Any) -> str:
    """Write an id as text. pandas writes the id 7 as 7.0 once its column has had a gap."""
    return re.sub(r"^(\d+)\.0$", r"\1", "" if cell is None else str(cell).strip())


def read_text_table(path: Path, usual_names: Collection[str]) -> dict[str, Cells]:
    """Read a file whose header has one of the `usual_names`. JSON may also be one object that holds the rows."""
    lines = list(read_rows(path, list(usual_names)))
    rows = [cells for _, cells in lines]
    if len(rows) == 1 and rows[0].keys().isdisjoint(usual_names):
        for cell in rows[0].values():
            if isinstance(cell, list) and len(cell) > 1 and all(isinstance(row, dict) for row in cell):
                rows = [{column_key(name): inner for name, inner in row.items()} for row in cell]
    if len(dict(lines)) == len(rows):
        return {f"line {line}": cells for line, cells in lines}
    return {f"row {number}": cells for number, cells in enumerate(rows, 1)}


def load_any_dataset(data: str | Path, config: str | None) -> Mapping[str, datasets.Dataset]:
    """Load the splits of a Parquet file, a folder or a Hub dataset."""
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


def dataset_rows(dataset: datasets.Dataset, prefix: str = "") -> Iterator[tuple[str, Cells]]:
    """Yield rows that hold no pixels, so that memory does not grow with the images."""
    pictures = [field.name for field in dataset.data.schema if re.match(r"(struct<.*)?\w*binary", str(field.type))]
    stored = {name: dataset.select_columns([name]).with_format("arrow") for name in pictures}
    others = dataset.remove_columns(pictures).with_format("arrow")
    for number, cells in enumerate(cells for batch in others.iter(1000) for cells in batch.to_pylist()):
        cells |= {name: partial(_encoded, column, number) for name, column in stored.items()}
        yield f"{prefix}row {number}", {column_key(name): cell for name, cell in cells.items()}


def _encoded(column: datasets.Dataset, number: int) -> bytes:
    cell = column[number].column(0)[0].as_py()
    if isinstance(cell, Mapping) and not cell.get("bytes") and cell.get("path"):
        try:
            with xopen(cell["path"], "rb") as file:
                return bytes(file.read())
        except OSError as error:
            raise UserError(f"cannot read the image {cell['path']}: {error.strerror or error}") from error
    return bytes((cell.get("bytes") if isinstance(cell, Mapping) else cell) or b"")
