"""Writes and reads the folder of a scored model. A folder of an older version is upgraded as it is read."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from hub_cards.outputs.cards import local_name, render_card, write_card
from hub_cards.storage.data_configs import config_entries
from hub_cards.storage.integrity import check_folder
from tie_models.runs import Stage
from tie_models.scoreboard.measures.judging import answer_name, judge, named_stages, run_answer
from tie_models.scoreboard.measures.records import EvaluationResults, ScoredRow
from tie_models.scoreboard.measures.scoring import tally
from tie_models.scoreboard.paper_tables import grounder_name
from tie_models.scoreboard.report import report_blocks
from vl_common.errors import UserError
from vl_common.files import kinds
from vl_common.files.folders import write_atomic
from vl_common.files.formats import MANIFEST, Format, fields, validated
from vl_common.files.json_lines import write_json_lines
from vl_common.files.textfiles import read_json, read_text
from vl_common.models.hub import public_name
from vl_common.models.work import Output
from vl_common.outputs.documents import linked_files, to_latex, to_markdown, under_a_title

ROW = Format("scoreboard answer", 4, former_name="TIE prediction")
"""The format of a line of predictions.jsonl.

Version 2 added rows with no referent and failed requests. Version 3 added the verdict, points and choices. In version
4 a failed request is a miss, where it had no verdict, and a row may say how its image was masked.
"""
CARD_METADATA = {
    "task_categories": ["object-detection"],
    "language": ["en"],
    "tags": ["clevr-implicit", "referring-expression-comprehension", "evaluation"],
}
_DATASET_NOTE, _DATASET_NOTE_FILE = Format("dataset location", 1, record=fields(path=str)), ".dataset.json"
_VERDICT = {"bbox", "iou", "hit", "cause"}
"""The fields that every stored answer has, even where they are None."""


@dataclass(frozen=True)
class Evaluation:
    """A model's scored rows, and the results that follow from them."""

    results: EvaluationResults
    rows: list[ScoredRow]
    folder: Path | None = None
    """The folder that it was read from."""

    def by_grounder(self) -> dict[Stage, "Evaluation"]:
        """Return an evaluation for each grounder of a training run, with that one's answers. Other models have none."""
        results, found = self.results, {}
        for stage in named_stages(self.rows[0].answers or ()) if results.best_grounder else ():
            title, key = grounder_name(*stage, results.parameters), answer_name(stage)
            rows = [row.with_answer((row.answers or {})[key]) for row in self.rows]
            scores = {"accuracy": results.scores[f"grounding/{key}"], "iou": results.scores[f"iou/{key}"]}
            name = title if results.name == results.model else f"{results.name}: {title}"
            own = results.model_copy(update={"name": name, "text": stage.arm, "scores": scores})
            found[stage] = Evaluation(own, rows, self.folder)
        return found

    def named_answers(self) -> dict[str, "Evaluation"]:
        """Return the models that this holds, by name: each grounder of a training run, or else the model itself."""
        return {own.results.name: own for own in self.by_grounder().values() or [self]}

    def stored_results(self) -> dict[str, Any]:
        """Return what results.json holds."""
        return kinds.SCOREBOARD.stamp(self.results.model_dump())


def stored_row(row: ScoredRow) -> dict[str, JsonValue]:
    """Return a line of predictions.jsonl. It leaves out the fields that this kind of row or of model never has."""
    line = {"id": row.id, "image_id": row.image_id, "expression": row.expression, **row.model_dump(exclude_none=True)}
    line["label"]["bbox"] = row.label.bbox
    if row.answers:
        line["answers"] = {
            name: answer.model_dump(exclude_defaults=True, exclude={"predicted"}) | answer.model_dump(include=_VERDICT)
            for name, answer in row.answers.items()
        }
    return ROW.stamp(line | row.model_dump(include={"reply", *_VERDICT}))


def _card(results: EvaluationResults, markdown: str, folder: Path, out: Path) -> str:
    """Write the dataset card of a folder that is being built in `folder`, and will become `out`."""
    # The entry holds a hash of the rows, without which `load_dataset` would serve those of an earlier model.
    configs = config_entries(folder, {"default": {"test": [kinds.PREDICTIONS_FILE]}})
    # It takes the columns' types from its first chunk, in which one such as `reason` may have no value yet.
    configs[0]["chunksize"] = (folder / kinds.PREDICTIONS_FILE).stat().st_size + 1
    metadata = {"pretty_name": f"{results.credited_name} on {results.data}", **CARD_METADATA, "configs": configs}
    recorded = {**(results.columns or {}), "recipe": results.recipe, **results.settings}
    settings = {name: json.dumps(value, ensure_ascii=False) for name, value in recorded.items() if value is not None}
    context = {"results": results, "settings": settings, "name": local_name(out), "tables": under_a_title(markdown)}
    return render_card("scoreboard_model.md.j2", metadata, **context)


def write_evaluation(evaluation: Evaluation, output: Output, data: str | Path) -> None:
    """Write the rows, the results, the report and a card into a claimed folder, all or none.

    Args:
        data: Where the dataset is, so that `tie compare` can find its pictures.
    """
    assert output.folder, "only a run with an output folder writes results"
    results, blocks, out = evaluation.results, list(report_blocks(evaluation.results)), output.folder
    markdown = to_markdown(blocks)
    with output.stage() as stage:
        write_json_lines(stage.result / kinds.PREDICTIONS_FILE, map(stored_row, evaluation.rows))
        write_atomic(stage.result / kinds.SCORES_FILE, kinds.SCOREBOARD.dumps(evaluation.stored_results()))
        write_atomic(stage.result / "results.md", markdown)
        write_atomic(stage.result / "results.tex", to_latex(blocks))
        for name, content in linked_files(blocks).items():
            write_atomic(stage.result / name, content)
        if not _is_in_a_run(out):  # a run's own card covers its results
            write_card(stage.result, _card(results, markdown, stage.result, out))
    note_dataset(out, data)


def _is_in_a_run(out: Path) -> bool:
    """Say whether a folder is where a training run keeps its results on one split."""
    around = out.resolve().parent
    return around.name == kinds.RESULTS_FOLDER and format_of(around.parent) == kinds.TRAINING_RUN.name


def note_dataset(out: Path, data: str | Path) -> None:
    """Note the dataset's path for `tie compare`. The manifest does not list the note, so it is never published."""
    if Path(data).exists():
        write_atomic(out / _DATASET_NOTE_FILE, _DATASET_NOTE.dumps({"path": str(Path(data).resolve())}))


def noted_dataset(folder: Path) -> Path | None:
    """Return where the dataset was on this computer when the folder was written."""
    path = folder / _DATASET_NOTE_FILE
    return Path(_DATASET_NOTE.read(path)["path"]) if path.is_file() else None


def format_of(folder: Path) -> str | None:
    """Return the format that a folder's manifest names, if it has one."""
    manifest = read_json(folder / MANIFEST) if (folder / MANIFEST).is_file() else None
    return manifest.get("format") if isinstance(manifest, dict) else None


def read_results(folder: Path) -> EvaluationResults:
    """Read a folder's results.json, of any version."""
    path = folder / kinds.SCORES_FILE
    results: EvaluationResults = validated(kinds.SCOREBOARD.read(path), EvaluationResults, path)
    results.name, results.model = public_name(results.name), public_name(results.model)
    if "model" in results.settings:
        results.settings = {**results.settings, "model": public_name(str(results.settings["model"]))}
    return results


def results_beside(path: Path) -> EvaluationResults | None:
    """Return the results that a file of answers belongs to, if it is the predictions.jsonl of a scored folder."""
    if path.name == kinds.PREDICTIONS_FILE and path.is_file() and (path.parent / kinds.SCORES_FILE).is_file():
        with suppress(UserError):  # other tools use these two names too
            return read_results(path.parent)
    return None


def read_scored_rows(path: Path, best_grounder: str | None = None) -> Iterator[ScoredRow]:
    """Read a predictions.jsonl of any version. Before version 3 a row had no verdict, so it is judged now."""
    for number, text in enumerate(read_text(path).split("\n"), 1):
        if not text.strip():
            continue
        try:
            line = ROW.check(json.loads(text), path)
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, line {number}, is not valid JSON: {error.msg}") from None
        row: ScoredRow = validated(line, ScoredRow, f"{path}, line {number},")
        if line["format_version"] < 3:
            row = row.with_answer(judge(run_answer(row.predicted, best_grounder) if row.predicted else row, row.label))
        elif row.hit is None:
            row = row.with_answer(judge(row, row.label))
        yield row


def read_scored_files(folder: Path) -> Evaluation:
    """Read the results.json and predictions.jsonl in a folder. Scores that left failed requests out are made anew."""
    results = read_results(folder)
    rows = list(read_scored_rows(folder / kinds.PREDICTIONS_FILE, results.best_grounder))
    if results.leaves_out_failures:
        results = results.model_copy(update={**tally(rows), "format_version": kinds.SCOREBOARD.version})
    return Evaluation(results, rows, folder)


def read_evaluation(folder: str | Path) -> Evaluation:
    """Open a folder that `tie evaluate --out` wrote, or the results of a training run, once its bytes are checked.

    Example:
        misses = [row for row in read_evaluation("scores/mine").rows if row.cause == "partner"]

    Args:
        folder: A scored model, of any version. A training run gives its results on test, or else on validation.

    Returns:
        An object whose `results` are those of results.json, and whose `rows` are the lines of predictions.jsonl.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder" if folder.exists() else f"{folder} does not exist")
    found = format_of(folder)
    if found == kinds.TRAINING_RUN.name:
        scored: Sequence[Path] = [folder / kinds.RESULTS_FOLDER / split for split in ("test", "validation")]
        if not any(map(Path.is_dir, scored)):
            raise UserError(f"{folder} has not been scored: run `tie evaluate DATA --model {folder} --out DIR` first")
        folder = next(filter(Path.is_dir, scored))
    elif not kinds.SCOREBOARD.is_called(found):
        what = f"it is a {found}" if found else f"it has no {MANIFEST} of this project's"
        raise UserError(f"{folder} holds no scores: {what}. Name a folder that `tie evaluate --out` wrote")
    check_folder(folder, kinds.SCOREBOARD)
    return read_scored_files(folder)
