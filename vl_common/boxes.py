"""The geometry of boxes. A box is `[x, y, width, height]` in pixels, and a point is `[x, y]`."""

from collections.abc import Sequence

HIT_IOU = 0.5
"""The least overlap with the true box at which a drawn box counts as a hit."""


def iou(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the intersection over union of two boxes, from 0 to 1. It is 0 when either box is empty.

    >>> iou([0, 0, 10, 10], [0, 0, 10, 5])
    0.5

    Args:
        first, second: Each is `[x, y, width, height]`.
    """
    width = min(first[0] + first[2], second[0] + second[2]) - max(first[0], second[0])
    height = min(first[1] + first[3], second[1] + second[3]) - max(first[1], second[1])
    if width <= 0 or height <= 0:
        return 0.0
    shared = width * height
    return shared / (first[2] * first[3] + second[2] * second[3] - shared)


def centre(box: Sequence[float]) -> tuple[float, float]:
    """Return the point in the middle of a box."""
    return box[0] + box[2] / 2, box[1] + box[3] / 2


def contains(box: Sequence[float], point: Sequence[float]) -> bool:
    """Say whether a point lies in a box or on its edge."""
    return box[0] <= point[0] <= box[0] + box[2] and box[1] <= point[1] <= box[1] + box[3]
