"""Scores captions into a run's folder. A new run, a merged one and one that is scored again all end here."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from itertools import chain
from pathlib import Path

import numpy as np

from masking_bench.grid import PRESETS, Grid
from masking_bench.measures.objects.truth import image_truths
from masking_bench.models.labels import labels
from masking_bench.models.scoring import Embedder, SentenceEmbedder, caption_vectors, score_captions
from masking_bench.records import (
    ORIGINALS_FILE,
    RESULTS_FILE,
    RUN,
    BenchmarkRow,
    Caption,
    Original,
    Result,
    write_records,
)
from masking_bench.runs import CaptionRun, copy_preview, load_run, save_vectors
from vl_common.console import note, track, warn
from vl_common.files.folders import StagedFolder, staged_folder, write_atomic
from vl_common.files.kinds import CARD
from vl_common.provenance import versions
from vl_common.replies import answer_of
from vl_common.replies.thinking import without_thinking


def saved_captions(results: Iterable[Result]) -> Iterator[Caption]:
    for result in results:
        row = BenchmarkRow(**{field.name: getattr(result, field.name) for field in fields(BenchmarkRow)})
        yield Caption(row, result.caption, result.cut_short)


def write_results(
    stage: StagedFolder,
    grid: Grid,
    originals: Mapping[str, Original],
    captions: Mapping[str, Iterable[Caption]],
    embedder: Embedder,
) -> None:
    """`captions` are by captioner, with each image's together. They are held one captioner at a time."""
    vectors: dict[str, Mapping[str, np.ndarray]] = {}
    truths, counts = image_truths(originals), []

    def scored(name: str) -> Iterator[Result]:
        given = [each._replace(text=_caption_in(each.text)) for each in captions[name]]
        unmasked = {row.image_id: text for row, text, _ in given if row.ratio == 0}
        vectors[name] = caption_vectors(unmasked, embedder)
        pairs = ((row, text) for row, text, _ in given)
        results = score_captions(name, pairs, originals, unmasked, embedder, vectors[name])
        for result, caption in zip(track(results, f"Scoring {name}", len(given)), given, strict=True):
            truth = truths.get(result.image_id)
            hallucinated = truth.hallucinated(result.caption) if truth else None
            yield replace(result, hallucinated=hallucinated, cut_short=caption.cut_short)
        counts.append(len(given))
        _warn_of_poor_captions(name, given)

    write_records(stage.result / RESULTS_FILE, chain.from_iterable(map(scored, captions)))
    write_records(stage.result / ORIGINALS_FILE, originals.values())
    save_vectors(stage.result, vectors, originals)
    presets = (name for name, each in PRESETS.items() if (each.grid, each.embedder) == (grid, embedder.name))
    stage.manifest.update(
        preset=next(presets, "custom"),
        grid=grid.stored(),
        embedder={"name": labels([embedder.name])[0], "revision": embedder.revision},
        rows=sum(counts),
    )


def _caption_in(reply: str) -> str:
    """Only a tag narrows it further: "Answer:" may be what a sign in the picture says."""
    text = without_thinking(reply)
    return answer_of(text) if "<answer>" in text.lower() else text.strip()


def _warn_of_poor_captions(name: str, captions: Sequence[Caption]) -> None:
    if empty := sum(not each.text for each in captions):
        warn(f"{name} gave {empty:,} empty caption(s); they are scored, and flagged as `empty`")
    if cut := sum(bool(each.cut_short) for each in captions):
        warn(f"{name}: {cut:,} of {len(captions):,} captions were cut short by --max-new-tokens, and are flagged")


def open_embedder(embedder: str | Embedder, trust_remote_code: bool = False, device: str | None = None) -> Embedder:
    if isinstance(embedder, str | Path):
        return SentenceEmbedder(str(embedder), device=device, trust_remote_code=trust_remote_code)
    return embedder


def rescore(folder: Path, embedder: str | Embedder, trust_remote_code: bool = False) -> CaptionRun:
    """Score a run's saved captions again. The folder changes only once the new scores are whole."""
    run, manifest = load_run(folder), RUN.read_manifest(folder)
    scorer = open_embedder(embedder, trust_remote_code)
    with staged_folder(folder, RUN, {}, overwrite=True) as stage:
        stage.manifest.update({key: manifest[key] for key in ("captioners", "skipped", "parts") if key in manifest})
        stage.manifest["versions"] = manifest.get("versions", {}) | _embedder_version()
        for image_id in run.originals:
            copy_preview(run, image_id, stage.result)
        if (folder / CARD).is_file():  # it may hold the user's own text, which the next card sets aside
            write_atomic(stage.result / CARD, (folder / CARD).read_bytes())
        captions = {name: saved_captions(run.results_of(name)) for name in run.captioners}
        write_results(stage, run.grid, run.originals, captions, scorer)
    note(f"Scored {len(run.results):,} saved captions with {scorer.name}, in place of {run.embedder['name']}.")
    return load_run(folder)


def _embedder_version() -> dict[str, str]:
    """The other libraries' versions stay those that made the captions."""
    library = "sentence-transformers"
    return {name: version for name, version in versions(library).items() if name == library}
