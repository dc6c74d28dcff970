"""Objects' masks, as COCO's run lengths."""

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_masks

from clevr_implicit_builder.scenes.rows import RunLengths


def run_lengths(mask: NDArray[np.bool_]) -> RunLengths:
    """Encode one mask of shape (height, width)."""
    encoded = coco_masks.encode(np.asfortranarray(mask).view(np.uint8))
    return RunLengths(size=list(encoded["size"]), counts=encoded["counts"].decode("ascii"))


def object_masks(owners: NDArray[np.int8], objects: int) -> list[RunLengths]:
    """Encode each object's visible pixels, given the index of the object at each pixel."""
    by_column = np.asfortranarray(owners)
    return [run_lengths(by_column == index) for index in range(objects)]


def mask_area(mask: RunLengths) -> int:
    """Count a mask's pixels."""
    return int(coco_masks.area(mask))


def mask_box(mask: RunLengths) -> list[int]:
    """Find the `[x, y, width, height]` around a mask. An empty mask gives zeros."""
    return [int(value) for value in coco_masks.toBbox(mask)]
