"""The folder that a run writes: its manifest, results, originals, previews and embeddings."""

from __future__ import annotations

import hashlib
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from PIL import Image

from masking_bench.grid import PRESETS, Grid
from masking_bench.masks import COLORS
from masking_bench.records import (
    ORIGINALS_FILE,
    RESULTS_FILE,
    RUN,
    WHOLE,
    BenchmarkRow,
    FailedRequest,
    Original,
    Result,
    Shard,
    read_records,
    stored_grid,
    version_2_mask_id,
    with_mask_id,
    write_records,
)
from vl_common.errors import UserError
from vl_common.files.folders import StagedFolder, file_checksum, write_atomic
from vl_common.files.formats import MANIFEST, UNFINISHED
from vl_common.files.textfiles import read_json
from vl_common.images import load_image
from vl_common.models.hub import public_name

PREVIEW_SIDE, MASKED_PREVIEW_SIDE, PREVIEW_QUALITY = 448, 320, 88
_VECTORS_FILE = "caption-vectors.safetensors"
_PLAIN_FIELDS = ("captioners", "embedder", "judge", "measures", "fills", "reused", "skipped")
_PROVENANCE = ("settings", "sources", "command", "versions")

Key = TypeVar("Key", bound=Hashable)
Vectors = Mapping[str, np.ndarray]
"""Unit vectors, by image id."""


@dataclass(frozen=True)
class CaptionRun:
    """A finished run. Every table and figure derives from this, without the source or the models."""

    folder: Path
    grid: Grid
    originals: Mapping[str, Original]
    results: Sequence[Result]
    captioners: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Each one's revision, prompt and decoding, by name."""
    embedder: Mapping[str, str] = field(default_factory=dict)
    judge: Mapping[str, str] | None = None
    """The contrastive model that held each caption against its image."""
    measures: Mapping[str, str | None] = field(default_factory=dict)
    """Hashes of the code of the user's own measures, by name."""
    fills: Mapping[str, str | None] = field(default_factory=dict)
    """Hashes of the code of the user's own fills, by name."""
    reused: Mapping[str, int] = field(default_factory=dict)
    """How many of each captioner's replies came from the cache."""
    failures: Sequence[FailedRequest] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)
    shards: Sequence[Shard] = (WHOLE,)
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What was asked for. Runs with equal settings are the same study."""
    sources: Sequence[Mapping[str, Any]] = ()
    command: str | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    caption_vectors: Mapping[str, Vectors] = field(default_factory=dict, repr=False)
    """The embedder's vectors of each captioner's unmasked captions. With these, shards merge without a model."""
    judged_vectors: Mapping[str, Vectors] = field(default_factory=dict, repr=False)
    """The judge's vectors of the same captions."""
    source_vectors: Mapping[str, Vectors] = field(default_factory=dict, repr=False)
    """The judge's vectors of the "images", and of their first "references"."""
    checksums: Mapping[str, str] = field(default_factory=dict, repr=False)
    stored_names: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The names under which an earlier format stored previews, by today's names."""

    @property
    def preset(self) -> str:
        """The preset whose grid and embedder ran, or `custom`."""
        ran = self.grid, self.embedder["name"]
        return next((name for name, each in PRESETS.items() if (each.grid, each.embedder) == ran), "custom")

    def preview(self, image_id: str) -> Image.Image:
        """Load an original, reduced to at most `PREVIEW_SIDE` pixels."""
        return load_image(self.checked(_original_preview(self.originals[image_id])))

    def checked(self, name: str) -> Path:
        """Give the path of one of the run's files, if it is as it was written."""
        name = self.stored_names.get(name, name)
        path = self.folder / name
        if not path.is_file():
            raise UserError(f"{path} is missing")
        if name in self.checksums and file_checksum(path) != self.checksums[name]:
            raise UserError(f"{path} is damaged or was changed: its checksum is not the one in {MANIFEST}")
        return path


def group_by(results: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return dict(groups)


def load_run(folder: str | Path) -> CaptionRun:
    """Read the folder that `run_benchmark` wrote.

    Example:
        run = load_run("runs/first")
        [(row.ratio, row.caption) for row in run.results]
    """
    folder = Path(folder)
    manifest = RUN.read_manifest(folder)
    run = CaptionRun(
        folder=folder,
        grid=stored_grid(manifest["grid"], folder),
        originals={original.image_id: original for original in read_records(folder / ORIGINALS_FILE, Original)},
        results=list(read_records(folder / RESULTS_FILE, Result)),
        failures=[FailedRequest(*map(each.get, FailedRequest._fields)) for each in manifest.get("failures", ())],
        shards=[Shard(*part) for part in manifest.get("parts", [WHOLE])],
        **{name: manifest[name] for name in (*_PLAIN_FIELDS, *_PROVENANCE, "checksums") if name in manifest},
    )
    _check(run, manifest["rows"])
    run = replace(run, **_read_vectors(run))
    if manifest["format_version"] < 2:
        run = _from_version_1(run)
    return _from_version_2(run) if manifest["format_version"] < 3 else run


def _check(run: CaptionRun, rows: int) -> None:
    path = run.folder / RESULTS_FILE
    if len(run.results) != rows:
        raise UserError(f"{path} has {len(run.results):,} rows, but the run wrote {rows}")
    for name in (ORIGINALS_FILE, RESULTS_FILE):
        run.checked(name)
    unmasked = {(row.captioner, row.image_id) for row in run.results if row.ratio == 0}
    for row in run.results:
        is_known = row.image_id in run.originals and row.captioner in run.captioners
        if not is_known or (row.captioner, row.image_id) not in unmasked:
            raise UserError(f"{path}: {row.captioner} on {row.image_id} is not of this run, or lacks its original")
    failed = {(each.captioner, each.image_id) for each in run.failures}
    if len(unmasked | failed) != len(run.captioners) * len(run.originals):
        raise UserError(f"{path} or {MANIFEST} is damaged: an original lacks a captioner's caption")


def _from_version_2(run: CaptionRun) -> CaptionRun:
    """Give the masks of format version 2 today's ids, which also cover a region's boxes and a fill's code."""
    results, renamed = [], {}
    for row in run.results:
        original = run.originals[row.image_id]
        results.append(with_mask_id(row, original, run.grid, run.fills))
        if results[-1].mask_id != row.mask_id and (stored := preview_name(original, row)):
            renamed[preview_name(original, results[-1]) or stored] = stored
    new_ids = {}  # a failed request has no row, so its mask is found among all that its image could have had
    for original in (run.originals[image_id] for image_id in {each.image_id for each in run.failures}):
        for mask in replace(run.grid, masks_per_image=None).masks((original.width, original.height), True, 0):
            masked = BenchmarkRow(image_id=original.image_id, source=original.source, **mask._asdict())
            old_id = version_2_mask_id(masked, original, run.grid)
            new_ids[original.image_id, old_id] = with_mask_id(masked, original, run.grid, run.fills).mask_id
    failures = [
        each._replace(mask_id=new_ids.get((each.image_id, each.mask_id), each.mask_id)) for each in run.failures
    ]
    return replace(run, results=results, failures=failures, stored_names=renamed)


def _from_version_1(run: CaptionRun) -> CaptionRun:
    """Bring a run of format version 1 to version 2.

    It had no mask ids, scored an empty caption like any other, called the hash of a function's file its revision,
    and kept a served model's name whole where that was a path.
    """
    empty = {(row.captioner, row.image_id) for row in run.results if row.ratio == 0 and row.empty}
    results = []
    for row in run.results:
        if row.empty:
            row = replace(row, unrelated_similarity=None, reference_similarity=row.reference_similarity and 0.0)
        if row.empty or (row.captioner, row.image_id) in empty:
            row = replace(row, similarity=0.0)
        results.append(replace(row, mask_id=version_2_mask_id(row, run.originals[row.image_id], run.grid)))
    vectors = {
        name: {image_id: vector for image_id, vector in by_image.items() if (name, image_id) not in empty}
        for name, by_image in run.caption_vectors.items()
    }
    captioners = {name: dict(settings) for name, settings in run.captioners.items()}
    for settings in captioners.values():
        if "prompt" not in settings and str(settings.get("revision")).startswith("sha256:"):
            settings.update(revision=None, code=settings["revision"])
        if "model" in settings:
            settings["model"] = public_name(settings["model"])
    run = replace(run, results=results, caption_vectors=vectors, captioners=captioners)
    return with_floor(run) if empty and vectors else run


def with_floor(run: CaptionRun) -> CaptionRun:
    """Give each unmasked caption its mean cosine to the captioner's captions of the others. Copies count once."""
    shares = {}
    for name, vectors in run.caption_vectors.items():
        by_content = {run.originals[image_id].digest: vector for image_id, vector in vectors.items()}
        total, others = sum(by_content.values()), len(by_content) - 1  # one sum stands in for every pair
        for image_id, vector in vectors.items() if others else ():
            shares[name, image_id] = cosine(vector, (total - by_content[run.originals[image_id].digest]) / others)
    results = [
        row if row.ratio else replace(row, unrelated_similarity=shares.get((row.captioner, row.image_id)))
        for row in run.results
    ]
    return replace(run, results=results)


def cosine(one: np.ndarray, other: np.ndarray) -> float:
    """Give the cosine of two unit vectors, rounded so that it is stored the same on any machine."""
    return round(float(np.clip(one @ other, -1, 1)), 6)


def _vector_keys(run: CaptionRun) -> dict[str, tuple[str, str]]:
    """Map each array of the file to its field of the run, and to its name in that field."""
    keys = {name: ("source_vectors", name) for name in ("images", "references")}
    for number, name in enumerate(run.captioners):
        keys |= {str(number): ("caption_vectors", name), f"judged-{number}": ("judged_vectors", name)}
    return keys


def _read_vectors(run: CaptionRun) -> dict[str, Any]:
    """Read the embeddings, if the run has any. Arrays follow the originals, with zeros for one that has none."""
    stored = safetensors.numpy.load(run.checked(_VECTORS_FILE).read_bytes()) if _VECTORS_FILE in run.checksums else {}
    found: dict[str, Any] = defaultdict(dict)
    for key, (kind, name) in _vector_keys(run).items():
        if key in stored:
            found[kind][name] = {each: row for each, row in zip(run.originals, stored[key], strict=True) if row.any()}
    return found


def save_run(run: CaptionRun, stage: StagedFolder) -> None:
    """Write all of a run but its previews."""
    write_records(stage.result / RESULTS_FILE, run.results)
    write_records(stage.result / ORIGINALS_FILE, run.originals.values())
    arrays = {}
    for key, (kind, name) in _vector_keys(run).items():
        if (vectors := getattr(run, kind).get(name)) is not None:
            zeros = np.zeros_like(next(iter(vectors.values()), [0.0]))
            arrays[key] = np.stack([vectors.get(image_id, zeros) for image_id in run.originals])
    write_atomic(stage.result / _VECTORS_FILE, safetensors.numpy.save(arrays))
    stage.manifest.update(
        {name: getattr(run, name) for name in (*_PROVENANCE, "preset", *_PLAIN_FIELDS)},
        grid=run.grid.stored(),
        rows=len(run.results),
        failures=[each._asdict() for each in run.failures],
        parts=run.shards,
    )


def digest_of(values: Iterable[Any]) -> str:
    """Hash JSON values, so that a study's settings can stand for its images or captions."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(json.dumps(value, sort_keys=True).encode())
    return digest.hexdigest()[:16]


def check_same_study(out: Path, settings: Mapping[str, Any]) -> None:
    """Refuse to replace a finished run in `out` that differs in any of these settings."""
    manifest = read_json(out / MANIFEST) if (out / MANIFEST).is_file() else None
    if manifest is None or manifest["format"] == UNFINISHED:
        return
    earlier = manifest["settings"] if isinstance(manifest.get("settings"), dict) else {}
    if unlike := [name for name, value in settings.items() if digest_of([earlier.get(name)]) != digest_of([value])]:
        how = f", which differs in its {' and '.join(unlike)}" if earlier.keys() >= settings.keys() else ""
        raise UserError(f"{out} already holds another study{how}: choose a new `out`, or pass `overwrite=True`")


def preview_name(original: Original, row: BenchmarkRow) -> str | None:
    """Name the reduced copy of a row's image. A mask in a flat colour has none, since it can be drawn again."""
    if row.ratio == 0:
        return _original_preview(original)
    return None if row.color in COLORS else f"previews/{digest_of([row.mask_id])}.jpg"


def _original_preview(original: Original) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", original.digest):
        raise UserError(f"{original.image_id} has no valid digest")
    return f"previews/{original.digest[:24]}.jpg"


def save_preview(folder: Path, original: Original, row: BenchmarkRow, image: Image.Image) -> None:
    if name := preview_name(original, row):
        side, quality = (MASKED_PREVIEW_SIDE, 75) if row.ratio else (PREVIEW_SIDE, PREVIEW_QUALITY)
        write_atomic(folder / name, reduced_jpeg(image, side, quality))


def copy_previews(run: CaptionRun, folder: Path) -> None:
    of_masks = (preview_name(run.originals[row.image_id], row) for row in run.results if row.ratio)
    for name in {*map(_original_preview, run.originals.values()), *filter(None, of_masks)}:
        write_atomic(folder / name, run.checked(name).read_bytes())


def reduced_jpeg(image: Image.Image, side: int, quality: int) -> bytes:
    small, buffer = image.copy(), io.BytesIO()
    small.thumbnail((side, side))
    small.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
