"""A split as the models use it. Scoring a file of predictions needs one too, so this imports no torch."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import datasets
from PIL import Image

from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS
from clevr_implicit_builder.scenes.rows import DatasetRow, ObjectRecord
from clevr_implicit_builder.scenes.schema import CLEVR, Schema
from clevr_implicit_builder.scenes.vocabulary import SIDES
from clevr_implicit_builder.storage.dataset import StoredImages
from clevr_implicit_builder.storage.dataset import annotations as rows_without_images
from tie_models.data.batches import shared_batches
from vl_common.errors import UserError
from vl_common.images import image_size

if TYPE_CHECKING:
    import torch

    from tie_models.modeling.detector import Detector

VALIDATION_ROWS = 1000
_ANY_PHOTOGRAPHS = Schema({}, ())


def _expression_fault(row: DatasetRow) -> str | None:
    if empty := [name for name, value in row.items() if value is None]:
        return f"'{empty[0]}' is empty"
    if not row["expression"].strip():
        return "'expression' is empty"
    if "side" in row and (row["side"] not in SIDES or row["kind"] not in COMPARISON_KINDS):
        return f"unknown 'side' or 'kind': {row['side']!r}, {row['kind']!r}"
    if not all(index is None or 0 <= index < len(row["objects"]) for index in (row.get("target"), row.get("partner"))):
        return "'target' or 'partner' is not an index into 'objects'"
    if "bbox" in row and len(row["bbox"]) != 4:
        return "a 'bbox' is not four numbers"
    return None


def _object_fault(thing: ObjectRecord, schema: Schema) -> str | None:
    if len(thing["bbox"] or ()) != 4:
        return "a 'bbox' is not four numbers"
    for name, values in schema.values.items():
        unlabelled = schema.photographs and thing.get(name) is None
        if thing.get(name) not in values and not unlabelled:
            return f"unknown {name} {thing.get(name)!r}"
    return None


class LabelledImages:
    """Rows without their images, and the distinct images, which several rows may share."""

    def __init__(self, dataset: datasets.Dataset, schema: Schema | None = None) -> None:
        """Read and check the rows. With no `schema`, a rendered scene needs CLEVR's values, and a photograph any."""
        self.rows = list(rows_without_images(dataset))
        self.schema = schema or (CLEVR if "position" in dataset.features["objects"].feature else _ANY_PHOTOGRAPHS)
        self.images = StoredImages(dataset)
        self.first_rows: dict[str, int] = {}
        """For each `image_id`, a row number to pass to `images`."""
        if len(set(self.column("id"))) != len(self.rows):
            raise UserError("the dataset repeats an 'id', so some row would be scored twice")
        for number, row in enumerate(self.rows):
            if fault := self._fault(row):
                raise UserError(f"row {row['id']} of the dataset: {fault}")
            self.first_rows.setdefault(row["image_id"], number)

    def _fault(self, row: DatasetRow) -> str | None:
        faults = (_object_fault(thing, self.schema) for thing in row.get("objects", ()))
        return next(filter(None, faults), None)

    @cached_property
    def sizes(self) -> dict[str, tuple[int, int]]:
        return {image_id: image_size(self.images.encoded(row)) for image_id, row in self.first_rows.items()}

    def image(self, image_id: str) -> Image.Image:
        return self.images[self.first_rows[image_id]]

    def column(self, name: str) -> list:
        return [row[name] for row in self.rows]  # type: ignore[literal-required]


class Examples(LabelledImages):
    """A split of expressions."""

    def _fault(self, row: DatasetRow) -> str | None:
        return _expression_fault(row) or super()._fault(row)

    def with_rows(self, rows: list[DatasetRow]) -> Examples:
        """Return a copy that holds other rows about the same images."""
        other = copy.copy(self)
        other.rows = rows
        return other

    def detect(
        self,
        detector: Detector,
        known: Iterable[str] = (),
        prepared: Mapping[str, torch.Tensor | Image.Image] | None = None,
    ) -> dict[str, torch.Tensor]:
        """Return object tokens by `image_id`, for the images that are not `known`. No label reaches the detector.

        `prepared` holds what training already made of these images: their features, or their decoded pixels.
        """

        def view(name: str) -> torch.Tensor | Image.Image:
            found = prepared.get(name) if prepared else None
            return self.image(name) if found is None else found

        def run(names: Sequence[str]) -> list[torch.Tensor]:
            return [detector.detect(view(name)) for name in names]

        names = sorted(set(self.column("image_id")) - set(known))
        return dict(zip(names, shared_batches(run, names, "Detecting objects", batch_size=25), strict=True))


@dataclass
class SplitWithDetections:
    """A split, with what the models see of each image."""

    examples: Examples
    objects: Mapping[str, torch.Tensor] | None
    """The frozen detector's tokens by `image_id`, or None for models that read pixels."""

    @classmethod
    def by(cls, detector: Detector | None, examples: Examples) -> SplitWithDetections:
        return cls(examples, examples.detect(detector) if detector else None)

    @property
    def rows(self) -> list[DatasetRow]:
        return self.examples.rows

    @property
    def batch_size(self) -> int:
        """How many rows go through a model at a time, in inference."""
        return 16 if self.objects is None else 128

    def scenes(self, numbers: Iterable[int]) -> list[torch.Tensor]:
        names = (self.rows[number]["image_id"] for number in numbers)
        if self.objects is None:
            from tie_models.modeling.detector import pixel_scene

            return [pixel_scene(self.examples.image(name)) for name in names]
        return [self.objects[name] for name in names]

    def size(self, number: int) -> tuple[int, int]:
        return self.examples.sizes[self.rows[number]["image_id"]]

    def lengths(self) -> list[int] | None:
        """Return keys under which rows with equally long texts and scenes sort together, the same for every arm."""
        if self.objects is None:
            return None
        # CLEVR's texts differ in length more than its scenes do. With photographs it is the other way round.
        per_word = 1 if self.examples.schema.photographs else 100
        texts = (row.get("prompt") or row["expression"] for row in self.rows)
        scenes = (self.objects[row["image_id"]] for row in self.rows)
        return [per_word * len(text.split()) + len(scene) for text, scene in zip(texts, scenes, strict=True)]

    def scene_sizes(self) -> list[int]:
        """Count the tokens of each row's scene. It needs `objects`."""
        return [len(scene) for scene in self.scenes(range(len(self.rows)))]

    def sample(self) -> range:
        """Pick row numbers from all over the split, for the learning curve."""
        return range(0, len(self.rows), math.ceil(len(self.rows) / VALIDATION_ROWS))
