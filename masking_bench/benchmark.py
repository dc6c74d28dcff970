"""A benchmark is a sequence of originals, each with its masked copies. This one makes them on the fly."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from masking_bench.grid import ANYWHERE, OBJECTS, REGIONS, Grid
from masking_bench.masks import PLACEMENTS, box_map, paint, pixels_for
from masking_bench.records import BenchmarkRow, Original, as_dict
from masking_bench.sources.listing import Listing
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.images import image_size, load_image
from vl_common.models.cache import image_digest

MAX_ROWS = 5_000_000


class Item(NamedTuple):
    original: Original
    row: BenchmarkRow
    load: Callable[[], Image.Image]
    """Makes the pixels, which a cached caption never needs."""


class Benchmark(Protocol):
    grid: Grid
    expected_rows: int
    skipped: dict[str, str]

    def __iter__(self) -> Iterator[Item]:
        """Each original, then its masked copies; the same on every pass."""


class Masker:
    """Draws one original's masks. It needs no pixels, so a report can draw them again."""

    def __init__(self, original: Original, block_size: int, repeat: int, grid: Grid) -> None:
        size = original.width, original.height
        self._placement = PLACEMENTS[grid.placement](size, block_size, original.digest, grid.seed, repeat)
        self._exact, self._area = grid.exact, original.width * original.height
        self._objects = box_map(size, original.boxes)
        inside = int(np.count_nonzero(self._objects))
        self._shared_area = min(inside, self._area - inside)

    def mask(self, ratio: float, region: str = ANYWHERE) -> np.ndarray:
        """In a region, `ratio` is a share of the smaller region and is met exactly, so both lose equal area."""
        if region == ANYWHERE:
            return self._placement.mask(pixels_for(ratio, self._area), exact=self._exact)
        within = self._objects if region == OBJECTS else ~self._objects
        return self._placement.mask(pixels_for(ratio, self._shared_area), exact=True, within=within)


class LiveBenchmark:
    """Masks a source's images as they are asked for, holding one original at a time."""

    def __init__(self, listing: Listing, grid: Grid) -> None:
        self.grid, self.skipped = grid, listing.skipped
        self._listing = listing
        self.expected_rows = self.expected_pixels = 0
        too_large: Counter[int] = Counter()
        unboxed = []
        for file in listing.files:
            try:
                width, height = image_size(file.path, name=file.image_id)
            except UserError as error:
                listing.skip(file.image_id, error)
                continue
            unfit = [block_size for block_size in grid.block_sizes if block_size > min(width, height)]
            too_large.update(unfit)
            has_both = _has_both_regions((width, height), file.annotations.boxes)
            if file.annotations.boxes and not has_both and grid.regions != (ANYWHERE,):
                warn(f"{file.image_id}: its boxes cover all of it or none, so it has no object or background masks")
            if not file.annotations.boxes:
                unboxed.append(file.image_id)
            regions = len(self._regions(has_both))
            masks = grid.masks_per_region // len(grid.block_sizes) * (len(grid.block_sizes) - len(unfit)) * regions
            self.expected_rows += 1 + masks
            self.expected_pixels += (1 + masks) * width * height
            if unfit and too_large[unfit[0]] <= 3:
                warn(f"{file.image_id} is {width}×{height}: skipping blocks of {', '.join(map(str, unfit))}")
        for block_size, count in too_large.items():
            if count > 3:
                warn(f"blocks of {block_size} are skipped on {count:,} images in all")
        readable = sum(file.image_id not in self.skipped for file in listing.files)
        self._check_size(readable)
        if unboxed and (regions_lost := [region for region in grid.regions if region != ANYWHERE]):
            # Most photographs have no boxes, so under the default regions that is no cause for a warning.
            say = note if grid.regions == REGIONS and len(unboxed) == readable else warn
            kept = "" if ANYWHERE in grid.regions else ", and no masks at all"
            say(
                f"{len(unboxed):,} of {readable:,} images have no boxes, such as {unboxed[0]}: "
                f"they get no masks for --regions {','.join(regions_lost)}{kept}."
            )

    def _check_size(self, readable: int) -> None:
        if not readable:
            raise UserError("none of the images can be read")
        if self.expected_rows == readable:
            raise UserError("no mask fits any image: use smaller --blocks, and --regions anywhere without boxes")
        if self.expected_rows > MAX_ROWS:
            raise UserError(f"this grid makes {self.expected_rows:,} images; the limit is {MAX_ROWS:,}")

    def _regions(self, has_both: bool) -> list[str]:
        return [region for region in self.grid.regions if has_both or region == ANYWHERE]

    def __iter__(self) -> Iterator[Item]:
        for file in self._listing.files:
            if file.image_id in self.skipped:
                continue
            try:
                image = load_image(file.path, name=file.image_id)
            except UserError as error:
                self._listing.skip(file.image_id, error)
                continue
            original = Original(
                image_id=file.image_id,
                source=file.source,
                width=image.width,
                height=image.height,
                digest=image_digest(image),
                **as_dict(file.annotations),
            )
            yield Item(original, BenchmarkRow(image_id=file.image_id, source=file.source), image.copy)
            yield from self._masked(original, image)

    def _masked(self, original: Original, image: Image.Image) -> Iterator[Item]:
        grid, regions = self.grid, self._regions(_has_both_regions(image.size, original.boxes))
        fitting = [block_size for block_size in grid.block_sizes if block_size <= min(image.size)]
        for block_size, repeat in product(fitting, range(grid.repeats)):
            masker = Masker(original, block_size, repeat, grid)
            for region, ratio in product(regions, grid.ratios):
                mask = masker.mask(ratio, region)
                row = BenchmarkRow(
                    image_id=original.image_id,
                    source=original.source,
                    ratio=ratio,
                    achieved_ratio=int(np.count_nonzero(mask)) / mask.size,
                    block_size=block_size,
                    repeat=repeat,
                    region=region,
                )
                for color in grid.colors:
                    yield Item(original, replace(row, color=color), partial(paint, image, mask, color))


def _has_both_regions(size: tuple[int, int], boxes: Sequence[Sequence[float]]) -> bool:
    return bool(boxes) and 0 < int(box_map(size, boxes).sum()) < size[0] * size[1]
