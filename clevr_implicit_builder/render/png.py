"""Writes a render as a PNG file."""

import imagecodecs
import numpy as np
from numpy.typing import NDArray


def encode_png(pixels: NDArray[np.uint8]) -> bytes:
    """Encode an RGB image of shape (height, width, 3) without loss.

    Pillow tries every filter on every row, which takes longer than drawing the image. One fixed filter and run-length
    matching pack these smooth images as well in half the time.
    """
    settings = imagecodecs.PNG
    return bytes(imagecodecs.png_encode(pixels, level=1, strategy=settings.STRATEGY.RLE, filter=settings.FILTER.PAETH))
