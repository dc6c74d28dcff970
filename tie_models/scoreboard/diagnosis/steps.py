"""Says why a model fails a comparison, by asking for the same referents in steps that each add one demand."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from clevr_implicit_builder.expressions.descriptions import row_text
from clevr_implicit_builder.scenes.schema import CLEVR
from hub_cards.storage.data_configs import config_entries
from hub_cards.storage.integrity import check_folder
from tie_models.scoreboard.answer_files import PREDICTIONS_FILE
from tie_models.scoreboard.diagnosis.findings import STEPS, TWINS, opening_sentence, step_scores, weaknesses
from tie_models.scoreboard.diagnosis.report import diagnosis_blocks, twin_blocks
from tie_models.scoreboard.engine import is_unfinished, score_texts, shared_out
from tie_models.scoreboard.folders import (
    Evaluation,
    note_dataset,
    read_results,
    read_scored_rows,
    stored_row,
)
from tie_models.scoreboard.interface import ReferringSet
from tie_models.scoreboard.measures.records import TIE_RUN_KIND
from tie_models.scoreboard.measures.scoring import CHANCE
from tie_models.scoreboard.models import open_scored
from tie_models.scoreboard.options import RowOptions
from tie_models.scoreboard.report import what_ran
from tie_models.scoreboard.reporting import accuracy_by_group, baseline_scores, repeated_cautions, write_report
from tie_models.scoreboard.rows import built_configs, open_rows
from vl_common.bootstrap import METHOD
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files import kinds
from vl_common.files.folders import check_destination, staged_folder, write_atomic
from vl_common.files.json_lines import write_json_lines
from vl_common.models.processes import process_group
from vl_common.outputs.text import counted

_CONFIG_OF_TWINS = "diagnostic"
_FROM_RESULTS = {"name", "model", "protocol", "given_true_boxes", "settings", "command", "versions", "photographs"}
_FROM_RESULTS |= {"data", "fingerprint", "recipe", "config", "split", "limit"}


def _open_rows(data: str | Path, selection: RowOptions) -> ReferringSet:
    if selection.config is None and _CONFIG_OF_TWINS in built_configs(data):
        selection = replace(selection, config=_CONFIG_OF_TWINS)
    opened = open_rows(data, selection)
    if "plain" not in opened.texts:
        raise UserError(
            f"the rows of {data} ({opened.description['config']}) cannot be put in other words, so there are no steps "
            "to compare. A diagnosis needs answerable rows from `clevr-implicit build`; use `tie evaluate`"
        )
    return opened


def _one_grounder(evaluation: Evaluation, stage: str | None) -> Evaluation:
    """Keep the answers of one of a training run's grounders, which is by default the best one after TIE."""
    stages = [name.replace("/", "-") for name in evaluation.rows[0].answers or () if "/" in name]
    stage = stage or f"{evaluation.results.best_grounder}-tie"
    if stage not in stages:
        raise UserError(f"`stage` must be one of this run's grounders, {', '.join(stages)}, not {stage!r}")
    kept = dict(zip(stages, evaluation.named_answers().values(), strict=True))[stage]
    return replace(kept, results=kept.results.model_copy(update={"text": evaluation.results.text}))


def _summary(scored: Mapping[str, Evaluation], opened: ReferringSet, warnings: list[str]) -> dict[str, Any]:
    """Compute what diagnosis.json holds. A row whose request failed is left out of every step, with its twin."""
    every_row = [row for step in scored.values() for row in step.rows]
    failed = {name for row in every_row if row.hit is None for name in (row.id, row.label.twin) if name}
    answers = {text: [row for row in step.rows if row.id not in failed] for text, step in scored.items()}
    results, rows = scored["implicit"].results, answers["implicit"]
    if not rows:
        raise UserError("no row is left to diagnose: on each, a request failed at some step")
    if failed:
        warnings.append(f"A request failed at some step of {counted(len(failed), 'row')}, so no step counts those.")
    warnings += repeated_cautions({text: step.results for text, step in scored.items()})
    steps = step_scores(answers)
    findings = weaknesses(answers, steps)
    return kinds.DIAGNOSIS.stamp(
        {
            "sentence": opening_sentence(steps, findings),
            "findings": [{"weakness": each.weakness, "sentence": f"It {each.clause}."} for each in findings],
            "steps": steps,
            "warnings": warnings,
            **results.model_dump(include=_FROM_RESULTS),
            "description": what_ran(results).replace(" Text: implicit.", ""),
            "rows": len(rows),
            "failed_requests": sum(step.results.failed_requests for step in scored.values()),
            "replies_reused": sum(step.results.replies_reused for step in scored.values()),
            "method": METHOD,
            "example": {text: row_text(opened.rows[0].cells, text, opened.schema or CLEVR) for text in scored},
            "causes": {text: dict(Counter(row.cause for row in own if row.cause)) for text, own in answers.items()},
            "groups": {text: accuracy_by_group(own) for text, own in answers.items()},
            "chance": baseline_scores(rows)[CHANCE],
        }
    )


def _write(
    out: Path, diagnosis: Mapping[str, Any], scored: Mapping[str, Evaluation], opened: ReferringSet, overwrite: bool
) -> None:
    blocks = diagnosis_blocks(diagnosis, twin_blocks(scored["implicit"].rows, opened.rows))
    with staged_folder(out, kinds.DIAGNOSIS, {"data": diagnosis["data"]}, overwrite) as stage:
        for text, step in scored.items():
            folder = stage.result / "steps" / text
            write_atomic(folder / kinds.SCORES_FILE, kinds.SCOREBOARD.dumps(step.stored_results()))
            write_json_lines(folder / kinds.PREDICTIONS_FILE, map(stored_row, step.rows))
        files = {text: {"test": [f"steps/{text}/{kinds.PREDICTIONS_FILE}"]} for text in reversed(list(scored))}
        metadata = {
            "pretty_name": f"A diagnosis of {diagnosis['name']}",
            "configs": config_entries(stage.result, files),
        }
        write_report(stage.result, out, "diagnosis", diagnosis, blocks, **metadata)
    note_dataset(out, opened.data)


def read_diagnosis(folder: Path) -> dict[str, Any]:
    """Read a folder's diagnosis.json."""
    return kinds.DIAGNOSIS.read(folder / "diagnosis.json")


def read_implicit_step(folder: Path) -> Evaluation:
    """Open a diagnosis as a scored model, with its answers to the implicit text, once its bytes are checked."""
    check_folder(folder, kinds.DIAGNOSIS)
    step = folder / "steps" / "implicit"
    return Evaluation(read_results(step), list(read_scored_rows(step / kinds.PREDICTIONS_FILE)), folder)


def diagnose(
    data: str | Path,
    model: Any = None,
    *,
    out: str | Path | None = None,
    name: str | None = None,
    stage: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Ask a model each step on the same rows, as `tie diagnose` does, and return what diagnosis.json holds.

    Example:
        diagnose("clevr-implicit", "google/siglip-base-patch16-224", out="diagnosis", limit=100)["sentence"]

    Args:
        data: A CLEVR-Implicit dataset. Its config `diagnostic` is used if it has one.
        model: Anything that `evaluate` takes. None is the bundled run.
        out: A folder for diagnosis.html, .md, .tex and .json, the figures, every answer and a card.
        name: What reports call the model.
        stage: Which of a training run's grounders answers, such as mdetr-implicit.
        options: The fields of `RowOptions`, `AnswerOptions` and `ModelOptions`.
    """
    selection, answering, asking = shared_out(options)
    if answering.tie:
        raise UserError("`tie` has no part in a diagnosis: to diagnose TIE, name its run as `model`")
    opened, group, warnings = _open_rows(data, selection), process_group(), []
    if not opened.rows[0].label.twin:
        warnings.append(
            f"These rows have no twins, so that step is left out. Only the config {_CONFIG_OF_TWINS} has them."
        )
    with open_scored(model, answering, asking, opened, out) as asked:
        if stage and asked.kind != TIE_RUN_KIND:
            raise UserError(f"`stage` is for a training run, and {asked.name} is a {asked.kind}")
        texts = [step for step in STEPS if step != TWINS]
        if asked.kind == PREDICTIONS_FILE:
            texts = ["implicit"]
            warnings.append("A file answers only one text, which is taken to be the implicit one.")
        if out:
            same = {**opened.description, "model": asked.name, "protocol": asked.protocol}
            overwrite = overwrite or any(is_unfinished(Path(out, "steps", text), same) for text in texts)
            check_destination(Path(out), kinds.DIAGNOSIS, overwrite)
        note(f"Asking about {counted(len(opened.rows), 'row')}, in these texts: {', '.join(texts)}")
        scored = score_texts(asked, opened, texts, name)
        if asked.kind == TIE_RUN_KIND:
            scored = {text: _one_grounder(step, stage) for text, step in scored.items()}
        diagnosis = _summary(scored, opened, warnings)
        if group.is_main:
            for caution in diagnosis["warnings"]:
                warn(caution)
            if out:
                _write(Path(out), diagnosis, scored, opened, overwrite)
        group.wait_for_everyone()
    return diagnosis
