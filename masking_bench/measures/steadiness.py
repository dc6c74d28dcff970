"""Measures how steady one captioner is: its resilience, its curves, and the effects of fill, block size and region."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from statistics import fmean

import numpy as np

from masking_bench.grid import Grid
from masking_bench.records import Result
from masking_bench.regions import ANYWHERE, BACKGROUND, OBJECTS
from masking_bench.runs import group_by
from vl_common.bootstrap import Bounds, Interval, clustered_interval

SHARE = (0, 1)
"""The bounds of a hit or a miss."""
_FACTORS = ("image_id", "ratio", "block_size", "color", "repeat", "region")


def answered(results: Sequence[Result]) -> list[Result]:
    """Keep those of one captioner's rows for which both its own request and its original's got a reply.

    A failure says nothing about which fill or place does harm, so those questions are put to these rows alone.
    """
    without_original = {row.image_id for row in results if row.ratio == 0 and row.failure}
    return [row for row in results if not row.failure and row.image_id not in without_original]


def masked_anywhere(results: Iterable[Result]) -> list[Result]:
    """Keep the rows whose masks could fall anywhere in the image."""
    return [result for result in results if result.ratio > 0 and result.region == ANYWHERE]


def masked(results: Sequence[Result]) -> list[Result]:
    """Give the rows that count as masked. Masks on a region count only where there are no others."""
    return masked_anywhere(results) or [result for result in results if result.ratio > 0]


def mean_interval(
    results: Sequence[Result], value: Callable[[Result], float], bounds: Bounds | None = None
) -> Interval:
    """Average a value over rows, with an interval by image."""
    images = [result.image_id for result in results]
    return clustered_interval([value(result) for result in results], images, bounds=bounds)


def difference_interval(differences: Sequence[float], images: Sequence[str]) -> Interval:
    """Give the interval of a mean difference. Where all are equal, an unseen image may differ by 1 either way."""
    return clustered_interval(differences, images, bounds=(-1, 1) if min(differences) == max(differences) else None)


def floor_of(results: Iterable[Result]) -> float | None:
    """Give the mean similarity between captions of different originals, or None with fewer than two."""
    values = [result.unrelated_similarity for result in results if result.unrelated_similarity is not None]
    return fmean(values) if values else None


def resilience_by_image(results: Sequence[Result], floor: float) -> dict[str, float]:
    """Give each image's mean of (similarity − floor) / (1 − floor) over the ratios, by the trapezoid rule.

    1 means that masks changed nothing, and 0 that captions became as good as another image's. An empty caption earns
    0, as does any caption whose original's is empty. A failed request counts with a similarity of 0, which is lower.

    Where an image has only some of the ratios, its value is the whole run's resilience plus its own part in it. So the
    values still average to the resilience, and show how much it varies.
    """
    unmasked = {row.image_id: row for row in results if row.ratio == 0}

    def earned(row: Result) -> float:
        pair = row, unmasked.get(row.image_id, row)
        if any(each.failure for each in pair):
            return min(0.0, -floor / (1 - floor))
        return 0.0 if any(each.empty for each in pair) else (row.similarity - floor) / (1 - floor)

    groups = group_by(masked_anywhere(results), lambda row: (row.image_id, row.ratio))
    images_at = Counter(ratio for _, ratio in groups)
    ratios = sorted(images_at)
    widths = np.asarray(np.trapezoid(np.eye(len(ratios)), ratios)) if len(ratios) > 1 else np.ones(1)
    weights = {ratio: width / widths.sum() / images_at[ratio] for ratio, width in zip(ratios, widths, strict=False)}
    means = {key: fmean(map(earned, rows)) for key, rows in groups.items()}
    overall = float(sum(weights[ratio] * mean for (_, ratio), mean in means.items()))
    scores = {image_id: overall for image_id, _ in means}
    for (image_id, ratio), mean in means.items():
        scores[image_id] += float(len(scores) * weights[ratio] * (mean - overall))
    return {image_id: round(score, 12) for image_id, score in scores.items()}


@dataclass(frozen=True)
class Point:
    """One combination of the grid's values, averaged over images and repeats."""

    region: str
    color: str
    block_size: int
    ratio: float
    achieved_ratio: float
    images: int
    similarity: Interval
    reference_similarity: float | None


def curve_points(results: Iterable[Result]) -> list[Point]:
    """Average one captioner's similarity for each region, fill, block size and ratio."""
    points = []
    for mask, rows in sorted(group_by(results, lambda row: (row.region, row.color, row.block_size, row.ratio)).items()):
        to_references = [row.reference_similarity for row in rows if row.reference_similarity is not None]
        achieved, images = fmean(row.achieved_ratio for row in rows), len({row.image_id for row in rows})
        similarity = mean_interval(rows, lambda row: row.similarity)
        points.append(Point(*mask, achieved, images, similarity, fmean(to_references) if to_references else None))
    return points


@dataclass(frozen=True)
class Effect:
    """The change in similarity from the value `second` of one factor to the value `first`, on the same images."""

    factor: str
    first: str | int
    second: str | int
    images: int
    difference: Interval
    changed: float | None = None
    """Among pairs of masks that differ in nothing else, the share whose captions differ."""


def paired_effect(results: Iterable[Result], factor: str, first: str | int, second: str | int) -> Effect | None:
    """Compare masks that differ in `factor` and in nothing else."""
    others = [name for name in _FACTORS if name != factor]
    chosen = (result for result in results if getattr(result, factor) in (first, second))
    groups = group_by(chosen, lambda result: tuple(getattr(result, name) for name in others)).values()
    pairs = [sorted(rows, key=lambda row: getattr(row, factor) != first) for rows in groups if len(rows) == 2]
    if not pairs:
        return None
    by_image = defaultdict(list)
    for one, other in pairs:
        by_image[one.image_id].append(one.similarity - other.similarity)
    difference = difference_interval([*map(fmean, by_image.values())], list(by_image))
    changed = fmean(one.caption != other.caption for one, other in pairs)
    return Effect(factor, first, second, len(by_image), difference, changed)


def adjusted_effect(results: Sequence[Result], factor: str, first: str | int, second: str | int) -> Effect | None:
    """Compare two values within each image where a share of the grid has left few exact pairs.

    A least-squares fit first takes out what the ratio and the other factor explain.
    """
    other = "color" if factor == "block_size" else "block_size"
    levels = sorted({getattr(row, other) for row in results})[1:]
    by_image = group_by(results, lambda row: row.image_id)
    tables = {  # (masks, columns): the similarity, and then what may explain it
        image_id: np.array(
            [[row.similarity, row.ratio, row.ratio**2, *(getattr(row, other) == v for v in levels)] for row in rows]
        )
        for image_id, rows in by_image.items()
    }
    values = {image_id: np.array([getattr(row, factor) for row in rows]) for image_id, rows in by_image.items()}
    images = [image_id for image_id, found in values.items() if first in found and second in found]
    if not images:
        return None
    tested = np.unique(np.concatenate([*values.values()]))[1:]
    whole = [np.hstack([tables[each], values[each][:, None] == tested]) for each in tables]
    within = np.vstack([table - table.mean(axis=0) for table in whole])
    slopes = np.linalg.lstsq(within[:, 1:], within[:, 0])[0][: 2 + len(levels)]
    differences = []
    for image_id in images:
        adjusted = tables[image_id] @ np.append(1, -slopes)
        one, another = (adjusted[values[image_id] == value].mean() for value in (first, second))
        differences.append(round(float(one - another), 9))
    return Effect(factor, first, second, len(images), difference_interval(differences, images))


def why_no_block_effect(grid: Grid) -> str:
    """Say what else would differ between two block sizes, or give "" where only the size does."""
    if grid.placement == "squares":
        return "larger squares fall on the centre more often, so position could explain any difference"
    return "" if grid.exact else "larger blocks overshoot the ratio further, so area could explain any difference"


def effects_of(results: Sequence[Result], grid: Grid) -> list[Effect]:
    """Compare each pair of fills, each step in block size, and objects against background."""
    anywhere, effect = masked_anywhere(results), adjusted_effect if grid.masks_per_image else paired_effect
    blocks = () if why_no_block_effect(grid) else grid.block_sizes
    effects = [
        *(effect(anywhere, "color", *pair) for pair in combinations(grid.colors, 2)),
        *(effect(anywhere, "block_size", large, small) for small, large in pairwise(blocks)),
        paired_effect(results, "region", OBJECTS, BACKGROUND),
    ]
    return [each for each in effects if each]
