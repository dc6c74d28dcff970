"""Which regions of an image matter: how far similarity falls in the placements that cover each one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from PIL import Image

from masking_bench.benchmark import Masker
from masking_bench.grid import Grid
from masking_bench.measures.analysis import group_by, masked_anywhere
from masking_bench.records import Original, Result
from vl_common.errors import UserError

MIN_PLACEMENTS = 50
_CELLS_ON_THE_LONG_SIDE = 64
_FEWEST_ON_EACH_SIDE = 5
_PERMUTATIONS = 999


@dataclass(frozen=True)
class HeatMap:
    drop: np.ndarray
    """(rows, columns): similarity when a cell is visible, less similarity when it is covered.

    NaN where fewer than five placements cover it, or leave it visible.
    """
    significant: np.ndarray
    """Cells whose drop beats the whole map's best in 95% of shuffles of the scores."""
    p_value: float
    """The share of shuffles that give any cell as strong as the strongest here."""
    placements: int


def heat_map_groups(results: Iterable[Result]) -> list[list[Result]]:
    """One captioner's results by image, block size and ratio, where there are enough placements for a map."""
    groups = group_by(masked_anywhere(results), lambda row: (row.image_id, row.block_size, row.ratio)).values()
    return [rows for rows in groups if len({row.repeat for row in rows}) >= MIN_PLACEMENTS]


def heat_map(results: Sequence[Result], original: Original, grid: Grid) -> HeatMap:
    """The map for one of `heat_map_groups`. Colours share a placement, so they are averaged, not counted."""
    by_repeat = group_by(results, lambda result: result.repeat)
    if len(by_repeat) < MIN_PLACEMENTS:
        raise UserError(f"a heat map needs {MIN_PLACEMENTS} placements, not {len(by_repeat)}: raise --repeats")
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
    return HeatMap(drop.reshape(size[::-1]), (p_values <= 0.05).reshape(size[::-1]), float(p_values.min()), len(loss))
