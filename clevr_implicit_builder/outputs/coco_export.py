"""Exports a dataset as COCO's JSON, for pycocotools and MDETR."""

import json
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from clevr_implicit_builder.outputs.export_job import EXPORT, IMAGES, ExportJob, ExportRow
from clevr_implicit_builder.scenes.rows import RunLengths
from clevr_implicit_builder.scenes.segmentation import mask_area
from clevr_implicit_builder.storage.dataset import annotations, find_manifest, load_splits
from vl_common.files.folders import StagedFolder, write_atomic


def write_coco(job: ExportJob, stage: StagedFolder) -> None:
    """Write COCO-style JSON with an `images` entry for each expression, as MDETR's CLEVR-Ref+ loader reads it."""
    folder = stage.result
    for split in map(str, job.splits):
        content = _coco(job.rows_with_files(split, folder), _masks(job, split))
        mdetr_name = "val" if split == "validation" else split
        for name in {split, mdetr_name}:
            write_atomic(folder / f"{name}.json", json.dumps(content))
        for file_name in {image["file_name"] for image in content["images"]}:
            _link(folder / IMAGES / file_name, folder / mdetr_name / file_name)


def _masks(job: ExportJob, split: str) -> dict[str, list[RunLengths]]:
    """Read each image's masks, by `image_id`. There are none unless the dataset has the `segmentation` config."""
    manifest = find_manifest(job.data) if job.data else None
    if not job.data or not manifest or split not in manifest["configs"].get("segmentation", ()):
        return {}
    rows = annotations(load_splits(job.data, "segmentation")[split], ["image_id", "objects"])
    return {row["image_id"]: [thing["segmentation"] for thing in row["objects"]] for row in rows}


def _link(image: Path, second_name: Path) -> None:
    """Make a hard link, which takes no space and, unlike a symbolic one, survives any way of copying the folder."""
    second_name.parent.mkdir(exist_ok=True)
    try:
        second_name.hardlink_to(image)
    except OSError:  # the file system has none
        shutil.copyfile(image, second_name)


def _coco(rows: Iterable[ExportRow], masks: Mapping[str, list[RunLengths]]) -> dict[str, Any]:
    """Make one split's JSON. It has an image entry for each row, and an annotation for each referent."""
    images, boxes = [], []
    for number, row in enumerate(rows):
        spans = [[0, len(row["text"])]]
        image = {
            "file_name": row["file_name"],
            "width": row["width"],
            "height": row["height"],
            "id": number,
            "original_id": row["id"],
            "caption": row["text"],
            "dataset_name": "clevr-implicit",
            "tokens_negative": spans,
        }
        if "bbox" not in row:
            images.append({**image, "status": row["status"]})
            continue
        images.append(image)
        boxes.append(
            {
                "id": number + 1,  # pycocotools reads a match with annotation 0 as no match
                "image_id": number,
                "category_id": 1,
                "bbox": row["bbox"],
                "area": row["bbox"][2] * row["bbox"][3],
                "iscrowd": 0,
                "tokens_positive": spans,
                "isfinal": 1,  # the referent, as opposed to an object that the text only mentions
            }
        )
        if row["image_id"] in masks:
            mask = masks[row["image_id"]][row["target"]]
            boxes[-1].update(segmentation=mask, area=mask_area(mask))
    categories = [{"id": 1, "name": "object", "supercategory": "object"}]
    info = EXPORT.stamp({"description": "CLEVR-Implicit"})
    return {"info": info, "licenses": [], "images": images, "annotations": boxes, "categories": categories}
