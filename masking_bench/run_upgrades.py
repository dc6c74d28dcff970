"""Brings the runs that earlier releases stored up to date, as they are read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from masking_bench.benchmark import Masker, has_objects_and_background
from masking_bench.records import (
    OUT_OF_TOKENS,
    BenchmarkRow,
    FailedRequest,
    Result,
    as_dict,
    version_2_mask_id,
    with_mask_id,
)
from masking_bench.runs import CaptionRun, group_by, preview_name, with_floor
from vl_common.models.hub import public_name

_LOST_WITH_ITS_ORIGINAL = "its original's request failed, and an earlier release then kept no caption"


def from_version_1(run: CaptionRun) -> CaptionRun:
    """Bring a run of format version 1 to version 2.

    Version 1 had no mask ids, scored an empty caption like any other, called the hash of a function's file its
    revision, and kept a served model's name whole where that was a path.
    """
    empty = {(row.captioner, row.image_id) for row in run.results if row.ratio == 0 and row.empty}
    results = []
    for row in run.results:
        if row.empty:
            to_references = None if row.reference_similarity is None else 0.0
            row = replace(row, unrelated_similarity=None, reference_similarity=to_references)
        if row.empty or (row.captioner, row.image_id) in empty:
            row = replace(row, similarity=0.0)
        results.append(replace(row, mask_id=version_2_mask_id(row, run.originals[row.image_id], run.grid)))
    vectors = {
        name: {image_id: vector for image_id, vector in by_image.items() if (name, image_id) not in empty}
        for name, by_image in run.caption_vectors.items()
    }
    captioners = {name: settings.copy() for name, settings in run.captioners.items()}
    for settings in captioners.values():
        if "prompt" not in settings and str(settings.get("revision")).startswith("sha256:"):
            settings["code"], settings["revision"] = str(settings["revision"]), None
        if "model" in settings:
            settings["model"] = public_name(str(settings["model"]))
    run = replace(run, results=results, caption_vectors=vectors, captioners=captioners)
    return with_floor(run) if empty and vectors else run


def from_version_2(run: CaptionRun, failures: Sequence[FailedRequest]) -> CaptionRun:
    """Bring a run of format version 2 to version 3.

    Version 2 had no row for a failed request, and took a reply that ran out of tokens for an empty caption. Its mask
    ids covered neither a region's boxes nor a fill's code.
    """
    results, stored_names = [], {}
    for row in _with_failed_rows(run, failures):
        original = run.originals[row.image_id]
        if row.empty and row.cut_short:
            row = replace(row, caption="", cut_short=None, failure=OUT_OF_TOKENS)
        results.append(with_mask_id(row, original, run.grid, run.fills))
        stored_name, name = preview_name(original, row), preview_name(original, results[-1])
        if name and stored_name and name != stored_name:
            stored_names[name] = stored_name
    return replace(run, results=results, stored_names=stored_names)


def _with_failed_rows(run: CaptionRun, failures: Sequence[FailedRequest]) -> Iterator[Result]:
    """Give a run's rows, and one in its place for each request that failed."""
    rows = group_by(run.results, lambda row: (row.captioner, row.image_id))
    reasons = {(each.captioner, each.image_id, each.mask_id): each.reason for each in failures}
    failed = {(each.captioner, each.image_id) for each in failures}
    for name in run.captioners:
        for position, (image_id, original) in enumerate(run.originals.items()):
            if (name, image_id) not in failed:
                yield from rows[name, image_id]
                continue
            known = {row.mask_id: row for row in rows.get((name, image_id), ())}
            asked = {row.mask_id for other in run.captioners for row in rows.get((other, image_id), ())}
            if asked:
                asked |= {each.mask_id for each in failures if each.image_id == image_id}
            for row in _masks_asked(run, image_id, position, asked):
                yield known.get(row.mask_id) or Result(
                    **as_dict(row),
                    captioner=name,
                    caption="",
                    empty=True,
                    reference_similarity=0.0 if original.references else None,
                    image_match=0.0 if run.judge else None,
                    failure=reasons.get((name, image_id, row.mask_id), _LOST_WITH_ITS_ORIGINAL),
                )


def _masks_asked(run: CaptionRun, image_id: str, position: int, known_ids: set[str]) -> Iterator[BenchmarkRow]:
    """List the rows of one image. They are those of `known_ids`, which is empty if no captioner has any row of it."""
    original = run.originals[image_id]
    size, unmasked = (original.width, original.height), BenchmarkRow(image_id=image_id, source=original.source)
    yield replace(unmasked, mask_id=version_2_mask_id(unmasked, original, run.grid))
    grid = replace(run.grid, masks_per_image=None) if known_ids else run.grid
    for mask in grid.masks(size, has_objects_and_background(size, original.boxes), position):
        row = replace(unmasked, **mask._asdict())
        mask_id = version_2_mask_id(row, original, run.grid)
        if mask_id in known_ids or not known_ids:
            covered = Masker(original, row.block_size, row.repeat, run.grid).mask(row.ratio, row.region).mean()
            yield replace(row, mask_id=mask_id, achieved_ratio=float(covered))
