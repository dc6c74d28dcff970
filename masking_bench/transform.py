"""Masks one image, as a transform in training or for a quick look."""

from __future__ import annotations

import random

from PIL import Image

from masking_bench.grid import fill_named
from masking_bench.masks import FillFunction, UniformPlacement, noise_seed, paint, pixels_for
from vl_common.errors import UserError
from vl_common.images import load_image
from vl_common.models.cache import image_digest


def mask_image(
    image: Image.Image, ratio: float, block: int = 64, color: str | FillFunction = "gray", seed: int | None = 0
) -> Image.Image:
    """Cover a share of an image with random squares, exactly as `build_benchmark` does under the default grid.

    Args:
        image: The picture to mask. It is not changed.
        ratio: The share of its pixels to cover, from 0 to 1.
        block: The side of a square, in pixels. It may not exceed the image's shorter side.
        color: What fills the squares: "gray", "black", "white", "blur", "noise", or a function of the image and mask.
        seed: The same image and seed always give the same mask. With None, every call draws a new mask, which is
            what a transform in training usually wants. It draws from Python's `random`, which `set_seed` and the
            workers of a `DataLoader` seed.

    Returns:
        A new RGB image of the same size.

    >>> masked = mask_image(Image.new("RGB", (100, 80), "red"), 0.25, block=16, color="black")
    >>> sorted(masked.getcolors())
    [(2000, (0, 0, 0)), (6000, (255, 0, 0))]
    """
    if not isinstance(image, Image.Image):
        raise UserError(f"`image` must be a Pillow image, not {type(image).__name__}")
    if not 0 <= ratio <= 1:
        raise UserError(f"`ratio`: {ratio:g} is not between 0 and 1 (write 25% as 0.25)")
    image = load_image(image)
    if block not in range(1, min(image.size) + 1):
        raise UserError(f"`block`: {block} is not a whole number from 1 to {min(image.size)}, the image's shorter side")
    fill = color if callable(color) else fill_named(color, "color")
    seed, digest = random.getrandbits(63) if seed is None else seed, image_digest(image)
    placement = UniformPlacement(image.size, int(block), digest, seed)
    mask = placement.mask(pixels_for(ratio, image.width * image.height), exact=True)
    return paint(image, mask, fill, noise_seed(seed, digest))
