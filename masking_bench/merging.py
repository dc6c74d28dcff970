"""Joins runs of different captioners, or of different images, into one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from masking_bench.measures import scoring
from masking_bench.measures.scoring import Embedder, Judge
from masking_bench.records import RUN, WHOLE, Original, Result, Shard, are_whole, as_dict
from masking_bench.runs import (
    CaptionRun,
    Vectors,
    check_same_study,
    copy_previews,
    digest_of,
    load_run,
    save_run,
    with_floor,
)
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.folders import staged_folder
from vl_common.models.options import ModelOptions
from vl_common.outputs.text import counted
from vl_common.provenance import provenance

_CPU_DEFAULTS = ("float32", "mixed", "float32 and mixed")
_UNSCORED = ("source", "license", "source_url", "digest")


def merge_runs(
    runs: Sequence[str | Path],
    out: str | Path,
    *,
    embedder: str | Embedder | None = None,
    judge: str | Judge | None = None,
    overwrite: bool = False,
    trust_remote_code: bool = False,
) -> Path:
    """Write to `out` the run that would have captioned all of these images with all of these captioners.

    Example:
        write_report(merge_runs(["part0", "part1"], "study"))

    Args:
        embedder, judge: score every caption again with this one. Otherwise the runs must share theirs.
        overwrite: replace another study in `out`. The same merge may always be made again.
    """
    if len(runs) < 2:
        raise UserError("merge needs two runs or more")
    out, loaded = Path(out), [load_run(folder) for folder in runs]
    options = ModelOptions(trust_remote_code=trust_remote_code)
    for other in loaded[1:]:
        _check_comparable(loaded[0], other, same_embedder=embedder is None)
    run = _joined(loaded)
    embedder = scoring.open_embedder(embedder, options) if embedder else None
    judge = scoring.open_judge(judge, options) if judge else _missing_judge(loaded, options)
    settings = {
        "captions": digest_of(sorted((row.captioner, row.image_id, row.mask_id, row.caption) for row in run.results)),
        "embedder": scoring.name_and_revision(embedder) if embedder else run.embedder,
        "judge": scoring.name_and_revision(judge) if judge else run.judge,
        "measures": sorted(run.measures),
    }
    with staged_folder(out, RUN, {}, overwrite=True) as stage:
        if not overwrite:
            check_same_study(out, settings)
        for each in loaded:
            copy_previews(each, stage.result)
        run = scoring.with_hallucinations(replace(run, folder=stage.result, settings=settings))
        if embedder:
            run = scoring.with_similarities(run, embedder)
        elif all(each.caption_vectors for each in loaded):
            run = with_floor(run)  # the only score that depends on the other images
        elif any(len(each.originals) < len(run.originals) for each in loaded):
            raise UserError("a run stored no embeddings, so the floor of these images together needs `embedder`")
        else:
            run = replace(run, caption_vectors={})
        save_run(scoring.with_image_match(run, judge) if judge else run, stage)
    captioners, originals = counted(len(run.captioners), "captioner"), counted(len(run.originals), "original")
    note(f"Merged {len(loaded)} runs: {captioners} on {originals}.")
    return out


def _refusal(one: CaptionRun, other: CaptionRun, reason: str) -> UserError:
    return UserError(f"cannot merge {one.folder} and {other.folder}: {reason}")


def _check_comparable(first: CaptionRun, other: CaptionRun, same_embedder: bool) -> None:
    if other.grid != first.grid:
        raise _refusal(first, other, f"their grids differ ({first.grid.flags()}, against {other.grid.flags()})")
    if same_embedder and other.embedder != first.embedder:
        names = " and ".join(f"{each.embedder['name']} at {each.embedder['revision']}" for each in (first, other))
        raise _refusal(first, other, f"their embedders are {names}. Pass `embedder` to score all again with one")
    if unlike := _differences(first.fills, other.fills):
        raise _refusal(first, other, f"the fill {unlike[0]} was changed between them")
    if unlike := [*first.measures.keys() ^ other.measures.keys(), *_differences(first.measures, other.measures)]:
        cure = "Give both the same one with `masking-bench report --measure`"
        raise _refusal(first, other, f"they differ in the measure {unlike[0]}. {cure}")


def _differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    return [key for key in {**one, **other} if one.get(key) != other.get(key)]


def _scored_fields(original: Original) -> dict[str, Any]:
    """Give what bears on a score. The name of the source's folder, for one, may differ between machines."""
    fields = {name: value or None for name, value in as_dict(original).items() if name not in _UNSCORED}
    return {"pixels": original.digest, **fields}


def _effective_settings(run: CaptionRun, name: str, other: CaptionRun) -> dict[str, Any]:
    """Give a captioner's settings, less what leaves two runs comparable.

    That is a limit on tokens that cut none of its captions in either run, and which default its CPU had.
    """
    settings = dict(run.captioners[name])
    if settings.get("dtype") in _CPU_DEFAULTS:
        del settings["dtype"]
    settings |= settings.pop("decoding", None) or {}
    if all(row.cut_short is False for each in (run, other) for row in each.results if row.captioner == name):
        settings.pop("max_new_tokens", None)
    return settings


def _joined_settings(runs: Sequence[CaptionRun], name: str) -> Mapping[str, Any]:
    """Give a captioner's settings. They name both precisions if its runs had two."""
    first, *others = (run.captioners[name] for run in runs if name in run.captioners)
    is_alike = all(each.get("dtype") == first.get("dtype") for each in others)
    return first if is_alike else {**first, "dtype": _CPU_DEFAULTS[-1]}


def _first_with(runs: Sequence[CaptionRun]) -> tuple[dict[str, CaptionRun], dict[str, CaptionRun]]:
    """Give the first run that holds each image, and each captioner. Refuse a later run that disagrees with it."""
    with_image: dict[str, CaptionRun] = {}
    with_captioner: dict[str, CaptionRun] = {}
    for run in runs:
        for image_id, original in run.originals.items():
            first = with_image.setdefault(image_id, run)
            if unlike := _differences(_scored_fields(first.originals[image_id]), _scored_fields(original)):
                raise _refusal(first, run, f"they differ in the {', '.join(unlike)} of {image_id}")
        for name in run.captioners:
            first = with_captioner.setdefault(name, run)
            if unlike := _differences(_effective_settings(first, name, run), _effective_settings(run, name, first)):
                cure = "To compare the two, run one again under another name"
                raise _refusal(first, run, f"they differ in the {', '.join(unlike)} of {name}. {cure}")
    return with_image, with_captioner


def _joined_rows(runs: Sequence[CaptionRun]) -> dict[tuple[str, str], dict[str, Result]]:
    """Give each row once: by captioner and image, and then by mask."""
    rows: dict[tuple[str, str], dict[str, Result]] = {}
    for run in runs:
        repeated = 0
        for row in run.results:
            kept = rows.setdefault((row.captioner, row.image_id), {}).setdefault(row.mask_id, row)
            if kept.caption != row.caption:
                reason = f"an earlier run has other captions by {row.captioner} of {row.image_id}"
                raise UserError(f"cannot merge {run.folder}: {reason}")
            repeated += kept is not row
        if repeated:
            warn(f"{run.folder} repeats {repeated:,} captions of an earlier run; they count once")
    return rows


def _joined(runs: Sequence[CaptionRun]) -> CaptionRun:
    """Put the runs together as they are, and refuse any that disagree or leave a gap."""
    (with_image, with_captioner), rows = _first_with(runs), _joined_rows(runs)
    failures = {each[:3]: each for run in runs for each in run.failures if each.mask_id not in rows.get(each[:2], ())}
    asked = rows.keys() | {key[:2] for key in failures}
    for name in with_captioner:
        if missing := [image_id for image_id in with_image if (name, image_id) not in asked]:
            raise UserError(
                f"cannot merge these runs: every captioner needs every image, and {name} lacks {len(missing):,} "
                f"of {len(with_image):,}, such as {missing[0]} of {with_image[missing[0]].folder}"
            )
    by_image = [{mask for name in with_captioner for mask in rows.get((name, each), ())} for each in with_image]
    if (share := runs[0].grid.masks_per_image) and max(map(len, by_image)) > 1 + share:
        raise UserError(
            "cannot merge these runs: their sources differ, so an image has another share of the grid in each"
        )

    originals = {image_id: run.originals[image_id] for image_id, run in with_image.items()}
    if len(originals) > len(runs[0].originals):
        originals = dict(sorted(originals.items(), key=lambda item: (item[1].source, item[0])))
    libraries = dict.fromkeys(library for run in runs for library in run.versions)
    sources = [{**source, "command": source.get("command", run.command)} for run in runs for source in run.sources]
    return replace(
        runs[0],
        originals=originals,
        results=[row for name in with_captioner for each in originals for row in rows.get((name, each), {}).values()],
        captioners={name: _joined_settings(runs, name) for name in with_captioner},
        reused={name: sum(run.reused.get(name, 0) for run in runs) for name in with_captioner},
        failures=list(failures.values()),
        skipped={name: why for run in runs for name, why in run.skipped.items() if name not in originals},
        shards=_shards(runs),
        sources=sources,
        command=provenance()["command"],
        versions={
            library: " and ".join(sorted({run.versions[library] for run in runs if library in run.versions}))
            for library in libraries
        },
        caption_vectors=_joined_vectors(run.caption_vectors for run in runs),
        judged_vectors=_joined_vectors(run.judged_vectors for run in runs),
        source_vectors=_joined_vectors(run.source_vectors for run in runs),
        checksums={},
        stored_names={},
    )


def _joined_vectors(of_runs: Iterable[Mapping[str, Vectors]]) -> dict[str, Vectors]:
    joined: dict[str, Vectors] = {}
    for by_name in of_runs:
        for name, vectors in by_name.items():
            joined[name] = {**joined.get(name, {}), **vectors}
    return joined


def _shards(runs: Sequence[CaptionRun]) -> list[Shard]:
    shards = sorted({shard for run in runs for shard in run.shards})
    if are_whole(shards):
        return [WHOLE]
    warn(f"these runs are only the shards {', '.join(map(str, shards))} of their source; merge the others in later")
    return shards


def _missing_judge(runs: Sequence[CaptionRun], options: ModelOptions) -> Judge | None:
    """Open the runs' judge if only some of them were judged."""
    judged = [(run, run.judge) for run in runs if run.judge]
    for run, judge in judged:
        if judge != judged[0][1]:
            raise _refusal(judged[0][0], run, "their judges differ. Pass `judge` to score all again with one")
    if len(judged) in (0, len(runs)):
        return None
    try:
        return scoring.open_judge(judged[0][1]["name"], options)
    except UserError as error:
        raise UserError(f"only some of these runs were judged, so pass their `judge`: {error}") from error
