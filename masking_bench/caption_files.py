"""Reads captions that were made elsewhere: a table with a row for each image of a benchmark."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from masking_bench.benchmark import StoredBenchmark
from masking_bench.captioning import Index
from masking_bench.records import WHOLE, BenchmarkRow, Shard, storable, version_2_mask_id
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.cells import is_empty, read_number
from vl_common.files.rows import column_key, read_rows
from vl_common.files.textfiles import warn_if_garbled

_MASK_COLUMNS = ("block_size", "color", "repeat", "region")
_CAPTION_COLUMNS = ("text", "generated_text", "output", "response", "answer", "reply", "description")
_RATIO_TOLERANCE = 0.0051
"""A spreadsheet may have rounded `achieved_ratio` to two places."""

_GUARD = re.compile(r"^'(?=[=+\-@])")
"""The apostrophe with which `results.csv` keeps a spreadsheet from running text as a formula."""

_Key = tuple[Any, ...]


def read_caption_file(
    path: Path, index: Index, column: str | None = None, shard: Shard = WHOLE
) -> list[tuple[str, list[str]]]:
    """Give each captioner's name and its caption of every row. The name is in a `captioner` column, or is the file's.

    A row is found by `image_id`, `ratio`, and those other columns of the mask that vary in the benchmark.
    """
    rows, unproven = index.rows, []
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
        row = rows[position]
        if (original := index.originals.get(row.image_id)) and cells.get("mask_id") == version_2_mask_id(
            row, original, index.benchmark.grid
        ):
            cells["mask_id"] = row.mask_id
        if not _is_same_mask(cells, rows[position], index.benchmark.grid.exact, place):
            unproven.append(line)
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
        warn_if_garbled(found.values(), str(path))
    if unproven:
        doubt = f"{path} has no mask_id on line {unproven[0]}, so nothing shows which masks it was made for"
        if not isinstance(index.benchmark, StoredBenchmark):
            raise UserError(f"{doubt}. Keep that column, or give the dataset that was captioned as the source")
        warn(f"{doubt}: its captions are taken to be of this dataset")
    if strays and shard == WHOLE:
        warn(f"{path}: {stray_rows}")
    note(f"Read {len(rows) * len(captions):,} captions from the column {column!r} of {path}.")
    return [(name, [found[position] for position in range(len(rows))]) for name, found in captions.items()]


def _caption_column(cells: Mapping[str, Any], path: Path) -> str:
    """Find the one likely column. People add captions to tables that have some already, so two are an error."""

    def is_likely(name: str) -> bool:
        return name in _CAPTION_COLUMNS or (name != "captioner" and ("caption" in name or name.startswith("pred")))

    likely = [name for name in cells if is_likely(name)]
    if len(likely) != 1:
        problem = "several columns that may hold the captions" if likely else "no column named caption"
        raise UserError(f"{path} has {problem}: pass `prediction_column` with one of {', '.join(likely or cells)}")
    return likely[0]


def _caption_in(cells: Mapping[str, Any], column: str, place: str) -> str:
    caption = cells.get(column)
    if isinstance(caption, list) and len(caption) == 1:  # as `batch_decode` gives it
        (caption,) = caption
    if not isinstance(caption, str):
        raise UserError(f"{place} has no text in the column {column!r}; its columns are {', '.join(cells)}")
    return storable(caption)


def _spelled(name: object) -> str:
    return str(name).strip().lower().replace("grey", "gray")


def _key_of(row: BenchmarkRow) -> _Key:
    mask = round(row.ratio, 6), row.block_size, _spelled(row.color), row.repeat, row.region
    return " ".join(row.image_id.split()), *(mask if row.ratio else ())


def _key_in(cells: Mapping[str, Any], constants: Mapping[str, Any], place: str) -> _Key:
    def cell(name: str) -> Any:
        value = cells.get(name, cells.get("colour") if name == "color" else None)
        if value in (None, "") and name not in constants:
            raise UserError(f"{place} has no {name}: keep the benchmark's columns beside each caption")
        return constants[name] if value in (None, "") else value

    image_id, ratio = " ".join(str(cell("image_id")).split()), read_number(cell("ratio"), f"{place}, ratio")
    if ratio == 0:
        return (image_id,)
    block_size, repeat = (read_number(cell(name), f"{place}, {name}") for name in ("block_size", "repeat"))
    return image_id, round(ratio, 6), block_size, _spelled(cell("color")), repeat, _spelled(cell("region"))


def _is_same_mask(cells: Mapping[str, Any], row: BenchmarkRow, is_exact: bool, place: str) -> bool:
    """Refuse a caption of another mask, and say whether the cells show that it is of this one.

    Exact masks all cover the same share, so only their id tells them apart.
    """
    mask_id, achieved = cells.get("mask_id"), cells.get("achieved_ratio")
    if not is_empty(mask_id) and str(mask_id).strip().lower() != row.mask_id:
        raise UserError(
            f"{place} has the mask_id {str(mask_id)[:40]}, and this benchmark {row.mask_id}: the captions were made "
            "for other masks or other pixels. Give the source and the grid that they were made for"
        )
    if not is_empty(achieved):
        share = read_number(achieved, f"{place}, achieved_ratio")
        if abs(share - row.achieved_ratio) > _RATIO_TOLERANCE:
            raise UserError(
                f"{place} has an achieved_ratio of {share:.3f}, and this benchmark {row.achieved_ratio:.3f}: "
                "the captions were made for other masks"
            )
    return row.ratio == 0 or not is_empty(mask_id) or not (is_exact or is_empty(achieved))


def _describe(row: BenchmarkRow) -> str:
    mask = "".join(f", {name} {getattr(row, name)}" for name in _MASK_COLUMNS if row.ratio)
    return f"{row.image_id} (ratio {row.ratio:g}{mask})"
