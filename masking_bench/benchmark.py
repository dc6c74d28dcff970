"""A benchmark is a sequence of originals, each with its masked copies: made on the fly, or read from a dataset."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, fields
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from hub_cards.storage.integrity import damaged_files
from masking_bench.grid import ANYWHERE, OBJECTS, REGIONS, Grid
from masking_bench.masks import PLACEMENTS, FillFunction, box_map, paint, pixels_for
from masking_bench.records import (
    DATASET,
    ORIGINALS_FILE,
    WHOLE,
    BenchmarkRow,
    Original,
    Shard,
    as_dict,
    read_records,
    stored_grid,
    with_mask_id,
)
from masking_bench.sources.dispatch import Source
from masking_bench.sources.listing import Listing, Selection
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.formats import MANIFEST
from vl_common.files.textfiles import read_json
from vl_common.images import image_size, load_image
from vl_common.labels.walk import format_of
from vl_common.models.cache import image_digest
from vl_common.models.functions import open_function
from vl_common.models.options import ModelOptions
from vl_common.provenance import without_private_details
from vl_common.seeds import derive_seed

MAX_ROWS = 5_000_000
ROWS_PER_GROUP = 16
"""Parquet is written and read a row group at a time, so this bounds memory."""


class Item(NamedTuple):
    original: Original
    row: BenchmarkRow
    load: Callable[[], Image.Image]
    """Makes the pixels, which a cached caption never needs."""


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
        """Draw a mask. In a region, `ratio` is an exact share of the smaller region, so that both lose equal area."""
        if region == ANYWHERE:
            return self._placement.mask(pixels_for(ratio, self._area), exact=self._exact)
        within = self._objects if region == OBJECTS else ~self._objects
        return self._placement.mask(pixels_for(ratio, self._shared_area), exact=True, within=within)


class LiveBenchmark:
    """Masks a source's images as they are asked for, holding one original at a time."""

    def __init__(self, listing: Listing, grid: Grid, shard: Shard = WHOLE) -> None:
        self.grid, self.skipped, self._listing = grid, listing.skipped, listing
        # An image's position decides its share of the grid, so it counts in the whole source and not in the shard.
        self._files = shard.of(list(enumerate(listing.files)))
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
        for position, file in self._files:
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
            has_regions = _has_both_regions(size, file.annotations.boxes)
            if not file.annotations.boxes:
                unboxed.append(file.image_id)
            elif not has_regions and grid.regions != (ANYWHERE,):
                warn(f"{file.image_id}: its boxes cover all of it or none, so it has no object or background masks")
            rows = 1 + len(grid.masks(size, has_regions, position))
            self.expected_rows += rows
            self.expected_pixels += rows * width * height
            if self.expected_rows > MAX_ROWS:
                raise UserError(f"this grid makes more images than the limit of {MAX_ROWS:,}: lower `masks_per_image`")
        for block_size, count in too_large.items():
            if count > 3:
                warn(f"blocks of {block_size} are skipped on {count:,} images in all")
        if not readable:
            raise UserError("none of the images can be read")
        if self.expected_rows == readable:
            raise UserError("no mask fits any image: use smaller `block_sizes`, and `regions=anywhere` without boxes")
        if unboxed and (regions_lost := [region for region in grid.regions if region != ANYWHERE]):
            # Most photographs have no boxes, so under the default regions that is no cause for a warning.
            say = note if grid.regions == REGIONS and len(unboxed) == readable else warn
            say(
                f"{len(unboxed):,} of {readable:,} images have no boxes, such as {unboxed[0]}: they get no masks on "
                f"{' or '.join(regions_lost)}{'' if ANYWHERE in grid.regions else ', and so none at all'}."
            )

    def __iter__(self) -> Iterator[Item]:
        """Give each original and then its masked copies, the same on every pass."""
        for position, file in self._files:
            if file.image_id in self.skipped:
                continue
            try:
                image = load_image(file.path, name=file.image_id)
            except UserError as error:
                self._listing.skip(file.image_id, error)
                continue
            known = {**as_dict(file.annotations), "image_id": file.image_id, "source": file.source}
            original = Original(**known, width=image.width, height=image.height, digest=image_digest(image))
            row = BenchmarkRow(image_id=file.image_id, source=file.source)
            yield Item(original, with_mask_id(row, original, self.grid), image.copy)
            yield from self._masked(original, image, position)

    def _masked(self, original: Original, image: Image.Image, position: int) -> Iterator[Item]:
        masks = self.grid.masks(image.size, _has_both_regions(image.size, original.boxes), position)
        for placement, of_placement in groupby(masks, lambda each: (each.block_size, each.repeat)):
            masker = Masker(original, *placement, self.grid)
            for shape, fills in groupby(of_placement, lambda each: (each.ratio, each.region)):
                mask = masker.mask(*shape)
                covered = int(np.count_nonzero(mask)) / mask.size
                for each in fills:
                    row = BenchmarkRow(
                        image_id=original.image_id, source=original.source, achieved_ratio=covered, **each._asdict()
                    )
                    load = partial(self._paint, original, image, mask, each.color)
                    yield Item(original, with_mask_id(row, original, self.grid), load)

    def _paint(self, original: Original, image: Image.Image, mask: np.ndarray, fill: str) -> Image.Image:
        if fill not in self._functions:
            return paint(image, mask, fill, derive_seed("noise", self.grid.seed, original.digest))
        try:
            return paint(image, mask, self._functions[fill])
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise UserError(f"the fill {fill}(image, mask) failed on {original.image_id}: {cause}") from error


def _has_both_regions(size: tuple[int, int], boxes: Sequence[Sequence[float]]) -> bool:
    return bool(boxes) and 0 < int(box_map(size, boxes).sum()) < size[0] * size[1]


class StoredBenchmark:
    """Reads what `build_benchmark` wrote. The stored pixels are the model's input, and nothing is masked again."""

    def __init__(self, folder: Path, shard: Shard = WHOLE) -> None:
        manifest = DATASET.read_manifest(folder)
        self.grid, self.skipped = stored_grid(manifest, folder), dict(manifest["skipped"])
        self.fills = manifest.get("fills", {})
        self._files = [folder / name for name in manifest["shards"]]
        needed = [str(path) for path in (*self._files, folder / ORIGINALS_FILE)]
        if problems := [each for each in damaged_files(folder, DATASET) if any(path in each for path in needed)]:
            raise UserError(f"a file is missing or damaged: {problems[0]}. Restore it, or build the benchmark again")
        originals = list(read_records(folder / ORIGINALS_FILE, Original))
        self._originals = {original.image_id: original for original in shard.of(originals)}
        rows = Counter(stored["image_id"] for _, stored in self._stored(["image_id"]))
        if rows.total() != manifest["rows"] or rows.keys() != {original.image_id for original in originals}:
            raise UserError(f"{folder / MANIFEST} or {ORIGINALS_FILE} is damaged: the data files hold other rows")
        self.expected_rows = sum(rows[image_id] for image_id in self._originals)

    def __iter__(self) -> Iterator[Item]:
        names = [field.name for field in fields(BenchmarkRow) if field.name != "mask_id"]
        for path, stored in self._stored([*names, "image"]):
            row = BenchmarkRow(**{name: stored[name] for name in names})
            if original := self._originals.get(row.image_id):
                load = partial(load_image, stored["image"]["bytes"], name=f"{row.image_id} in {path}")
                yield Item(original, with_mask_id(row, original, self.grid), load)

    def _stored(self, columns: list[str]) -> Iterator[tuple[Path, dict[str, Any]]]:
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


Benchmark = LiveBenchmark | StoredBenchmark


def describe_source(given: Source, located: Source, selection: Selection) -> dict[str, Any]:
    """Record where the images came from: the source's name, the selection, and the recipe of a source that has one."""
    if isinstance(given, str | Path):
        name = without_private_details(str(given))
    else:
        name = "scikit-image's photographs" if given is None else "a dataset in memory"
    recipe = None
    if isinstance(located, Path) and (located / MANIFEST).is_file() and format_of(located):
        manifest = read_json(located / MANIFEST)
        recipe = {key: manifest[key] for key in ("settings", "fingerprint", "command", "sources") if manifest.get(key)}
    elif isinstance(located, Path) and located.is_file() and located.suffix.lower() == ".json":
        recipe = read_json(located)
        for entry in recipe["sources"]:
            entry["dataset"] = without_private_details(entry["dataset"])
    chosen = {option: value for option, value in asdict(selection).items() if value is not None}
    return {"name": name, "selection": chosen, "recipe": recipe}
