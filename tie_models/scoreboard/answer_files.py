"""Scores a file of answers that a model gave elsewhere: a table with an id and an answer in each row.

The answers' column is found by one rule. A column could hold them if an answer can be read from it, or if its name
says so. One that only repeats the truth is set aside while another could hold them. If several are left that disagree,
the error names them.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tie_models.scoreboard.folders import ROW, read_scored_rows
from tie_models.scoreboard.interface import ModelRequest, OpenedModel, Query, ReferringRow
from tie_models.scoreboard.joining import NAMED_AS_ANSWER, Lines, joined_lines
from tie_models.scoreboard.measures.records import MISSING, Answer, Protocol
from tie_models.scoreboard.reading import read_answer
from tie_models.scoreboard.rows import UNANSWERABLE
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.rows import column_key
from vl_common.models.protocol import Failure
from vl_common.models.revisions import files_digest
from vl_common.referring.batches import batch_outcome
from vl_common.referring.columns import ID_COLUMNS, SIZE_COLUMNS
from vl_common.referring.layouts import read_text_table, without_conversations
from vl_common.referring.sets import id_columns
from vl_common.referring.tables import StoredTable
from vl_common.replies import (
    BoxFormat,
    PointFormat,
    declines,
    find_boxes,
    find_points,
    four_numbers,
    read_choice,
    two_numbers,
)
from vl_common.replies.box_formats import EVERY_FORMAT, NO_SIZE
from vl_common.replies.declining import is_declining_status

PREDICTIONS_FILE = "predictions file"
MOST_COLUMNS = 500
_ROWS_LOOKED_AT = 300
"""The number of rows, from all over the file, that decide what a column holds."""
_NEVER_ANSWERS = {
    *(*ID_COLUMNS, *SIZE_COLUMNS, "custom_id", "image", "status"),
    *("question", "prompt", "objects", "candidates", "segmentation", "partner_bbox"),
}
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?|true|false", re.IGNORECASE)

_Column = Mapping[str, object]
"""The cells of one column that are not empty, by their place in the file."""
_Reader = Callable[[str, Query], Answer]
"""A function that gives the answer at a place in the file."""


def _box_or_point(cell: Any) -> list[float] | None:
    """Return a cell's point. A box that stands for its centre is returned whole, to be compared with the true one."""
    return two_numbers(cell) if find_points(cell) else four_numbers(cell)


def _numbers_in(cell: Any, column: str, protocol: Protocol) -> Any:
    """Return the box, the point or the choice that can be read from a cell, or None."""
    if numbers := _box_or_point(cell) if protocol == "point" else four_numbers(cell):
        return numbers
    may_be_choice = protocol == "choice" and (NAMED_AS_ANSWER.search(column) or str(cell).isdigit())
    return read_choice(cell) if may_be_choice else None


def _sampled_cells(table: StoredTable, protocol: Protocol, of_points: bool) -> dict[str, _Column]:
    """Return the cells of some rows, by column and place. Objects whose fields vie for the answer are split."""
    sample = list(table.rows)[:: 1 + len(table.rows) // _ROWS_LOOKED_AT]

    def cells_of(column: str) -> _Column:
        return {place: cell for place in sample if (cell := table.value(place, column)) is not None}

    groups = table.coordinate_columns(of_points)
    found: dict[str, _Column] = {}
    taken = _NEVER_ANSWERS.union(*(group.split(",") for group in groups))
    for name in (name for name in table.names if name not in taken and not name.endswith("_id")):
        keys = (key for cell in cells_of(name).values() if isinstance(cell, Mapping) for key in cell)
        fields = {f"{name}.{key}": key for key in map(column_key, keys)}
        parts = [
            field
            for field, key in fields.items()
            if NAMED_AS_ANSWER.search(key) or any(_numbers_in(cell, key, protocol) for cell in cells_of(field).values())
        ]
        found |= {column: cells_of(column) for column in (parts if len(parts) > 1 else [name])}
    return found | {group: cells_of(group) for group in groups}


def _is_true_box(found: Any, row: ReferringRow, convention: BoxFormat) -> bool:
    """Say whether some numbers are the row's true box, to within the rounding of thousandths."""
    if not isinstance(found, list) or len(found) != 4 or (convention.scale and row.size == NO_SIZE):
        return False
    box = convention.to_pixels(found, row.size)
    if not box or not row.label.bbox:
        return False
    return max(abs(a - b) for a, b in zip(box, row.label.bbox, strict=True)) <= max(1, max(row.size) / 900)


def _answer_column(request: ModelRequest, table: StoredTable, lines: Lines, protocol: Protocol, of_points: bool) -> str:
    """Find the answers' column by the rule in this module's docstring."""
    cells, own = _sampled_cells(table, protocol, of_points), request.rows.column_names
    numeric = [name for name in cells if cells[name] and all(map(_NUMBER.fullmatch, map(str, cells[name].values())))]
    loose = [name for name in numeric if name not in own]
    columns = [name for name in cells if name not in numeric or (protocol == "choice" and name in loose)]
    numbers, copies, others = {}, [], []
    for column in columns:
        read = {place: _numbers_in(cell, column, protocol) for place, cell in cells[column].items()}
        found = numbers[column] = {place: each for place, each in read.items() if each is not None}
        holds_refusals = column not in own and any(declines(cell) for cell in cells[column].values() if cell != {})
        if found and any(
            all(_is_true_box(found[place], lines[place], each) for place in found) for each in EVERY_FORMAT
        ):
            copies.append(column)
        elif found or holds_refusals or NAMED_AS_ANSWER.search(column):
            others.append(column)

    if perfect := [column for column in copies if NAMED_AS_ANSWER.search(column)]:
        claims: list[str] = others + perfect
    elif others:
        fullest = max(others, key=lambda column: len(numbers[column]))
        all_agree = all(numbers[each] and numbers[each].items() <= numbers[fullest].items() for each in others)
        claims = [fullest] if all_agree else others
    elif copies:  # the answers are perfect, unless they are in an unreadable column or in four unnamed ones
        unnamed = [",".join(loose)] if len(loose) >= 4 else []
        claims = [column for column in columns if column not in (*own, *copies)] + unnamed + copies[:1]
    else:  # the model may have given no box at all
        claims = [name for name in sorted(table.names) if name in ("bbox", "box", "status")][:1]

    advice = "Name their column with `prediction_column`"
    if not claims:
        raise UserError(f"{table.source}: no {protocol} can be read from any of the columns {table.names}. {advice}")
    if len(claims) > 1:
        raise UserError(f"{table.source}: the answers could be in {' or '.join(map(repr, claims))}. {advice}")
    if copies and claims[0] not in copies:
        note(f"Scoring the column '{claims[0]}', since '{copies[0]}' repeats the dataset's own boxes.")
    elif copies and claims[0] in own:
        warn(
            f"the only boxes in {table.source}, in '{claims[0]}', are exactly the true ones. Is it the dataset itself?"
        )
    return claims[0]


def _check_answers(
    table: StoredTable, column: str, lines: Lines, protocol: Protocol, convention: BoxFormat | None
) -> None:
    """Refuse columns whose names say another format than the one declared, and choices that cannot be read as meant."""
    boxes = (found[0] for place in lines if (found := find_boxes(table.value(place, column))))
    box = next(boxes, None) if protocol == "choice" or "," in column else None
    layouts = getattr(box, "layouts", ())
    if isinstance(convention, PointFormat):
        return
    if layouts and convention and convention.layout.replace("yxyx", "xyxy") not in layouts:
        raise UserError(
            f"{table.source}: the columns {column} are those of `box_format` {layouts[0]}, not {convention}"
        )
    if protocol == "choice" and box and convention is None:
        raise UserError(f"{table.source} gives its choices as boxes, so it needs `box_format`, such as xywh or xyxy")
    if protocol == "choice" and not box:
        chosen = [
            (read_choice(table.value(place, column)), len(row.label.candidate_boxes)) for place, row in lines.items()
        ]
        if all(number != 0 for number, _ in chosen) and any(number == count for number, count in chosen):
            raise UserError(f"{table.source} seems to count its choices from 1. A choice is an index, from 0")


def _declining_places(table: StoredTable, lines: Lines, column: str) -> set[str]:
    """Return the rows whose `status` declines, unless that column only repeats the dataset's own."""
    given = {place: cells["status"] for place, cells in table.rows.items() if cells.get("status")}
    declining = {place for place, status in given.items() if is_declining_status(status)}
    if declining and column != "status" and all(lines[place].label.status == each for place, each in given.items()):
        warn(f"the column 'status' of {table.source} repeats the dataset's own, and is not scored")
        return set()
    return declining


def _own_predictions(request: ModelRequest, lines: Lines) -> tuple[Protocol, BoxFormat | None, _Reader]:
    """Read our own predictions.jsonl. Its answers stand, unless another format asks to read the replies anew."""
    path, asked = Path(request.model), request.answering
    stored = dict(zip(lines, read_scored_rows(path), strict=True))
    for place, row in stored.items():
        if row.label.bbox != lines[place].label.bbox:
            raise UserError(f"{path} was scored on another dataset: the true box of {row.id!r} differs")
    protocol, convention = row.protocol, None
    if protocol != "choice" and asked.box_format not in (None, "xywh"):  # the stored boxes are xywh already
        if not any(row.reply for row in stored.values()):
            raise UserError(f"{path} holds no replies to read anew. Leave out `box_format` to score its own boxes")
        protocol = request.protocol(path.name, "box", "point")
        convention = request.convention(path.name, protocol)

    def read(place: str, query: Query) -> Answer:
        row = stored[place]
        if convention and row.reply:
            anew = read_answer(row.reply, query, protocol, convention, shown=row.shown_size)
            return anew.model_copy(update={"text": row.text, "cut_short": row.cut_short})
        return Answer(**row.model_dump(exclude={"answers", "predicted", "protocol"}), protocol=protocol)

    return request.protocol(path.name, protocol), convention, read


def _rows_left_out(request: ModelRequest, answered: Sequence[ReferringRow]) -> set[str]:
    """Return the ids of the ordinary rows, if a file answers the config `unanswerable` alone. They are not missed."""
    if request.rows.description["config"] != UNANSWERABLE:
        return set()
    if all(row.label.bbox for row in answered):
        raise UserError(f"{request.model} answers none of the {UNANSWERABLE} rows; check `config`")
    return set() if any(row.label.bbox for row in answered) else {row.id for row in request.rows.rows if row.label.bbox}


def _read_table(request: ModelRequest) -> StoredTable:
    """Read a file of answers, and refuse one that is empty or too wide."""
    path, opened = Path(request.model), request.rows
    named = [*id_columns(opened.id_column), column_key(request.answering.prediction_column or "prediction")]
    usual = [*ID_COLUMNS, "custom_id", "answer", "prediction", "pred", "reply", *named, *opened.column_names]
    rows = read_text_table(path, usual, ids={row.id for row in opened.whole_split})
    table = StoredTable(path, without_conversations(rows))
    if not table.rows:
        raise UserError(f"{path} holds no predictions")
    if len(table.names) > MOST_COLUMNS:
        raise UserError(f"{path} has {len(table.names):,} columns; the limit is {MOST_COLUMNS}")
    return table


def _given_answers(
    request: ModelRequest, table: StoredTable, lines: Lines, protocol: Protocol, convention: BoxFormat | None
) -> tuple[str, _Column]:
    """Return the name of the answers' column, and what the model gave at each place in the file."""
    asked = request.answering.prediction_column
    outcomes = {} if asked else {place: batch_outcome(cells) for place, cells in table.rows.items()}
    if any(outcomes.values()):
        return "response", {place: each or Failure("the line holds no response") for place, each in outcomes.items()}
    if asked:
        column = table.named_column("prediction_column", asked)
    else:
        column = _answer_column(request, table, lines, protocol, isinstance(convention, PointFormat))
    _check_answers(table, column, lines, protocol, convention)
    withdrawn = {place: {"status": table.value(place, "status")} for place in _declining_places(table, lines, column)}
    return column, {place: table.value(place, column) for place in lines} | withdrawn


def open_file(request: ModelRequest) -> OpenedModel:
    """Open a file of answers as a model. Each line must answer one row of the split, and no row may have two."""
    path, table = Path(request.model), _read_table(request)
    lines, settings = joined_lines(table, request.rows), {"revision": files_digest([path])}
    if not request.answering.prediction_column and ROW.is_called(table.value(next(iter(lines)), "format")):
        protocol, convention, read = _own_predictions(request, lines)
    else:
        protocol = request.protocol(path.name, "box", "point", "choice")
        convention = request.convention("a predictions file", protocol)
        settings["column"], given = _given_answers(request, table, lines, protocol, convention)

        def read(place: str, query: Query) -> Answer:
            return read_answer(given[place], query, protocol, convention)

    def ask(queries: Sequence[Query]) -> list[Answer]:
        """Look up each query's answer. A row that the file lacks is a miss, which does not count as declining."""
        places = {row.id: place for place, row in lines.items()}
        if absent := sum(query.id not in places for query in queries):
            warn(f"{path.name} has no line for {absent:,} of the {len(queries):,} rows, which count as misses")
        missing = Answer(protocol=protocol, status=MISSING)
        return [read(places[query.id], query) if query.id in places else missing for query in queries]

    left_out = _rows_left_out(request, list(lines.values()))
    return OpenedModel(
        path.name, PREDICTIONS_FILE, ask, protocol, convention, lambda _: {"settings": settings}, leaves_out=left_out
    )
