"""Scores a file of answers that a model gave elsewhere: a table with an id and an answer in each row.

The answers' column is found by one rule. A column could hold them if an answer can be read from it, or if its name
says so. One that only repeats the truth is set aside while another could hold them. If several are left that disagree,
the error names them.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from tie_models.measures.records import MISSING, Answer, Protocol, ScoredRow
from tie_models.scoreboard.folders import ROW, read_scored_rows
from tie_models.scoreboard.interface import ModelRequest, OpenedModel, Query, ReferringRow, ReferringSet
from tie_models.scoreboard.reading import read_answer
from tie_models.scoreboard.tables import ID_COLUMNS, id_text, rows_in_file
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.cells import box_columns, decimal_mark, is_empty, read_number
from vl_common.files.rows import column_key
from vl_common.models.revisions import files_digest
from vl_common.replies import BoxFormat, declines, find_boxes, find_points, read_choice
from vl_common.replies.box_formats import EVERY_FORMAT
from vl_common.replies.declining import declining_status
from vl_common.replies.names import four_named, plain_name

PREDICTIONS_FILE = "predictions file"
MOST_COLUMNS = 500
_ROWS_LOOKED_AT = 300
"""How many rows, from all over the file, decide what a column holds."""
_NAMED_AS_ANSWER = re.compile(r"pred|answer|repl|response|output|completion|guess|generat|choice")
_NEVER_ANSWERS = {"objects", "candidates", "segmentation", "image", "status"}
_COORDINATE = re.compile(
    r"(.*?)_?((?:[xy]_?(?:min|max|[012])|c?[xy]|[wh]|width|height|left|top|right|bottom))(_\(?px\)?)?"
)


@dataclass(frozen=True)
class _File:
    path: Path
    lines: dict[str, tuple[str, dict[str, Any]]]
    """Each row's place in the file and cells, by id."""

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for _, cells in self.lines.values() for name in cells))

    @cached_property
    def mark(self) -> str | None:
        return decimal_mark(cell for _, cells in self.lines.values() for cell in cells.values())

    @cached_property
    def sample(self) -> list[str]:
        return list(islice(self.lines, 0, None, 1 + len(self.lines) // _ROWS_LOOKED_AT))

    def value(self, row: str, column: str) -> Any:
        """Return what a row has in a column, which may be a field such as `result.box`, or several as `a,b,c,d`."""
        place, cells = self.lines[row]
        names = [column] if column in cells or "," not in column else column.split(",")
        values = [_field(cells, name) for name in names]
        if all(map(is_empty, values)):
            return None
        if len(names) == 1:
            return values[0]
        if any(is_empty(value) or not re.search(r"\d", str(value)) for value in values):
            return values  # an unreadable answer is a miss, and no fault of the file
        numbers = [
            read_number(value, f"{self.path}, {place}, column {name}", self.mark)
            for name, value in zip(names, values, strict=True)
        ]
        coordinates = [match[2] for name in names if (match := _COORDINATE.fullmatch(name))]
        return dict(zip(coordinates, numbers, strict=True)) if box_columns(coordinates) else numbers


def _field(cells: Mapping[str, Any], name: str) -> Any:
    outer, _, inner = name.partition(".")
    if name in cells or not isinstance(cells.get(outer), Mapping):
        return cells.get(name)
    return _field({column_key(key): value for key, value in cells[outer].items()}, inner)


def _read_file(path: Path, rows: ReferringSet, known: Collection[str]) -> _File:
    """Read the file's rows by id. Where the dataset's own table holds the answers too, its rows need no ids."""
    is_the_dataset = path.exists() and Path(rows.data).resolve() == path.resolve()
    lines: dict[str, tuple[str, dict[str, Any]]] = {}
    found, first = rows_in_file(path, [*ID_COLUMNS, *(rows.column_names if is_the_dataset else ())]), next(iter(known))
    for number, (place, cells) in enumerate(found):
        name = id_text(cells.pop(next((each for each in ID_COLUMNS if each in cells), "id"), None))
        if is_the_dataset and len(found) == len(known):
            name = rows.whole_split[number].id
        if not name:
            raise UserError(f"{path}, {place} has no id. The first row of the dataset has the id {first!r}")
        if name in lines:
            raise UserError(f"{path}, {place} repeats the id {name[:80]!r} of {lines[name][0]}")
        if name not in known:
            raise UserError(
                f"{path}, {place}: the id {name[:80]!r} is not in this split, whose first id is {first!r}; "
                "check `split` and `config`"
            )
        lines[name] = place, cells
    if not lines:
        raise UserError(f"{path} holds no predictions")
    file = _File(path, lines)
    if len(file.names) > MOST_COLUMNS:
        raise UserError(f"{path} has {len(file.names):,} columns; the limit is {MOST_COLUMNS}")
    return file


def _coordinate_columns(names: Sequence[str], protocol: Protocol) -> list[str]:
    """Group the columns that hold a coordinate each by what comes before it, as in `pred_x,pred_y,pred_w,pred_h`."""
    families: dict[str, dict[str, str]] = {}
    for name in sorted(names, key=len):  # the shorter name wins, since a `width` beside a `w` is the image's
        if match := _COORDINATE.fullmatch(name):
            families.setdefault(match[1], {}).setdefault(plain_name(match[2]), name)
    if protocol == "point":
        return [f"{family['x']},{family['y']}" for family in families.values() if family.keys() >= {"x", "y"}]
    return [",".join(four[0]) for family in families.values() if (four := four_named(family))]


def _readable(file: _File, column: str, protocol: Protocol) -> dict[str, Any]:
    """Return the numbers that can be read from a column, by id, in the sampled rows."""
    found = {}
    for row in file.sample:
        value = file.value(row, column)
        numbers: list[Any] = (find_points if protocol == "point" else find_boxes)(value)
        if not numbers and protocol == "choice" and (_NAMED_AS_ANSWER.search(column) or str(value).isdigit()):
            numbers = [number for number in [read_choice(value)] if number is not None]
        if numbers:
            found[row] = numbers[0]
    return found


def _parts(file: _File, column: str, protocol: Protocol) -> list[str]:
    """Split a column of JSON objects into its fields if several could hold answers, since one may be the truth."""
    objects = [cell for row in file.sample if isinstance(cell := file.value(row, column), Mapping)]
    names = dict.fromkeys(f"{column}.{column_key(name)}" for cell in objects for name in cell)
    parts = [
        name for name in names if _NAMED_AS_ANSWER.search(name.rpartition(".")[2]) or _readable(file, name, protocol)
    ]
    return parts if len(parts) > 1 else [column]


def _repeats_the_truth(numbers: Mapping[str, Any], known: Mapping[str, ReferringRow]) -> bool:
    """Say whether all of a column's boxes are the true ones in some format, to within the rounding of thousandths."""

    def is_true(found: Any, row: ReferringRow, convention: BoxFormat) -> bool:
        box = convention.to_pixels(found, row.size) if isinstance(found, list) and len(found) == 4 else None
        slack = max(1.0, max(row.size) / 900)
        return bool(box and row.label.bbox) and all(
            abs(a - b) <= slack for a, b in zip(box or (), row.label.bbox or (), strict=True)
        )

    return bool(numbers) and any(
        all(is_true(found, known[row], convention) for row, found in numbers.items()) for convention in EVERY_FORMAT
    )


def _is_numeric(file: _File, column: str) -> bool:
    cells = [cell for row in file.sample if (cell := file.value(row, column)) is not None]
    return bool(cells) and all(
        re.fullmatch(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?|true|false", str(cell).lower()) for cell in cells
    )


def _columns(file: _File, own_names: Collection[str], protocol: Protocol) -> tuple[list[str], list[str]]:
    """Return the columns that may hold a whole answer, and the other columns of single numbers that the user added."""
    grouped = _coordinate_columns(file.names, protocol)
    in_groups = {name for group in grouped for name in group.split(",")}
    single = [name for name in file.names if name not in in_groups and name not in _NEVER_ANSWERS]
    numeric = [name for name in single if _is_numeric(file, name)]
    added_numbers = [name for name in numeric if name not in own_names]
    columns = [part for name in single if name not in numeric for part in _parts(file, name, protocol)] + grouped
    return (columns + added_numbers, []) if protocol == "choice" else (columns, added_numbers)


def _holds_refusals(file: _File, column: str) -> bool:
    return any(declines(cell) for row in file.sample if (cell := file.value(row, column)))


def _answer_column(file: _File, rows: ReferringSet, known: Mapping[str, ReferringRow], protocol: Protocol) -> str:
    """Find the answers' column by the rule in this module's docstring."""
    columns, added_numbers = _columns(file, rows.column_names, protocol)
    added = [column for column in columns if column not in rows.column_names]
    numbers = {column: _readable(file, column, protocol) for column in columns}
    named = [column for column in columns if _NAMED_AS_ANSWER.search(column)]
    refusing = [column for column in added if _holds_refusals(file, column)]
    copies = [column for column in columns if _repeats_the_truth(numbers[column], known)]
    others = [each for each in columns if each not in copies and (numbers[each] or each in named or each in refusing)]

    if perfect := [column for column in copies if column in named]:
        claims: list[str] = others + perfect
    elif others:
        fullest = max(others, key=lambda column: len(numbers[column]))
        all_agree = all(numbers[each] and numbers[each].items() <= numbers[fullest].items() for each in others)
        claims = [fullest] if all_agree else others
    elif copies:  # the answers are perfect, unless they are in an unreadable column or in four unnamed ones
        unnamed = [",".join(added_numbers)] if len(added_numbers) >= 4 else []
        claims = [column for column in added if column not in copies] + unnamed + copies[:1]
    else:  # the model may have given no box at all
        claims = [name for name in sorted(file.names) if name in ("bbox", "box", "status")][:1]

    advice = "Name their column with `prediction_column`"
    if not claims:
        raise UserError(f"{file.path}: no {protocol} can be read from any of the columns {file.names}. {advice}")
    if len(claims) > 1:
        raise UserError(f"{file.path}: the answers could be in {' or '.join(map(repr, claims))}. {advice}")
    if copies and claims[0] not in copies:
        note(f"Scoring the column '{claims[0]}', since '{copies[0]}' repeats the dataset's own boxes.")
    elif copies and claims[0] in rows.column_names:
        warn(f"the only boxes in {file.path}, in '{claims[0]}', are exactly the true ones. Is it the dataset itself?")
    return claims[0]


def _named_column(file: _File, asked: str) -> str:
    column = column_key(asked) if column_key(asked) in file.names else ",".join(map(column_key, asked.split(",")))
    for name in [column] if column in file.names else column.split(","):
        if name not in file.names and all(_field(cells, name) is None for _, cells in file.lines.values()):
            raise UserError(f"`prediction_column`: {file.path} has no column {name!r}; it has {', '.join(file.names)}")
    return column


def _declining_statuses(file: _File, known: Mapping[str, ReferringRow], column: str) -> dict[str, Any]:
    """Return the rows whose `status` declines, unless that column only repeats the dataset's own."""
    given = {row: cells["status"] for row, (_, cells) in file.lines.items() if cells.get("status")}
    declining = {row: {"status": status} for row, status in given.items() if declining_status({"status": status})}
    if declining and column != "status" and all(known[row].label.status == status for row, status in given.items()):
        warn(f"the column 'status' of {file.path} repeats the dataset's own, and is not scored")
        return {}
    return declining


def _absent(query: Query, protocol: Protocol) -> Answer:
    """A row that the file lacks is a miss. Unlike an empty cell, it does not decline."""
    return Answer(protocol=protocol, text=query.text, status=MISSING)


def _open_scored_rows(request: ModelRequest, file: _File, known: Mapping[str, ReferringRow]) -> OpenedModel:
    """Open our own predictions.jsonl. Its answers stand, unless another format asks to read the replies anew."""
    stored: dict[str, ScoredRow] = {row.id: row for row in read_scored_rows(file.path)}
    for name, row in stored.items():
        if row.label.bbox != known[name].label.bbox:
            raise UserError(f"{file.path} was scored on another dataset: the true box of {name!r} differs")
    protocol, asked = next(iter(stored.values())).protocol, request.answering
    # The stored boxes are xywh, so that format needs no new reading.
    reads_anew = protocol != "choice" and (
        asked.box_format not in (None, "xywh") or asked.answer not in (None, protocol)
    )
    protocol = request.protocol(file.path.name, protocol, *(("box", "point") if reads_anew else ()))
    convention = request.convention(file.path.name, protocol) if reads_anew else None
    if reads_anew and not any(row.reply for row in stored.values()):
        raise UserError(f"{file.path} holds no replies to read anew. Leave out `box_format` to score its own boxes")

    def answer(query: Query) -> Answer:
        if (row := stored.get(query.id)) is None:
            return _absent(query, protocol)
        if reads_anew and row.reply:
            anew = read_answer(row.reply, query, protocol, convention, shown=row.shown_size)
            return anew.model_copy(update={"text": row.text, "cut_short": row.cut_short})
        own = {name: getattr(row, name) for name in Answer.model_fields if name not in ("answers", "predicted")}
        return Answer(**{**own, "protocol": protocol})

    settings = {"settings": {"revision": files_digest([file.path])}}
    return OpenedModel(
        file.path.name,
        PREDICTIONS_FILE,
        lambda queries: list(map(answer, queries)),
        protocol,
        convention,
        lambda _: settings,
    )


def _check_format(file: _File, column: str, protocol: Protocol, convention: BoxFormat | None) -> None:
    """Refuse boxes that have no format, and columns whose names say another than the one declared."""
    box = next((found[0] for row in file.sample if (found := find_boxes(file.value(row, column)))), None)
    if box and protocol == "choice" and convention is None:
        raise UserError(f"{file.path} gives its choices as boxes, so it needs `box_format`, such as xywh or xyxy")
    layouts = getattr(box, "layouts", ()) if "," in column else ()
    if layouts and convention and convention.layout.replace("yxyx", "xyxy") not in layouts:
        raise UserError(f"{file.path}: the columns {column} are those of `box_format` {layouts[0]}, not {convention}")


def _check_numbering(file: _File, values: Mapping[str, Any], known: Mapping[str, ReferringRow]) -> None:
    numbers = {row: read_choice(value) for row, value in values.items() if not find_boxes(value)}
    if 0 not in numbers.values() and any(k == len(known[row].label.candidate_boxes) for row, k in numbers.items()):
        raise UserError(f"{file.path} seems to count its choices from 1. A choice is an index, which counts from 0")


def open_file(request: ModelRequest) -> OpenedModel:
    """Open a file of answers. Each id must be one of the split's, and appear once."""
    known = {row.id: row for row in request.rows.whole_split}
    file, asked = _read_file(Path(request.model), request.rows, known), request.answering.prediction_column
    if not asked and ROW.is_called(next(iter(file.lines.values()))[1].get("format")):
        return _open_scored_rows(request, file, known)
    protocol = request.protocol(f"a {PREDICTIONS_FILE}", "box", "point", "choice")
    convention = request.convention(f"a {PREDICTIONS_FILE}", protocol)
    column = _named_column(file, asked) if asked else _answer_column(file, request.rows, known, protocol)
    values = {row: file.value(row, column) for row in file.lines} | _declining_statuses(file, known, column)
    _check_format(file, column, protocol, convention)
    if protocol == "choice":
        _check_numbering(file, values, known)
    if absent := sum(row.id not in values for row in request.rows.rows if row.label.bbox):
        note(f"{file.path.name} has no line for {absent:,} of the rows that have a referent.")

    def ask(queries: Sequence[Query]) -> list[Answer]:
        return [
            read_answer(values[query.id], query, protocol, convention)
            if query.id in values
            else _absent(query, protocol)
            for query in queries
        ]

    settings = {"settings": {"column": column, "revision": files_digest([file.path])}}
    return OpenedModel(file.path.name, PREDICTIONS_FILE, ask, protocol, convention, lambda _: settings)
