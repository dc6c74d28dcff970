"""Scores any model on any referring set: open the rows, ask, read the answer, judge it, and store it."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from clevr_implicit_builder.expressions.descriptions import row_text
from tie_models.modeling.batches import use_all_cores
from tie_models.scoreboard.example_pages import examples_page
from tie_models.scoreboard.folders import Evaluation, read_results, write_evaluation
from tie_models.scoreboard.interface import OpenedModel, Query, ReferringSet
from tie_models.scoreboard.measures.judging import judge
from tie_models.scoreboard.measures.metrics import scene_matches
from tie_models.scoreboard.measures.records import (
    TIE_RUN_KIND,
    Answer,
    Results,
    ScoredRow,
)
from tie_models.scoreboard.measures.scoring import tally
from tie_models.scoreboard.models import open_scored
from tie_models.scoreboard.options import AnswerOptions, RowOptions
from tie_models.scoreboard.reading import is_a_point, likelier_format
from tie_models.scoreboard.report import cautions, results_markdown
from tie_models.scoreboard.rows import open_rows
from vl_common.console import warn
from vl_common.errors import UserError
from vl_common.files.folders import check_destination, write_atomic
from vl_common.files.kinds import SCOREBOARD
from vl_common.models.options import ModelOptions
from vl_common.models.processes import process_group
from vl_common.provenance import provenance

scoreboard_markdown = results_markdown


def _queries(model: OpenedModel, opened: ReferringSet, text: str) -> tuple[list[Query], dict[str, Any] | None]:
    """Return what the model gets of each row, and the run that rewrote its texts, if one did."""
    if text not in opened.texts:
        raise UserError(f"`text` must be {' or '.join(opened.texts)} for these rows, not {text!r}")
    queries, is_own_wording = [], text in ("implicit", "tie")
    for row in opened.rows:
        words = row.expression if is_own_wording or not opened.schema else row_text(row.cells, text, opened.schema)
        query = Query(row.id, row.image_id, row.image, row.size, words)
        if model.protocol == "choice":
            if not row.label.boxes:
                raise UserError(
                    f"{model.name} chooses among the true boxes of an image's objects, and the row {row.id!r} of "
                    f"{opened.data} lists none. Add a column 'candidates', or score a model that draws a box"
                )
            query = replace(query, candidates=row.label.candidate_boxes)
        if model.kind == TIE_RUN_KIND:
            query = replace(query, explicit=row.cells["explicit"] if is_own_wording else words)
        queries.append(query)
    if text != "tie" or model.rewrite is None:
        return queries, None
    texts, rewriter = model.rewrite(queries)
    return [replace(query, text=words) for query, words in zip(queries, texts, strict=True)], rewriter


def _judged_rows(opened: ReferringSet, answers: Sequence[Answer]) -> list[ScoredRow]:
    scored = []
    for row, answer in zip(opened.rows, answers, strict=True):
        label = row.label
        if answer.predicted and answer.predicted.objects is not None:
            detected = scene_matches(answer.predicted.objects, row.cells["objects"])
            label = label.model_copy(update={"scene_detected": detected})
        verdict = dict(judge(answer, label))
        scored.append(ScoredRow(id=row.id, image_id=row.image_id, expression=row.expression, label=label, **verdict))
    return scored


def score_texts(
    model: OpenedModel, opened: ReferringSet, texts: Sequence[str], name: str | None = None
) -> dict[str, Evaluation]:
    """Put the rows to a model in each of several wordings, and score it on each.

    All wordings are asked in one go, so that the model can look at each image once.

    Example:
        rows = open_rows("clevr-implicit", RowOptions(limit=50))
        with open_scored("google/siglip-base-patch16-224", AnswerOptions(), ModelOptions(), rows) as model:
            scored = score_texts(model, rows, ["plain", "implicit"])
    """
    opened = replace(opened, rows=[row for row in opened.rows if row.id not in model.leaves_out])
    asked = {text: _queries(model, opened, text) for text in texts}
    if "torch" in sys.modules:  # a file or a served model has no need of it
        use_all_cores()
    in_turn = iter(model.ask([query for queries, _ in asked.values() for query in queries]))
    knows_scenes = model.trained_on if opened.schema else None
    evaluations, declared = {}, model.declared_format if model.protocol != "choice" else None
    for text, (queries, rewriter) in asked.items():
        rows = _judged_rows(opened, [next(in_turn) for _ in queries])
        results = Results(
            **opened.description,
            name=name or model.name,
            model=model.name,
            kind=model.kind,
            protocol=model.protocol,
            given_true_boxes=model.protocol == "choice",
            text=text,
            box_format=str(declared) if declared else None,
            likelier_box_format=likelier_format(declared, rows, opened.rows) if declared else None,
            tie=rewriter,
            rows_trained_on=knows_scenes([row.cells for row in opened.rows]) if knows_scenes else None,
            **model.describe(queries),
            **tally(rows),
            replies_that_are_points=sum(map(is_a_point, rows)),
            replies_reused=sum(row.reused for row in rows),
            **provenance("accelerate"),
        )
        evaluations[text] = Evaluation(results, rows)
    return evaluations


def is_unfinished(out: Path, described: Mapping[str, Any]) -> bool:
    """Say whether `out` holds this very evaluation with failed requests, which running it again is meant to fill in."""
    try:
        earlier = read_results(out)
    except UserError:
        return False
    return bool(earlier.failed_requests) and all(getattr(earlier, name) == value for name, value in described.items())


def shared_out(given: Mapping[str, Any]) -> tuple[RowOptions, AnswerOptions, ModelOptions]:
    """Share out keyword arguments among the three kinds of options."""
    rest = dict(given)

    def taken(kind: Any) -> Any:
        return kind(**{each.name: rest.pop(each.name) for each in fields(kind) if each.name in rest})

    options = taken(RowOptions), taken(AnswerOptions), taken(ModelOptions)
    if rest:
        raise TypeError(f"there is no option called {next(iter(rest))!r}")
    return options


def evaluate(
    data: str | Path,
    model: Any = None,
    *,
    text: str | None = None,
    name: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    page: str | Path | None = None,
    objects: Mapping[str, Any] | None = None,
    prompts: Mapping[str, str] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score a model as `tie evaluate` does, and return what results.json holds.

    Under `accelerate launch` the processes share the rows.

    Example:
        evaluate("clevr-implicit", "runs/tie", limit=200)["scores"]["grounding/mdetr/tie"]["all"]["mean"]

    Args:
        data: CLEVR-Implicit or any other referring set: a folder, a Hub name or a table.
        model: A training run, which is scored stage by stage, or anything that `evaluate_model` takes. None is the
            bundled run.
        text: What the model reads: implicit, tie, explicit, named or plain. For a file it is what the model was
            given. For a training run, one of the first three leaves out the grounders of the other two.
        name: What reports and comparisons call the model.
        out: A folder for predictions.jsonl, results.json, results.md and a card.
        page: An HTML file that shows some of a training run's predictions on their images.
        objects, prompts: A run's detections by `image_id` and its prompts by expression, if they are at hand.
        options: The other flags of `tie evaluate`: the fields of `RowOptions`, `AnswerOptions` and `ModelOptions`.
    """
    selection, answering, asking = shared_out(options)
    opened, group = open_rows(data, selection), process_group()
    with open_scored(model, answering, asking, opened, out, text, objects=objects, prompts=prompts) as scored:
        by_stage = scored.kind == TIE_RUN_KIND
        text = text or ("tie" if by_stage else "implicit")
        if page and not (by_stage and Path(page).suffix.lower() in (".html", ".htm")):
            raise UserError("`page` needs an .html file and a training run; `tie compare` shows other models' answers")
        if out:
            same = {**opened.description, "model": scored.name, "protocol": scored.protocol, "text": text}
            overwrite = overwrite or is_unfinished(Path(out), same)
            check_destination(Path(out), SCOREBOARD, overwrite)
        evaluation = score_texts(scored, opened, [text], name)[text]
        if group.is_main:
            for caution in cautions(evaluation.results):
                warn(caution)
            if out:
                write_evaluation(evaluation, Path(out), overwrite, data)
            if page:
                images = {row.image_id: row.image for row in opened.rows}
                write_atomic(Path(page), examples_page(evaluation.rows, lambda key: images[key](), evaluation.results))
        group.wait_for_everyone()
    return evaluation.stored_results()


def evaluate_model(data: str | Path, model: Any = None, **options: Any) -> dict[str, Any]:
    """Score any model, and return what results.json holds. It takes the options of `evaluate`.

    Example:
        evaluate_model("clevr-implicit", lambda image, text: [0, 0, 40, 40], limit=20)["scores"]["accuracy"]["all"]

    Args:
        model: A function of a Pillow image and a text, or its name as `file.py:function`; a file of predictions; a
            contrastive model, a zero-shot detector or a chat model, by Hub name or folder; the name that `endpoint`
            serves; or a training run, which answers as `tie predict` does. None is the bundled run.
    """
    return evaluate(data, model, **{"predictor": True, **options})
