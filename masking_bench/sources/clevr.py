"""Lists the images of a CLEVR-Implicit folder: rendered scenes or photographs, with or without their expressions."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

import datasets
from pydantic import JsonValue

from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.schema import Schema, Thing
from clevr_implicit_builder.storage.dataset import StoredImages, annotations, load_splits, read_manifest, read_schema
from masking_bench.records import Annotations, Expression, ReferringSource
from masking_bench.regions import Box, ReferringBoxes
from masking_bench.sources.listing import (
    DEFAULT_DATASET_SAMPLE,
    Listing,
    Selection,
    seeded_sample,
    split_of_images,
)
from vl_common.console import note
from vl_common.errors import UserError
from vl_common.files.splits import EVERY_SPLIT

_EVERY_PHOTOGRAPH = "photographs"
"""The config that holds each photograph once, with no expression."""
_CATEGORY_ATTRIBUTES = ("category", "type")
_REWRITTEN_COLUMNS = ("id", "image_id", "image")
"""The columns that a masked copy of a row does not take from it as they are."""


class _AboutPhotograph(NamedTuple):
    """What the config of every photograph adds to a photograph's objects."""

    credit: str
    has_every_object: bool
    """False where a noun was ruled out, because `objects` may then lack some of what the photograph shows."""


class _Split:
    """One split of one config, from which images are added to a listing."""

    def __init__(self, folder: Path, config: str, selection: Selection) -> None:
        selection.warn_if_given(["box_format", "caption_column"], f"{folder} has boxes in one format, and no captions")
        if selection.image_column != "image":
            selection.warn_if_given(["image_column"], f"{folder} has one column of images, 'image'")
        self.folder, self.config, self.schema = folder, config, read_schema(folder)
        self.name, self.table = _load(folder, config, selection.split)
        if not {"image", "objects"} <= set(self.table.column_names):
            raise UserError(f"`config`: the config {config!r} of {folder} has no images with objects")
        self._about = _about_photographs(folder) if _has_every_photograph(folder) else {}
        self._images = StoredImages(self.table)

    def add_image(self, listing: Listing, row_number: int, expressions: Sequence[Expression] = ()) -> None:
        """Add the image of one row, with its objects."""
        (row,) = annotations(self.table.select([row_number]), ["image_id", "objects"])
        objects, image_id = row["objects"], row["image_id"]
        if self.schema.photographs:
            source, found = self.folder.resolve().name, _photograph(objects, self.schema, self._about.get(image_id))
        else:
            looks = [(thing["color"], thing["shape"]) for thing in objects]
            source, found = "clevr-implicit", Annotations(boxes=[thing["bbox"] for thing in objects], objects=looks)
        listing.add_bytes(image_id, source, self._images.encoded(row_number), found, expressions)

    def announce(self, taken: int, available: int) -> None:
        """Say how many of the split's images were taken."""
        kind = "photographs" if self.schema.photographs else "scenes"
        note(f"Took {taken:,} of {available:,} {kind} from {self.folder}, config {self.config}, split {self.name}.")


def list_scenes(listing: Listing, folder: Path, selection: Selection, seed: int) -> None:
    """Add a seeded sample of a folder's images, without their expressions."""
    split = _Split(folder, _config_of_images(folder, selection), selection)
    # An image has a row for each of its expressions, and any one of them will do.
    row_of = {row["image_id"]: number for number, row in enumerate(annotations(split.table, ["image_id"]))}
    chosen = seeded_sample(row_of, selection.sample or DEFAULT_DATASET_SAMPLE, seed)
    for image_id in chosen:
        split.add_image(listing, row_of[image_id])
    split.announce(len(chosen), len(row_of))


def holds_expressions(folder: Path, selection: Selection) -> bool:
    """Say whether the config that `list_scenes` would read has an expression in each row."""
    return _config_of_images(folder, selection) != _EVERY_PHOTOGRAPH


def list_expressions(listing: Listing, folder: Path, selection: Selection, seed: int) -> None:
    """Add a seeded sample of a folder's images, each with all of its expressions. Twins are taken together."""
    split = _Split(folder, selection.config or "default", selection)
    if "expression" not in split.table.column_names:
        raise UserError(f"`config`: the config {split.config!r} of {folder} has no expressions")
    rows = list(annotations(split.table, ["id", "image_id", "twin"]))
    image_of, rows_of = {row["id"]: row["image_id"] for row in rows}, defaultdict(list)
    together: dict[str, dict[str, None]] = defaultdict(dict)  # the images that are sampled as one, by the first's id
    for number, row in enumerate(rows):
        rows_of[row["image_id"]].append(number)
        twins_image = image_of.get(row.get("twin") or "", row["image_id"])
        together[min(row["image_id"], twins_image)][row["image_id"]] = None
    count = max(1, (selection.sample or DEFAULT_DATASET_SAMPLE) // max(map(len, together.values())))
    chosen = dict.fromkeys(image_id for first in seeded_sample(together, count, seed) for image_id in together[first])
    for image_id in chosen:
        expressions = [_expression(row) for row in annotations(split.table.select(rows_of[image_id]))]
        split.add_image(listing, rows_of[image_id][0], expressions)
    split.announce(len(chosen), len(rows_of))
    manifest = read_manifest(folder) or {}
    listing.referring = ReferringSource(
        data=folder.resolve().name,
        config=split.config,
        split=split.name,
        fingerprint=manifest.get("fingerprint"),
        settings=cast(JsonValue, manifest.get("settings")),
        schema=cast(JsonValue, manifest.get("schema")),
        clevr_implicit=True,
    )
    kept = {name: feature for name, feature in split.table.features.items() if name not in _REWRITTEN_COLUMNS}
    listing.kept_columns = {"bbox": datasets.List(datasets.Value("int32")), **kept}  # unanswerable rows have no box


def _expression(row: DatasetRow) -> Expression:
    """Give a row its regions' boxes. A row with no referent or no partner has only the others."""
    boxes: dict[int | None, Box] = dict(enumerate(thing["bbox"] for thing in row["objects"]))
    referent, partner = boxes.pop(row.get("target"), None), boxes.pop(row.get("partner"), None)
    return Expression(
        id=row["id"],
        boxes=ReferringBoxes([referent] if referent else [], [partner] if partner else [], list(boxes.values())),
        cells={"bbox": None} | {name: cell for name, cell in row.items() if name not in _REWRITTEN_COLUMNS},
        twin=row.get("twin"),
    )


def _has_every_photograph(folder: Path) -> bool:
    return _EVERY_PHOTOGRAPH in (read_manifest(folder) or {}).get("configs", ())


def _config_of_images(folder: Path, selection: Selection) -> str:
    return selection.config or (_EVERY_PHOTOGRAPH if _has_every_photograph(folder) else "default")


def _load(folder: Path, config: str, asked: str | None) -> tuple[str, datasets.Dataset]:
    """Load the split that was asked for, or every row for "all", and give its name too."""
    splits = load_splits(folder, config)
    split = split_of_images(splits, asked, folder)
    return split, datasets.concatenate_datasets(list(splits.values())) if split == EVERY_SPLIT else splits[split]


def _about_photographs(folder: Path) -> dict[str, _AboutPhotograph]:
    _, table = _load(folder, _EVERY_PHOTOGRAPH, EVERY_SPLIT)
    rows = annotations(table, ["image_id", "ruled_out", "credit"])
    return {row["image_id"]: _AboutPhotograph(row["credit"] or "", not row["ruled_out"]) for row in rows}


def _photograph(objects: Sequence[Thing], schema: Schema, about: _AboutPhotograph | None) -> Annotations:
    """Give a photograph's boxes and categories. A category counts as absent only if every object is known."""
    attribute = next((name for name in _CATEGORY_ATTRIBUTES if name in schema.values), schema.attributes[-1])
    has_categories = attribute in _CATEGORY_ATTRIBUTES or len(schema.attributes) == 1
    names = [thing[attribute] or "" for thing in objects] if has_categories else []
    is_complete = has_categories and about is not None and about.has_every_object and all(names)
    return Annotations(
        license=about.credit if about else "",
        boxes=[thing["bbox"] for thing in objects],
        categories=names,
        source_categories=schema.values[attribute] if is_complete else (),
    )
