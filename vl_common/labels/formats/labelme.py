"""LabelMe's JSON file for each image, also as X-AnyLabeling writes it."""

import math
import re
from pathlib import Path
from typing import NotRequired, TypedDict

from vl_common.files.textfiles import read_json
from vl_common.labels.records import (
    Entry,
    Label,
    LabelFile,
    box_around,
    class_name,
    confidence,
    joined_parts,
    reading,
    stated_size,
)
from vl_common.labels.walk import start_of

MAX_LABELME_BYTES = 64 * 2**20
"""The largest file that is read. A file may hold a copy of its image."""


class _Shape(TypedDict):
    """One item of a file's `shapes`."""

    label: str
    points: list[list[float]]
    shape_type: NotRequired[str | None]
    attributes: NotRequired[object]
    score: NotRequired[float | None]


def is_labelme(path: Path) -> bool:
    ends = start_of(path, and_end=True) if path.suffix.lower() == ".json" else ""
    return ends.startswith("{") and bool(
        re.search(r'"shapes"\s*:\s*\[', ends) and re.search('"(points|imagePath)"', ends)
    )


def read_labelme(path: Path) -> LabelFile:
    stored, shapes = read_json(path, MAX_LABELME_BYTES), []
    with reading(path, "the file"):
        for number, shape in enumerate(stored["shapes"], 1):
            with reading(path, f"shape {number}"):
                shapes.append((shape.get("group_id"), _label(shape)))
        size = stated_size(stored.get("imageWidth"), stored.get("imageHeight"))
        return LabelFile([Entry(str(stored.get("imagePath") or ""), joined_parts(shapes), size)])


def _label(shape: _Shape) -> Label:
    """Read a rectangle, polygon, circle or mask. Points and lines have no box."""
    kind = shape.get("shape_type") or "polygon"
    points = [float(number) for x, y in shape["points"] for number in (x, y)]
    if kind == "circle":  # its centre, and a point on its rim
        x, y, radius = points[0], points[1], math.dist(points[:2], points[2:])
        points = [x - radius, y - radius, x + radius, y + radius]
    has_area = bool(points) and kind not in ("point", "points", "line", "linestrip")
    attributes = shape.get("attributes")
    return Label(
        class_name(shape["label"]),
        box_around(points) if has_area else None,
        [points] if has_area and len(points) >= 6 else None,
        attributes=attributes if isinstance(attributes, dict) else None,
        score=confidence(shape.get("score")),
    )
