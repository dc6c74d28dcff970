"""Reads and writes the folder of a run: its manifest, results, originals and embeddings."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from masking_bench.records import (
    ORIGINALS_FILE,
    RESULTS_FILE,
    WHOLE,
    FailedRequest,
    Original,
    Result,
    Shard,
    read_records,
    stored_grid,
    write_records,
)
from masking_bench.run_upgrades import from_version_1, from_version_2
from masking_bench.runs import CaptionRun, Vectors
from vl_common.errors import UserError
from vl_common.files.folders import StagedFolder, write_atomic
from vl_common.files.formats import MANIFEST
from vl_common.files.kinds import CAPTION_RUN

_VECTORS_FILE = "caption-vectors.safetensors"
_PLAIN_FIELDS = (
    *("settings", "sources", "command", "versions"),
    *("captioners", "embedder", "judge", "measures", "fills", "reused", "skipped"),
)
"""The fields of a `CaptionRun` that its manifest holds as they are."""


def load_run(folder: str | Path) -> CaptionRun:
    """Read a finished run, as this or any earlier release stored it.

    Args:
        folder: What `run_benchmark` or `merge_runs` wrote.

    Returns:
        The run, whose `results` hold each caption with its mask and its scores.

    Example:
        run = load_run("runs/first")
        [(row.ratio, row.caption) for row in run.results]
    """
    folder = Path(folder)
    manifest = CAPTION_RUN.read_manifest(folder)
    run = CaptionRun(
        folder=folder,
        grid=stored_grid(manifest["grid"], folder),
        originals={original.image_id: original for original in read_records(folder / ORIGINALS_FILE, Original)},
        results=list(read_records(folder / RESULTS_FILE, Result)),
        shards=[Shard(*part) for part in manifest.get("parts", [WHOLE])],
        **{name: manifest[name] for name in (*_PLAIN_FIELDS, "checksums") if name in manifest},
    )
    failures = [FailedRequest(*map(each.get, FailedRequest._fields)) for each in manifest.get("failures", ())]
    _check(run, manifest["rows"], failures)
    run = _with_vectors(run)
    if manifest["format_version"] < 2:
        run = from_version_1(run)
    return from_version_2(run, failures) if manifest["format_version"] < 3 else run


def _check(run: CaptionRun, rows: int, failures: list[FailedRequest]) -> None:
    """Refuse a run whose files do not fit each other."""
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
    asked = unmasked | {(each.captioner, each.image_id) for each in failures}
    if asked != {(name, image_id) for name in run.captioners for image_id in run.originals}:
        raise UserError(f"{path} or {MANIFEST} is damaged: an original lacks a captioner's caption")


def _vector_keys(run: CaptionRun) -> dict[str, tuple[str, str]]:
    """Map each array of the file to its field of the run, and to its name in that field."""
    keys = {name: ("source_vectors", name) for name in ("images", "references")}
    for number, name in enumerate(run.captioners):
        keys |= {str(number): ("caption_vectors", name), f"judged-{number}": ("judged_vectors", name)}
    return keys


def _with_vectors(run: CaptionRun) -> CaptionRun:
    """Read the embeddings, if the run has any. An array has a row for each original, with zeros where it has none."""
    stored = safetensors.numpy.load(run.checked(_VECTORS_FILE).read_bytes()) if _VECTORS_FILE in run.checksums else {}
    found: dict[str, dict[str, Vectors]] = defaultdict(dict)
    for key, (field, name) in _vector_keys(run).items():
        if key in stored:
            found[field][name] = {each: row for each, row in zip(run.originals, stored[key], strict=True) if row.any()}
    return replace(
        run,
        caption_vectors=found["caption_vectors"],
        judged_vectors=found["judged_vectors"],
        source_vectors=found["source_vectors"],
    )


def save_run(run: CaptionRun, stage: StagedFolder) -> None:
    """Write all of a run but its previews."""
    write_records(stage.result / RESULTS_FILE, run.results)
    write_records(stage.result / ORIGINALS_FILE, run.originals.values())
    arrays = {}
    for key, (field, name) in _vector_keys(run).items():
        if (vectors := getattr(run, field).get(name)) is not None:
            zeros = np.zeros_like(next(iter(vectors.values()), [0.0]))
            arrays[key] = np.stack([vectors.get(image_id, zeros) for image_id in run.originals])
    write_atomic(stage.result / _VECTORS_FILE, safetensors.numpy.save(arrays))
    stage.manifest.update(
        {name: getattr(run, name) for name in (*_PLAIN_FIELDS, "preset")},
        grid=run.grid.stored(),
        rows=len(run.results),
        failures=[each._asdict() for each in run.failures],
        parts=run.shards,
    )
