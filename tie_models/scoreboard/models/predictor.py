"""A training run as `tie predict` uses it: it reads free wording, and may say that nothing fits."""

from collections.abc import Callable, Sequence
from typing import Any

from tie_models.runs import TrainingRun
from tie_models.scoreboard.models.interface import Entry, Query, ScoredModel
from vl_common.console import track
from vl_common.models.processes import process_group
from vl_common.replies import BoxFormat

PREDICTOR = "TIE predictor"
_BATCH_SIZE = 32


def in_batches(pipeline: Callable[..., Any], queries: Sequence[Query], batch_size: int) -> list[Any]:
    """Call a pipeline on lists of images and texts. Rows about one image share it, so it is looked at once."""
    starts, results = range(0, len(queries), batch_size), []
    for start in track(starts, "Predicting", len(starts)) if process_group().is_main else starts:
        batch = queries[start : start + batch_size]
        images = {load: load() for load in {query.image for query in batch}}
        results += pipeline([images[query.image] for query in batch], [query.text for query in batch])
    return results


def open_predictor(entry: Entry) -> ScoredModel:
    from tie_models.predictor.pipeline import TiePipeline

    run = TrainingRun.open(entry.model)
    pipeline = TiePipeline.from_pretrained(
        entry.model, designer=entry.options.designer, device=process_group().own_device()
    )
    return ScoredModel(
        "the bundled predictor" if entry.model is None else entry.shown_name,
        PREDICTOR,
        BoxFormat("xywh"),
        lambda _, image, text: pipeline(image(), text),
        {"preset": run.preset, "designer": pipeline.designer.name, "grounder": run.best_grounder()},
        answer_all=lambda queries: in_batches(pipeline, queries, _BATCH_SIZE),
        has_declared_format=False,
    )
