"""Joins runs of different captioners, or of different images, into one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TypeVar

from masking_bench.measures import scoring
from masking_bench.measures.scoring import Embedder, Judge
from masking_bench.records import WHOLE, Original, Result, Shard, SourceRecord, are_whole
from masking_bench.run_folders import load_run, save_run
from masking_bench.runs import (
    CaptionerRecord,
    CaptionRun,
    Study,
    Vectors,
    copy_previews,
    digest_of,
    group_by,
    with_floor,
)
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.kinds import CAPTION_RUN
from vl_common.models.options import ModelOptions
from vl_common.models.work import claim_output
from vl_common.outputs.text import counted
from vl_common.provenance import provenance

_CPU_DEFAULTS = ("float32", "mixed", "float32 and mixed")
_UNSCORED = ("source", "license", "source_url", "digest")

Value = TypeVar("Value")


def merge_runs(
    runs: Sequence[str | Path],
    out: str | Path,
    *,
    embedder: str | Embedder | None = None,
    judge: str | Judge | None = None,
    overwrite: bool = False,
    trust_remote_code: bool = False,
) -> Path:
    """Join runs into the one that would have captioned all of their images with all of their captioners.

    Args:
        runs: The folders of two or more runs. They may be shards of one study, or runs of different captioners.
        out: The folder to write.
        embedder: An embedder with which to score every caption again. Without one, the runs must share theirs.
        judge: A judge with which to score every caption again. Without one, the runs must share theirs.
        overwrite: Whether to replace another study in `out`. The same merge may always be made again.
        trust_remote_code: Whether the embedder and the judge may run their own code.

    Returns:
        The folder `out`.

    Example:
        write_report(merge_runs(["part0", "part1"], "study"))
    """
    if len(runs) < 2:
        raise UserError("merge needs two runs or more")
    out, loaded = Path(out), [load_run(folder) for folder in runs]
    options = ModelOptions(trust_remote_code=trust_remote_code)
    for other in loaded[1:]:
        _check_comparable(loaded[0], other, same_embedder=embedder is None)
    run = _joined(loaded)
    with claim_output(out, CAPTION_RUN, overwrite=overwrite) as output:
        embedder = scoring.open_embedder(embedder, options) if embedder else None
        judge = scoring.open_judge(judge, options) if judge else _missing_judge(loaded, options)
        study = Study(
            captions=digest_of(sorted((*key, caption) for key, caption in run.captions.items())),
            embedder=scoring.name_and_revision(embedder) if embedder else run.embedder,
            judge=scoring.name_and_revision(judge) if judge else run.judge,
            measures=sorted(run.measures),
        )
        output.begin(study, repeatable=True)
        with output.stage() as stage:
            for each in loaded:
                copy_previews(each, stage.result)
            run = _with_joint_scores(replace(run, folder=stage.result), loaded, embedder)
            save_run(scoring.with_image_match(run, judge) if judge else run, stage)
    captioners, originals = counted(len(run.captioners), "captioner"), counted(len(run.originals), "original")
    note(f"Merged {len(loaded)} runs: {captioners} on {originals}.")
    return out


def _with_joint_scores(run: CaptionRun, parts: Sequence[CaptionRun], embedder: Embedder | None) -> CaptionRun:
    """Work out again the scores that depend on the other images, which are the absent objects and the floor."""
    run = scoring.with_hallucinations(run)
    if embedder:
        return scoring.with_similarities(run, embedder)
    if all(each.caption_vectors for each in parts):
        return with_floor(run)
    if any(len(each.originals) < len(run.originals) for each in parts):
        raise UserError("a run stored no embeddings, so the floor of these images together needs `embedder`")
    return replace(run, caption_vectors={})


def _refusal(one: CaptionRun, other: CaptionRun, reason: str) -> UserError:
    return UserError(f"cannot merge {one.folder} and {other.folder}: {reason}")


def _check_comparable(first: CaptionRun, other: CaptionRun, same_embedder: bool) -> None:
    """Refuse two runs whose masks or scores were made in different ways."""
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


def _differences(one: Mapping[str, Value], other: Mapping[str, Value]) -> list[str]:
    """List the keys whose values differ."""
    return [key for key in {**one, **other} if one.get(key) != other.get(key)]


def _unlike_fields(one: Original, other: Original) -> list[str]:
    """List what differs between two records of an image and bears on a score. Its source's name, for one, does not."""
    names = [each.name for each in fields(Original) if each.name not in _UNSCORED]
    unlike = [name for name in names if (getattr(one, name) or None) != (getattr(other, name) or None)]
    return unlike if one.digest == other.digest else ["pixels", *unlike]


def _effective_settings(run: CaptionRun, name: str, other: CaptionRun) -> dict[str, object]:
    """Give those of a captioner's settings that must be equal in two runs.

    Two settings need not be: a limit on tokens that cut none of its captions in either run, and the precision, where
    each run had its CPU's default.
    """
    settings: dict[str, object] = dict(run.captioners[name])
    if settings.get("dtype") in _CPU_DEFAULTS:
        del settings["dtype"]
    if isinstance(decoding := settings.pop("decoding", None), dict):
        settings |= decoding
    if all(row.cut_short is False for each in (run, other) for row in each.results if row.captioner == name):
        settings.pop("max_new_tokens", None)
    return settings


def _joined_settings(runs: Sequence[CaptionRun], name: str) -> CaptionerRecord:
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
            if unlike := _unlike_fields(first.originals[image_id], original):
                raise _refusal(first, run, f"they differ in the {', '.join(unlike)} of {image_id}")
        for name in run.captioners:
            first = with_captioner.setdefault(name, run)
            if unlike := _differences(_effective_settings(first, name, run), _effective_settings(run, name, first)):
                cure = "To compare the two, run one again under another name"
                raise _refusal(first, run, f"they differ in the {', '.join(unlike)} of {name}. {cure}")
    return with_image, with_captioner


def _joined_rows(runs: Sequence[CaptionRun]) -> dict[tuple[str, str], list[Result]]:
    """Give each captioner's rows for each image once. Of two runs that have them, the one with fewer failures counts.

    An image's rows stay together, because each was scored against its own run's caption of the original.
    """
    joined: dict[tuple[str, str], list[Result]] = {}
    for run in runs:
        repeated = 0
        for key, rows in group_by(run.results, lambda row: (row.captioner, row.image_id)).items():
            if earlier := joined.get(key):
                _check_same_captions(earlier, rows, run)
                repeated += len(rows)
            joined[key] = min(earlier or rows, rows, key=lambda each: sum(bool(row.failure) for row in each))
        if repeated:
            warn(f"{run.folder} repeats {repeated:,} captions of an earlier run; they count once")
    return joined


def _check_same_captions(earlier: Sequence[Result], rows: Sequence[Result], run: CaptionRun) -> None:
    """Refuse a run whose captions of one image differ from an earlier run's."""
    captions = {row.mask_id: row.caption for row in earlier if not row.failure}
    for row in rows:
        if not row.failure and captions.get(row.mask_id, row.caption) != row.caption:
            reason = f"an earlier run has other captions by {row.captioner} of {row.image_id}"
            raise UserError(f"cannot merge {run.folder}: {reason}")


def _joined(runs: Sequence[CaptionRun]) -> CaptionRun:
    """Put the runs together as they are, and refuse any that disagree or leave a gap."""
    (with_image, with_captioner), rows = _first_with(runs), _joined_rows(runs)
    for name in with_captioner:
        if missing := [image_id for image_id in with_image if (name, image_id) not in rows]:
            raise UserError(
                f"cannot merge these runs: every captioner needs every image, and {name} lacks {len(missing):,} "
                f"of {len(with_image):,}, such as {missing[0]} of {with_image[missing[0]].folder}"
            )
    by_image = group_by((row for run in runs for row in run.results), lambda row: row.image_id).values()
    if (share := runs[0].grid.masks_per_image) and any(len({row.mask_id for row in of}) > 1 + share for of in by_image):
        raise UserError(
            "cannot merge these runs: their sources differ, so an image has another share of the grid in each"
        )

    originals = {image_id: run.originals[image_id] for image_id, run in with_image.items()}
    if len(originals) > len(runs[0].originals):
        originals = dict(sorted(originals.items(), key=lambda item: (item[1].source, item[0])))
    libraries = dict.fromkeys(library for run in runs for library in run.versions)
    sources: list[SourceRecord] = [
        {**source, "command": source.get("command", run.command)} for run in runs for source in run.sources
    ]
    return replace(
        runs[0],
        originals=originals,
        results=[row for name in with_captioner for each in originals for row in rows[name, each]],
        captioners={name: _joined_settings(runs, name) for name in with_captioner},
        reused={name: sum(run.reused.get(name, 0) for run in runs) for name in with_captioner},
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
    """Put together the vectors that several runs hold under each name."""
    joined: dict[str, Vectors] = {}
    for by_name in of_runs:
        for name, vectors in by_name.items():
            joined[name] = {**joined.get(name, {}), **vectors}
    return joined


def _shards(runs: Sequence[CaptionRun]) -> list[Shard]:
    """List the parts of their source that the runs cover, and warn if some are missing."""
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
