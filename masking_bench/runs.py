"""The folder that a run writes: its manifest, results, originals and their previews."""

from __future__ import annotations

import io
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from PIL import Image

from masking_bench.grid import Grid
from masking_bench.records import (
    ORIGINALS_FILE,
    RESULTS_FILE,
    RUN,
    Original,
    Result,
    read_records,
    reading_manifest,
)
from masking_bench.shards import WHOLE, Shard
from vl_common.errors import UserError
from vl_common.files.folders import file_checksum, write_atomic
from vl_common.files.formats import MANIFEST
from vl_common.images import load_image

PREVIEW_SIDE = 448
_VECTORS_FILE = "caption-vectors.safetensors"


@dataclass(frozen=True)
class CaptionRun:
    """A finished run. Every table and figure derives from this, without the source or the models."""

    folder: Path
    grid: Grid
    preset: str
    """The preset whose grid and embedder ran, or `custom`."""
    embedder: Mapping[str, str]
    captioners: Mapping[str, Mapping[str, Any]]
    """Each one's revision, prompt and decoding, by name."""
    skipped: Mapping[str, str]
    originals: Mapping[str, Original]
    results: Sequence[Result]
    shards: Sequence[Shard] = (WHOLE,)
    """The parts of the source that it holds."""
    checksums: Mapping[str, str] = field(default_factory=dict)
    """By file. The first release stored none."""

    def results_of(self, captioner: str) -> list[Result]:
        return [result for result in self.results if result.captioner == captioner]

    def preview(self, image_id: str) -> Image.Image:
        return load_image(self.checked(_preview_name(self.originals[image_id])))

    def checked(self, name: str) -> Path:
        """The path of one of the run's files, if it is as it was written."""
        path = self.folder / name
        if not path.is_file():
            raise UserError(f"{path} is missing")
        if name in self.checksums and file_checksum(path) != self.checksums[name]:
            raise UserError(f"{path} is damaged or was changed: its checksum is not the one in {MANIFEST}")
        return path

    def caption_vectors(self) -> dict[str, dict[str, np.ndarray]]:
        """The embedding of each original's caption, by captioner and image id. The first release stored none."""
        if _VECTORS_FILE not in self.checksums:
            return {}
        stored = safetensors.numpy.load(self.checked(_VECTORS_FILE).read_bytes())
        by_number = enumerate(self.captioners)
        return {name: dict(zip(self.originals, stored[str(number)], strict=True)) for number, name in by_number}


def load_run(folder: str | Path) -> CaptionRun:
    """Read the folder that `run_benchmark` wrote."""
    folder = Path(folder)
    manifest = RUN.read_manifest(folder)
    with reading_manifest(folder):
        grid = Grid(**manifest["grid"])
        shards = [Shard(*part) for part in manifest.get("parts", [WHOLE])]
    run = CaptionRun(
        folder,
        grid,
        manifest["preset"],
        {key: manifest["embedder"][key] for key in ("name", "revision")},
        manifest["captioners"],
        manifest["skipped"],
        {original.image_id: original for original in read_records(folder / ORIGINALS_FILE, Original)},
        list(read_records(folder / RESULTS_FILE, Result)),
        shards,
        manifest.get("checksums", {}),
    )
    if len(run.results) != manifest["rows"]:
        raise UserError(f"{folder / RESULTS_FILE} has {len(run.results):,} rows, but the run wrote {manifest['rows']}")
    for name in (ORIGINALS_FILE, RESULTS_FILE):
        run.checked(name)
    unmasked = {(result.captioner, result.image_id) for result in run.results if result.ratio == 0}
    for result in run.results:
        if result.image_id not in run.originals or result.captioner not in run.captioners:
            raise UserError(f"{folder / RESULTS_FILE}: {result.captioner} on {result.image_id} is not of this run")
    if len(unmasked) != len(run.captioners) * len(run.originals):
        raise UserError(f"{folder / RESULTS_FILE} or {MANIFEST} is damaged: an original lacks a captioner's caption")
    return run


def save_vectors(folder: Path, vectors: Mapping[str, Mapping[str, np.ndarray]], image_ids: Collection[str]) -> None:
    """With these, shards are joined without the embedder. Captioners go in the order of the manifest."""
    stacked = (np.stack([by_image[image_id] for image_id in image_ids]) for by_image in vectors.values())
    write_atomic(folder / _VECTORS_FILE, safetensors.numpy.save({str(n): each for n, each in enumerate(stacked)}))


def copy_preview(run: CaptionRun, image_id: str, folder: Path) -> None:
    name = _preview_name(run.originals[image_id])
    write_atomic(folder / name, run.checked(name).read_bytes())


def save_preview(folder: Path, original: Original, image: Image.Image) -> None:
    small = image.copy()
    small.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    write_atomic(folder / _preview_name(original), to_jpeg(small))


def to_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=88)
    return buffer.getvalue()


def _preview_name(original: Original) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", original.digest):
        raise UserError(f"{original.image_id} has no valid digest")
    return f"previews/{original.digest[:24]}.jpg"
