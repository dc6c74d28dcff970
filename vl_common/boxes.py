"""Boxes as `[x, y, width, height]` in pixels."""

from collections.abc import Sequence

HIT_IOU = 0.5


def iou(first: Sequence[float], second: Sequence[float]) -> float:
    """Intersection over union; 0 when either box is empty."""
    width = min(first[0] + first[2], second[0] + second[2]) - max(first[0], second[0])
    height = min(first[1] + first[3], second[1] + second[3]) - max(first[1], second[1])
    if width <= 0 or height <= 0:
        return 0.0
    shared = width * height
    return shared / (first[2] * first[3] + second[2] * second[3] - shared)


def centre(box: Sequence[float]) -> tuple[float, float]:
    return box[0] + box[2] / 2, box[1] + box[3] / 2
