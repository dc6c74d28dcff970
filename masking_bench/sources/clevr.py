"""Images from a CLEVR-Implicit folder: scenes with their colours and shapes, or photographs with their categories."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import datasets

from clevr_implicit_builder.scenes.schema import Schema
from clevr_implicit_builder.storage.dataset import StoredImages, annotations, load_splits, read_manifest, read_schema
from masking_bench.records import Annotations
from masking_bench.sources.listing import DEFAULT_DATASET_SAMPLE, Listing, Selection, chosen_split, seeded_sample
from vl_common.console import note
from vl_common.errors import UserError

_EVERY_PHOTOGRAPH = "photographs"
_CATEGORY_ATTRIBUTES = ("category", "type")


def list_scenes(listing: Listing, folder: Path, selection: Selection, seed: int) -> None:
    selection.warn_if_given(["box_format", "caption_column"], f"{folder} has boxes in one format, and no captions")
    if selection.image_column != "image":
        selection.warn_if_given(["image_column"], f"{folder} has one column of images, 'image'")
    schema = read_schema(folder)
    has_every_photograph = _EVERY_PHOTOGRAPH in (read_manifest(folder) or {}).get("configs", ())
    config = selection.config or (_EVERY_PHOTOGRAPH if has_every_photograph else "default")
    split, table = _rows(folder, config, selection.split)
    if not {"image", "objects"} <= set(table.column_names):
        raise UserError(f"`config`: the config {config!r} of {folder} has no images with objects")
    # An image has a row for each of its expressions; any one will do.
    row_of = {row["image_id"]: number for number, row in enumerate(annotations(table, ["image_id"]))}
    chosen = seeded_sample(row_of, selection.sample or DEFAULT_DATASET_SAMPLE, seed)
    about = _about_photographs(folder) if has_every_photograph else {}
    images, source = StoredImages(table), folder.resolve().name if schema.photographs else "clevr-implicit"
    for image_id in chosen:
        (row,) = annotations(table.select([row_of[image_id]]), ["objects"])
        if schema.photographs:
            found = _photograph(row["objects"], schema, about.get(image_id))
        else:
            objects = [(item["color"], item["shape"]) for item in row["objects"]]
            found = Annotations(boxes=[item["bbox"] for item in row["objects"]], objects=objects)
        listing.add_bytes(image_id, source, images.encoded(row_of[image_id]), found)
    kind = "photographs" if schema.photographs else "scenes"
    note(f"Took {len(chosen):,} of {len(row_of):,} {kind} from {folder}, config {config}, split {split}.")


def _rows(folder: Path, config: str, asked: str | None) -> tuple[str, datasets.Dataset]:
    splits = load_splits(folder, config)
    if asked == "all":
        return asked, datasets.concatenate_datasets(list(splits.values()))
    split = chosen_split(splits, asked, folder)
    return split, splits[split]


def _about_photographs(folder: Path) -> dict[str, Mapping[str, Any]]:
    _, table = _rows(folder, _EVERY_PHOTOGRAPH, "all")
    return {row["image_id"]: row for row in annotations(table, ["image_id", "ruled_out", "credit"])}


def _photograph(objects: list[dict[str, Any]], schema: Schema, about: Mapping[str, Any] | None) -> Annotations:
    """Return a photograph's boxes. Where a noun is ruled out, `objects` may lack some, so nothing counts as absent."""
    attribute = next((name for name in _CATEGORY_ATTRIBUTES if name in schema.values), schema.attributes[-1])
    has_categories = attribute in _CATEGORY_ATTRIBUTES or len(schema.attributes) == 1
    names = [item[attribute] or "" for item in objects] if has_categories else []
    is_complete = has_categories and about is not None and not about["ruled_out"] and all(names)
    return Annotations(
        license=(about["credit"] or "") if about else "",
        boxes=[item["bbox"] for item in objects],
        categories=names,
        source_categories=schema.values[attribute] if is_complete else (),
    )
