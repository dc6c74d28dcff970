"""Writes masked images as a lossless dataset, for `load_dataset`, `masking-bench run` or `tie evaluate`."""

from __future__ import annotations

import io
import shutil
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import datasets
from PIL import Image

from hub_cards.outputs.cards import PREVIEW, local_name, write_card
from hub_cards.storage.dataset_folder import write_shards
from masking_bench.benchmark import ROWS_PER_GROUP, Item, LiveBenchmark
from masking_bench.grid import Grid
from masking_bench.records import ORIGINALS_FILE, BuildRecord, Original, as_dict, write_records
from masking_bench.referring import MaskedReferringSet, masked_id
from masking_bench.report.cards import dataset_card, dataset_picture
from masking_bench.sources.dispatch import Source, describe_source, is_built_benchmark, list_source, locate
from masking_bench.sources.listing import Selection
from masking_bench.sources.referring import list_referring_set
from vl_common.console import duration, note, track
from vl_common.errors import UserError
from vl_common.files.folders import check_destination, staged_folder, write_atomic
from vl_common.files.kinds import MASKED_IMAGES
from vl_common.provenance import provenance

_ROWS_TO_ESTIMATE_FROM = 12
_TEXT, _NUMBER, _WHOLE_NUMBER = (datasets.Value(kind) for kind in ("string", "float64", "int32"))
_COLUMNS = {
    "image_id": _TEXT,
    "source": _TEXT,
    "image": datasets.Image(),
    "ratio": _NUMBER,
    "achieved_ratio": _NUMBER,
    "block_size": _WHOLE_NUMBER,
    "color": _TEXT,
    "repeat": _WHOLE_NUMBER,
    "region": _TEXT,
    "mask_id": _TEXT,
    "license": _TEXT,
    "source_url": _TEXT,
}


class MaskedImages(datasets.GeneratorBasedBuilder):
    """Writes a benchmark as one split, `test`, in which each original is followed by its masked copies, as PNG."""

    VERSION = datasets.Version(f"{MASKED_IMAGES.version}.0.0")
    DEFAULT_WRITER_BATCH_SIZE = ROWS_PER_GROUP

    def __init__(self, benchmark: LiveBenchmark, cache_dir: str) -> None:
        self.benchmark = benchmark
        self.originals: dict[str, Original] = {}
        """The originals that were written, by id."""
        super().__init__(cache_dir=cache_dir)

    def _info(self) -> datasets.DatasetInfo:
        columns = _COLUMNS
        if isinstance(self.benchmark, MaskedReferringSet):
            ids = {"id": _TEXT, "source_id": _TEXT}
            columns = {**ids, **self.benchmark.kept_columns, **_COLUMNS, "masked_pixels": _WHOLE_NUMBER}
        return datasets.DatasetInfo(features=datasets.Features(columns))

    def _split_generators(self, dl_manager: object) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(datasets.Split.TEST)]

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, object]]]:
        for number, item in enumerate(track(self.benchmark, "Masking", self.benchmark.expected_rows)):
            self.originals.setdefault(item.row.image_id, item.original)
            yield number, _stored_row(item)


def _stored_row(item: Item) -> dict[str, object]:
    """Give the cells of one row of the dataset."""
    original, row, load, expression = item
    credit = {"license": original.license, "source_url": original.source_url}
    cells = {**as_dict(row), **credit, "image": {"bytes": _png(load()), "path": None}}
    if expression:
        cells = {**expression.cells, **cells, "id": masked_id(expression.id, row), "source_id": expression.id}
        cells["masked_pixels"] = round(row.achieved_ratio * original.width * original.height)
        if expression.twin:
            cells["twin"] = masked_id(expression.twin, row)
    return cells


def build_benchmark(
    source: Source,
    out: str | Path,
    grid: Grid | None = None,
    *,
    selection: Selection | None = None,
    overwrite: bool = False,
) -> Path:
    """Mask a source's images, and write them as a dataset.

    A referring set keeps each row's text and box, so that `tie evaluate` can score a model on the result.

    Args:
        source: The images, as for `run_benchmark`, or a referring set.
        out: The folder to write. It appears only once it is whole.
        grid: The masks. On a referring set, its `regions` may include "referent", "partner" and "others".
        selection: Which images to take from the source, and how to read it.
        overwrite: Whether to replace an earlier build in `out`.

    Returns:
        The folder `out`.

    Example:
        datasets.load_dataset(str(build_benchmark("photos", "masked")), split="test")
        build_benchmark("clevr-implicit", "masked-pairs", Grid(regions=["referent", "partner", "others"]))
    """
    out, grid, located, selection = Path(out), grid or Grid(), locate(source), selection or Selection()
    if is_built_benchmark(located):
        raise UserError(f"{source} is already masked: build from its originals, or pass it to `masking-bench run`")
    check_destination(out, MASKED_IMAGES, overwrite)
    with TemporaryDirectory() as scratch:
        benchmark = _open_benchmark(located, selection, grid, Path(scratch))
        with staged_folder(out, MASKED_IMAGES, {}, overwrite) as stage:
            _announce(benchmark, stage.result)
            builder = MaskedImages(benchmark, scratch)
            shards, originals = write_shards(builder, stage.result)["test"], list(builder.originals.values())
            rows = builder.info.splits["test"].num_examples
            write_records(stage.result / ORIGINALS_FILE, originals)
            record = BuildRecord(
                grid=benchmark.grid.stored(),
                rows=rows,
                shards=shards,
                skipped=benchmark.skipped,
                fills=benchmark.fills,
                sources=[describe_source(source, located, selection, isinstance(benchmark, MaskedReferringSet))],
                **provenance(),
            )
            if isinstance(benchmark, MaskedReferringSet):
                record["referring"] = benchmark.source
            stage.manifest.update(record)
            write_atomic(stage.result / PREVIEW, dataset_picture(benchmark))
            write_card(stage.result, dataset_card(stage.result, record, originals, local_name(out)))
    note(f"Wrote {rows:,} images from {len(originals):,} originals to {out}; {len(benchmark.skipped):,} skipped.")
    return out


def _open_benchmark(source: Source, selection: Selection, grid: Grid, scratch: Path) -> LiveBenchmark:
    if listing := list_referring_set(source, selection, grid, scratch):
        return MaskedReferringSet(listing, grid)
    return LiveBenchmark(list_source(source, selection, grid.seed, scratch), grid)


def _png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=2)  # photographs shrink little more at higher, much slower levels
    return buffer.getvalue()


def _announce(benchmark: LiveBenchmark, folder: Path) -> None:
    """Say how large the build will be, judging by masks spread over the first image's grid."""
    span = min(1 + (benchmark.grid.masks_per_image or benchmark.grid.masks_per_region), 400)
    seconds = size = pixels = 0.0
    for item in islice(benchmark, 0, span, 1 + span // _ROWS_TO_ESTIMATE_FROM):
        start = time.perf_counter()
        size += len(_png(item.load()))
        seconds += time.perf_counter() - start
        pixels += item.original.width * item.original.height
    if not pixels:
        raise UserError("none of the images can be read")
    size, seconds = (amount * benchmark.expected_pixels / pixels for amount in (size, seconds))
    note(f"Building {benchmark.expected_rows:,} images: about {size / 1e6:,.1f} MB and {duration(seconds)}.")
    if size > (free := shutil.disk_usage(folder).free):
        raise UserError(f"the disk has only {free / 1e6:,.0f} MB free. `masking-bench run` needs no stored images.")
