"""Asks the models of a training run: stage by stage, as the predictor, or only to rewrite another model's texts."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from hub_cards.outputs.cards import local_name
from tie_models.data.batches import use_all_cores
from tie_models.data.examples import Examples, SplitWithDetections
from tie_models.data.leakage import rows_trained_on
from tie_models.loading.stages import load_designer, load_detector, load_filler, load_grounder
from tie_models.predictor.pipeline import TiePipeline
from tie_models.runs import ARMS, CLOZE, Stage, TrainingRun
from tie_models.scoreboard.interface import (
    ModelDescription,
    ModelRequest,
    OpenedModel,
    PreparedRun,
    Query,
    Rewritten,
    TieWriter,
)
from tie_models.scoreboard.measures.judging import run_answer
from tie_models.scoreboard.measures.records import BUNDLED_RUN, TIE_RUN_KIND, Answer, Rewriter, TieOutput
from tie_models.scoreboard.options import DEFAULT_STRATEGY
from tie_models.scoreboard.predictions import add_boxes, design, fill_prompts, tie_outputs
from tie_models.scoreboard.reading import ask_pipeline
from tie_models.scoreboard.rows import add_learned_shortcut
from vl_common.errors import UserError
from vl_common.models.options import warn_of_unused
from vl_common.models.processes import checked_device, process_group
from vl_common.models.revisions import files_digest

PREDICTOR = "TIE predictor"


class _Queries(Examples):
    """Queries in the form in which a run's stages take a split. It holds no label."""

    def __init__(self, queries: Sequence[Query], expressions: Sequence[str]) -> None:
        self.rows = [
            {"image_id": query.image_id, "expression": expression}
            for query, expression in zip(queries, expressions, strict=True)
        ]
        self.sizes = {query.image_id: query.size for query in queries}
        self._loaders = {query.image_id: query.image for query in queries}

    def image(self, image_id: str) -> Image.Image:
        return self._loaders[image_id]()


def _open_run(request: ModelRequest, name: str | Path | None, argument: str) -> tuple[TrainingRun, torch.device]:
    """Open the run with this name, or for None the bundled one. Return it with the device that it is to run on.

    A run that does not know the dataset's attributes is refused. `argument` is the option that gave the name.
    """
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
    return run, torch.device(checked_device(request.options.device or process_group().own_device()))


def _detected(run: TrainingRun, device: torch.device, split: _Queries) -> SplitWithDetections:
    """Return the split with what the run's models see of each image: its detector's tokens, or else the pixels."""
    return SplitWithDetections.by(None if run.reads_pixels else load_detector(run, device), split)


def _revision(run: TrainingRun) -> str:
    """Return a hash of the weights of a run's stages."""
    return files_digest(path for stage in run.stages() for path in sorted(run.stage(stage).glob("*.safetensors")))


def _shown_name(name: str | Path) -> str:
    """Return what results call a run, which is never its path on this computer."""
    return local_name(Path(name)) if Path(name).is_dir() else str(name)


def open_stages(request: ModelRequest) -> OpenedModel:
    """Open a run so that each of its grounders gives an answer of its own."""
    request.protocol("a training run", "box")
    prepared = request.model if isinstance(request.model, PreparedRun) else PreparedRun(request.model)
    run, device = _open_run(request, prepared.folder, "model")
    best, only_arm = run.default_grounder(), request.text if request.text in ARMS else None
    run.stage(Stage(best.family, only_arm or best.arm))  # this refuses a run that lacks the grounder
    designer = load_designer(run, device, request.answering.designer) if best.reads_tie_text else None
    if request.rows.description["photographs"]:  # CLEVR's figure is in the dataset's audit
        add_learned_shortcut(request.rows)
    stages = [stage for stage in run.grounders() if only_arm in (None, stage.arm)]
    grounders = {stage: partial(load_grounder, run, stage, device) for stage in stages}
    rows = {row.id: row for row in request.rows.rows}

    def ceiling_text(query: Query) -> str:
        """Return what the `explicit` grounder reads: the true explicit text, or the other wording that was asked."""
        row = rows[query.id]
        return row.cells["explicit"] if query.text == row.expression else query.text

    def ask(queries: Sequence[Query]) -> list[Answer]:
        # The true explicit text is only for its own grounder, so the stages before that one keep the expression.
        expressions = [rows[query.id].expression if only_arm else query.text for query in queries]
        split = _Queries(queries, expressions)
        seen = SplitWithDetections(split, prepared.objects) if prepared.objects else _detected(run, device, split)
        if designer:
            outputs = tie_outputs(designer, load_filler(run, CLOZE, device), seen, prepared.prompts)
        else:  # this run has a grounder alone
            outputs = [TieOutput(values={}, explicit=expression) for expression in expressions]
        add_boxes(outputs, grounders, seen, list(map(ceiling_text, queries)), run.schema)
        return [run_answer(output, best.family) for output in outputs]

    described = ModelDescription(
        settings={"revision": _revision(run)},
        preset=run.preset,
        designer=designer.name if designer else None,
        best_grounder=best.family,
        parameters=run.all_parameters(),
        training=run.manifest["settings"],
        left_out=run.left_out(),
    )
    return OpenedModel(
        "TIE",
        TIE_RUN_KIND,
        ask,
        describe=lambda _: described,
        default_text=best.arm,
        grounders=stages,
        trained_on=partial(rows_trained_on, run),
    )


def open_predictor(request: ModelRequest) -> OpenedModel:
    """Open a run as `tie predict` uses it: it reads free wording, and may say that nothing fits."""
    request.protocol("a training run", "box")
    run, device = _open_run(request, request.model, "model")
    pipeline = TiePipeline.from_pretrained(run.folder, designer=request.answering.designer, device=device)
    warn_of_unused({"grounder": request.answering.grounder}, "on the predictor, which uses the run's best grounder")
    settings = {
        "preset": run.preset,
        "designer": pipeline.designer.name if pipeline.designer else None,
        "grounder": run.best_grounder(),
        "revision": _revision(run),
    }

    def predict_batch(batch: Sequence[Query]) -> Any:
        images = {load: load() for load in {query.image for query in batch}}  # an image is looked at once
        return pipeline([images[query.image] for query in batch], [query.text for query in batch])

    return OpenedModel(
        "the bundled predictor" if request.model is None else _shown_name(request.model),
        PREDICTOR,
        partial(ask_pipeline, predict_batch, batch_size=32),
        describe=lambda _: {"settings": settings},
        trained_on=partial(rows_trained_on, run),
    )


def run_tie_writer(request: ModelRequest) -> TieWriter:
    """Return what lets the run that the option `tie` names, or the bundled one, write another model's texts."""
    name, strategy = request.answering.tie, request.answering.strategy or DEFAULT_STRATEGY
    run, device = _open_run(request, name, "tie")
    designer, filler = load_designer(run, device, request.answering.designer), load_filler(run, CLOZE, device)

    def write(queries: Sequence[Query]) -> list[Rewritten]:
        expressions = [query.text for query in queries]
        seen = _detected(run, device, _Queries(queries, expressions))
        fillings = fill_prompts(filler, design(designer, expressions), seen, strategy)
        return [Rewritten(filling.explicit) for filling in fillings]

    described = Rewriter(
        by=BUNDLED_RUN if name is None else _shown_name(name),
        strategy=strategy,
        designer=designer.name,
        preset=run.preset,
        revision=_revision(run),
        rows_trained_on=rows_trained_on(run, [row.annotations for row in request.rows.rows]),
    )
    return TieWriter(write, described)
