"""Reads the rows of a CSV, JSON Lines or Parquet file, as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from vl_common.errors import UserError
from vl_common.files.textfiles import DEFAULT_MAX_BYTES, read_text

MAX_PARQUET_ROWS = 2_000_000
_MOST_TITLE_LINES = 20
_BETWEEN_OBJECTS = re.compile(r"[\s,\ufeff\x1a\x00]*")

_Rows = Iterator[tuple[int, dict[str, Any]]]
_OnBadLine = Callable[[int, str], None]


def column_key(name: object) -> str:
    """`File Name`, `file-name` and `file_name` are one column."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().lower())


def read_rows(path: Path, keys: Sequence[str], on_bad_line: _OnBadLine | None = None) -> _Rows:
    """Each row, by `column_key`, with its line number, or its row number in Parquet.

    A CSV's header is the first line that names one of `keys`. A line that cannot be read is an error, unless
    `on_bad_line` takes its number and its fault.
    """

    def bad_line(line: int, fault: str) -> None:
        if on_bad_line is None:
            raise UserError(f"{path}, line {line} {fault}") from None
        on_bad_line(line, f"it {fault}")

    if (suffix := path.suffix.lower()) == ".parquet":
        return _parquet_rows(path)
    text = re.sub(r"\r+\n?", "\n", read_text(path))
    is_csv = suffix in (".csv", ".tsv") or (suffix == ".txt" and not re.match(r"\s*[\[{]", text))
    return _csv_rows(text, path, keys, bad_line) if is_csv else _json_rows(text, bad_line)


def _parquet_rows(path: Path) -> _Rows:
    """Without the columns of bytes, where a table of images keeps its pixels."""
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
                yield number, {column_key(name): cell for name, cell in row.items()}
    except (OSError, pa.ArrowException, UnicodeError) as error:
        raise UserError(f"{path} is not a readable Parquet file: {error}") from error


def _json_rows(text: str, bad_line: _OnBadLine) -> _Rows:
    """Objects one after another, however they are broken into lines, or one array of them."""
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
                yield line, {column_key(name): cell for name, cell in row.items()}
            else:
                bad_line(line, "is not a JSON object")
        line += text.count("\n", gap.end(), position)


def _csv_rows(text: str, path: Path, keys: Sequence[str], bad_line: _OnBadLine) -> _Rows:
    lines = io.StringIO(text.rstrip("\x1a\x00")).readlines()
    skipped, delimiter, header = _find_header(lines, path, keys)
    dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True, "strict": True}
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


def _csv_lines(
    lines: list[str], done: int, dialect: dict[str, Any], bad_line: _OnBadLine
) -> Iterator[tuple[int, list[str]]]:
    """Each record after the first `done` lines, with its last line's number. A bad one costs only its first line."""
    while done < len(lines):
        start, reader = done, csv.reader(map(lines.__getitem__, range(done, len(lines))), **dialect)
        try:
            for cells in reader:
                done = start + reader.line_num
                yield done, cells
        except csv.Error as error:
            done += 1
            bad_line(done, f"is not valid CSV: {error}")


def _is_quoted(lines: list[str], dialect: dict[str, Any]) -> bool:
    """Most tab-separated files quote nothing, so a cell may begin with a quotation mark of its own."""
    try:
        deque(csv.reader(lines, **dialect), maxlen=0)
    except csv.Error:
        return False
    return True


def _find_header(lines: list[str], path: Path, keys: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line that names one of `keys`, split by whichever delimiter gives the most columns."""
    for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1):
        splits = {mark: next(csv.reader([line[:10_000]], delimiter=mark, skipinitialspace=True)) for mark in ",;\t|"}
        headers = {mark: [column_key(cell.lstrip("\ufeff#")) for cell in cells] for mark, cells in splits.items()}
        if marks := [mark for mark, header in headers.items() if set(header) & set(keys)]:
            best = max(marks, key=lambda mark: len(headers[mark]))
            return number, best, headers[best]
    raise UserError(f"{path} has no {keys[0]} column")
