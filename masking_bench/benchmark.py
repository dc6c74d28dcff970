"""A benchmark is a sequence of originals, each with its masked copies: made on the fly, or read from a dataset."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from hub_cards.storage.integrity import damaged_files
from masking_bench.grid import Grid, Mask
from masking_bench.masks import PLACEMENTS, FillFunction, noise_seed, paint, pixels_for
from masking_bench.records import (
    ORIGINALS_FILE,
    WHOLE,
    BenchmarkRow,
    Expression,
    FillHashes,
    Original,
    Shard,
    as_dict,
    read_records,
    stored_grid,
    with_mask_id,
)
from masking_bench.regions import (
    ANYWHERE,
    DEFAULT_REGIONS,
    OBJECT_REGIONS,
    REFERRING_REGIONS,
    Box,
    MatchedRegions,
    object_regions,
    referring_regions,
)
from masking_bench.sources.listing import Listing
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.formats import MANIFEST
from vl_common.files.kinds import MASKED_IMAGES
from vl_common.files.rows import Cells
from vl_common.images import image_size, load_image
from vl_common.models.cache import image_digest
from vl_common.models.functions import open_function
from vl_common.models.options import ModelOptions

MAX_ROWS = 5_000_000
ROWS_PER_GROUP = 16
"""The number of rows in one Parquet row group. A group is written and read whole, so this bounds memory."""


class Item(NamedTuple):
    """One image of a benchmark, masked or not."""

    original: Original
    row: BenchmarkRow
    load: Callable[[], Image.Image]
    """A function that makes the pixels. A caption that is in the cache never needs them."""
    expression: Expression | None = None
    """The row of a referring set that this image was masked for."""


class Masker:
    """Draws the masks of one placement on one original. It needs no pixels, so a report can draw them again."""

    def __init__(
        self, original: Original, block_size: int, repeat: int, grid: Grid, expression: Expression | None = None
    ) -> None:
        self._size, self._boxes = (original.width, original.height), original.boxes
        self._placement = PLACEMENTS[grid.placement](self._size, block_size, original.digest, grid.seed, repeat)
        self._grid, self._expression = grid, expression

    @cached_property
    def _object_regions(self) -> MatchedRegions:
        return object_regions(self._size, self._boxes)

    @cached_property
    def _referring_regions(self) -> MatchedRegions:
        assert self._expression, "only an expression has a referent"
        return referring_regions(self._size, self._expression.boxes, self._grid.regions)

    def mask(self, ratio: float, region: str = ANYWHERE) -> np.ndarray:
        """Draw a boolean (height, width) mask.

        In a region, `ratio` is an exact share of the smallest of the regions that it is compared with.
        """
        if region == ANYWHERE:
            return self._placement.mask(pixels_for(ratio, self._size[0] * self._size[1]), exact=self._grid.exact)
        matched = self._object_regions if region in OBJECT_REGIONS else self._referring_regions
        return self._placement.mask(pixels_for(ratio, matched.smallest_area), exact=True, within=matched.maps[region])


class LiveBenchmark:
    """Masks a source's images as they are asked for, holding one original at a time."""

    def __init__(self, listing: Listing, grid: Grid, shard: Shard = WHOLE) -> None:
        self.grid, self.skipped, self._listing = grid, listing.skipped, listing
        # An image's position decides its share of the grid, so it counts in the whole source and not in the shard.
        self._files = dict(shard.of(list(enumerate(listing.files))))
        self._functions: dict[str, FillFunction] = {}
        self.fills: dict[str, str | None] = {}
        """A hash of the code of each of the user's own fills."""
        for name, given in grid.functions.items():
            opened = open_function(given, ModelOptions(), argument="colors")
            self._functions[name], self.fills[name] = opened.function, opened.code
        self.expected_rows = self.expected_pixels = 0
        self._survey()

    def _survey(self) -> None:
        """Count the rows from the images' headers, and say which masks some images cannot have."""
        grid, too_large, unboxed, readable = self.grid, Counter[int](), [], 0
        object_regions_asked, has_masks = [region for region in grid.regions if region in OBJECT_REGIONS], False
        for position, file in self._files.items():
            try:
                size = width, height = image_size(file.path, name=file.image_id)
            except UserError as error:
                self._listing.skip(file.image_id, error)
                continue
            readable += 1
            unfit = [block_size for block_size in grid.block_sizes if block_size > min(size)]
            too_large.update(unfit)
            if unfit and too_large[unfit[0]] <= 3:
                warn(f"{file.image_id} is {width}×{height}: skipping blocks of {', '.join(map(str, unfit))}")
            has_objects = has_objects_and_background(size, file.annotations.boxes)
            if not file.annotations.boxes:
                unboxed.append(file.image_id)
            elif not has_objects and object_regions_asked:
                warn(f"{file.image_id}: its boxes cover all of it or none, so it has no object or background masks")
            masks = len(grid.masks(size, has_objects, position))
            has_masks, rows = has_masks or masks > 0, (1 + masks) * max(1, len(file.expressions))
            self.expected_rows += rows
            self.expected_pixels += rows * width * height
            if self.expected_rows > MAX_ROWS:
                raise UserError(f"this grid makes more images than the limit of {MAX_ROWS:,}: lower `masks_per_image`")
        for block_size, count in too_large.items():
            if count > 3:
                warn(f"blocks of {block_size} are skipped on {count:,} images in all")
        if not readable:
            raise UserError("none of the images can be read")
        if not has_masks:
            raise UserError("no mask fits any image: use smaller `block_sizes`, and `regions=anywhere` without boxes")
        if unboxed and object_regions_asked:
            # Most photographs have no boxes, so under the default regions that is no cause for a warning.
            say = note if grid.regions == DEFAULT_REGIONS and len(unboxed) == readable else warn
            say(
                f"{len(unboxed):,} of {readable:,} images have no boxes, such as {unboxed[0]}: they get no masks on "
                f"{' or '.join(object_regions_asked)}{'' if ANYWHERE in grid.regions else ', and so none at all'}."
            )

    def __iter__(self) -> Iterator[Item]:
        """Give each original and then its masked copies, the same on every pass."""
        for position in self._files:
            if opened := self._open(position):
                original, image = opened
                yield from self._items(original, image, self._masks_of(original, position))

    def _open(self, position: int) -> tuple[Original, Image.Image] | None:
        """Read the image at a position of the source. An unreadable one is skipped."""
        file = self._files[position]
        if file.image_id in self.skipped:
            return None
        try:
            image = load_image(file.path, name=file.image_id)
        except UserError as error:
            self._listing.skip(file.image_id, error)
            return None
        known = {**as_dict(file.annotations), "image_id": file.image_id, "source": file.source}
        return Original(**known, width=image.width, height=image.height, digest=image_digest(image)), image

    def _masks_of(self, original: Original, position: int) -> list[Mask]:
        size = original.width, original.height
        return self.grid.masks(size, has_objects_and_background(size, original.boxes), position)

    def _items(
        self, original: Original, image: Image.Image, masks: Sequence[Mask], expression: Expression | None = None
    ) -> Iterator[Item]:
        """Give an original, and then its copy under each mask."""

        def item(row: BenchmarkRow, load: Callable[[], Image.Image]) -> Item:
            return Item(original, with_mask_id(row, original, self.grid, self.fills, expression), load, expression)

        unmasked = BenchmarkRow(image_id=original.image_id, source=original.source)
        yield item(unmasked, image.copy)
        for placement, of_placement in groupby(masks, lambda each: (each.block_size, each.repeat)):
            masker = Masker(original, *placement, self.grid, expression)
            for shape, fills in groupby(of_placement, lambda each: (each.ratio, each.region)):
                mask = masker.mask(*shape)
                covered = int(np.count_nonzero(mask)) / mask.size
                for each in fills:
                    row = replace(unmasked, achieved_ratio=covered, **each._asdict())
                    yield item(row, partial(self._paint, original, image, mask, each.color))

    def _paint(self, original: Original, image: Image.Image, mask: np.ndarray, fill: str) -> Image.Image:
        if fill not in self._functions:
            return paint(image, mask, fill, noise_seed(self.grid.seed, original.digest))
        try:
            return paint(image, mask, self._functions[fill])
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise UserError(f"the fill {fill}(image, mask) failed on {original.image_id}: {cause}") from error


def has_objects_and_background(size: tuple[int, int], boxes: Sequence[Box]) -> bool:
    """Say whether an image's boxes cover some of it, and not all of it."""
    return bool(boxes) and object_regions(size, boxes).smallest_area > 0


class StoredBenchmark:
    """Reads what `build_benchmark` wrote. The stored pixels are the model's input, and nothing is masked again.

    A masked referring set repeats an image for each of its expressions. A captioner needs each picture once, and has
    no use for the masks on a referent or its partner, so those rows are passed over.
    """

    def __init__(self, folder: Path, shard: Shard = WHOLE) -> None:
        manifest = MASKED_IMAGES.read_manifest(folder)
        self.grid = _grid_for_captions(stored_grid(manifest["grid"], folder), folder)
        self.skipped = dict(manifest["skipped"])
        self.fills: FillHashes = manifest.get("fills", {})
        self._files = [folder / name for name in manifest["shards"]]
        needed = [str(path) for path in (*self._files, folder / ORIGINALS_FILE)]
        if problems := [each for each in damaged_files(folder, MASKED_IMAGES) if any(path in each for path in needed)]:
            raise UserError(f"a file is missing or damaged: {problems[0]}. Restore it, or build the benchmark again")
        originals = list(read_records(folder / ORIGINALS_FILE, Original))
        self._originals = {original.image_id: original for original in shard.of(originals)}
        rows = Counter(stored["image_id"] for _, stored in self._stored(["image_id"]))
        if rows.total() != manifest["rows"] or rows.keys() != {original.image_id for original in originals}:
            raise UserError(f"{folder / MANIFEST} or {ORIGINALS_FILE} is damaged: the data files hold other rows")
        self._repeats_images = bool(manifest.get("referring"))
        self.expected_rows = sum(1 for _ in self._rows())

    def __iter__(self) -> Iterator[Item]:
        for path, row, image in self._rows("image"):
            original = self._originals[row.image_id]
            load = partial(load_image, image["bytes"], name=f"{row.image_id} in {path}")
            yield Item(original, with_mask_id(row, original, self.grid, self.fills), load)

    def _rows(self, *image_column: str) -> Iterator[tuple[Path, BenchmarkRow, Any]]:
        """Give each row that is to be captioned, with its file, and with its image if that column is named."""
        names, seen = [field.name for field in fields(BenchmarkRow) if field.name != "mask_id"], set[BenchmarkRow]()
        for path, stored in self._stored([*names, *image_column]):
            row = BenchmarkRow(**{name: stored[name] for name in names})
            if row.image_id in self._originals and row.region not in REFERRING_REGIONS and row not in seen:
                if self._repeats_images:
                    seen.add(row)
                yield path, row, stored.get("image")

    def _stored(self, columns: list[str]) -> Iterator[tuple[Path, Cells]]:
        """Give some cells of every stored row, with its file."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        for path in self._files:
            try:
                with path.open("rb") as opened, pq.ParquetFile(opened) as file:
                    for group in range(file.num_row_groups):
                        table = file.read_row_group(group, columns, use_threads=False).select(columns)
                        yield from ((path, stored) for stored in table.to_pylist())
            except (OSError, pa.ArrowException, KeyError) as error:
                raise UserError(f"{path} is missing or damaged ({error}): build the benchmark again") from error


def _grid_for_captions(grid: Grid, folder: Path) -> Grid:
    """Give the part of a stored grid that a captioner can be asked about."""
    if len(grid.referring_regions) == len(grid.regions):
        raise UserError(f"the masks of {folder} are all for grounding: score a model on it with `tie evaluate`")
    if grid.referring_regions:
        note(f"The masks on {', '.join(grid.referring_regions)} are for `tie evaluate`, and are not captioned.")
    return grid.without(grid.referring_regions)


Benchmark = LiveBenchmark | StoredBenchmark
