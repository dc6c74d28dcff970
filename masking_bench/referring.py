"""Masks a referring set: every expression gets its own masked copies of its image, and keeps its text and box."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from masking_bench.benchmark import Item, LiveBenchmark
from masking_bench.grid import Grid
from masking_bench.records import BenchmarkRow, Expression, ReferringSource
from masking_bench.regions import OTHERS, PARTNER, REFERENT, referring_regions
from masking_bench.sources.listing import ImageFile, Listing
from vl_common.console import warn
from vl_common.errors import UserError
from vl_common.images import image_size

FEWEST_PIXELS = 16
"""The smallest region that is masked. In a smaller one, different ratios would hide the same few pixels."""

_WHY_ABSENT = {
    REFERENT: "no row has a true box",
    PARTNER: "no row names a partner, as CLEVR-Implicit's pairs and a table's column 'partner_bbox' do",
    OTHERS: "no image has a further box, in a column 'candidates' or as another row's true box",
}


class MaskedReferringSet(LiveBenchmark):
    """A benchmark with a row for each expression under each mask. Twins get the same masks, in adjacent rows.

    An expression that cannot have every region is left out whole, together with its twin. So each region and each
    ratio is scored on the same expressions.
    """

    def __init__(self, listing: Listing, grid: Grid) -> None:
        grid = _with_possible_regions(grid, listing.files)
        assert listing.referring, "the source was listed as a referring set"
        left_out = _unusable_expressions(listing.files, grid)
        self.source: ReferringSource = {**listing.referring, "left_out": left_out}
        self.kept_columns = listing.kept_columns
        kept = (
            replace(file, expressions=[each for each in file.expressions if each.id not in left_out])
            for file in listing.files
        )
        files = [file for file in kept if file.expressions]
        if left_out:
            first, reason = next(iter(left_out.items()))
            if not files:
                raise UserError(f"no row can be masked on all of these `regions`. In the row {first}, {reason}")
            total = sum(len(file.expressions) for file in listing.files)
            warn(f"{len(left_out):,} of {total:,} rows are left out. In the row {first}, {reason}.")
        super().__init__(replace(listing, files=files), grid)

    def __iter__(self) -> Iterator[Item]:
        """Give each expression unmasked and then under each mask, the same on every pass."""
        open_original, positions = lru_cache(2)(self._open), dict[int, int]()
        for twins in self._twins():
            opened = list(filter(None, (open_original(number) for number, _ in twins)))
            if len(opened) < len(twins):
                continue
            position = positions.setdefault(twins[0][0], len(positions))
            masks = self._masks_of(opened[0][0], position)
            streams = [
                self._items(original, image, masks, expression)
                for (original, image), (_, expression) in zip(opened, twins, strict=True)
            ]
            for items in zip(*streams, strict=True):
                yield from items

    def _twins(self) -> Iterator[list[tuple[int, Expression]]]:
        """Give each expression alone or with its twin, beside the position of its image."""
        waiting = {each.id: (number, each) for number, file in self._files.items() for each in file.expressions}
        for name in list(waiting):
            if first := waiting.pop(name, None):
                twin = waiting.pop(first[1].twin or "", None)
                yield [first, twin] if twin else [first]


def masked_id(source_id: str, row: BenchmarkRow) -> str:
    """Name an expression under one mask.

    >>> masked_id("7", BenchmarkRow(image_id="a", source="s", ratio=0.5, block_size=64, color="gray", region="partner"))
    '7~partner-0.5-64-gray-0'
    """
    return f"{source_id}~{row.region}-{row.ratio}-{row.block_size}-{row.color}-{row.repeat}" if row.ratio else source_id


def _with_possible_regions(grid: Grid, files: Sequence[ImageFile]) -> Grid:
    """Drop the referring regions for which no row of the source has a box, and say why."""
    known = {region for file in files for expression in file.expressions for region in expression.boxes.regions}
    absent = [region for region in grid.regions if region in grid.referring_regions and region not in known]
    reasons = [f"there is no region {region}, because {_WHY_ABSENT[region]}" for region in absent]
    if len(absent) == len(grid.regions):
        raise UserError(f"`regions`: {'; '.join(reasons)}")
    for reason in reasons:
        warn(f"`regions`: {reason}.")
    return grid.without(absent)


def _unusable_expressions(files: Sequence[ImageFile], grid: Grid) -> dict[str, str]:
    """Find the expressions that have too small a region, and their twins."""
    if not grid.referring_regions:
        return {}
    reasons = {}
    for file in files:
        size = image_size(file.path, name=file.image_id)
        for expression in file.expressions:
            areas = referring_regions(size, expression.boxes, grid.regions).areas
            region = min(areas, key=areas.__getitem__)
            if region not in expression.boxes.regions:
                reasons[expression.id] = f"the region {region} has no box"
            elif areas[region] < FEWEST_PIXELS:
                own = f"{areas[region]} pixels outside the other boxes"
                reasons[expression.id] = f"the region {region} has {own}, and a mask needs {FEWEST_PIXELS}"
    twins = (each for file in files for each in file.expressions if each.twin in reasons and each.id not in reasons)
    return reasons | {each.id: f"its twin {each.twin} is left out" for each in twins}
