"""What CLEVR-Ref+ adds to CLEVR: masks, boxes and referring expressions."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from clevr_implicit_builder.expressions.annotation import Row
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


def _mask_box(encoded: Any, width: int, height: int) -> list[int]:
    """Find the box around a mask of row-major run lengths, background first."""
    runs = [int(run) for run in encoded.split(",") if run.strip()]
    if min(runs) < 0 or sum(runs) != width * height:
        raise ValueError(f"its runs cover {sum(runs):,} pixels, and the image has {width}×{height}")
    rows, columns = np.nonzero(np.repeat(np.arange(len(runs)) % 2, runs).reshape(height, width))
    if not len(rows):
        return [0, 0, 0, 0]
    return [int(value) for value in (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1)]


def _clipped_box(box: Any, width: int, height: int) -> list[int]:
    x, y, across, down = (float(value) for value in box)
    left, top = max(round(x), 0), max(round(y), 0)
    right, bottom = min(round(x + across), width), min(round(y + down), height)
    return [left, top, right - left, bottom - top] if right > left and bottom > top else [0, 0, 0, 0]


def stored_boxes(scene: SourceScene, width: int, height: int) -> tuple[str, list[list[int]]] | None:
    """Read the scene's own boxes, and name the field that gave them. Masks, which omit hidden parts, come first."""
    for name, stored, convert in (("obj_mask", scene.masks, _mask_box), ("obj_bbox", scene.boxes, _clipped_box)):
        if not stored:
            continue
        try:
            boxes = [convert(value, width, height) for value in _per_object(stored, scene, name)]
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            raise UserError(f"{scene.where}: '{name}' is malformed: {error}") from None
        # An empty mask means a hidden object, but an empty box only means that the generator failed.
        if name == "obj_mask" or all(box[2] for box in boxes):
            return name, boxes
    return None


def read_refexps(root: Path, scenes: Sequence[SourceScene]) -> dict[str, list[Row]]:
    """Read the expressions with exactly one referent from the `*refexps*.json` files under `root`, by `image_id`."""
    by_stem = defaultdict(list)
    for scene in scenes:
        by_stem[scene.stem].append(scene)
    found = defaultdict(list)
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
