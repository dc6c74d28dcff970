"""Reads the rows of a CSV, JSON Lines or Parquet file, as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypedDict

from vl_common.errors import UserError
from vl_common.files.textfiles import DEFAULT_MAX_BYTES, read_text

MAX_PARQUET_ROWS = 2_000_000
_MOST_TITLE_LINES = 20
_BETWEEN_OBJECTS = re.compile(r"[\s,\ufeff\x1a\x00]*")

Cells = dict[str, Any]
"""A row of a user's table, by the names of its columns. A cell of pixels is a function that gives the encoded image."""
_Rows = Iterator[tuple[int, Cells]]
_OnBadLine = Callable[[int, str], None]


class _Dialect(TypedDict):
    """The arguments of `csv.reader` that say how a file is written."""

    delimiter: str
    skipinitialspace: bool
    strict: bool
    quoting: Any


@lru_cache(maxsize=4096)
def column_key(name: object) -> str:
    """Return a column's name in one spelling, so that `File Name`, `file-name` and `file_name` are one column."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().lower())


def read_rows(
    path: Path, keys: Sequence[str], on_bad_line: _OnBadLine | None = None, keep_names: bool = False
) -> _Rows:
    """Yield each row's line number, or its row number in Parquet, and its cells by `column_key`.

    Args:
        keys: Names of columns. A CSV's header is the first line that has one of them.
        on_bad_line: Takes the number and the fault of each line that cannot be read. Without it, that is an error.
        keep_names: Leave the keys of JSON objects as they are written, since they may be ids.
    """

    def bad_line(line: int, fault: str) -> None:
        if on_bad_line is None:
            raise UserError(f"{path}, line {line} {fault}") from None
        on_bad_line(line, f"it {fault}")

    if (suffix := path.suffix.lower()) == ".parquet":
        return _parquet_rows(path)
    text = re.sub(r"\r+\n?", "\n", read_text(path))
    is_csv = suffix in (".csv", ".tsv") or (suffix == ".txt" and not re.match(r"\s*[\[{]", text))
    if is_csv:
        return _csv_rows(text, path, keys, bad_line)
    rows = _json_rows(text, bad_line)
    return rows if keep_names else ((line, keyed_by_column(row)) for line, row in rows)


def keyed_by_column(row: Cells) -> Cells:
    """Return a row with each name replaced by its `column_key`."""
    return {column_key(name): cell for name, cell in row.items()}


def _parquet_rows(path: Path) -> _Rows:
    """Yield a Parquet file's rows without the columns of bytes, where a table of images keeps its pixels."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as stream, pq.ParquetFile(stream) as file:
            leaves = {index: file.schema.column(index) for index in range(len(file.schema))}
            kept = {
                index: leaf.path
                for index, leaf in leaves.items()
                if leaf.physical_type != "BYTE_ARRAY" or leaf.logical_type.type != "NONE"
            }
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            size = sum(group.column(index).total_uncompressed_size for group in groups for index in kept)
            if size > DEFAULT_MAX_BYTES or file.metadata.num_rows > MAX_PARQUET_ROWS:
                raise UserError(
                    f"{path} holds {file.metadata.num_rows:,} rows in {size / 2**20:,.0f} MiB; "
                    f"the limits are {MAX_PARQUET_ROWS:,} rows and {DEFAULT_MAX_BYTES // 2**20} MiB"
                )
            batches = file.iter_batches(1000, columns=list(kept.values()), use_threads=False)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield number, keyed_by_column(row)
    except (OSError, pa.ArrowException, UnicodeError) as error:
        raise UserError(f"{path} is not a readable Parquet file: {error}") from error


def _json_rows(text: str, bad_line: _OnBadLine) -> _Rows:
    """Yield JSON objects that stand one after another, however they are broken into lines, or in one array."""
    decoder, position, line = json.JSONDecoder(strict=False), 0, 1
    while (gap := _BETWEEN_OBJECTS.match(text, position)) and gap.end() < len(text):
        line += gap.group().count("\n")
        try:
            value, position = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            bad_line(line, f"is not valid JSON: {getattr(error, 'msg', 'too large')}")
            value, position = [], text.find("\n", gap.end()) + 1 or len(text)
        for row in value if isinstance(value, list) else [value]:
            if isinstance(row, dict):
                yield line, row
            else:
                bad_line(line, "is not a JSON object")
        line += text.count("\n", gap.end(), position)


def _csv_rows(text: str, path: Path, keys: Sequence[str], bad_line: _OnBadLine) -> _Rows:
    lines = io.StringIO(text.rstrip("\x1a\x00")).readlines()
    skipped, delimiter, header = _find_header(lines, path, keys)
    dialect = _Dialect(delimiter=delimiter, skipinitialspace=True, strict=True, quoting=csv.QUOTE_MINIMAL)
    if delimiter == "\t" and not _is_quoted(lines[skipped:], dialect):
        dialect["quoting"] = csv.QUOTE_NONE
    # Spreadsheets allow a column name twice; numbering keeps both cells.
    names = [f"{name}_{index}" if name in header[:index] else name for index, name in enumerate(header)]
    for line, raw in _csv_lines(lines, skipped, dialect, bad_line):
        cells = [cell.strip() for cell in raw]
        if any(cells[len(names) :]):
            bad_line(line, f"has more cells than the header: quote text that holds {delimiter!r}")
        elif any(cells) and list(map(column_key, cells)) != header:
            yield line, dict(zip(names, cells, strict=False))


def _csv_lines(lines: list[str], done: int, dialect: _Dialect, bad_line: _OnBadLine) -> Iterator[tuple[int, list[str]]]:
    """Yield each record after the first `done` lines, with its last line's number. A bad one costs only one line."""
    while done < len(lines):
        start, reader = done, csv.reader(map(lines.__getitem__, range(done, len(lines))), **dialect)
        try:
            for cells in reader:
                done = start + reader.line_num
                yield done, cells
        except csv.Error as error:
            done += 1
            bad_line(done, f"is not valid CSV: {error}")


def _is_quoted(lines: list[str], dialect: _Dialect) -> bool:
    """Say whether quotation marks enclose cells. Most tab-separated files quote nothing, and keep their own marks."""
    try:
        deque(csv.reader(lines, **dialect), maxlen=0)
    except csv.Error:
        return False
    return True


def _find_header(lines: list[str], path: Path, keys: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the number, the delimiter and the columns of the first line that names one of `keys`."""
    for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1):
        splits = {mark: next(csv.reader([line[:10_000]], delimiter=mark, skipinitialspace=True)) for mark in ",;\t|"}
        headers = {mark: [column_key(cell.lstrip("\ufeff#")) for cell in cells] for mark, cells in splits.items()}
        if marks := [mark for mark, header in headers.items() if set(header) & set(keys)]:
            best = max(marks, key=lambda mark: len(headers[mark]))
            return number, best, headers[best]
    raise UserError(f"{path} has no {keys[0]} column")
