"""A table of cells, whatever file it came from. Referring sets and files of answers are both held in one."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from vl_common.errors import UserError
from vl_common.files.cells import box_columns, decimal_mark, is_empty, read_number
from vl_common.files.rows import Cells, column_key
from vl_common.referring.columns import ID_COLUMNS
from vl_common.replies.names import four_named, plain_name

TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_COORDINATE = re.compile(
    r"(?P<prefix>.*?)_?(?P<name>[xy]_?(?:min|max|[012])|c?[xy]|[wh]|width|height|left|top|right|bottom)(_\(?px\)?)?"
)
_LEADS_OUTSIDE = re.compile(r"[/\\~]|[a-z]:[/\\]|[a-z][a-z0-9+]{1,9}://|\.\.[/\\]", re.IGNORECASE)
"""Matches the start of a path that names folders outside the dataset: an absolute path, a URL or `../`."""


@dataclass(frozen=True)
class StoredTable:
    """A table's rows, by their place in the file, such as `line 3`.

    Wherever a column is named, it may also be a field of one, as in `result.box`, or four, as in `a,b,c,d`.
    """

    source: str | Path
    rows: Mapping[str, Cells]

    @cached_property
    def names(self) -> list[str]:
        """The names of the columns."""
        return list(dict.fromkeys(name for cells in self.rows.values() for name in cells))

    @cached_property
    def mark(self) -> str | None:
        """The decimal mark of the table's numbers, if its cells show one."""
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

    def present(self, *names: str) -> list[str]:
        """Return those of the names that are columns of the table, each once, in the order given."""
        return [name for name in dict.fromkeys(names) if name in self.names]

    def id_column(self) -> str | None:
        """Return the column `id`, or else the first usual column of ids that tells the rows apart, if there is one."""
        for column in self.present(*ID_COLUMNS):
            ids = {id_text(cells.get(column)) for cells in self.rows.values()}
            if column == "id" or (len(ids) == len(self.rows) and "" not in ids):
                return column
        return None

    def places_by_id(self, column: str | None = None) -> dict[str, str]:
        """Return the rows' places by their ids in a column, by default the `id_column`. Without one, it is empty."""
        column = self.id_column() if column is None else column
        places: dict[str, str] = {}
        for place, cells in self.rows.items() if column is not None else ():
            name = id_text(_field(cells, str(column)))
            if not name or name in places:
                fault = f"repeats the id {name[:80]!r} of {places[name]}" if name else "has no id"
                raise UserError(f"{self.source}, {place} {fault}")
            places[name] = place
        return places


def _field(cells: Cells, name: str) -> Any:
    outer, _, inner = name.partition(".")
    if name in cells or not isinstance(cells.get(outer), Mapping):
        return cells.get(name)
    return _field({column_key(key): value for key, value in cells[outer].items()}, inner)


def id_text(cell: Any) -> str:
    """Write an id as text. pandas writes the id 7 as 7.0 once its column has had a gap."""
    return re.sub(r"^(\d+)\.0$", r"\1", "" if cell is None else str(cell).strip())


def without_folders(names: Iterable[str]) -> dict[str, str]:
    """Return a name that is safe to publish for each of these. Different names stay different.

    A path that leads outside the dataset could name a person or a project, so it keeps only its file's name. Where
    that is taken, it gains a number.

    >>> list(without_folders(["/home/ada/a.png", "/data/a.png", "train/b.png"]).values())
    ['a.png', 'a.png~2', 'train/b.png']
    """
    public = {name: name for name in names}
    taken = {name for name in public if not _LEADS_OUTSIDE.match(name)}
    numbers: dict[str, count[int]] = {}
    for name in [name for name in public if name not in taken]:
        file_name = public[name] = re.split(r"[/\\]", name.partition("?")[0].rstrip("/\\"))[-1]
        while public[name] in taken:
            public[name] = f"{file_name}~{next(numbers.setdefault(file_name, count(2)))}"
        taken.add(public[name])
    return public
