"""Reads captions that were made elsewhere: a table with a row for each image of a benchmark.

A row of the file is joined to an image by its `mask_id`, or by `image_id` and the columns of the mask. It is never
joined by its position, and never to an image that any of its other columns contradicts.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from masking_bench.benchmark import StoredBenchmark
from masking_bench.captioning import Index
from masking_bench.records import WHOLE, BenchmarkRow, Shard, storable, version_2_mask_id
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.cells import is_empty, read_number
from vl_common.files.rows import Cells, column_key, read_rows
from vl_common.files.textfiles import warn_if_garbled
from vl_common.models.hub import public_name
from vl_common.models.protocol import Failure, Reply
from vl_common.referring.batches import BATCH_ID_COLUMNS, batch_outcome

_MASK_COLUMNS = ("block_size", "color", "repeat", "region")
_NUMBER_COLUMNS = ("ratio", "block_size", "repeat")
_CAPTION_COLUMNS = ("text", "generated_text", "output", "response", "answer", "reply", "description")
_ID_COLUMNS = ("mask_id", *BATCH_ID_COLUMNS, "id")
"""The columns that may hold a `mask_id`. The others count only where their cell has the form of one."""
_MASK_ID = re.compile(r"m[0-9a-f]{16}")
_RATIO_TOLERANCE = 0.0051
"""How far a file's `achieved_ratio` may be off, since a spreadsheet may have rounded it to two places."""
_GUARD = re.compile(r"^'(?=[=+\-@])")
"""The apostrophe with which `results.csv` keeps a spreadsheet from running text as a formula."""

_Key = tuple[str | float, ...]


class CaptionColumns(NamedTuple):
    """The columns of a file of captions that the user named. Each is None where the usual names apply."""

    caption: str | None = None
    mask_id: str | None = None


class _Proof(Enum):
    """What shows that a caption was made for the very image that it is joined to."""

    WHOLE = auto()
    OLD_ID = auto()
    """A `mask_id` of format version 2, which says nothing of a region's boxes or a fill's code."""
    NONE = auto()


@dataclass(frozen=True)
class _Line:
    """One row of a file of captions."""

    path: Path
    number: int
    cells: Cells

    def __str__(self) -> str:
        return f"{self.path}, line {self.number}"

    def mask_id(self, column: str | None) -> str:
        """Give the row's `mask_id`, or "" if it has none."""
        if column and column not in self.cells:
            raise UserError(f"`id_column`: {self} has no column {column!r}; it has {', '.join(self.cells)}")
        for name in [column] if column else _ID_COLUMNS:
            text = "" if is_empty(self.cells.get(name)) else str(self.cells[name]).strip().lower()
            if _MASK_ID.fullmatch(text) or (text and name in (column, "mask_id")):
                return text
        return ""

    def value(self, name: str) -> str | float | None:
        """Give the row's `image_id` or a value of its mask, in its usual spelling, or None if that is empty."""
        cell = self.cells.get(name, self.cells.get("colour") if name == "color" else None)
        if cell in (None, ""):
            return None
        return _spelled(name, read_number(cell, f"{self}, {name}") if name in _NUMBER_COLUMNS else str(cell))

    def outcome(self, column: str) -> Reply | Failure:
        """Give the row's caption. A run's own results also say where a request failed or a caption was cut short."""
        if not is_empty(self.cells.get("failure")):
            return Failure(str(self.cells["failure"]))
        caption = self.cells.get(column)
        if isinstance(caption, list) and len(caption) == 1:  # as `batch_decode` gives it
            (caption,) = caption
        if not isinstance(caption, str):
            raise UserError(f"{self} has no text in the column {column!r}; its columns are {', '.join(self.cells)}")
        return Reply(storable(caption), {"true": True, "false": False}.get(str(self.cells.get("cut_short")).lower()))


def _spelled(name: str, value: str | float) -> str | float:
    """Spell a value in one way, whatever a spreadsheet did to it."""
    if not isinstance(value, str):
        return round(value, 6)
    return " ".join(value.split()) if name == "image_id" else value.strip().lower().replace("grey", "gray")


def _key_columns(ratio: object) -> tuple[str, ...]:
    """Name the columns that tell an image from all others. An original has no mask, so it needs only two."""
    return ("image_id", "ratio", *(_MASK_COLUMNS if ratio else ()))


def _value_of(row: BenchmarkRow, name: str) -> str | float:
    return _spelled(name, getattr(row, name))


class _Join:
    """Finds the rows of a benchmark that a line of a file is about."""

    def __init__(self, index: Index, id_column: str | None) -> None:
        self._rows, self._column, self._is_exact = index.rows, id_column, index.benchmark.grid.exact
        self._by_key: dict[_Key, int] = {}
        self._by_id: dict[str, list[int]] = defaultdict(list)  # copies of one picture share their ids
        for position, row in enumerate(index.rows):
            self._by_key[tuple(_value_of(row, name) for name in _key_columns(row.ratio))] = position
            old_id = version_2_mask_id(row, index.originals[row.image_id], index.benchmark.grid)
            for mask_id in {row.mask_id, old_id}:
                self._by_id[mask_id].append(position)
        self._image_ids = {None, *(_value_of(row, "image_id") for row in index.rows)}
        values = {name: {_value_of(row, name) for row in index.rows if row.ratio} for name in _MASK_COLUMNS}
        self._constants = {name: found.pop() for name, found in values.items() if len(found) == 1}
        """The columns that never vary, which a file may leave out."""

    def positions(self, line: _Line) -> list[int]:
        """List the rows that a line is about. The list is empty if it is about no image of the benchmark."""
        mask_id = line.mask_id(self._column)
        if line.value("image_id") not in self._image_ids:
            return []
        candidates = self._by_id.get(mask_id, []) if mask_id else []
        if fitting := [position for position in candidates if not _contradiction(line, self._rows[position])]:
            return fitting
        key = {name: line.value(name) for name in _key_columns(line.value("ratio"))}
        key = {name: self._constants.get(name) if value is None else value for name, value in key.items()}
        lacking = [name for name, value in key.items() if value is None]
        if lacking and not mask_id:
            raise UserError(
                f"{line} has no {lacking[0]} and no mask_id: keep the benchmark's columns beside each caption"
            )
        position = self._by_key.get(tuple(value for value in key.values() if value is not None))
        if position is None and not candidates:
            return []
        if position is not None and not mask_id:
            candidates = [position]
        if not candidates:
            raise UserError(
                f"{line} has the mask_id {mask_id[:40]}, which this benchmark lacks: the captions were made for other "
                "masks, other boxes or other pixels. Give the source and the grid that they were made for"
            )
        if fault := _contradiction(line, self._rows[candidates[0]]):
            raise UserError(f"{line} has {fault}: the captions were made for other masks")
        return candidates

    def proof(self, line: _Line, position: int) -> _Proof:
        """Say what shows that a line is of this row. Exact masks all cover one share, so they need an id."""
        row = self._rows[position]
        if mask_id := line.mask_id(self._column):
            return _Proof.WHOLE if mask_id == row.mask_id else _Proof.OLD_ID
        has_own_share = not self._is_exact and not is_empty(line.cells.get("achieved_ratio"))
        return _Proof.WHOLE if row.ratio == 0 or has_own_share else _Proof.NONE


def _contradiction(line: _Line, row: BenchmarkRow) -> str:
    """Name a cell of the line that differs from the row's, or give "" if none does."""
    for name in _key_columns(row.ratio):
        if line.value(name) not in (None, _value_of(row, name)):
            return f"the {name} {line.value(name)}, but its mask_id is that of {_describe(row)}"
    if not is_empty(achieved := line.cells.get("achieved_ratio")):
        share = read_number(achieved, f"{line}, achieved_ratio")
        if abs(share - row.achieved_ratio) > _RATIO_TOLERANCE:
            return f"an achieved_ratio of {share:.3f}, and this benchmark has {row.achieved_ratio:.3f}"
    return ""


def _lines(path: Path, id_column: str | None) -> Iterator[_Line]:
    """Read a file's rows. One JSON object from each `mask_id` to its caption gives a row for each."""
    for number, cells in read_rows(path, ["image_id", *_ID_COLUMNS, *filter(None, [id_column])]):
        if cells and all(map(_MASK_ID.fullmatch, cells)):
            yield from (_Line(path, number, {"mask_id": key, "caption": caption}) for key, caption in cells.items())
        elif path.suffix.lower() == ".csv":
            yield _Line(path, number, {name: _GUARD.sub("", cell) for name, cell in cells.items()})
        else:
            yield _Line(path, number, cells)


def read_caption_file(
    path: Path, index: Index, columns: CaptionColumns | None = None, shard: Shard = WHOLE
) -> list[tuple[str, list[Reply | Failure]]]:
    """Give each captioner's name, and its caption of every row of `index`.

    The name is in a column `captioner`, or else it is the file's.
    """
    column, id_column = (column_key(name) if name else None for name in columns or CaptionColumns())
    join, strays, first_lines = _Join(index, id_column), [], dict[_Proof, int]()
    captions: dict[str, dict[int, Reply | Failure]] = defaultdict(dict)
    for line in _lines(path, id_column):
        if not (outcome := batch_outcome(line.cells)):
            column = column or _caption_column(line)
        if not (positions := join.positions(line)):
            strays.append(line.number)
        for position in positions:
            first_lines.setdefault(join.proof(line, position), line.number)
            name = storable(public_name(str(line.cells.get("captioner") or path.stem)))
            outcome = outcome or line.outcome(str(column))
            if captions[name].setdefault(position, outcome) != outcome:
                raise UserError(f"{line} gives a second, different caption for {_describe(index.rows[position])}")
    if not captions:
        raise UserError(f"{path} has no row of this benchmark, whose first is {_describe(index.rows[0])}")
    about_strays = ""
    if strays:
        about_strays = f"{len(strays):,} row(s) are of no image in this benchmark, first on line {strays[0]}"
    for name, found in captions.items():
        if missing := [row for position, row in enumerate(index.rows) if position not in found]:
            raise UserError(
                f"{path} lacks {len(missing):,} of {len(index.rows):,} captions for {name}, such as that of "
                f"{_describe(missing[0])}. {about_strays}".rstrip()
            )
        warn_if_garbled((each.text for each in found.values() if isinstance(each, Reply)), str(path))
    _check_proofs(path, first_lines, isinstance(index.benchmark, StoredBenchmark))
    if strays and shard == WHOLE:
        warn(f"{path}: {about_strays}")
    place = f"the column {column!r} of {path}" if column else path
    note(f"Read {len(index.rows) * len(captions):,} captions from {place}.")
    return [(name, [found[position] for position in range(len(index.rows))]) for name, found in captions.items()]


def _check_proofs(path: Path, first_lines: Mapping[_Proof, int], is_built_dataset: bool) -> None:
    """Refuse captions that could be of other masks, unless the source is a built dataset, whose masks cannot change."""
    if _Proof.NONE in first_lines:
        doubt = (
            f"{path} has no mask_id on line {first_lines[_Proof.NONE]}, so nothing shows which masks it was made for"
        )
        if not is_built_dataset:
            raise UserError(f"{doubt}. Keep that column, or give the dataset that was captioned as the source")
        warn(f"{doubt}: its captions are taken to be of this dataset")
    if _Proof.OLD_ID in first_lines:
        warn(
            f"{path} has an earlier release's mask_id on line {first_lines[_Proof.OLD_ID]}. It cannot show that the "
            "images' boxes and your own fills are unchanged, so they are taken to be"
        )


def _caption_column(line: _Line) -> str:
    """Find the one likely column. People add captions to tables that have some already, so two are an error."""

    def is_likely(name: str) -> bool:
        return name in _CAPTION_COLUMNS or (name != "captioner" and ("caption" in name or name.startswith("pred")))

    likely = [name for name in line.cells if is_likely(name)]
    if len(likely) != 1:
        problem = "several columns that may hold the captions" if likely else "no column named caption"
        names = ", ".join(likely or line.cells)
        raise UserError(f"{line.path} has {problem}: pass `prediction_column` with one of {names}")
    return likely[0]


def _describe(row: BenchmarkRow) -> str:
    mask = "".join(f", {name} {getattr(row, name)}" for name in _MASK_COLUMNS if row.ratio)
    return f"{row.image_id} (ratio {row.ratio:g}{mask})"
