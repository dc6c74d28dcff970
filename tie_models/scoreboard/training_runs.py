"""Asks the models of a training run: stage by stage, as the predictor, or only to rewrite another model's texts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from hub_cards.outputs.cards import local_name
from tie_models.data.examples import Examples, SplitWithDetections
from tie_models.data.leakage import rows_trained_on
from tie_models.modeling.batches import use_all_cores
from tie_models.predictor.pipeline import TiePipeline, load_grounder
from tie_models.runs import ARMS, TrainingRun, grounder_stage
from tie_models.scoreboard.interface import ModelRequest, OpenedModel, Query
from tie_models.scoreboard.measures.judging import run_answer
from tie_models.scoreboard.measures.records import TIE_RUN_KIND, Answer, TieOutput
from tie_models.scoreboard.predictions import design, fill_prompts, predict
from tie_models.scoreboard.reading import ask_pipeline
from tie_models.scoreboard.rows import add_learned_shortcut
from vl_common.errors import UserError
from vl_common.models.options import warn_of_unused
from vl_common.models.processes import process_group

PREDICTOR = "TIE predictor"


class _Queries(Examples):
    """Queries in the form in which a run's stages take a split. It holds no label."""

    def __init__(self, queries: Sequence[Query]) -> None:
        self.rows = [
            {"image_id": each.image_id, "expression": each.text, "explicit": each.explicit} for each in queries
        ]
        self.sizes = {each.image_id: each.size for each in queries}
        self._loaders = {each.image_id: each.image for each in queries}

    def image(self, image_id: str) -> Image.Image:
        return self._loaders[image_id]()


def _load(request: ModelRequest, name: str | Path | None, argument: str) -> tuple[TrainingRun, TiePipeline, str]:
    """Load the run with this name, or for None the bundled one, provided that it knows the dataset's attributes."""
    run = TrainingRun.open(name, request.answering.grounder if argument == "model" else None)
    data, schema = request.rows.data, request.rows.schema
    for attribute, values in schema.values.items() if schema else ():
        if unknown := [value for value in values if value not in run.schema.values.get(attribute, ())]:
            raise UserError(
                f"{name or 'the bundled run'} was trained on other attributes or values, and does not know the "
                f"{attribute} {unknown[0]!r} of {data}. Train a run with `tie train --data {data}`, and name it "
                f"with `{argument}`"
            )
    use_all_cores()
    device = request.options.device or process_group().own_device()
    return run, TiePipeline.from_pretrained(run.folder, designer=request.answering.designer, device=device), device


def open_stages(
    request: ModelRequest,
    objects: Mapping[str, torch.Tensor] | None = None,
    prompts: Mapping[str, str] | None = None,
) -> OpenedModel:
    """Open a run so that each of its grounders gives an answer of its own. `evaluate` describes the arguments."""
    request.protocol("a training run", "box")
    run, pipeline, device = _load(request, request.model, "model")
    warn_of_unused({"tie": request.answering.tie}, "on a training run, which writes its own text")
    best, arm = run.best_grounder(), request.text if request.text in ARMS else None
    if arm:
        run.stage(grounder_stage(arm, best))
    if request.rows.description["photographs"]:  # CLEVR's figure is in the dataset's audit
        add_learned_shortcut(request.rows)
    grounders = {
        (family, own_arm): partial(load_grounder, run, grounder_stage(own_arm, family), torch.device(device))
        for family, own_arm in run.grounders()
        if arm in (None, own_arm)
    }

    def ask(queries: Sequence[Query]) -> list[Answer]:
        if arm == "explicit":  # only the grounder reads that text, and the stages before it keep the expression
            queries = [replace(each, text=row.expression) for each, row in zip(queries, request.rows.rows, strict=True)]
        split = _Queries(queries)
        seen = SplitWithDetections(split, objects) if objects else SplitWithDetections.by(pipeline.detector, split)
        outputs = predict(pipeline.designer, pipeline.filler, grounders, seen, run.schema, prompts)
        return [run_answer(TieOutput(**output), best) for output in outputs]

    described = {
        **{"preset": run.preset, "designer": pipeline.designer.name, "best_grounder": best},
        **{"parameters": run.all_parameters(), "training": run.manifest["settings"], "left_out": run.left_out()},
    }
    return OpenedModel("TIE", TIE_RUN_KIND, ask, describe=lambda _: described, trained_on=partial(rows_trained_on, run))


def open_predictor(request: ModelRequest) -> OpenedModel:
    """Open a run as `tie predict` uses it: it reads free wording, and may say that nothing fits."""
    request.protocol("a training run", "box")
    run, pipeline, _ = _load(request, request.model, "model")
    warn_of_unused({"grounder": request.answering.grounder}, "on the predictor, which uses the run's best grounder")
    name = "the bundled predictor" if request.model is None else str(request.model)
    settings = {"preset": run.preset, "designer": pipeline.designer.name, "grounder": run.best_grounder()}

    def predict_batch(batch: Sequence[Query]) -> Any:
        images = {load: load() for load in {query.image for query in batch}}  # an image is looked at once
        return pipeline([images[query.image] for query in batch], [query.text for query in batch])

    return OpenedModel(
        local_name(Path(name)) if Path(name).is_dir() else name,
        PREDICTOR,
        partial(ask_pipeline, predict_batch, batch_size=32),
        describe=lambda _: {"settings": settings},
        trained_on=partial(rows_trained_on, run),
    )


def rewritten(request: ModelRequest, queries: Sequence[Query]) -> tuple[list[str], dict[str, Any]]:
    """Return TIE's explicit text for each query, and what results say of the run that wrote them."""
    run, pipeline, _ = _load(request, request.answering.tie, "tie")
    split, asked = _Queries(queries), {query.id for query in queries}
    prompts = design(pipeline.designer, split.column("expression"))
    fillings = fill_prompts(pipeline.filler, prompts, SplitWithDetections.by(pipeline.detector, split))
    trained_on = rows_trained_on(run, [dict(row.cells) for row in request.rows.whole_split if row.id in asked])
    described = {"preset": run.preset, "designer": pipeline.designer.name, "rows_trained_on": trained_on}
    return [filling.explicit for filling in fillings], described
