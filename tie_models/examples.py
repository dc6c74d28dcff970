"""A split as the models use it."""

from collections.abc import Sequence
from functools import cached_property

import datasets
import torch

from clevr_implicit_builder.dataset import StoredImages, annotations
from tie_models.perception.detector import Detector
from tie_models.sharing import shared_batches
from vl_common.images import image_size


class Examples:
    """Rows without their images, and the distinct images, which several rows share."""

    def __init__(self, dataset: datasets.Dataset) -> None:
        self.rows = list(annotations(dataset))
        self.images = StoredImages(dataset)
        self.first_rows: dict[str, int] = {}
        """For each `image_id`, a row number to pass to `images`."""
        for number, row in enumerate(self.rows):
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
