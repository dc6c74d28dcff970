"""Measures how much of each object a mask hides, and whether the caption still names it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from masking_bench.benchmark import Masker
from masking_bench.grid import Grid
from masking_bench.measures.objects import ImageTruth
from masking_bench.measures.steadiness import SHARE
from masking_bench.records import Original, Outline, Result
from masking_bench.regions import box_map
from masking_bench.runs import group_by
from vl_common.bootstrap import Interval, clustered_interval

BANDS = 5
"""The number of equal bands into which the hidden share, from 0 to 1, is divided."""


def object_map(size: tuple[int, int], box: Sequence[float], outline: Outline) -> np.ndarray:
    """Draw the boolean (height, width) map of one object: its outline where it has one, and otherwise its box."""
    width, height = size
    if isinstance(outline, Mapping):
        counts = outline.get("counts")
        if list(outline.get("size", ())) == [height, width] and isinstance(counts, Sequence):
            runs = np.asarray(counts)
            if runs.dtype.kind == "i" and runs.min() >= 0 and runs.sum() == width * height and runs[1::2].any():
                return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T
    elif polygons := [polygon for polygon in outline or () if len(polygon) >= 6]:
        canvas = Image.new("1", size)
        for polygon in polygons:
            ImageDraw.Draw(canvas).polygon(list(zip(polygon[::2], polygon[1::2], strict=False)), fill=1)
        if canvas.getbbox():
            return np.asarray(canvas)
    return box_map(size, [box])


def category_pixels(original: Original) -> dict[str, np.ndarray]:
    """Give the flat positions of each category's pixels. A caption names a kind, so all of an image's dogs are one."""
    size, maps = (original.width, original.height), dict[str, np.ndarray]()
    outlines = original.outlines or [None] * len(original.boxes)
    for category, box, outline in zip(original.categories, original.boxes, outlines, strict=False):
        if category:
            inside = object_map(size, box, outline)
            maps[category] = maps[category] | inside if category in maps else inside
    return {category: np.flatnonzero(inside) for category, inside in maps.items() if inside.any()}


class MaskedObject(NamedTuple):
    """One labelled category under one mask."""

    image_id: str
    hidden: float
    """The share of the category's pixels that the mask covers."""
    named: bool
    named_unmasked: bool
    """Whether the same captioner named the category in its caption of the original."""


def masked_objects(
    results: Iterable[Result], originals: Mapping[str, Original], truths: Mapping[str, ImageTruth], grid: Grid
) -> dict[str, list[MaskedObject]]:
    """List every labelled category under every mask, by captioner. Each mask is drawn again, once for them all."""
    found: dict[str, list[MaskedObject]] = defaultdict(list)
    for image_id, rows in group_by(
        (row for row in results if row.image_id in truths), lambda row: row.image_id
    ).items():
        original, truth = originals[image_id], truths[image_id]
        if not (pixels := category_pixels(original)):
            continue
        unmasked = {row.captioner: truth.named(row.caption) for row in rows if row.ratio == 0}
        placements = group_by((row for row in rows if row.ratio > 0), lambda row: (row.block_size, row.repeat))
        for placement, of_placement in placements.items():
            masker = Masker(original, *placement, grid)
            for (ratio, region), of_mask in group_by(of_placement, lambda row: (row.ratio, row.region)).items():
                mask = masker.mask(ratio, region).ravel()
                hidden = {category: float(mask[inside].mean()) for category, inside in pixels.items()}
                for row in of_mask:
                    named, before = truth.named(row.caption), unmasked[row.captioner]
                    found[row.captioner] += [
                        MaskedObject(image_id, share, category in named, category in before)
                        for category, share in hidden.items()
                    ]
    return found


@dataclass(frozen=True)
class RecallBand:
    """A captioner's recall of the objects whose hidden share lies between `hidden_from` and `hidden_to`.

    The upper end belongs to the next band, unless it is 1.
    """

    hidden_from: float
    hidden_to: float
    hidden: float
    """The mean share that is hidden."""
    objects: int
    recall: Interval
    recall_unmasked: float
    """The recall of the same objects without a mask. Small ones gather in the outer bands, and are seldom named."""
    still_named: Interval | None
    """The recall among the objects that the unmasked caption named."""
    named_unmasked: int
    """The number of objects that the unmasked caption named."""


def recall_bands(seen: Iterable[MaskedObject]) -> list[RecallBand]:
    """Sort objects into `BANDS` equal bands by their hidden share, and give the recall in each."""
    bands = defaultdict(list)
    for each in seen:
        bands[min(BANDS - 1, math.floor(round(each.hidden * BANDS, 9)))].append(each)
    found = []
    for band, members in sorted(bands.items()):
        known = [each for each in members if each.named_unmasked]
        found.append(
            RecallBand(
                hidden_from=band / BANDS,
                hidden_to=(band + 1) / BANDS,
                hidden=fmean(each.hidden for each in members),
                objects=len(members),
                recall=_share_named(members),
                recall_unmasked=len(known) / len(members),
                still_named=_share_named(known) if known else None,
                named_unmasked=len(known),
            )
        )
    return found


def _share_named(seen: Sequence[MaskedObject]) -> Interval:
    return clustered_interval([float(each.named) for each in seen], [each.image_id for each in seen], bounds=SHARE)
