"""Writes a benchmark as a lossless dataset for `load_dataset`."""

from __future__ import annotations

import io
import shutil
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import datasets
from PIL import Image

from hub_cards.outputs.cards import PREVIEW, local_name, write_card
from hub_cards.storage.dataset_folder import write_shards
from masking_bench.benchmark import ROWS_PER_GROUP, LiveBenchmark, describe_source
from masking_bench.grid import Grid
from masking_bench.records import DATASET, ORIGINALS_FILE, Original, as_dict, write_records
from masking_bench.report.cards import dataset_card, dataset_picture
from masking_bench.sources.dispatch import Source, is_built_benchmark, list_source, locate
from masking_bench.sources.listing import Selection
from vl_common.console import duration, note, track
from vl_common.errors import UserError
from vl_common.files.folders import staged_folder, write_atomic
from vl_common.provenance import provenance

_ROWS_TO_ESTIMATE_FROM = 12


class MaskedImages(datasets.GeneratorBasedBuilder):
    """One `test` split: each original, then its masked copies, as PNG."""

    VERSION = datasets.Version(f"{DATASET.version}.0.0")
    DEFAULT_WRITER_BATCH_SIZE = ROWS_PER_GROUP

    def __init__(self, benchmark: LiveBenchmark, **options: Any) -> None:
        self.benchmark = benchmark
        self.originals: list[Original] = []
        super().__init__(**options)

    def _info(self) -> datasets.DatasetInfo:
        text, number, whole = (datasets.Value(kind) for kind in ("string", "float64", "int32"))
        columns = {
            "image_id": text,
            "source": text,
            "image": datasets.Image(),
            "ratio": number,
            "achieved_ratio": number,
            "block_size": whole,
            "color": text,
            "repeat": whole,
            "region": text,
            "mask_id": text,
            "license": text,
            "source_url": text,
        }
        return datasets.DatasetInfo(features=datasets.Features(columns))

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(datasets.Split.TEST)]

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
        self.originals = []
        for number, (original, row, load) in enumerate(track(self.benchmark, "Masking", self.benchmark.expected_rows)):
            if row.ratio == 0:
                self.originals.append(original)
            credit = {"license": original.license, "source_url": original.source_url}
            yield number, {**as_dict(row), **credit, "image": {"bytes": _png(load()), "path": None}}


def build_benchmark(
    source: Source,
    out: str | Path,
    grid: Grid | None = None,
    *,
    selection: Selection | None = None,
    overwrite: bool = False,
) -> Path:
    """Mask a source's images and write them to the folder `out`, which appears only once it is whole.

    `source` is as for `run_benchmark`.

    Example:
        datasets.load_dataset(str(build_benchmark("photos", "masked")), split="test")
    """
    out, grid, located, selection = Path(out), grid or Grid(), locate(source), selection or Selection()
    if is_built_benchmark(located):
        raise UserError(f"{source} is already masked: build from its originals, or pass it to `masking-bench run`")
    with TemporaryDirectory() as scratch:
        benchmark = LiveBenchmark(list_source(located, selection, grid.seed, Path(scratch)), grid)
        with staged_folder(out, DATASET, {}, overwrite) as stage:
            _announce(benchmark, stage.result)
            builder = MaskedImages(benchmark, cache_dir=scratch)
            files = write_shards(builder, stage.result)
            rows = builder.info.splits["test"].num_examples
            write_records(stage.result / ORIGINALS_FILE, builder.originals)
            stage.manifest.update(
                grid=grid.stored(),
                rows=rows,
                shards=files["test"],
                skipped=benchmark.skipped,
                fills=benchmark.fills,
                sources=[describe_source(source, located, selection)],
                **provenance(),
            )
            write_atomic(stage.result / PREVIEW, dataset_picture(benchmark))
            write_card(stage.result, dataset_card(stage.result, stage.manifest, builder.originals, local_name(out)))
    note(
        f"Wrote {rows:,} images from {len(builder.originals):,} originals to {out}; {len(benchmark.skipped):,} skipped."
    )
    return out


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
