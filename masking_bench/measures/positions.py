"""Makes maps over an image, of how often masks cover each place, and how far similarity falls when they do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median_low

import numpy as np
from PIL import Image

from masking_bench.benchmark import Masker
from masking_bench.grid import Grid
from masking_bench.masks import PLACEMENTS, pixels_for
from masking_bench.measures.steadiness import masked_anywhere
from masking_bench.records import Original, Result
from masking_bench.runs import group_by
from vl_common.bootstrap import SIGNIFICANCE

MIN_PLACEMENTS = 50
"""The fewest placements on one image from which a heat map is drawn."""
_CELLS_ON_THE_LONG_SIDE = 64
_FEWEST_ON_EACH_SIDE = 5
_PERMUTATIONS = 999
COVERAGE_DRAWS = 400
"""The number of masks that are drawn for a map of coverage."""
_COVERAGE_SIDE = 160
"""The longer side of a map of coverage. The image and its blocks shrink to it, so that their size costs nothing."""
_BORDERS_IN_THE_SHORT_SIDE = 15


@dataclass(frozen=True)
class HeatMap:
    """How much each place of one image matters to one captioner."""

    drop: np.ndarray
    """The similarity when a cell is visible minus the similarity when it is covered, as (rows, columns).

    It is NaN where fewer than five placements cover the cell, or leave it visible.
    """
    significant: np.ndarray
    """A boolean map of the cells whose drop exceeds the whole map's best in 95% of shuffles of the scores."""
    p_value: float
    """The share of shuffles that give any cell as strong as the strongest here."""
    placements: int


def heat_map_groups(results: Iterable[Result]) -> list[list[Result]]:
    """Group one captioner's results by image, block size and ratio, where there are enough placements for a map."""
    groups = group_by(masked_anywhere(results), lambda row: (row.image_id, row.block_size, row.ratio)).values()
    return [rows for rows in groups if len({row.repeat for row in rows}) >= MIN_PLACEMENTS]


def heat_map(results: Sequence[Result], original: Original, grid: Grid) -> HeatMap:
    """Make the heat map of one of `heat_map_groups`. Fills share a placement, so their scores are averaged."""
    by_repeat = group_by(results, lambda result: result.repeat)
    scale = min(1, _CELLS_ON_THE_LONG_SIDE / max(original.width, original.height))
    size = max(1, round(original.width * scale)), max(1, round(original.height * scale))
    masks = (Masker(original, results[0].block_size, repeat, grid).mask(results[0].ratio) for repeat in by_repeat)
    shrunk = (Image.fromarray(mask).convert("F").resize(size, Image.Resampling.BOX) for mask in masks)
    cover = np.stack([np.asarray(cells).ravel() / 255 for cells in shrunk])  # (placements, cells)
    loss = np.array([-fmean(row.similarity for row in rows) for rows in by_repeat.values()])

    covered = cover.sum(axis=0)
    cover, loss = cover - cover.mean(axis=0), loss - loss.mean()
    spread = (cover**2).sum(axis=0)
    usable = (np.minimum(covered, len(cover) - covered) >= _FEWEST_ON_EACH_SIDE) & (spread > 1e-6)
    drop = np.where(usable, loss @ cover / spread.clip(1e-6), np.nan)  # the slope of loss on cover

    # Thousands of cells are tested at once, so each is held to the best that chance gives anywhere.
    unit = np.where(usable, cover / np.sqrt(spread.clip(1e-6)), 0)
    strength = loss @ unit
    shuffles = np.random.default_rng(0).permuted(np.tile(loss, (_PERMUTATIONS, 1)), axis=1)
    by_chance = np.sort((shuffles @ unit).max(axis=1))
    as_strong = _PERMUTATIONS - np.searchsorted(by_chance, strength - 1e-9)
    p_values = (1 + as_strong) / (1 + _PERMUTATIONS)
    return HeatMap(
        drop.reshape(size[::-1]), (p_values < SIGNIFICANCE).reshape(size[::-1]), float(p_values.min()), len(loss)
    )


@dataclass(frozen=True)
class Coverage:
    """How often the masks of one block size and ratio cover each place of an image."""

    block_size: int
    ratio: float
    chance: np.ndarray
    """The share of the draws that covered each place, as (rows, columns)."""
    centre: float
    """The mean of `chance` over the central quarter of the area."""
    border: float
    """The mean of `chance` over a border that is a fifteenth of the shorter side wide: 32 pixels at 640×480."""


def coverages(originals: Collection[Original], grid: Grid) -> list[Coverage]:
    """Measure each block size at the grid's middle ratio, on the commonest size of image that the block fits."""
    sizes = Counter(sorted((original.width, original.height) for original in originals))
    found = []
    for block_size in grid.block_sizes:
        if size := next((size for size, _ in sizes.most_common() if block_size <= min(size)), None):
            found.append(coverage(size, block_size, median_low(grid.ratios), grid))
    return found


def coverage(size: tuple[int, int], block_size: int, ratio: float, grid: Grid) -> Coverage:
    """Draw many masks on an image of one size, and count how often each place is covered."""
    scale = min(1, _COVERAGE_SIDE / max(size))
    width, height, block = (max(1, round(length * scale)) for length in (*size, block_size))
    chance = np.zeros((height, width))
    for draw in range(COVERAGE_DRAWS):
        placement = PLACEMENTS[grid.placement]((width, height), block, "coverage", grid.seed, draw)
        chance += placement.mask(pixels_for(ratio, width * height), exact=grid.exact) / COVERAGE_DRAWS
    centre = chance[height // 4 : height - height // 4, width // 4 : width - width // 4]
    edge, is_border = max(1, round(min(width, height) / _BORDERS_IN_THE_SHORT_SIDE)), np.ones(chance.shape, bool)
    is_border[edge:-edge, edge:-edge] = False
    return Coverage(block_size, ratio, chance, float(centre.mean()), float(chance[is_border].mean()))
