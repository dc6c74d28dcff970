"""How often a placement covers each part of an image."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from statistics import median_low

import numpy as np

from masking_bench.grid import Grid
from masking_bench.masks import PLACEMENTS, pixels_for
from masking_bench.records import Original

DRAWS = 400
_LONG_SIDE = 160
"""The image and its blocks shrink together to this, so that the cost does not depend on their size."""
_BORDERS_IN_THE_SHORT_SIDE = 15


@dataclass(frozen=True)
class Coverage:
    block_size: int
    ratio: float
    size: tuple[int, int]
    chance: np.ndarray
    """(rows, columns): the share of the draws that covered each place."""
    centre: float
    """Over the central quarter of the area."""
    border: float
    """Over the outer fifteenth of the shorter side: 32 pixels at 640×480."""


def coverages(originals: Collection[Original], grid: Grid) -> list[Coverage]:
    """For each block size, at the grid's middle ratio, on the commonest size of image that the block fits."""
    sizes = Counter(sorted((original.width, original.height) for original in originals))
    found = []
    for block_size in grid.block_sizes:
        if size := next((size for size, _ in sizes.most_common() if block_size <= min(size)), None):
            found.append(coverage(size, block_size, median_low(grid.ratios), grid))
    return found


def coverage(size: tuple[int, int], block_size: int, ratio: float, grid: Grid) -> Coverage:
    scale = min(1, _LONG_SIDE / max(size))
    width, height, block = (max(1, round(length * scale)) for length in (*size, block_size))
    chance = np.zeros((height, width))
    for draw in range(DRAWS):
        placement = PLACEMENTS[grid.placement]((width, height), block, "coverage", grid.seed, draw)
        chance += placement.mask(pixels_for(ratio, width * height), exact=grid.exact) / DRAWS
    centre = chance[height // 4 : height - height // 4, width // 4 : width - width // 4]
    edge, is_border = max(1, round(min(width, height) / _BORDERS_IN_THE_SHORT_SIDE)), np.ones(chance.shape, bool)
    is_border[edge:-edge, edge:-edge] = False
    return Coverage(block_size, ratio, size, chance, float(centre.mean()), float(chance[is_border].mean()))
