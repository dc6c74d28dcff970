"""Joins runs of different captioners, or of different images, into one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from masking_bench.measures.analysis import group_by
from masking_bench.models.scoring import Embedder, caption_vectors, unrelated_similarities
from masking_bench.records import ORIGINALS_FILE, RESULTS_FILE, RUN, Original, Result, write_records
from masking_bench.report.results import open_embedder, saved_captions, write_results
from masking_bench.runs import CaptionRun, copy_preview, load_run, save_vectors
from masking_bench.shards import WHOLE, Shard, are_whole
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.folders import StagedFolder, check_destination, staged_folder
from vl_common.models.naming import warn_of_unused


@dataclass
class _Joined:
    """What the runs hold together, and the first run that held each piece."""

    images: dict[str, CaptionRun] = field(default_factory=dict)
    captioners: dict[str, CaptionRun] = field(default_factory=dict)
    rows: dict[tuple[str, str], list[Result]] = field(default_factory=dict)
    """By captioner and image id."""

    def add(self, run: CaptionRun) -> None:
        for image_id, original in run.originals.items():
            first = self.images.setdefault(image_id, run)
            if unlike := _differences(_described(first.originals[image_id]), _described(original)):
                raise _refusal(first, run, f"they differ in the {', '.join(unlike)} of {image_id}")
        for name, settings in run.captioners.items():
            first = self.captioners.setdefault(name, run)
            if unlike := _differences(first.captioners[name], settings):
                cure = "To compare the two, run one again under another --name"
                raise _refusal(first, run, f"they differ in the {', '.join(unlike)} of {name}. {cure}")
        repeated = 0
        for (name, image_id), rows in group_by(run.results, lambda row: (row.captioner, row.image_id)).items():
            kept = self.rows.setdefault((name, image_id), rows)
            if [row.caption for row in kept] != [row.caption for row in rows]:
                raise UserError(f"cannot merge {run.folder}: an earlier run has other captions by {name} of {image_id}")
            repeated += len(rows) * (kept is not rows)
        if repeated:
            warn(f"{run.folder} repeats {repeated:,} captions of an earlier run; they count once")

    def check_complete(self) -> None:
        for name in self.captioners:
            if missing := [image_id for image_id in self.images if (name, image_id) not in self.rows]:
                raise UserError(
                    f"cannot merge these runs: every captioner needs every image, and {name} lacks {len(missing):,} "
                    f"of {len(self.images):,}, such as {missing[0]} of {self.images[missing[0]].folder}"
                )


def merge_runs(
    runs: Sequence[str | Path],
    out: str | Path,
    *,
    embedder: str | Embedder | None = None,
    overwrite: bool = False,
    trust_remote_code: bool = False,
) -> Path:
    """Write to `out` the run that would have captioned all of these images with all of these captioners.

    The runs must share their grid and their embedder. With `embedder`, every caption is scored again by that one.
    Follow with `write_report(out)`.
    """
    out = Path(out)
    if len(runs) < 2:
        raise UserError("merge needs two runs or more")
    check_destination(out, RUN, overwrite)
    loaded, joined = [load_run(folder) for folder in runs], _Joined()
    first = loaded[0]
    for run in loaded:
        if run.grid != first.grid:
            raise _refusal(first, run, f"their grids differ ({first.grid.flags()}, against {run.grid.flags()})")
        if embedder is None and run.embedder != first.embedder:
            names = " and ".join(f"{each.embedder['name']} at {each.embedder['revision']}" for each in (first, run))
            raise _refusal(first, run, f"their embedders are {names}. Pass --embedder to score all again with one")
        joined.add(run)
    joined.check_complete()
    originals = {image_id: run.originals[image_id] for image_id, run in joined.images.items()}
    if len(originals) > len(first.originals):
        originals = dict(sorted(originals.items(), key=lambda item: (item[1].source, item[0])))
    results = {
        name: [row for image_id in originals for row in joined.rows[name, image_id]] for name in joined.captioners
    }
    with staged_folder(out, RUN, {}, overwrite) as stage:
        if embedder is None:
            warn_of_unused({"--trust-remote-code": trust_remote_code}, "without --embedder")
            _keep_scores(stage, loaded, originals, results)
        else:
            captions = {name: saved_captions(rows) for name, rows in results.items()}
            write_results(stage, first.grid, originals, captions, open_embedder(embedder, trust_remote_code))
        for image_id, run in joined.images.items():
            copy_preview(run, image_id, stage.result)
        stage.manifest.update(
            captioners={name: run.captioners[name] for name, run in joined.captioners.items()},
            skipped={name: why for run in loaded for name, why in run.skipped.items() if name not in originals},
            versions=_versions(loaded),
            parts=_parts(loaded),
        )
    note(f"Merged {len(loaded)} runs: {len(results)} captioner(s) on {len(originals):,} originals.")
    return out


def _refusal(one: CaptionRun, other: CaptionRun, reason: str) -> UserError:
    return UserError(f"cannot merge {one.folder} and {other.folder}: {reason}")


def _described(original: Original) -> dict[str, Any]:
    """What bears on a score. The name of the source's folder may differ between machines."""
    unscored = ("source", "license", "source_url", "digest")
    described = {
        each.name: getattr(original, each.name) or None for each in fields(original) if each.name not in unscored
    }
    return {"pixels": original.digest, **described}


def _differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    return [key for key in {**one, **other} if one.get(key) != other.get(key)]


def _keep_scores(
    stage: StagedFolder,
    runs: Sequence[CaptionRun],
    originals: Mapping[str, Original],
    results: Mapping[str, Sequence[Result]],
) -> None:
    """Only the floor changes, since it compares each original with all the others."""
    vectors: dict[str, dict[str, np.ndarray]] = {name: {} for name in results}
    for run in runs:
        for name, by_image in run.caption_vectors().items():
            vectors[name] |= by_image
    is_stored = all(len(by_image) == len(originals) for by_image in vectors.values())
    same_images = all(len(run.originals) == len(originals) for run in runs)
    if not is_stored and not same_images:
        vectors = _embed_again(runs[0], results)

    def rows() -> Iterator[Result]:
        for name, of_captioner in results.items():
            shares = {} if same_images else unrelated_similarities(originals, vectors[name])
            for row in of_captioner:
                floor_changes = row.ratio == 0 and not same_images
                yield replace(row, unrelated_similarity=shares.get(row.image_id)) if floor_changes else row

    write_records(stage.result / RESULTS_FILE, rows())
    write_records(stage.result / ORIGINALS_FILE, originals.values())
    if is_stored or not same_images:
        save_vectors(stage.result, vectors, originals)
    first, count = runs[0], sum(map(len, results.values()))
    stage.manifest.update(preset=first.preset, grid=first.grid.stored(), embedder=first.embedder, rows=count)


def _embed_again(run: CaptionRun, results: Mapping[str, Sequence[Result]]) -> dict[str, dict[str, np.ndarray]]:
    """For runs that stored no embeddings."""
    name, cure = run.embedder["name"], "Pass --embedder to score all the captions again"
    try:
        embedder = open_embedder(name)
    except UserError as error:
        raise UserError(f"the floor of these images together needs their embedder: {error}. {cure}") from error
    if embedder.revision != run.embedder["revision"]:
        raise UserError(f"{name} has changed since {run.folder} was scored. {cure}")
    return {
        captioner: caption_vectors({row.image_id: row.caption for row in rows if row.ratio == 0}, embedder)
        for captioner, rows in results.items()
    }


def _versions(runs: Sequence[CaptionRun]) -> dict[str, str]:
    stored = [RUN.read_manifest(run.folder).get("versions", {}) for run in runs]
    libraries = {library: None for each in stored for library in each}
    return {name: " and ".join(sorted({each[name] for each in stored if name in each})) for name in libraries}


def _parts(runs: Sequence[CaptionRun]) -> list[Shard]:
    shards = sorted({shard for run in runs for shard in run.shards})
    if are_whole(shards):
        return [WHOLE]
    warn(f"these runs are only the shards {', '.join(map(str, shards))} of their source; merge the others in later")
    return shards
