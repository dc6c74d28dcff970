"""Scenes from a CLEVR-Implicit folder, with their boxes and true colours and shapes."""

from __future__ import annotations

from pathlib import Path

import datasets

from clevr_implicit_builder.dataset import load_split
from masking_bench.records import Annotations
from masking_bench.sources.listing import DEFAULT_DATASET_SAMPLE, Listing, Selection, seeded_sample
from vl_common.console import note


def list_scenes(listing: Listing, folder: Path, selection: Selection, seed: int) -> None:
    split = selection.split or "test"
    table = load_split(folder, split).cast_column("image", datasets.Image(decode=False))
    row_of = {image_id: number for number, image_id in enumerate(table["image_id"])}  # a scene has several rows
    chosen = seeded_sample(row_of, selection.sample or DEFAULT_DATASET_SAMPLE, seed)
    for image_id in chosen:
        row = table[row_of[image_id]]
        boxes = [item["bbox"] for item in row["objects"]]
        objects = [(item["color"], item["shape"]) for item in row["objects"]]
        listing.add_bytes(image_id, "clevr-implicit", row["image"]["bytes"], Annotations(boxes=boxes, objects=objects))
    note(f"Took {len(chosen):,} of {len(row_of):,} scenes from {folder}, split {split}.")
