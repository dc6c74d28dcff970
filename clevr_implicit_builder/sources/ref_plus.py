"""What CLEVR-Ref+ adds to CLEVR: masks, boxes and referring expressions."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from clevr_implicit_builder.scenes.rows import DatasetRow, RunLengths
from clevr_implicit_builder.scenes.segmentation import mask_box, run_lengths
from clevr_implicit_builder.sources.clevr_scenes import MAX_FILE_BYTES, SourceScene
from vl_common.errors import UserError
from vl_common.files.textfiles import read_json
from vl_common.labels.names import split_named
from vl_common.labels.walk import visible_files


def _per_object(stored: Any, scene: SourceScene, name: str) -> list[Any]:
    keys = [str(number) for number in range(1, len(scene.objects) + 1)]
    if not isinstance(stored, dict) or set(stored) != set(keys):
        raise UserError(f'{scene.where}: \'{name}\' must have the keys "1" to "{len(keys)}", one for each object')
    return [stored[key] for key in keys]


class Located(NamedTuple):
    """Where a scene's objects are in its image."""

    origin: str
    """What gave the boxes: `obj_mask`, `obj_bbox` or `recovered camera`."""
    boxes: list[list[int]]
    masks: list[RunLengths]
    """Each object's mask. It is empty where only boxes are known."""


def _mask(encoded: Any, width: int, height: int) -> RunLengths:
    """Read a mask of row-major run lengths, background first."""
    runs = [int(run) for run in encoded.split(",") if run.strip()]
    if min(runs) < 0 or sum(runs) != width * height:
        raise ValueError(f"its runs cover {sum(runs):,} pixels, and the image has {width}×{height}")
    return run_lengths(np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width))


def _clipped_box(box: Any, width: int, height: int) -> list[int]:
    x, y, across, down = (float(value) for value in box)
    left, top = max(round(x), 0), max(round(y), 0)
    right, bottom = min(round(x + across), width), min(round(y + down), height)
    return [left, top, right - left, bottom - top] if right > left and bottom > top else [0, 0, 0, 0]


def stored_boxes(scene: SourceScene, width: int, height: int) -> Located | None:
    """Read the scene's own masks or boxes. Masks come first, because they leave out an object's hidden parts."""
    name = "obj_mask" if scene.masks else "obj_bbox"
    try:
        if scene.masks:
            masks = [_mask(value, width, height) for value in _per_object(scene.masks, scene, name)]
            return Located(name, [mask_box(mask) for mask in masks], masks)
        if scene.boxes:
            boxes = [_clipped_box(value, width, height) for value in _per_object(scene.boxes, scene, name)]
            # An empty mask means a hidden object, but an empty box only means that the generator failed.
            if all(box[2] for box in boxes):
                return Located(name, boxes, [])
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise UserError(f"{scene.where}: '{name}' is malformed: {error}") from None
    return None


def read_refexps(root: Path, scenes: Sequence[SourceScene]) -> dict[str, list[DatasetRow]]:
    """Read the expressions with exactly one referent from the `*refexps*.json` files under `root`, by `image_id`."""
    by_stem = defaultdict(list)
    for scene in scenes:
        by_stem[scene.stem].append(scene)
    found: dict[str, list[DatasetRow]] = defaultdict(list)
    for file in sorted(visible_files(root)):
        if file.suffix.lower() != ".json" or "refexp" not in file.relative_to(root).as_posix().lower():
            continue
        content = read_json(file, MAX_FILE_BYTES)
        entries = content.get("refexps") if isinstance(content, dict) else content
        if not isinstance(entries, list):
            raise UserError(f"{file} has no 'refexps' list")
        for number, entry in enumerate(entries):
            try:
                namesakes = by_stem[PurePosixPath(entry["image_filename"]).stem]
                text, targets = " ".join(entry["refexp"].split()), list(entry["program"][-1]["_output"])
            except (AttributeError, IndexError, KeyError, TypeError):
                fields = "'image_filename', 'refexp' and a 'program' that ends in an '_output' list"
                raise UserError(f"{file}: expression {number} needs {fields}") from None
            if not namesakes or len(targets) != 1:
                continue
            if len(namesakes) > 1:
                split = split_named(str(entry.get("split") or file.relative_to(root)))
                namesakes = [scene for scene in namesakes if split and split_named(scene.place) == split]
            if len(namesakes) != 1:
                raise UserError(f"{file}: expression {number}: several scenes have its image's name; give its 'split'")
            image_id, size = namesakes[0].image_id, len(namesakes[0].objects)
            if not isinstance(targets[0], int) or not 0 <= targets[0] < size:
                raise UserError(f"{file}: expression {number} on {image_id}: '_output' names no object of the scene")
            found[image_id].append({"expression": text, "target": targets[0]})
    return dict(found)
