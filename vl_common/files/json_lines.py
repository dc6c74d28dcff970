"""The one writer of JSON Lines."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from vl_common.errors import writing_to


def json_lines(records: Iterable[Mapping[str, object]]) -> str:
    """Return the records as JSON, one on each line."""
    return "".join(json.dumps(record) + "\n" for record in records)


def write_json_lines(path: Path, records: Iterable[Mapping[str, object]]) -> None:
    """Stream `records` into a file of a staged folder. A failure to make a record is not called a failure to write."""
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("w", encoding="utf-8", newline="\n")
    with file:
        for record in records:
            with writing_to(path):
                file.write(json_lines([record]))
        with writing_to(path):
            file.flush()
