"""A split as the models use it."""

from collections.abc import Sequence
from functools import cached_property

import datasets
import torch

from clevr_implicit_builder.annotation import Row
from clevr_implicit_builder.dataset import StoredImages, annotations
from clevr_implicit_builder.vocabulary import KINDS, SIDES, VALUES
from tie_models.perception.detector import Detector
from tie_models.sharing import shared_batches
from vl_common.errors import UserError
from vl_common.images import image_size


def _fault(row: Row) -> str | None:
    if empty := [name for name, value in row.items() if value is None]:
        return f"'{empty[0]}' is empty"
    if row["side"] not in SIDES or row["kind"] not in KINDS:
        return f"unknown 'side' or 'kind': {row['side']!r}, {row['kind']!r}"
    if not all(0 <= row[name] < len(row["objects"]) for name in ("target", "partner")):
        return "'target' or 'partner' is not an index into 'objects'"
    if any(len(thing["bbox"] or ()) != 4 for thing in (row, *row["objects"])):
        return "a 'bbox' is not four numbers"
    unknown = (
        f"unknown {name} {thing[name]!r}"
        for thing in row["objects"]
        for name in VALUES
        if thing[name] not in VALUES[name]
    )
    return next(unknown, None)


class Examples:
    """Rows without their images, and the distinct images, which several rows share."""

    def __init__(self, dataset: datasets.Dataset) -> None:
        self.rows = list(annotations(dataset))
        self.images = StoredImages(dataset)
        self.first_rows: dict[str, int] = {}
        """For each `image_id`, a row number to pass to `images`."""
        if len(set(self.column("id"))) != len(self.rows):
            raise UserError("the dataset repeats an 'id', so some row would be scored twice")
        for number, row in enumerate(self.rows):
            if fault := _fault(row):
                raise UserError(f"row {row['id']} of the dataset: {fault}")
            self.first_rows.setdefault(row["image_id"], number)

    @cached_property
    def sizes(self) -> dict[str, tuple[int, int]]:
        return {image_id: image_size(self.images.encoded(row)) for image_id, row in self.first_rows.items()}

    def column(self, name: str) -> list:
        return [row[name] for row in self.rows]

    def detect(self, detector: Detector) -> dict[str, torch.Tensor]:
        """Object tokens by `image_id`, from pixels alone."""

        def run(numbers: Sequence[int]) -> list[torch.Tensor]:
            return [detector.detect(self.images[number]) for number in numbers]

        found = shared_batches(run, list(self.first_rows.values()), "Detecting objects", batch_size=25)
        return dict(zip(self.first_rows, found, strict=True))
