"""Runs a diagnosis: asks a model for the same referents in each text, analyses the answers, and stores it all."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from clevr_implicit_builder.expressions.descriptions import row_text
from clevr_implicit_builder.scenes.schema import CLEVR
from hub_cards.storage.data_configs import config_entries
from tie_models.runs import Stage
from tie_models.scoreboard.answer_files import PREDICTIONS_FILE
from tie_models.scoreboard.breakdowns import accuracy_by_group, baseline_scores
from tie_models.scoreboard.contrastive import names_a_side
from tie_models.scoreboard.diagnosis.findings import Analysis, analyse, looks_of
from tie_models.scoreboard.diagnosis.outcomes import account
from tie_models.scoreboard.diagnosis.pictures import picture_blocks
from tie_models.scoreboard.diagnosis.records import (
    EXPLICIT,
    IMPLICIT,
    NAMED,
    PLAIN,
    STEP_FOLDER,
    STEPS,
    TEXTS,
    TIE,
    Answers,
    Diagnosis,
)
from tie_models.scoreboard.diagnosis.report import diagnosis_blocks
from tie_models.scoreboard.diagnosis.sentences import CROPS, finding_of, opening_sentence
from tie_models.scoreboard.diagnosis.steps import step_scores, twin_check
from tie_models.scoreboard.engine import open_scoring, score_texts
from tie_models.scoreboard.folders import Evaluation, note_dataset, stored_row
from tie_models.scoreboard.interface import OpenedModel, ReferringSet
from tie_models.scoreboard.measures.records import CONTRASTIVE_KIND
from tie_models.scoreboard.measures.scoring import CHANCE, TWINS
from tie_models.scoreboard.options import AnswerOptions, RowOptions, ScoringKeywords, ScoringOptions
from tie_models.scoreboard.report import what_ran
from tie_models.scoreboard.report_files import gathered_cautions, write_report
from tie_models.scoreboard.rows import built_configs, open_rows
from vl_common.bootstrap import METHOD, Difference
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files import kinds
from vl_common.files.folders import write_atomic
from vl_common.files.json_lines import write_json_lines
from vl_common.models.keywords import shows_options
from vl_common.models.options import ModelOptions
from vl_common.models.work import Output
from vl_common.outputs.documents import Block
from vl_common.outputs.text import counted, joined

_CONFIG_OF_TWINS = "diagnostic"
_FROM_RESULTS = {"name", "model", "protocol", "given_true_boxes", "settings", "command", "versions", "photographs"}
_FROM_RESULTS |= {"data", "fingerprint", "recipe", "config", "split", "limit"}
_CEILING = (
    "This grounder is given the true explicit text at the step implicit, so it never has to compare. Its score there "
    "is a ceiling."
)


def _open_rows(data: str | Path, options: RowOptions) -> ReferringSet:
    """Open the rows to ask about, which are the twins if the dataset has any."""
    if options.config is None and _CONFIG_OF_TWINS in built_configs(data):
        options = replace(options, config=_CONFIG_OF_TWINS)
    opened = open_rows(data, options)
    if PLAIN not in opened.texts or opened.rows[0].label.masking:
        raise UserError(
            f"the rows of {data} ({opened.description['config']}) have no steps to compare. A diagnosis needs "
            "answerable, unmasked rows from `clevr-implicit build`; use `tie evaluate`"
        )
    return opened


def _texts_for(model: OpenedModel, options: AnswerOptions) -> list[str]:
    """List the texts to ask. TIE's text costs further requests, so it is asked only if the user names its writer."""
    if model.kind == PREDICTIONS_FILE:
        if model.default_text != IMPLICIT:
            raise UserError(
                f"{model.name} holds answers to the {model.default_text} text. A file can be diagnosed only if it "
                "answers the implicit text; name the model itself to ask it in every text"
            )
        return [IMPLICIT]
    return [*TEXTS, TIE] if options.tie is not None and model.tie_writer else list(TEXTS)


def _check_stage(model: OpenedModel, stage: str | None) -> None:
    """Refuse a `stage` that the model does not have, before anything is asked."""
    names = [grounder.name for grounder in model.grounders]
    if stage and not names:
        raise UserError(f"`stage` is for a training run, and {model.name} is a {model.kind}")
    if stage and stage not in names:
        raise UserError(f"`stage` must be one of this run's grounders, {', '.join(names)}, not {stage!r}")


def _chosen_grounder(evaluation: Evaluation, grounders: Sequence[Stage], stage: str | None) -> Stage:
    """Return the grounder that `stage` names, or else the best family's, after TIE if the run has that."""
    if stage:
        return Stage.named(stage)
    return max(grounders, key=lambda each: (each.family == evaluation.results.best_grounder, each.arm == TIE))


def _answers_of(grounder: Stage, evaluation: Evaluation) -> Evaluation:
    """Keep the answers of one of a training run's grounders, under the name of the text that was asked."""
    own = evaluation.by_grounder()[grounder]
    return replace(own, results=own.results.model_copy(update={"text": evaluation.results.text}))


def _new_texts(grounder: Stage | None) -> list[str]:
    """List the texts that a training run's grounder never read in training. Of other models that is not known."""
    if grounder is None or grounder.reads_refplus:
        return []
    return [PLAIN, NAMED] if grounder.arm in (TIE, EXPLICIT) else [PLAIN, NAMED, EXPLICIT]


def _notes(grounder: Stage | None, judged_by_crops: bool) -> list[str]:
    """Say what a reader must know about how this kind of model was trained and asked."""
    notes = [CROPS] if judged_by_crops else []
    if new_texts := _new_texts(grounder):
        notes.append(
            f"This grounder was trained on one sentence pattern, so {joined(new_texts)} texts are new to it. A miss "
            "at those steps may come from the wording alone."
        )
    if grounder and grounder.reads_tie_text:
        notes.append(
            "After TIE, the model is a pipeline: a cloze model makes the comparison and writes the values into the "
            "text, and the grounder then finds the box. Its scores also draw on the cloze model's training."
        )
    return notes


def _analysis(answers: Answers, opened: ReferringSet, judged_by_crops: bool) -> Analysis:
    """Analyse the answers that are the model's own. Our code picks the side for a model that sees only crops."""
    cells = {row.id: row.annotations for row in opened.rows}
    looks = [looks_of(cells[row.id]) for row in answers[IMPLICIT]]
    if judged_by_crops:
        is_own = [not names_a_side(row.text or "") for row in answers[PLAIN]]
        return analyse({PLAIN: answers[PLAIN]}, looks, np.array([is_own]))
    return analyse({text: rows for text, rows in answers.items() if text in TEXTS}, looks)


def _warnings(scored: Mapping[str, Evaluation], has_twins: bool, grounder: Stage | None) -> list[str]:
    """List what limits this diagnosis, and then the warnings of each text's own scores."""
    warnings = [_CEILING] if grounder and grounder.arm == EXPLICIT else []
    if not has_twins:
        warnings.append(f"These rows have no twins, so that step is left out. The config {_CONFIG_OF_TWINS} has them.")
    if PLAIN not in scored:
        warnings.append("A file answers only one text, which is taken to be the implicit one.")
    return warnings + gathered_cautions({text: step.results for text, step in scored.items()})


def _diagnosis(
    scored: Mapping[str, Evaluation], opened: ReferringSet, grounder: Stage | None
) -> tuple[Diagnosis, Analysis]:
    """Compute what diagnosis.json holds, and the analysis from which the pictures are chosen."""
    answers = {text: step.rows for text, step in scored.items()}
    results, rows = scored[IMPLICIT].results, answers[IMPLICIT]
    judged_by_crops, twins = results.kind == CONTRASTIVE_KIND, twin_check(rows)
    analysis = _analysis(answers, opened, judged_by_crops)
    blameless = [] if twins and Difference.of(twins.shortfall).beats else [TWINS]
    steps = step_scores(answers, STEPS if judged_by_crops else blameless)
    first_row = next(row for row in opened.rows if row.id == rows[0].id)
    diagnosis = Diagnosis(
        sentence=opening_sentence(steps, analysis, judged_by_crops, _new_texts(grounder)),
        findings=[finding_of(weakness, analysis) for weakness in analysis.weaknesses],
        steps=steps,
        account={text: account(own) for text, own in answers.items()},
        noise=analysis.noise,
        twins=None if judged_by_crops else twins,
        judged_by_crops=judged_by_crops,
        tie_credit=scored[TIE].results.credit if TIE in scored else None,
        stage=grounder.name if grounder else None,
        notes=_notes(grounder, judged_by_crops),
        warnings=_warnings(scored, twins is not None, grounder),
        **results.model_dump(include=_FROM_RESULTS),
        description=what_ran(results).replace(" Text: implicit.", ""),
        rows=len(rows),
        failed_requests=sum(step.results.failed_requests for step in scored.values()),
        replies_reused=sum(step.results.replies_reused for step in scored.values()),
        method=METHOD,
        example={text: row_text(first_row.cells, text, opened.schema or CLEVR) for text in scored if text in TEXTS},
        causes={text: dict(Counter(row.cause for row in own if row.cause)) for text, own in answers.items()},
        groups={text: accuracy_by_group(own) for text, own in answers.items()},
        chance=baseline_scores(rows)[CHANCE],
    )
    return diagnosis, analysis


def _write(output: Output, diagnosis: Diagnosis, scored: Mapping[str, Evaluation], blocks: Sequence[Block]) -> None:
    """Write every answer, the report and the card into a claimed folder, all or none."""
    assert output.folder, "only a run with an output folder writes results"
    with output.stage() as stage:
        files = {}
        for text, step in reversed(list(scored.items())):
            folder = STEP_FOLDER.format(text=text)
            write_atomic(stage.result / folder / kinds.SCORES_FILE, kinds.SCOREBOARD.dumps(step.stored_results()))
            write_json_lines(stage.result / folder / kinds.PREDICTIONS_FILE, map(stored_row, step.rows))
            files[text] = {"test": [f"{folder}/{kinds.PREDICTIONS_FILE}"]}
        title, configs = f"A diagnosis of {diagnosis.name}", config_entries(stage.result, files)
        record = diagnosis.stored()
        write_report(stage.result, output.folder, "diagnosis", record, blocks, pretty_name=title, configs=configs)


def run_diagnosis(
    data: str | Path,
    model: Any,
    options: ScoringOptions,
    *,
    out: str | Path | None = None,
    name: str | None = None,
    stage: str | None = None,
    overwrite: bool = False,
) -> Diagnosis:
    """Diagnose a model and write what was asked for. `tie diagnose` and `diagnose` both come here; see the latter."""
    opened = _open_rows(data, options.rows)
    with open_scoring(model, options, opened, out, kinds.DIAGNOSIS, overwrite=overwrite, name=name) as scoring:
        _check_stage(scoring.model, stage)
        texts, grounder = _texts_for(scoring.model, options.answers), None
        scoring.begin(texts, stage)
        note(f"Asking about {counted(len(opened.rows), 'row')}, in these texts: {', '.join(texts)}")
        scored = score_texts(scoring.model, opened, texts, name)
        if scoring.model.grounders:
            grounder = _chosen_grounder(scored[IMPLICIT], scoring.model.grounders, stage)
            scored = {text: _answers_of(grounder, step) for text, step in scored.items()}
        diagnosis, analysis = _diagnosis(scored, opened, grounder)
        if scoring.output.group.is_main:
            for caution in diagnosis.warnings:
                warn(caution)
            if out:
                scoring.check_answers(scored, STEP_FOLDER)
                pictures = picture_blocks({text: step.rows for text, step in scored.items()}, analysis, opened.rows)
                _write(scoring.output, diagnosis, scored, diagnosis_blocks(diagnosis, pictures))
                note_dataset(Path(out), data)
        scoring.output.group.wait_for_everyone()
    return diagnosis


@shows_options(RowOptions, AnswerOptions, ModelOptions)
def diagnose(
    data: str | Path,
    model: Any = None,
    *,
    out: str | Path | None = None,
    name: str | None = None,
    stage: str | None = None,
    overwrite: bool = False,
    **options: Unpack[ScoringKeywords],
) -> dict[str, Any]:
    """Find out why a model misses, by asking it for the same referents in steps that each add one demand.

    Example:
        diagnose("clevr-implicit", lambda image, text: [200, 120, 80, 80], out="diagnosis", limit=100)["sentence"]

    Args:
        data: A CLEVR-Implicit dataset. Its config `diagnostic` is used if it has one.
        model: Anything that `evaluate` takes. None is the bundled run.
        out: A folder for diagnosis.html, .md, .tex and .json, the figures, every answer and a card.
        name: What reports call the model.
        stage: Which of a training run's grounders answers, such as mdetr-implicit. By default the best after TIE.
        overwrite: Whether to replace an earlier diagnosis in `out`.

    Returns:
        What diagnosis.json holds, of which `sentence`, `findings`, `steps` and `account` are the main keys.
    """
    scoring = ScoringOptions.from_keywords(options)
    return run_diagnosis(data, model, scoring, out=out, name=name, stage=stage, overwrite=overwrite).stored()
