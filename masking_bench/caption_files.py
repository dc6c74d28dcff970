"""Reads captions that were made elsewhere: a table with a row for each image of a benchmark."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from masking_bench.records import BenchmarkRow, storable
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.rows import column_key, read_rows

_MASK_COLUMNS = ("block_size", "color", "repeat", "region")
_CAPTION_COLUMNS = ("text", "generated_text", "output", "response", "answer", "reply", "description")
_RATIO_TOLERANCE = 0.0051
"""A spreadsheet may have rounded `achieved_ratio` to two places."""

_GUARD = re.compile(r"^'(?=[=+\-@])")
"""The apostrophe with which `results.csv` keeps a spreadsheet from running text as a formula."""

_Key = tuple[Any, ...]


def read_caption_file(
    path: Path, rows: Sequence[BenchmarkRow], column: str | None = None, *, may_hold_more: bool = False
) -> dict[str, list[str]]:
    """A caption for each of `rows`, by the file's `captioner` column or else under the file's name.

    A row is found by `image_id`, `ratio`, and those other columns of the mask that vary in the benchmark.
    """
    positions = {_key_of(row): position for position, row in enumerate(rows)}
    values = {name: {getattr(row, name) for row in rows if row.ratio} for name in _MASK_COLUMNS}
    constants = {name: next(iter(found)) for name, found in values.items() if len(found) == 1}
    captions: dict[str, dict[int, str]] = defaultdict(dict)
    column, strays = column and column_key(column), []
    for line, cells in read_rows(path, ["image_id"]):
        place = f"{path}, line {line}"
        if path.suffix.lower() == ".csv":
            cells = {name: _GUARD.sub("", cell) for name, cell in cells.items()}
        column = column or _caption_column(cells, path)
        position = positions.get(_key_in(cells, constants, place))
        if position is None:
            strays.append(line)
            continue
        _check_same_mask(cells, rows[position], place)
        caption = _caption_in(cells, column, place)
        if captions[storable(str(cells.get("captioner") or path.stem))].setdefault(position, caption) != caption:
            raise UserError(f"{place} gives a second, different caption for {_describe(rows[position])}")
    if not captions:
        raise UserError(f"{path} has no row of this benchmark, whose first is {_describe(rows[0])}")
    stray_rows = (
        f"{len(strays):,} row(s) are of no image in this benchmark, first on line {strays[0]}" if strays else ""
    )
    for name, found in captions.items():
        if missing := [row for position, row in enumerate(rows) if position not in found]:
            raise UserError(
                f"{path} lacks {len(missing):,} of {len(rows):,} captions for {name}, such as that of "
                f"{_describe(missing[0])}. {stray_rows}".rstrip()
            )
    if strays and not may_hold_more:
        warn(f"{path}: {stray_rows}")
    note(f"Read {len(rows) * len(captions):,} captions from the column {column!r} of {path}.")
    return {name: [found[position] for position in range(len(rows))] for name, found in captions.items()}


def _caption_column(cells: Mapping[str, Any], path: Path) -> str:
    """People add their captions to a table that has some already, so two likely columns are never guessed between."""

    def is_likely(name: str) -> bool:
        return name in _CAPTION_COLUMNS or (name != "captioner" and ("caption" in name or name.startswith("pred")))

    likely = [name for name in cells if is_likely(name)]
    if len(likely) != 1:
        problem = "several columns that may hold the captions" if likely else "no column named caption"
        raise UserError(f"{path} has {problem}: pass --prediction-column with one of {', '.join(likely or cells)}")
    return likely[0]


def _caption_in(cells: Mapping[str, Any], column: str, place: str) -> str:
    caption = cells.get(column)
    if isinstance(caption, list) and len(caption) == 1:  # as `batch_decode` gives it
        (caption,) = caption
    if not isinstance(caption, str):
        raise UserError(f"{place} has no text in the column {column!r}; its columns are {', '.join(cells)}")
    return storable(caption)


def _key_of(row: BenchmarkRow) -> _Key:
    image_id = " ".join(row.image_id.split())
    return (
        (image_id, round(row.ratio, 6), *(getattr(row, name) for name in _MASK_COLUMNS)) if row.ratio else (image_id,)
    )


def _key_in(cells: Mapping[str, Any], constants: Mapping[str, Any], place: str) -> _Key:
    def cell(name: str) -> Any:
        value = cells.get(name, cells.get("colour") if name == "color" else None)
        if value in (None, "") and name not in constants:
            raise UserError(f"{place} has no {name}: keep the benchmark's columns beside each caption")
        return constants[name] if value in (None, "") else value

    image_id, ratio = " ".join(str(cell("image_id")).split()), _number(cell("ratio"), "ratio", place)
    if ratio == 0:
        return (image_id,)
    block_size, repeat = (_number(cell(name), name, place) for name in ("block_size", "repeat"))
    color, region = (str(cell(name)).strip().lower() for name in ("color", "region"))
    return image_id, round(ratio, 6), block_size, color.replace("grey", "gray"), repeat, region


def _number(value: Any, name: str, place: str) -> float:
    """As spreadsheets write it, too: 0,25 or 25%."""
    text = "".join(str(value).split())
    try:
        number = float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UserError(f"{place}: its {name}, {str(value)[:40]!r}, is not a number")
    return number


def _check_same_mask(cells: Mapping[str, Any], row: BenchmarkRow, place: str) -> None:
    if cells.get("achieved_ratio") not in (None, ""):
        achieved = _number(cells["achieved_ratio"], "achieved_ratio", place)
        if abs(achieved - row.achieved_ratio) > _RATIO_TOLERANCE:
            raise UserError(
                f"{place} has an achieved_ratio of {achieved:.3f}, and this benchmark {row.achieved_ratio:.3f}: "
                "the captions were made for other masks"
            )


def _describe(row: BenchmarkRow) -> str:
    mask = "".join(f", {name} {getattr(row, name)}" for name in _MASK_COLUMNS if row.ratio)
    return f"{row.image_id} (ratio {row.ratio:g}{mask})"
