"""What every export starts from: a config's rows, with their texts and images."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import datasets

from clevr_implicit_builder.expressions.descriptions import row_text
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.schema import Schema
from clevr_implicit_builder.storage.dataset import StoredImages, annotations
from vl_common.console import track
from vl_common.errors import UserError
from vl_common.files.folders import write_atomic
from vl_common.files.formats import Format
from vl_common.images import image_size, without_metadata
from vl_common.replies import BoxFormat

EXPORT = Format("CLEVR-Implicit export", 1)
IMAGES = "images"
_JPEG_START = b"\xff\xd8"


class ExportRow(DatasetRow, total=False):
    """A row with what an export needs besides its columns."""

    text: str
    """The text that a model is asked to find."""
    encoded: bytes
    """The image's file."""
    width: int
    height: int
    file_name: str


@dataclass(frozen=True)
class ExportJob:
    """A config's rows, and the options that say how to write them."""

    splits: datasets.DatasetDict
    schema: Schema
    config: str
    text: str
    box_format: BoxFormat
    reasoning: bool
    data: str | Path | None = None
    """The dataset that the rows are from, whose other configs an export may read."""

    @property
    def columns(self) -> list[str]:
        return next(iter(self.splits.values())).column_names

    @property
    def has_boxes(self) -> bool:
        """Say whether the rows have true boxes. Those of `unanswerable` have a `status` instead."""
        return "bbox" in self.columns

    def rows(self, split: str) -> Iterator[ExportRow]:
        """Yield each row with its `text`, and its image's `encoded` bytes, `width` and `height`."""
        dataset = self.splits[split]
        images = StoredImages(dataset)
        for index, row in enumerate(track(annotations(dataset), f"Exporting {split}", len(dataset))):
            encoded = without_metadata(images.encoded(index), name=f"the image {row['image_id']}")
            width, height = image_size(encoded, name=f"the image {row['image_id']}")
            text = row_text(row, self.text, self.schema)
            yield cast(ExportRow, {**row, "text": text, "encoded": encoded, "width": width, "height": height})

    def rows_with_files(self, split: str, folder: Path) -> Iterator[ExportRow]:
        """Yield the `rows`, each with the `file_name` of its image, which is written once under `folder/images`."""
        for row in self.rows(split):
            if re.search(r"[/\\:]", row["image_id"]):
                raise UserError(f"the image_id {row['image_id']!r} cannot be a file name")
            name = row["image_id"] + (".jpg" if row["encoded"].startswith(_JPEG_START) else ".png")
            if not (path := folder / IMAGES / name).exists():
                write_atomic(path, row["encoded"])
            elif path.read_bytes() != row["encoded"]:
                raise UserError(f"two different images would both be written as {name}")
            yield {**row, "file_name": name}
