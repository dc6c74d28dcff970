"""Writes a run's cards, from its manifest, checkpoints and saved results."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import NamedTuple

from hub_cards.outputs.cards import render_card, write_card
from hub_cards.outputs.evaluations import Score, eval_results, model_index
from tie_models.loading.model_card import GROUNDING_TASK, RunFacts
from tie_models.runs import (
    ALPHABETICAL_CLOZE,
    CLOZE,
    DETECTOR,
    GENERAL_CLOZE,
    GENERAL_PROMPT,
    PROMPT,
    History,
    Stage,
    TrainingRun,
    shown_size,
)
from tie_models.scoreboard.folders import read_results
from tie_models.scoreboard.measures import records
from tie_models.scoreboard.measures.paper import TABLE_3, TABLE_4
from tie_models.scoreboard.paper_tables import INTERVALS
from tie_models.scoreboard.report import results_markdown
from tie_models.training.headline import headline_blocks
from tie_models.training.jobs import GENERAL_REPORT
from tie_models.training.overrides import SettingValue
from tie_models.training.resuming import recorded_preset, without_local_paths
from vl_common.errors import writing_to
from vl_common.files import kinds
from vl_common.files.folders import write_atomic
from vl_common.files.kinds import EVAL_RESULTS
from vl_common.files.textfiles import read_json
from vl_common.models.hub import is_repo_id
from vl_common.outputs.documents import to_markdown
from vl_common.outputs.text import interval_text

_JOBS = {
    DETECTOR: "Finds each object's box and attributes.",
    PROMPT: "Adds masks to an implicit expression.",
    CLOZE: "Fills a prompt's masks from the image.",
    ALPHABETICAL_CLOZE: "Fills a prompt's masks from the image, with each pair of values in alphabetical order.",
    GENERAL_CLOZE: "Fills a prompt's masks from the image. It is `cloze`, trained further on crowded scenes.",
    GENERAL_PROMPT: "Reads a sentence in any wording, and restates it as a prompt in the dataset's.",
}
_TEXTS = {
    "implicit": "the implicit expression",
    "matched": "the implicit expression, trained on as many samples as the cloze model and the `tie` arm together",
    "paired": "the implicit expression, trained like the `matched` arm and with the loss on the compared pair",
    "tie": "TIE's explicit text",
    "explicit": "the true explicit text",
    "general": "an explicit text, or the description of one object",
    "refplus": "a single-referent expression",
    "refplus-tie": "TIE's rewriting of a single-referent expression",
}
_TASKS = {"detector": "object-detection", "prompt": "text-generation", "cloze": "fill-mask"}

ResultsBySplit = Mapping[str, records.EvaluationResults]


@dataclass(frozen=True)
class _StageFacts:
    """What the cards say about one trained stage."""

    stage: Stage
    architecture: str
    job: str
    parameters: int
    base: str | None
    """The Hub model that it was fine-tuned from."""
    history: History
    code: str | None
    """The `file.py:Class` of a researcher's own grounder."""

    @property
    def size(self) -> str:
        return shown_size(self.parameters)


class _ScoreLine(NamedTuple):
    """One line of the table on a stage's card."""

    title: str
    split: str
    ours: records.Score
    shown: str
    paper: float | None


def write_cards(run: TrainingRun) -> None:
    """Write a README for the run and for each trained stage, and the scores in the Hub's formats."""
    for name, card in render_cards(run).items():
        write_card(run.folder / name, card)
    path = run.folder / EVAL_RESULTS
    # A task takes one score from a repository: that of the model at its root.
    if RunFacts(run).is_general:
        scores = _general_scores(run)
    else:
        scores = _pipeline_scores(run, _read_results(run), [run.best_grounder()])
    notes = f"Preset: {run.preset}. Dataset fingerprint: {run.manifest['settings']['dataset']}."
    if entries := eval_results(scores, notes):
        write_atomic(path, entries)
    else:
        with writing_to(path):
            path.unlink(missing_ok=True)


def _trained_stages(run: TrainingRun) -> list[Stage]:
    """List every stage in the run's folder, also those of a study, by family and then by arm."""
    families = [DETECTOR.family, PROMPT.family, CLOZE.family, *run.families]
    stages = (Stage.named(curve.parent.name) for curve in run.folder.glob(f"[!.]*/{kinds.CURVE_FILE}"))

    def place(stage: Stage) -> tuple[int, int, str]:
        return families.index(stage.family), [*_TEXTS, stage.arm].index(stage.arm), stage.arm

    return sorted((stage for stage in stages if stage.family in families), key=place)


def render_cards(run: TrainingRun) -> dict[str, str]:
    """Render each card, by its folder within the run, where "." is the run's own. An untrained run has none."""
    stages = [_read_stage(run, stage) for stage in _trained_stages(run)]
    if not stages:
        return {}
    facts, results = RunFacts(run), _read_results(run)
    shared = {
        "facts": facts,
        "general_score": interval_text(general.scores["accuracy"]["all"]) if (general := _general_results(run)) else "",
        "has_curves": (run.folder / kinds.CURVES_PICTURE).is_file(),
        "has_study": (run.folder / kinds.STUDY_FOLDER / kinds.STUDY_REPORT).is_file(),
    }
    headline = results.get("test") or results.get("validation")
    unused = ("prompt_model", "prompt") if facts.by_rules else ()
    preset = asdict(without_local_paths(recorded_preset(run)))
    index = model_index("TIE", [*_general_scores(run), *_pipeline_scores(run, results, run.families)])
    cards = {
        ".": render_card(
            "tie_run.md.j2",
            {**facts.metadata, "pipeline_tag": GROUNDING_TASK, **index},
            stages=stages,
            tables=_tables(run, headline) if headline else "",
            controls=_controls(run),
            settings={key: _in_words(value) for key, value in preset.items() if value and key not in unused},
            **shared,
        )
    }
    for stage in stages:
        scored = [(split, metric) for split in results for metric in results[split].scores]
        own = [(split, metric) for split, metric in scored if _stage_of(metric) == stage.stage]
        index = model_index(f"TIE {stage.stage} {stage.size}", list(_scores(run, results, own)))
        metadata = {**facts.metadata, **({"base_model": stage.base} if stage.base else {}), **index}
        lines = [_score_line(run, results, split, metric) for split, metric in own]
        card = render_card("tie_stage.md.j2", metadata, stage=stage, rows=lines, intervals=INTERVALS, **shared)
        cards[stage.stage.name] = card
    return cards


def _tables(run: TrainingRun, results: records.EvaluationResults) -> str:
    """Render the run's report, two levels of heading down. Early results do not give the models' sizes."""
    with_sizes = results.model_copy(update={"parameters": results.parameters or run.all_parameters()})
    return re.sub(r"(?m)^#", "###", results_markdown(with_sizes))


def _score_line(run: TrainingRun, results: ResultsBySplit, split: str, metric: str) -> _ScoreLine:
    ours = results[split].scores[metric]["all"]
    paper = None if run.schema.photographs else _papers_figure(split, metric)
    return _ScoreLine(_title(run, metric), split, ours, interval_text(ours), paper)


def _read_results(run: TrainingRun) -> ResultsBySplit:
    folders = {split: run.folder / kinds.RESULTS_FOLDER / split for split in ("test", "validation")}
    return {split: read_results(folder) for split, folder in folders.items() if (folder / kinds.SCORES_FILE).is_file()}


def _general_results(run: TrainingRun) -> records.EvaluationResults | None:
    """Read the results of the general stages, if they are the model at the run's root and have been scored."""
    folder = run.folder / kinds.RESULTS_FOLDER / GENERAL_REPORT.folder
    return read_results(folder) if RunFacts(run).is_general and (folder / kinds.SCORES_FILE).is_file() else None


def _general_scores(run: TrainingRun) -> list[Score]:
    if not (saved := _general_results(run)):
        return []
    title, mean = "Accuracy at IoU 0.5, the general stages", round(saved.scores["accuracy"]["all"]["mean"], 2)
    return [
        Score(GROUNDING_TASK, "grounding/mdetr/general", title, mean, _data_name(run, saved), saved.config, saved.split)
    ]


def _data_name(run: TrainingRun, saved: records.EvaluationResults) -> str:
    return saved.data if run.schema.photographs or is_repo_id(saved.data) else "clevr-implicit"


def _controls(run: TrainingRun) -> str:
    """Render the study's headline, where the run has a study with controls."""
    path = run.folder / kinds.STUDY_FOLDER / kinds.SCORES_FILE
    study = kinds.STUDY.read(path) if path.is_file() else {}
    return to_markdown(headline_blocks(study["headline"], study.get("parameters", {}))) if "headline" in study else ""


def _read_stage(run: TrainingRun, stage: Stage) -> _StageFacts:
    config = read_json(run.stage(stage) / "config.json")
    base = str(config.get("fine_tuned_from"))
    return _StageFacts(
        stage,
        config["architectures"][0],
        _JOBS.get(stage, f"Finds the referent's box from {_TEXTS.get(stage.arm, 'a text')}."),
        run.parameters(stage),
        base if is_repo_id(base) else None,
        run.history(stage),
        run.custom_grounders.get(stage.family),
    )


def _in_words(value: SettingValue) -> str:
    """Write a setting, or a group of them, for a cell of a table."""
    if isinstance(value, Mapping):
        parts = []
        for key, inner in value.items():
            if inner is not None:
                shown = f"({_in_words(inner)})" if isinstance(inner, Mapping) else _in_words(inner)
                parts.append(f"{key.replace('_', ' ')} {shown}")
        return ", ".join(parts) or "the defaults"
    return ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _stage_of(metric: str) -> Stage:
    """Find the stage that a metric scores: `cloze` for `cloze/base`, and `mdetr-tie` for `grounding/mdetr/tie`."""
    match metric.split("/"):
        case ["grounding", family, arm]:
            return Stage(family, arm)
    return Stage(metric.split("/")[0])


def _title(run: TrainingRun, metric: str) -> str:
    size = f" {shown_size(run.parameters(_stage_of(metric)))}" if run.has(_stage_of(metric)) else ""
    match metric.split("/"):
        case ["cloze", strategy]:
            return f"Cloze accuracy, ViLT{size}, {strategy.capitalize()}"
        case ["grounding", model, arm]:
            return f"Accuracy at IoU 0.5, {model.upper()}{size} on {_TEXTS.get(arm, arm)}"
        case ["prompt"]:
            return f"Exact prompts, T5{size}"
    return {"detector": "Whole scene detected"}.get(metric, metric)


def _papers_figure(split: str, metric: str) -> float | None:
    match metric.split("/"):
        case ["cloze", strategy]:
            return TABLE_3[split].get(strategy, {}).get("all")
        case ["grounding", model, arm]:
            return TABLE_4[split].get(model, {}).get(arm)
    return None


def _pipeline_scores(run: TrainingRun, results: ResultsBySplit, families: Iterable[str]) -> list[Score]:
    """Give only TIE's trained steps, since a baseline or a ceiling that reads labels would pass for its score."""
    metrics = [*(f"grounding/{family}/tie" for family in families), "cloze/multi-step", "prompt"]
    trained = [metric for metric in metrics if run.has(_stage_of(metric))]
    wanted = [(split, metric) for split in results for metric in trained if metric in results[split].scores]
    return list(_scores(run, results, wanted))


def _scores(run: TrainingRun, results: ResultsBySplit, wanted: Iterable[tuple[str, str]]) -> Iterator[Score]:
    for split, metric in wanted:
        saved = results[split]
        yield Score(
            _TASKS.get(_stage_of(metric).family, GROUNDING_TASK),
            metric,
            _title(run, metric),
            round(saved.scores[metric]["all"]["mean"], 2),
            _data_name(run, saved),
            saved.config,
            split,
        )
