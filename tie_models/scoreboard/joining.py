"""Pairs the lines of a file of answers with the rows of a referring set.

They are joined by a key: a column of ids, or else columns that both files share and that tell the rows apart. Only
a file that has no key is paired by position. No pairing stands if another shared column contradicts it.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any
from unicodedata import normalize

from tie_models.scoreboard.interface import ReferringRow, ReferringSet
from vl_common.console import note
from vl_common.errors import UserError
from vl_common.files.cells import is_empty
from vl_common.files.rows import column_key
from vl_common.referring.batches import BATCH_ID_COLUMNS
from vl_common.referring.columns import (
    BOX_COLUMNS,
    ID_COLUMNS,
    IMAGE_COLUMNS,
    QUESTION_COLUMNS,
    TEXT_COLUMNS,
    TRUTH_COLUMNS,
)
from vl_common.referring.pictures import path_in
from vl_common.referring.sets import id_columns
from vl_common.referring.tables import StoredTable, id_text
from vl_common.replies import four_numbers

NAMED_AS_ANSWER = re.compile(r"pred|answer|repl|response|output|completion|guess|generat|choice")
"""Matches the name of a column that holds what a model said."""
POSITION_COLUMNS = ("index", "idx", "row", "doc_id", "", "unnamed:_0")
"""The names of a column that holds a row's position. pandas writes its index with no name."""
_NAMES_AN_IMAGE = re.compile(r"image|img|photo|picture|file|path|scene|frame|video|sample")
"""Matches the name of a column that says which image a row is about, such as `scene_id`. No model guesses that."""
_PROMPT_COLUMNS = ("prompt", "input", *QUESTION_COLUMNS)

Lines = Mapping[str, ReferringRow]
"""The set's row for each place in the file, such as `line 3`."""
_Values = Sequence[Hashable | None]


@dataclass(frozen=True)
class _Link:
    """A column of the file beside the same fact about the set's rows. None stands for an empty cell."""

    column: str
    in_file: _Values
    in_set: _Values

    @cached_property
    def positions(self) -> dict[Hashable, int]:
        """The position in the set of a row with each value."""
        return {value: position for position, value in enumerate(self.in_set) if value is not None}

    @property
    def tells_rows_apart(self) -> bool:
        return len(self.positions) == len(self.in_set)

    @property
    def is_a_copy(self) -> bool:
        """Whether most of the file's values are the set's. If not, the two columns share only their name."""
        return 2 * sum(value in self.positions for value in self.in_file) > len(self.in_file)

    @property
    def is_rearranged(self) -> bool:
        """Whether the file has every value exactly as often as the set has, which a model's guesses hardly do."""
        return Counter(self.in_file) == Counter(self.in_set)

    def pairing(self) -> list[int] | None:
        """Return the position of each line's row, or None if this column is no key."""
        is_key = self.tells_rows_apart and len(set(self.in_file)) == len(self.in_file)
        if not is_key or any(value not in self.positions for value in self.in_file):
            return None
        return [self.positions[value] for value in self.in_file]

    def contradiction(self, pairing: Sequence[int]) -> int | None:
        """Return the index of the first line whose value belongs to another row than the one that it is paired with."""
        for line, (value, position) in enumerate(zip(self.in_file, pairing, strict=True)):
            if value in self.positions and value != self.in_set[position]:
                return line
        return None


def _combined(links: Sequence[_Link]) -> _Link:
    """Return the link whose values are those of several columns together."""
    in_file = zip(*(link.in_file for link in links), strict=True)
    in_set = zip(*(link.in_set for link in links), strict=True)
    return _Link(" and ".join(link.column for link in links), list(in_file), list(in_set))


def _scalar(cell: Any) -> str | None:
    return normalize("NFC", id_text(cell)) if isinstance(cell, str | int | float) and not is_empty(cell) else None


def _sentence(cell: Any) -> str | None:
    return " ".join(normalize("NFC", cell).casefold().split()).rstrip(".") if isinstance(cell, str) else None


def _file_name(cell: Any) -> str | None:
    path = path_in(cell)
    return PurePosixPath(normalize("NFC", path)).name if path else None


def _numbers(cell: Any) -> tuple[str, ...] | None:
    numbers = four_numbers(cell)
    return tuple(sorted(f"{number:.4g}" for number in numbers)) if numbers else None


@dataclass(frozen=True)
class _Tables:
    """The file and the set, with the ways in which their columns can be laid side by side."""

    file: StoredTable
    opened: ReferringSet

    @property
    def rows(self) -> Sequence[ReferringRow]:
        return self.opened.whole_split

    @cached_property
    def ids(self) -> list[str]:
        return [normalize("NFC", row.id) for row in self.rows]

    @property
    def is_numbered(self) -> bool:
        """Whether the set's ids are only its rows' positions, as they are when it has none of its own."""
        return self.ids == [str(position) for position in range(len(self.ids))]

    def in_file(self, column: str, read: Callable[[Any], Hashable | None] = _scalar) -> _Values:
        return [read(self.file.value(place, column)) for place in self.file.rows]

    def in_set(self, column: str, read: Callable[[Any], Hashable | None] = _scalar) -> _Values:
        return [read(row.cells.get(column)) for row in self.rows]

    def to_ids(self, column: str) -> _Link:
        return _Link(column, self.in_file(column), self.ids)

    def by_name(self, column: str, set_column: str | None = None) -> _Link:
        return _Link(column, self.in_file(column), self.in_set(set_column or column))

    def to_true_boxes(self, column: str) -> _Link:
        box_column = (self.opened.description.get("columns") or {}).get("box_column", "bbox")
        return _Link(column, self.in_file(column, _numbers), self.in_set(box_column, _numbers))

    def _to_quoted_expressions(self, column: str) -> _Link:
        """Link a column of prompts to the expressions that they quote. The first prompt shows the wording around it."""
        expressions = [_sentence(row.expression) or "" for row in self.rows]
        prompts = [str(prompt or "") for prompt in self.in_file(column, _sentence)]
        quoted = max((expression for expression in expressions if expression in prompts[0]), key=len, default="")
        if not quoted or len(set(prompts)) == 1:  # one question for all rows quotes none of them
            return _Link(column, [None] * len(prompts), expressions)
        # Numbers in the wording may differ from row to row, as an image's size does.
        before, after = (re.sub(r"\d+", r"\\d++", re.escape(part)) for part in prompts[0].split(quoted, 1))
        matches = map(re.compile(f"{before}(.*){after}").fullmatch, prompts)
        return _Link(column, [_sentence(match[1]) if match else None for match in matches], expressions)

    def _by_meaning(self) -> Iterator[_Link]:
        """Link the columns that repeat a row's text, its image or its true box, under whatever usual name."""
        columns = self.opened.description.get("columns") or {}
        for name in self.file.present(*TEXT_COLUMNS, *QUESTION_COLUMNS, columns.get("text_column", "text")):
            yield _Link(name, self.in_file(name, _sentence), [_sentence(row.expression) for row in self.rows])
        for name in self.file.present(*IMAGE_COLUMNS, columns.get("image_column", "image")):
            yield _Link(
                name, self.in_file(name, _file_name), self.in_set(columns.get("image_column", name), _file_name)
            )
        yield from map(self.to_true_boxes, self.file.present(*TRUTH_COLUMNS))
        yield from map(self._to_quoted_expressions, self.file.present(*_PROMPT_COLUMNS))

    @cached_property
    def shared(self) -> list[_Link]:
        """The file's copies of the set's columns. A box, a status or an answer may be the model's own, and is none."""
        names = [name for name in self.file.names if name in self.opened.column_names]
        names = [name for name in names if name not in (*BOX_COLUMNS, "status") and not NAMED_AS_ANSWER.search(name)]
        return [link for link in map(self.by_name, names) if link.is_a_copy]

    @cached_property
    def identifying(self) -> list[_Link]:
        """The columns that say which row a line is about: unique ones, the image, the text and the true box.

        Another shared column may hold the model's guess, as a category does, or only number its own file's lines.
        """
        named = [link for link in self.shared if link.tells_rows_apart or _NAMES_AN_IMAGE.search(link.column)]
        named = [link for link in named if link.column not in POSITION_COLUMNS and len(link.positions) > 1]
        return named + [link for link in self._by_meaning() if link.is_a_copy]

    @cached_property
    def copied(self) -> list[_Link]:
        """The columns that no pairing may contradict: the identifying ones, and others that have the set's values."""
        others = [link for link in self.shared if link.is_rearranged and link.column not in POSITION_COLUMNS]
        return self.identifying + [link for link in others if link not in self.identifying]


def _named_keys(tables: _Tables) -> list[_Link]:
    """Return the keys that the user named, or that a batch's output or a column `id` in both files settles."""
    file, names = tables.file, id_columns(tables.opened.id_column)
    in_set = [name for name in names[:1] if name in tables.opened.column_names]
    if names and (len(names) > 1 or not in_set):
        names[-1] = file.named_column("id_column", names[-1])
    if len(names) > 1 and not in_set:
        raise UserError(f"`id_column`: {tables.opened.data} has no column {names[0]!r}")
    shared_id = ["id"] if in_set or "id" in tables.opened.column_names else []
    columns = [name for name in names[-1:] if name in file.names or "." in name] + file.present("custom_id", *shared_id)
    if not columns:
        return []
    return [tables.to_ids(columns[0]), tables.by_name(columns[0], in_set[0] if in_set else "id")]


def _likely_keys(tables: _Tables) -> list[_Link]:
    """Return the columns that may be the key, starting with the surest."""
    file, links = tables.file, tables.identifying
    keys = [*map(tables.to_ids, file.present("id")), *links]
    keys += [_combined(several) for several in (links, tables.copied) if len(several) > 1]
    others = [name for name in file.present(*ID_COLUMNS, *BATCH_ID_COLUMNS) if name != "id"]
    others += file.present(*POSITION_COLUMNS) if tables.is_numbered else []
    keys += [tables.to_ids(name) for name in others if name not in tables.opened.column_names]
    return keys + [link for link in tables.shared if link.column in POSITION_COLUMNS]


def _key_under_another_name(tables: _Tables) -> tuple[str, _Link] | None:
    """Find a column or field of the file that has the values of a set's column, and the `id_column` that joins them."""
    first_line = next(iter(tables.file.rows.values()))
    nested = {name: cell for name, cell in first_line.items() if isinstance(cell, Mapping)}
    fields = [f"{name}.{column_key(key)}" for name, cell in nested.items() for key in cell]
    scalar = [name for name in tables.opened.column_names if _scalar(tables.rows[0].cells.get(name))]
    in_set = {None: tables.ids} | {name: tables.in_set(name) for name in scalar}
    for column in (name for name in (*tables.file.names, *fields) if not NAMED_AS_ANSWER.search(name)):
        in_file = tables.in_file(column)
        for set_column, values in in_set.items() if None not in in_file else ():
            if (link := _Link(column, in_file, values)).pairing():
                return f"{set_column},{column}" if set_column else column, link
    return None


def _id_fault(tables: _Tables, key: _Link) -> UserError:
    """Say why a column of ids does not join the file to the set."""
    tables.file.places_by_id(key.column)  # refuses an id that is repeated or empty
    lines = zip(tables.file.rows, key.in_file, strict=True)
    place, name = next((place, value) for place, value in lines if value not in key.positions)
    found = _key_under_another_name(tables)
    advice = f"to join the files by their common values, pass `id_column={found[0]}`" if found else None
    return UserError(
        f"{tables.file.source}, {place}: the id {str(name)[:80]!r} is not in this split, whose first id is "
        f"{tables.ids[0]!r}; {advice or 'check `split`, `config` and `id_column`'}"
    )


def _shows_another_order(tables: _Tables) -> str | None:
    """Return a column that cannot be a key, but shows that the file is not in the set's order.

    Such a column numbers the lines out of order, or holds all the true boxes in another order.
    """
    for column in tables.file.present(*POSITION_COLUMNS):
        numbers = [int(value) for value in map(str, tables.in_file(column)) if value.isdecimal()]
        if numbers != sorted(numbers):
            return column
    for column in tables.file.present(*BOX_COLUMNS):
        link = tables.to_true_boxes(column)
        if link.is_rearranged and link.in_file != link.in_set:
            return column
    return None


def _by_position(tables: _Tables) -> list[int]:
    """Pair the lines with the rows in order, if nothing speaks against that."""
    source, in_order = tables.file.source, list(range(len(tables.rows)))
    found = _key_under_another_name(tables)
    if found and found[1].pairing() != in_order:
        raise UserError(
            f"{source} is not in the order of the set's rows, as its column {found[1].column!r} shows. To join the "
            f"files by it, pass `id_column={found[0]}`"
        )
    advice = f"The dataset's first id is {tables.ids[0]!r}, and `id_column` names the column of ids"
    if len(tables.file.rows) != len(tables.rows):
        counts = f"{len(tables.file.rows):,} lines for {len(tables.rows):,} rows"
        raise UserError(f"{source} has no column of ids, and has {counts}. {advice}")
    if found:
        return in_order
    if not (tables.is_numbered or tables.identifying):
        raise UserError(f"{source} has no column of ids. {advice}")
    if column := _shows_another_order(tables):
        raise UserError(
            f"{source} has no column of ids, and its {column!r} shows another order than the set's. {advice}"
        )
    note(f"{source} has no ids, so its lines are taken to answer the rows in order.")
    return in_order


def _are_words(values: _Values) -> bool:
    """Say whether values are names or tokens. Two columns of numbers may agree only because both count."""
    return all(re.search(r"[^\W\d]", str(value)) for value in values)


def _pairing(tables: _Tables) -> tuple[list[int], _Link | None]:
    """Return the position in the set of each line's row, and the key that gave it, if one did."""
    named = _named_keys(tables)
    for key in named or _likely_keys(tables):
        if pairing := key.pairing():
            return pairing, key
    found = None if tables.opened.id_column else _key_under_another_name(tables)
    if found and named and found[1].column != named[0].column:
        found = None  # the file's own ids say that it answers other rows
    if found and _are_words(found[1].in_file) and (pairing := found[1].pairing()):
        note(
            f"{tables.file.source} is joined to the rows by its column {found[1].column!r}, as `id_column={found[0]}`."
        )
        return pairing, found[1]
    if named:
        raise _id_fault(tables, named[0])
    if (column := tables.file.id_column()) and not tables.identifying:
        raise _id_fault(tables, tables.to_ids(column))
    if "id" in tables.file.names and len(tables.file.rows) != len(tables.rows):
        raise _id_fault(tables, tables.to_ids("id"))
    return _by_position(tables), None


def _refuse_ids_from_one(tables: _Tables, key: _Link, pairing: Sequence[int]) -> None:
    """Refuse ids that run from 1 where the set's rows are counted from 0, and no other column can check them."""
    is_counted = (
        key.in_set is tables.ids and tables.is_numbered and set(tables.opened.column_names).isdisjoint(ID_COLUMNS)
    )
    if is_counted and not tables.identifying and sorted(pairing) == list(range(1, len(pairing) + 1)):
        raise UserError(
            f"the column {key.column!r} of {tables.file.source} seems to count from 1, and the rows of a set with no "
            "ids count from 0. Give the set a column 'id'"
        )


def joined_lines(file: StoredTable, opened: ReferringSet) -> Lines:
    """Return the row that each line of a file answers. A row may have no line, but every line must have a row.

    Raises:
        UserError: a line has no row, or a column that both files share says that it is about another row.
    """
    tables = _Tables(file, opened)
    pairing, key = _pairing(tables)
    places = list(file.rows)
    if key is None:
        checks = [*tables.identifying, *tables.shared]
    else:
        checks = tables.identifying if opened.id_column else tables.copied
    for link in checks:
        is_services_own = link.column == "id" and key is not None and key.column != "id"
        if not is_services_own and (line := link.contradiction(pairing)) is not None:
            raise UserError(
                f"{file.source}, {places[line]}: by its {repr(key.column) if key else 'position'} it answers the row "
                f"{tables.ids[pairing[line]]!r}, but its {link.column!r} is that of another row. Check the order and "
                "the ids of both files; `id_column` names the column to join them by"
            )
    if key:
        _refuse_ids_from_one(tables, key, pairing)
    return {place: tables.rows[position] for place, position in zip(places, pairing, strict=True)}
