"""Scores any model on any referring set: it opens the rows, asks the model, judges each answer and stores them all."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from clevr_implicit_builder.expressions.descriptions import row_text
from tie_models.data.batches import use_all_cores
from tie_models.runs import ARMS, Stage
from tie_models.scoreboard.curves import masking_curves
from tie_models.scoreboard.example_pages import examples_page
from tie_models.scoreboard.folders import Evaluation, read_scored_rows, write_evaluation
from tie_models.scoreboard.interface import OpenedModel, Query, ReferringSet, Rewritten
from tie_models.scoreboard.measures.judging import answer_name, judge
from tie_models.scoreboard.measures.metrics import scene_matches
from tie_models.scoreboard.measures.records import REQUEST_FAILED, SELF, Answer, EvaluationResults, Rewriter, ScoredRow
from tie_models.scoreboard.measures.scoring import gain, tally
from tie_models.scoreboard.models import open_scored
from tie_models.scoreboard.options import AnswerOptions, RowOptions, ScoringKeywords, ScoringOptions, check_arguments
from tie_models.scoreboard.reading import is_a_point, likelier_format
from tie_models.scoreboard.report import cautions
from tie_models.scoreboard.rows import open_rows
from tie_models.scoreboard.work import answers_by_row, work_of
from vl_common.console import warn
from vl_common.errors import UserError
from vl_common.files.folders import write_atomic
from vl_common.files.formats import Format
from vl_common.files.kinds import PREDICTIONS_FILE, SCOREBOARD
from vl_common.models.keywords import shows_options
from vl_common.models.options import ModelOptions
from vl_common.models.work import Output, claim_output
from vl_common.provenance import provenance


class _Wording(NamedTuple):
    """The rows in one wording. Each list has an item for each row."""

    queries: list[Query]
    rewritten: list[Rewritten]
    rewriter: Rewriter | None = None


def _queries(model: OpenedModel, opened: ReferringSet, text: str) -> list[Query]:
    """Return what the model gets of each row. For the text `tie` that is still the row's own expression."""
    queries = []
    for row in opened.rows:
        words = row_text(row.cells, text, opened.schema) if opened.schema and text != "tie" else row.expression
        if model.protocol == "choice" and not row.label.boxes:
            raise UserError(
                f"{model.name} chooses among the true boxes of an image's objects, and the row {row.id!r} of "
                f"{opened.data} lists none. Add a column 'candidates', or score a model that draws a box"
            )
        candidates = row.label.candidate_boxes if model.protocol == "choice" else ()
        queries.append(Query(row.id, row.image_id, row.image, row.size, words, candidates))
    return queries


def _worded(model: OpenedModel, opened: ReferringSet, text: str) -> _Wording:
    """Put the rows in one wording, and let TIE write that wording where it is asked for."""
    opened.check_text(text)
    queries = _queries(model, opened, text)
    if text != "tie" or model.tie_writer is None:
        return _Wording(queries, [Rewritten(query.text) for query in queries])
    rewritten = model.tie_writer.write(queries)
    queries = [replace(query, text=written.text) for query, written in zip(queries, rewritten, strict=True)]
    return _Wording(queries, rewritten, model.tie_writer.described)


def _answers(model: OpenedModel, wordings: Mapping[str, _Wording]) -> dict[str, list[Answer]]:
    """Ask the model all wordings in one go, so that it can look at each image once."""
    asked = [
        query
        for wording in wordings.values()
        for query, written in zip(wording.queries, wording.rewritten, strict=True)
        if not written.failure
    ]
    in_turn = iter(model.ask(asked))

    def answer_to(written: Rewritten) -> Answer:
        if written.failure:
            return Answer(
                protocol=model.protocol, status=REQUEST_FAILED, reason=written.failure, predicted=written.steps
            )
        answer = next(in_turn)
        return answer.model_copy(update={"predicted": written.steps}) if written.steps else answer

    return {text: list(map(answer_to, wording.rewritten)) for text, wording in wordings.items()}


def _judged_rows(opened: ReferringSet, answers: Sequence[Answer]) -> list[ScoredRow]:
    """Join each row with the verdict on its answer."""
    scored = []
    for row, answer in zip(opened.rows, answers, strict=True):
        label = row.label
        if answer.predicted and answer.predicted.objects is not None:
            detected = scene_matches(answer.predicted.objects, row.cells["objects"])
            label = label.model_copy(update={"scene_detected": detected})
        verdict = dict(judge(answer, label))
        scored.append(ScoredRow(id=row.id, image_id=row.image_id, expression=row.expression, label=label, **verdict))
    return scored


def _evaluation(
    model: OpenedModel, opened: ReferringSet, text: str, wording: _Wording, answers: Sequence[Answer], name: str | None
) -> Evaluation:
    """Judge a model's answers to one wording, and compute the results that follow."""
    rows = _judged_rows(opened, answers)
    declared = model.declared_format if model.protocol != "choice" else None
    trained_on = model.trained_on([row.cells for row in opened.rows]) if model.trained_on and opened.schema else None
    results = EvaluationResults(
        **opened.description,
        name=name or model.name,
        model=model.name,
        kind=model.kind,
        protocol=model.protocol,
        given_true_boxes=model.protocol == "choice",
        text=text,
        box_format=str(declared) if declared else None,
        likelier_box_format=likelier_format(declared, rows, opened.rows) if declared else None,
        tie=wording.rewriter,
        rows_trained_on=trained_on,
        replies_that_are_points=sum(map(is_a_point, rows)),
        replies_reused=sum(row.reused for row in rows),
        **model.describe(wording.queries),
        **tally(rows),
        **provenance("accelerate"),
    )
    evaluation = Evaluation(results, rows)
    if any(row.label.masking for row in rows):
        named = evaluation.named_answers().values()
        results.curves = masking_curves({own.results.credited_name: own.rows for own in named})
    return evaluation


def _ask(
    model: OpenedModel, opened: ReferringSet, texts: Sequence[str]
) -> tuple[ReferringSet, dict[str, _Wording], dict[str, list[Answer]]]:
    """Ask a model about the rows that it is to be scored on. Return those rows, each wording, and its answers."""
    opened = replace(opened, rows=[row for row in opened.rows if row.id not in model.leaves_out])
    if "torch" in sys.modules:  # a file or a served model has no need of it
        use_all_cores()
    wordings = {text: _worded(model, opened, text) for text in texts}
    return opened, wordings, _answers(model, wordings)


def score_texts(
    model: OpenedModel, opened: ReferringSet, texts: Sequence[str], name: str | None = None
) -> dict[str, Evaluation]:
    """Put the rows to a model in each of several wordings, and return an evaluation for each.

    Example:
        rows = open_rows("clevr-implicit", RowOptions(limit=50))
        with open_scored("google/siglip-base-patch16-224", AnswerOptions(), ModelOptions(), rows) as model:
            scored = score_texts(model, rows, ["plain", "implicit"])
    """
    opened, wordings, answers = _ask(model, opened, texts)
    return {text: _evaluation(model, opened, text, wordings[text], answers[text], name) for text in texts}


def _score_own_tie(model: OpenedModel, opened: ReferringSet, name: str | None) -> Evaluation:
    """Score a model after its own TIE, and keep beside that its answers to the other texts of the paper's Table 4."""
    arms = [arm for arm in ARMS if arm == "tie" or arm in opened.texts]
    opened, wordings, answers = _ask(model, opened, arms)
    together = [
        own.model_copy(update={"answers": {answer_name(Stage(SELF, arm)): answers[arm][number] for arm in arms}})
        for number, own in enumerate(answers["tie"])
    ]
    evaluation = _evaluation(model, opened, "tie", wordings["tie"], together, name)
    evaluation.results.tie_gain = gain(evaluation.rows, before=answer_name(Stage(SELF, "implicit")))
    return evaluation


@dataclass(frozen=True)
class Scoring:
    """A model that is open for some rows, with the claim on the folder that its results go to."""

    model: OpenedModel
    opened: ReferringSet
    output: Output
    name: str | None

    def begin(self, texts: Sequence[str], stage: str | None = None) -> None:
        """Start to score these wordings, or resume that. Refuse if the folder holds the results of other work."""
        self.output.begin(work_of(self.model, self.opened, texts, self.name, stage))

    def check_answers(self, scored: Mapping[str, Evaluation], place: str = "") -> None:
        """Refuse to change an answer that the folder already holds, unless `overwrite` was given.

        Args:
            scored: The evaluations that are about to be written, by their wording.
            place: The sub-folder that holds a wording's predictions.jsonl, such as `steps/{text}`.
        """
        if self.output.folder and self.output.protects_results:
            files = {text: self.output.folder / place.format(text=text) / PREDICTIONS_FILE for text in scored}
            stored = {text: list(read_scored_rows(file)) for text, file in files.items()}
            fresh = {text: evaluation.rows for text, evaluation in scored.items()}
            self.output.check_answers(answers_by_row(stored), answers_by_row(fresh))


@contextmanager
def open_scoring(
    model: Any,
    options: ScoringOptions,
    opened: ReferringSet,
    out: str | Path | None,
    kind: Format,
    *,
    overwrite: bool = False,
    name: str | None = None,
    text: str | None = None,
) -> Iterator[Scoring]:
    """Lock the folder `out`, and then open the model. Write the results inside the `with` block.

    Args:
        kind: The format of the folder that will be written.
        text: The one wording that the model will be asked in, if the user named one.
    """
    with (
        claim_output(out, kind, overwrite=overwrite) as output,
        open_scored(model, options.answers, options.model, opened, output=output, text=text, name=name) as scored,
    ):
        yield Scoring(scored, opened, output, name)


def run_evaluation(
    data: str | Path,
    model: Any,
    options: ScoringOptions,
    *,
    text: str | None = None,
    name: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    page: str | Path | None = None,
) -> Evaluation:
    """Score a model, and write its folder and its page. The arguments are those of `evaluate`, with built options."""
    check_arguments(model, options, text, page)
    if text is None and (options.answers.tie or options.answers.strategy):
        text = "tie"
    opened = open_rows(data, options.rows)
    opened.check_text(text or "implicit")
    with open_scoring(model, options, opened, out, SCOREBOARD, overwrite=overwrite, name=name, text=text) as scoring:
        text, group = text or scoring.model.default_text, scoring.output.group
        scoring.begin([text])
        if text == "tie" and options.answers.tie == SELF:
            evaluation = _score_own_tie(scoring.model, opened, name)
        else:
            evaluation = score_texts(scoring.model, opened, [text], name)[text]
        if group.is_main:
            for caution in cautions(evaluation.results):
                warn(caution)
            if out:
                scoring.check_answers({text: evaluation})
                write_evaluation(evaluation, scoring.output, data)
            if page:
                images = {row.image_id: row.image for row in opened.rows}
                write_atomic(Path(page), examples_page(evaluation.rows, images, evaluation.results))
        group.wait_for_everyone()
    return evaluation


@shows_options(RowOptions, AnswerOptions, ModelOptions)
def evaluate(
    data: str | Path,
    model: Any = None,
    *,
    text: str | None = None,
    name: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    page: str | Path | None = None,
    **options: Unpack[ScoringKeywords],
) -> dict[str, Any]:
    """Score a model on a dataset, as `tie evaluate` does. Under `accelerate launch` the processes share the rows.

    Example:
        evaluate("clevr-implicit", "runs/tie", limit=200)["scores"]["grounding/mdetr/tie"]["all"]["mean"]

    Args:
        data: CLEVR-Implicit or any other referring set: a folder, a Hub name or a table.
        model: A function of a Pillow image and a text, or its name as `file.py:function`; a file of predictions; a
            contrastive model, a zero-shot detector or a chat model, by Hub name or folder; the name that `endpoint`
            serves; or a training run, which is scored stage by stage. None is the bundled run.
        text: What the model reads: implicit, tie, explicit, named or plain. For a file it is what the model was
            given. For a training run, one of the first three leaves out the grounders of the other two.
        name: What reports and comparisons call the model.
        out: A folder for predictions.jsonl, results.json, the report and a card.
        overwrite: Whether to replace other answers that `out` holds.
        page: An HTML file that shows some of the answers on their images.

    Returns:
        What results.json holds. The headline figure is `["scores"]["accuracy"]["all"]`.
    """
    built = ScoringOptions.from_keywords(options)
    return run_evaluation(
        data, model, built, text=text, name=name, out=out, overwrite=overwrite, page=page
    ).stored_results()


@shows_options(RowOptions, AnswerOptions, ModelOptions)
def evaluate_model(
    data: str | Path,
    model: Any = None,
    *,
    text: str | None = None,
    name: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    page: str | Path | None = None,
    **options: Unpack[ScoringKeywords],
) -> dict[str, Any]:
    """Score a model as one whole. It differs from `evaluate` only in that `predictor` is True unless it is given.

    A training run therefore gives one answer to each row, as `tie predict` does, and is not scored stage by stage.

    Example:
        evaluate_model("clevr-implicit", lambda image, text: [0, 0, 40, 40], limit=20)["scores"]["accuracy"]["all"]

    Args:
        data: CLEVR-Implicit or any other referring set: a folder, a Hub name or a table.
        model: A function of a Pillow image and a text, a model's Hub name or folder, or whatever else `evaluate` takes.
        text: The wording that the model reads: implicit, explicit, named, plain or tie.
        name: What reports and comparisons call the model.
        out: A folder for the answers, the results, the report and a card.
        overwrite: Whether to replace the results in `out`.
        page: An HTML file to write, which shows some of the answers on their images.

    Returns:
        What results.json holds, as `evaluate` returns it.
    """
    options.setdefault("predictor", True)
    return evaluate(data, model, text=text, name=name, out=out, overwrite=overwrite, page=page, **options)
