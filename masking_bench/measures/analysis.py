"""Curves, scores and paired effects of one captioner's results. Intervals are 95%, bootstrapped by image."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from statistics import fmean, median
from typing import Any, TypeVar

import numpy as np

from masking_bench.grid import ANYWHERE, BACKGROUND, OBJECTS, Grid
from masking_bench.records import Result
from vl_common.bootstrap import Bounds, Interval, clustered_interval

Key = TypeVar("Key", bound=Hashable)

SHARE = (0, 1)
"""The bounds of a hit or a miss."""
HIGHEST_FLOOR = 0.9
_FACTORS = ("image_id", "ratio", "block_size", "color", "repeat", "region")


def group_by(results: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return dict(groups)


def masked_anywhere(results: Iterable[Result]) -> list[Result]:
    return [result for result in results if result.ratio > 0 and result.region == ANYWHERE]


def mean_interval(
    results: Sequence[Result], value: Callable[[Result], float], bounds: Bounds | None = None
) -> Interval:
    images = [result.image_id for result in results]
    return clustered_interval([value(result) for result in results], images, bounds=bounds)


def floor_of(results: Iterable[Result]) -> float | None:
    """The mean similarity between captions of different originals; None with fewer than two."""
    values = [result.unrelated_similarity for result in results if result.unrelated_similarity is not None]
    return fmean(values) if values else None


def resilience(results: Sequence[Result]) -> Interval | None:
    """The mean of (similarity − floor) / (1 − floor) from the lowest ratio to the highest, by the trapezoid rule.

    1 means that masks changed nothing, and 0 that captions became as good as another image's. The unmasked
    point is left out, as it is 1 by definition. None when there is no floor, or it is above `HIGHEST_FLOOR`.
    """
    scores = resilience_by_image(results)
    return clustered_interval(list(scores.values()), list(scores)) if scores else None


def resilience_by_image(results: Sequence[Result]) -> dict[str, float]:
    floor, by_image = floor_of(results), group_by(masked_anywhere(results), lambda result: result.image_id)
    if floor is None or floor > HIGHEST_FLOOR:
        return {}
    scores = {}
    for image_id, rows in by_image.items():
        ratios, groups = zip(*sorted(group_by(rows, lambda result: result.ratio).items()), strict=True)
        curve = [fmean(result.similarity for result in group) for group in groups]
        mean = np.trapezoid(curve, ratios) / (ratios[-1] - ratios[0]) if len(ratios) > 1 else curve[0]
        scores[image_id] = (float(mean) - floor) / (1 - floor)
    return scores


@dataclass(frozen=True)
class Point:
    """One cell of the grid, averaged over images and repeats."""

    region: str
    color: str
    block_size: int
    ratio: float
    achieved_ratio: float
    images: int
    similarity: Interval
    reference_similarity: float | None


def curve_points(results: Iterable[Result]) -> list[Point]:
    cells = group_by(results, lambda row: (row.region, row.color, row.block_size, row.ratio))
    return [
        Point(
            *cell,
            achieved_ratio=fmean(row.achieved_ratio for row in rows),
            images=len({row.image_id for row in rows}),
            similarity=mean_interval(rows, lambda row: row.similarity),
            reference_similarity=reference_mean(rows),
        )
        for cell, rows in sorted(cells.items())
    ]


def reference_mean(results: Iterable[Result]) -> float | None:
    values = [result.reference_similarity for result in results if result.reference_similarity is not None]
    return fmean(values) if values else None


@dataclass(frozen=True)
class Effect:
    """The change in similarity from `second` to `first`, between masks that differ in nothing else."""

    factor: str
    first: Any
    second: Any
    pairs: int
    images: int
    difference: Interval
    changed: float
    """The share of pairs whose captions differ."""


def difference_interval(differences: Sequence[float], images: Sequence[str]) -> Interval:
    """Equal differences show no range of their own, so an unseen image may then differ by 1 either way."""
    return clustered_interval(differences, images, bounds=(-1, 1) if min(differences) == max(differences) else None)


def paired_effect(results: Iterable[Result], factor: str, first: Any, second: Any) -> Effect | None:
    others = [name for name in _FACTORS if name != factor]
    chosen = (result for result in results if getattr(result, factor) in (first, second))
    groups = group_by(chosen, lambda result: tuple(getattr(result, name) for name in others)).values()
    pairs = [sorted(rows, key=lambda row: getattr(row, factor) != first) for rows in groups if len(rows) == 2]
    if not pairs:
        return None
    images = [one.image_id for one, _ in pairs]
    difference = difference_interval([one.similarity - other.similarity for one, other in pairs], images)
    changed = fmean(one.caption != other.caption for one, other in pairs)
    return Effect(factor, first, second, len(pairs), len(set(images)), difference, changed)


def paired_effects(results: Sequence[Result], grid: Grid) -> list[Effect]:
    """Each pair of colours, each step in block size, and objects against background."""
    anywhere = masked_anywhere(results)
    effects = [
        *(paired_effect(anywhere, "color", *pair) for pair in combinations(grid.colors, 2)),
        *(paired_effect(anywhere, "block_size", large, small) for small, large in pairwise(grid.block_sizes)),
        paired_effect(results, "region", OBJECTS, BACKGROUND),
    ]
    return [effect for effect in effects if effect]


def extreme_examples(results: Sequence[Result], count: int) -> tuple[list[Result], list[Result]]:
    """The best captions under the heavier half of the ratios and the worst under the lighter, one an image."""
    masked = masked_anywhere(results) or [result for result in results if result.ratio > 0]
    middle = median({result.ratio for result in masked} or {0})

    def leading(rows: Iterable[Result], sign: int) -> list[Result]:
        ranked = sorted(rows, key=lambda row: (sign * row.similarity, sign * row.achieved_ratio))
        return [group[0] for group in group_by(ranked, lambda row: row.image_id).values()][:count]

    heavy = (result for result in masked if result.ratio >= middle and not result.empty)
    return leading(heavy, -1), leading((result for result in masked if result.ratio <= middle), 1)
