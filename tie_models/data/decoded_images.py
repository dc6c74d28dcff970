"""Keeps a split's images in memory once they are decoded, for the detector's training and then its detections."""

import math
import mmap
from collections.abc import Iterator, Mapping

import numpy as np
import psutil
from PIL import Image

from clevr_implicit_builder.scenes.scene import HEIGHT, WIDTH
from tie_models.data.examples import LabelledImages
from tie_models.modeling.detector import standard

MEMORY_SHARE = 0.5
"""The share of the free memory that decoded images may take. The default dataset's need 2.8 GB."""


class DecodedImages(Mapping[str, Image.Image]):
    """Images by `image_id`, at CLEVR's size. As many are kept as fit in memory, and the rest are decoded each time.

    The memory is shared, so data workers that are forked later all fill and read the same copy.
    """

    def __init__(self, source: LabelledImages) -> None:
        room = int(MEMORY_SHARE * psutil.virtual_memory().available) // (HEIGHT * WIDTH * 3)
        self._source, kept = source, list(source.first_rows)[: max(room, 1)]
        self._places = {image_id: place for place, image_id in enumerate(kept)}
        self._pixels, self._is_decoded = _shared_zeros(len(kept), HEIGHT, WIDTH, 3), _shared_zeros(len(kept))

    def __getitem__(self, image_id: str) -> Image.Image:
        place = self._places.get(image_id)
        if place is not None and self._is_decoded[place]:
            return Image.fromarray(self._pixels[place])
        image = standard(self._source.image(image_id))
        if place is not None:
            self._pixels[place], self._is_decoded[place] = np.asarray(image), True
        return image

    def __iter__(self) -> Iterator[str]:
        return iter(self._source.first_rows)

    def __len__(self) -> int:
        return len(self._source.first_rows)


def _shared_zeros(*shape: int) -> np.ndarray:
    return np.frombuffer(mmap.mmap(-1, math.prod(shape)), np.uint8).reshape(shape)
