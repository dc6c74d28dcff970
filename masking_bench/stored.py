"""Reads a benchmark that `build_benchmark` wrote."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hub_cards.storage.integrity import damaged_files
from masking_bench.benchmark import Item
from masking_bench.grid import Grid
from masking_bench.records import (
    DATASET,
    ORIGINALS_FILE,
    BenchmarkRow,
    Original,
    read_records,
    reading_manifest,
)
from masking_bench.shards import WHOLE, Shard
from vl_common.errors import UserError
from vl_common.files.formats import MANIFEST
from vl_common.images import load_image

ROWS_PER_GROUP = 16
"""Parquet is written and read a row group at a time, so this bounds memory."""


class StoredBenchmark:
    """The stored pixels are the model's input: nothing is masked again."""

    def __init__(self, folder: Path, shard: Shard = WHOLE) -> None:
        manifest = DATASET.read_manifest(folder)
        with reading_manifest(folder):
            self.grid = Grid(**manifest["grid"])
        self.skipped = dict(manifest["skipped"])
        self._shards = [folder / name for name in manifest["shards"]]
        needed = [str(path) for path in (*self._shards, folder / ORIGINALS_FILE)]
        if problems := [each for each in damaged_files(folder, DATASET) if any(path in each for path in needed)]:
            raise UserError(f"a file is missing or damaged: {problems[0]}. Restore it, or build the benchmark again")
        originals = list(read_records(folder / ORIGINALS_FILE, Original))
        self._originals = {original.image_id: original for original in shard.of(originals)}
        rows = Counter(stored["image_id"] for _, stored in self._stored(["image_id"]))
        if rows.total() != manifest["rows"] or rows.keys() != {original.image_id for original in originals}:
            raise UserError(f"{folder / MANIFEST} or {ORIGINALS_FILE} is damaged: the data files hold other rows")
        self.expected_rows = sum(rows[image_id] for image_id in self._originals)

    def __iter__(self) -> Iterator[Item]:
        names = [field.name for field in fields(BenchmarkRow)]
        for path, stored in self._stored([*names, "image"]):
            row = BenchmarkRow(**{name: stored[name] for name in names})
            if row.image_id in self._originals:
                load = partial(load_image, stored["image"]["bytes"], name=f"{row.image_id} in {path}")
                yield Item(self._originals[row.image_id], row, load)

    def _stored(self, columns: list[str]) -> Iterator[tuple[Path, dict[str, Any]]]:
        for path in self._shards:
            try:
                with path.open("rb") as opened, pq.ParquetFile(opened) as file:
                    for group in range(file.num_row_groups):
                        table = file.read_row_group(group, columns, use_threads=False).select(columns)
                        yield from ((path, stored) for stored in table.to_pylist())
            except (OSError, pa.ArrowException, KeyError) as error:
                raise UserError(f"{path} is missing or damaged ({error}): build the benchmark again") from error
