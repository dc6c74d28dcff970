"""Draws random square masks, and fills them.

A placement records, for each pixel, the number of the first square that covers it. The mask of any ratio is then the
pixels whose numbers lie below some limit, so no square is ever drawn twice.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFilter

from vl_common.seeds import derive_seed

COLORS = {"black": 0, "gray": 127, "white": 255}
"""The flat fills, each with its value in every channel."""
FILLS = (*COLORS, "blur", "noise")
FillFunction = Callable[[Image.Image, np.ndarray], Image.Image | np.ndarray]
"""A user's own fill. It takes an RGB image and its boolean (height, width) mask, and returns an image of that size."""

_BLUR_RADIUS = 1 / 32
"""The blur's radius, as a share of the image's longer side. Every block size gets the same blur."""
_NEVER = np.iinfo(np.int32).max
_MOST_DRAWS_AT_ONCE = 1 << 22


def pixels_for(ratio: float, area: int) -> int:
    """Count the fewest pixels that cover `ratio` of `area`."""
    return math.ceil(round(ratio * area, 6))  # 0.55 × 100 is a hair over 55 in floating point


class Placement:
    """One endless sequence of squares, dropped at random pixel offsets inside an image; overlaps allowed.

    The sequence depends only on the arguments, so masks of rising area are nested, and equal in any process.
    Few offsets reach a pixel at the edge, so these masks favour the centre.
    """

    _stream = "placement"

    def __init__(self, size: tuple[int, int], block_size: int, digest: str, seed: int = 0, repeat: int = 0) -> None:
        width, height = size
        if not 1 <= block_size <= min(size):
            raise ValueError(f"a block of {block_size} does not fit in {width}×{height}")
        self.block_size = block_size
        # NumPy promises a stable stream for a bit generator's raw output, though not for `Generator`.
        self._bits = np.random.PCG64(derive_seed(self._stream, seed, digest, block_size, repeat))
        self._drawn = 0
        # For each offset, the number of the first block dropped there; for each pixel, the first that covers it.
        self._first_at = np.full(self._offsets(height, width), _NEVER, np.int32)
        self._first_cover = np.full((height, width), _NEVER, np.int32)

    def mask(self, pixels: int, *, exact: bool = False, within: np.ndarray | None = None) -> np.ndarray:
        """Drop blocks until `pixels` are covered, and return the (height, width) boolean mask.

        `exact` trims the last block, from its bottom row up, to cover no more than `pixels`.
        `within`, a boolean map, clips every block to a region.
        """
        available = self._first_cover.size if within is None else int(np.count_nonzero(within))
        if not 0 <= pixels <= available:
            raise ValueError(f"cannot cover {pixels} of {available} pixels")
        if pixels == 0:
            return np.zeros(self._first_cover.shape, bool)
        if not self._drawn:
            # Independent blocks leave exp(-blocks × block area / image area) uncovered. Edges need a few more.
            depth = -math.log1p(-min(pixels / available, 0.99))
            self._drop(math.ceil(1.1 * depth * self._first_cover.size / self.block_size**2) + 16)
        while True:
            order = self._first_cover if within is None else np.where(within, self._first_cover, _NEVER)
            last = np.partition(order.ravel(), pixels - 1)[pixels - 1]
            if last != _NEVER:
                break
            self._drop(3 * self._drawn)
        mask: np.ndarray = order <= last
        if exact and (excess := int(np.count_nonzero(mask)) - pixels):
            mask.flat[self._pixels_in_order(order == last)[-excess:]] = False
        return mask

    def _offsets(self, height: int, width: int) -> tuple[int, int]:
        """Count the rows and the columns on which a block's corner can fall."""
        return height - self.block_size + 1, width - self.block_size + 1

    def _cover(self) -> np.ndarray:
        """Give, for each pixel, the number of the first block that covers it."""
        return _spread(self._first_at, self.block_size)

    def _pixels_in_order(self, block: np.ndarray) -> np.ndarray:
        """List the flat positions of the last block's new pixels, from its top row down."""
        return np.flatnonzero(block)

    def _drop(self, count: int) -> None:
        """Draw the next `count` blocks of the sequence."""
        end = min(self._drawn + count, _NEVER - 1)
        for start in range(self._drawn, end, _MOST_DRAWS_AT_ONCE):
            numbers = np.arange(start, min(start + _MOST_DRAWS_AT_ONCE, end), dtype=np.int32)
            offsets = self._bits.random_raw(len(numbers)) % np.uint64(self._first_at.size)
            np.minimum.at(self._first_at.ravel(), offsets.astype(np.intp), numbers)
        self._drawn = end
        self._first_cover = self._cover()


class UniformPlacement(Placement):
    """A sequence of squares at any offset. What overhangs an edge comes back at the opposite one.

    So every pixel is equally likely to be covered. Cutting the overhang off would not achieve that, because a
    whole square is likelier than a part to be the one that reaches the ratio.
    """

    _stream = "uniform placement"

    def _offsets(self, height: int, width: int) -> tuple[int, int]:
        return height, width

    def _cover(self) -> np.ndarray:
        (height, width), reach = self._first_at.shape, self.block_size - 1
        wrapped = np.pad(self._first_at, ((reach, 0), (reach, 0)), mode="wrap")
        return _spread(wrapped, self.block_size)[reach : reach + height, reach : reach + width]

    def _pixels_in_order(self, block: np.ndarray) -> np.ndarray:
        height, width = block.shape
        pixels = np.flatnonzero(block)
        top, left = np.argwhere(self._first_at == self._first_cover.flat[pixels[0]])[0]
        rows, columns = np.divmod(pixels, width)
        return pixels[np.lexsort(((columns - left) % width, (rows - top) % height))]


class GridPlacement(Placement):
    """The cells of a grid that starts at the top left corner, hidden whole and in a random order, as MAE does."""

    _stream = "grid placement"

    def _offsets(self, height: int, width: int) -> tuple[int, int]:
        return math.ceil(height / self.block_size), math.ceil(width / self.block_size)

    def _drop(self, count: int) -> None:
        """Order every cell at once, by one shuffle."""
        self._drawn = self._first_at.size
        self._first_at.flat[:] = np.argsort(self._bits.random_raw(self._drawn), kind="stable")
        rows, columns = (np.arange(length) // self.block_size for length in self._first_cover.shape)
        self._first_cover = self._first_at[np.ix_(rows, columns)]


PLACEMENTS = {"uniform": UniformPlacement, "squares": Placement, "grid": GridPlacement}


def _spread(corners: np.ndarray, side: int) -> np.ndarray:
    """Grow each entry into a `side`×`side` square, keeping the minimum where squares overlap."""
    grown = np.pad(corners, ((0, side - 1), (0, side - 1)), constant_values=_NEVER)
    reach = 1
    while reach < side:  # doubling, so the cost is log(side) passes however many blocks there are
        step = min(reach, side - reach)
        grown[step:] = np.minimum(grown[step:], grown[:-step])
        grown[:, step:] = np.minimum(grown[:, step:], grown[:, :-step])
        reach += step
    return grown


def noise_seed(seed: int, digest: str) -> int:
    """Derive the seed of the fill `noise` from a grid's seed and an image's digest."""
    return derive_seed("noise", seed, digest)


def paint(image: Image.Image, mask: np.ndarray, fill: str | FillFunction, seed: int = 0) -> Image.Image:
    """Copy an RGB image, and fill its masked pixels with one of `FILLS` or by a function. `seed` decides the noise."""
    cover: Image.Image | tuple[int, int, int]
    if callable(fill):
        made = fill(image.copy(), mask.copy())
        cover = Image.fromarray(made) if isinstance(made, np.ndarray) else made
        if not isinstance(cover, Image.Image) or cover.size != image.size:
            raise ValueError(f"it must return an image of {image.width}×{image.height} pixels, not {cover!r:.80}")
    elif fill == "blur":
        cover = image.filter(ImageFilter.GaussianBlur(_BLUR_RADIUS * max(image.size)))
    elif fill == "noise":
        draws = np.random.PCG64(seed).random_raw(math.ceil(3 * mask.size / 8))
        cover = Image.frombytes("RGB", image.size, draws.astype("<u8").tobytes())
    else:
        cover = (COLORS[fill],) * 3
    painted = image.copy()
    painted.paste(cover, mask=Image.fromarray(mask))
    return painted
