"""Makes a processor show the model all of an image. Many keep only its central square."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image

from vl_common.console import warn


def keep_whole_image(image_processor: Any, **options: bool) -> bool:
    """Make a processor that would crop an image stretch it to the crop's size instead. Returns whether it did.

    Whether it crops is found by trying it, with `options`. One that cannot be stopped gets a warning.
    """
    if not _crops(image_processor, options):
        return False
    if can_be_stopped := bool(getattr(image_processor, "crop_size", None)):
        image_processor.size, image_processor.do_center_crop = image_processor.crop_size, False
    if not can_be_stopped or _crops(image_processor, options):
        warn(f"{type(image_processor).__name__} crops each image, so the model does not see its edges")
        return False
    return True


def _crops(image_processor: Any, options: dict[str, bool]) -> bool:
    """Say whether the far edge of a wide picture, or of a tall one, makes no difference to the processor."""
    for size, edge in (((320, 160), (314, 0, 320, 160)), ((160, 320), (0, 314, 160, 320))):
        plain, marked = Image.new("RGB", size, "gray"), Image.new("RGB", size, "gray")
        marked.paste("red", edge)
        first, second = (image_processor(images=[each], return_tensors="pt", **options) for each in (plain, marked))
        if all(np.array_equal(first[key], second[key]) for key in first):
            return True
    return False


def padded_to_square(image: Image.Image, mean: list[float]) -> Image.Image:
    """Put the image in the middle of a square of the processor's mean colour, as LLaVA's own code does."""
    side = max(image.size)
    square = Image.new("RGB", (side, side), tuple(int(255 * channel) for channel in mean))
    square.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
    return square
