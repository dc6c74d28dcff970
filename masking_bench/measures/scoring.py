"""Fills in each row's own scores: by a sentence embedder, by a contrastive judge, and by the user's functions."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from functools import cache, partial
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from PIL import Image

from masking_bench.measures.catalogue import MEASURES
from masking_bench.measures.objects import image_truths
from masking_bench.records import Result
from masking_bench.run_folders import load_run, save_run
from masking_bench.runs import CaptionRun, Scorer, Study, copy_previews, cosine, group_by, with_floor
from vl_common.console import track
from vl_common.errors import UserError
from vl_common.files.folders import locked_folder
from vl_common.files.kinds import CAPTION_RUN
from vl_common.models.contrastive import ContrastiveModel
from vl_common.models.functions import open_function
from vl_common.models.hub import loading_model, public_name
from vl_common.models.local.weights import NO_HUB_KERNELS, quiet_transformers
from vl_common.models.options import AUTO, ModelOptions
from vl_common.models.processes import checked_device
from vl_common.models.revisions import find_model

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

MeasureLike = str | Callable[..., float | None]
MEASURE_ARGUMENTS = ("unmasked", "references", "image", "row")
"""The arguments that a user's measure may ask for by name, after the caption."""


class Embedder(Protocol):
    """A model that turns texts into vectors, whose cosine says how close two texts are in meaning."""

    name: str
    revision: str

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Give a vector for each text, as an array of (texts, width)."""


class Judge(Protocol):
    """A model that puts images and texts into one space, as `ContrastiveModel` does."""

    name: str
    revision: str

    def embed_images(self, images: Iterable[Image.Image]) -> np.ndarray:
        """Give unit vectors, as (images, width)."""

    def embed_texts(self, texts: Iterable[str]) -> np.ndarray:
        """Give unit vectors, as (texts, width)."""


class SentenceEmbedder:
    """A sentence-transformers model, by Hub name or folder. Its weights are loaded when they are first needed."""

    def __init__(self, name: str, *, device: str | None = None, trust_remote_code: bool = False) -> None:
        self._given, self._version = name, find_model(name)
        self.name, self.revision = public_name(name), self._version.revision
        self._device, self._trust_remote_code = device, trust_remote_code
        self._model: SentenceTransformer | None = None

    def load(self) -> SentenceTransformer:
        """Load the model, unless that has been done."""
        if self._model is None:
            from sentence_transformers import SentenceTransformer

            with quiet_transformers(), loading_model(self._given):
                self._model = SentenceTransformer(
                    self._version.location,
                    revision=self._version.branch,
                    device=checked_device(self._device or AUTO),
                    trust_remote_code=self._trust_remote_code,
                    model_kwargs={"weights_only": True, "dtype": "float32", **NO_HUB_KERNELS},
                )
        return self._model

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Give a vector for each text, as an array of (texts, width)."""
        return np.asarray(self.load().encode(list(texts), show_progress_bar=False))


def open_embedder(given: str | Path | Embedder, options: ModelOptions) -> Embedder:
    """Open an embedder by its name or folder. One that is already open is returned as it is."""
    if isinstance(given, str | Path):
        return SentenceEmbedder(str(given), device=options.device, trust_remote_code=options.trust_remote_code)
    return given


def open_judge(given: str | Path | Judge, options: ModelOptions) -> Judge:
    """Open a judge by name. It keeps its own precision, whatever the captioners' is."""
    if isinstance(given, str | Path):
        return ContrastiveModel(str(given), replace(options, precision=None, batch_size=None))
    return given


def name_and_revision(model: Embedder | Judge) -> Scorer:
    """Give what a run records of an embedder or a judge."""
    return Scorer(name=public_name(model.name), revision=model.revision)


def _by_captioner_and_image(run: CaptionRun, task: str) -> Iterable[list[Result]]:
    """Give the rows in groups that start with the original's, and show progress."""
    groups = group_by(run.results, lambda row: (row.captioner, row.image_id)).values()
    return track(groups, task, len(groups))


def with_similarities(run: CaptionRun, embedder: Embedder) -> CaptionRun:
    """Compare each caption with the same captioner's unmasked one, and with the references. An empty one gets 0."""
    results: list[Result] = []
    kept: dict[str, dict[str, np.ndarray]] = {name: {} for name in run.captioners}
    for rows in _by_captioner_and_image(run, "Scoring"):
        unmasked, references = rows[0], run.originals[rows[0].image_id].references
        texts = sorted({*references, *(row.caption for row in rows)})
        encoded = np.asarray(embedder.encode(texts), np.float64)
        vectors = dict(zip(texts, encoded / np.linalg.norm(encoded, axis=1, keepdims=True).clip(1e-12), strict=True))
        if not unmasked.empty:
            kept[unmasked.captioner][unmasked.image_id] = vectors[unmasked.caption].copy()
        of_references = np.mean([vectors[text] for text in references], axis=0) if references else None
        for row in rows:
            vector = np.zeros_like(vectors[row.caption]) if row.empty else vectors[row.caption]
            similarity = 1.0 if row.caption == unmasked.caption else cosine(vector, vectors[unmasked.caption])
            results.append(
                replace(
                    row,
                    similarity=0.0 if row.empty or unmasked.empty else similarity,
                    reference_similarity=None if of_references is None else cosine(vector, of_references),
                )
            )
    return with_floor(replace(run, results=results, caption_vectors=kept, embedder=name_and_revision(embedder)))


def with_image_match(run: CaptionRun, judge: Judge) -> CaptionRun:
    """Match each caption with its unmasked image. The judge sees the run's previews, so it needs no source."""

    def embedded(texts: Mapping[str, str]) -> dict[str, np.ndarray]:
        return dict(zip(texts, judge.embed_texts(texts.values()) if texts else (), strict=True))

    pictures = map(run.preview, track(run.originals, "Embedding the originals", len(run.originals)))
    images = dict(zip(run.originals, judge.embed_images(pictures), strict=True))
    references = {image_id: each.references[0] for image_id, each in run.originals.items() if each.references}
    results: list[Result] = []
    kept: dict[str, dict[str, np.ndarray]] = {name: {} for name in run.captioners}
    for rows in _by_captioner_and_image(run, f"Judging with {judge.name}"):
        unmasked, vectors = rows[0], embedded({row.caption: row.caption for row in rows if not row.empty})
        if not unmasked.empty:
            kept[unmasked.captioner][unmasked.image_id] = vectors[unmasked.caption].copy()
        # As in CLIPScore, a cosine below 0 counts as 0. So no caption does worse than an empty one.
        matches = {caption: max(0.0, cosine(vector, images[unmasked.image_id])) for caption, vector in vectors.items()}
        results += [replace(row, image_match=matches.get(row.caption, 0.0)) for row in rows]
    of_source = {"images": images, "references": embedded(references)}
    return replace(run, results=results, judge=name_and_revision(judge), judged_vectors=kept, source_vectors=of_source)


def with_hallucinations(run: CaptionRun) -> CaptionRun:
    """List on each row the source's categories that its caption names and its image lacks."""
    truths = image_truths(run.originals)
    results = [
        replace(row, hallucinated=truths[row.image_id].hallucinated(row.caption)) if row.image_id in truths else row
        for row in run.results
    ]
    return replace(run, results=results)


class OwnMeasure:
    """A user's function from a caption to a number. Its other parameters ask for `MEASURE_ARGUMENTS` by name."""

    def __init__(self, given: MeasureLike) -> None:
        opened = open_function(given, ModelOptions(), argument="measures")
        self._function, self.code, self.name = opened.function, opened.code, opened.name.rpartition(":")[2].strip("<>")
        if self.name in ("resilience", *MEASURES, *(each.name for each in fields(Result))):
            raise UserError(f"`measures`: the results already use the name {self.name}, so rename the function")
        signature = inspect.signature(self._function)
        self._wanted = [name for name in list(signature.parameters)[1:] if name in MEASURE_ARGUMENTS]
        try:
            signature.bind("caption", **dict.fromkeys(self._wanted))
        except TypeError as error:
            usage = f"the caption, and then any of {', '.join(MEASURE_ARGUMENTS)}"
            raise UserError(f"`measures`: {self.name} must take {usage} ({error})") from None

    def value(self, row: Result, unmasked: Result, run: CaptionRun, image: Callable[[], Image.Image]) -> float | None:
        """Call the function on one row's caption. A failed request has no caption, and so no value."""
        if row.failure:
            return None
        known = {"unmasked": unmasked.caption, "references": list(run.originals[row.image_id].references), "row": row}
        arguments = {name: image().copy() if name == "image" else known[name] for name in self._wanted}
        try:
            value = self._function(row.caption, **arguments)
            if value is not None and not (isinstance(value, Real | np.bool_) and math.isfinite(value)):
                raise ValueError(f"it must return a finite number or None, not {value!r:.60}")
        except Exception as error:
            raise UserError(
                f"the measure {self.name} failed on {row.image_id} at ratio {row.ratio:g}, whose caption is "
                f"{row.caption[:80]!r}: {type(error).__name__}: {error}. The captions are stored in {run.folder}, "
                "where `masking-bench report --measure` or `write_report(measures=...)` can score them"
            ) from error
        return None if value is None else float(value)


def open_measures(given: Sequence[MeasureLike]) -> list[OwnMeasure]:
    """Open the user's measures, and refuse two of one name."""
    measures = list(map(OwnMeasure, given))
    if len({measure.name for measure in measures}) < len(measures):
        raise UserError("`measures`: two of the functions have the same name")
    return measures


def with_measures(run: CaptionRun, measures: Sequence[OwnMeasure]) -> CaptionRun:
    """Add the user's measures to every row, in place of any that had the same names."""
    results = []
    for rows in _by_captioner_and_image(run, "Measuring"):
        image = cache(partial(run.preview, rows[0].image_id))  # loaded only if a measure asks for it
        for row in rows:
            values = {measure.name: measure.value(row, rows[0], run, image) for measure in measures}
            results.append(replace(row, measures=(row.measures or {}) | values))
    return replace(run, results=results, measures={**run.measures, **{each.name: each.code for each in measures}})


def rescore(
    folder: Path, embedder: Embedder | None = None, judge: Judge | None = None, measures: Sequence[OwnMeasure] = ()
) -> None:
    """Score a run's saved captions again, by whichever of these are given. The folder changes only at the end."""
    CAPTION_RUN.read_manifest(folder)  # locking would accept a folder that does not exist
    with locked_folder(folder, CAPTION_RUN) as locked:
        run = with_hallucinations(load_run(folder))
        run = with_similarities(run, embedder) if embedder else run
        run = with_image_match(run, judge) if judge else run
        run = with_measures(run, measures) if measures else run
        study: Study = {**run.settings, "embedder": run.embedder, "judge": run.judge, "measures": sorted(run.measures)}
        with locked.stage({}) as stage:
            copy_previews(run, stage.result)
            save_run(replace(run, settings=study), stage)
