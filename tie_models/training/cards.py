"""Writes a run's cards, from its manifest, checkpoints and saved results."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from clevr_implicit_builder.expressions.wording import texts
from clevr_implicit_builder.scenes.schema import Schema
from hub_cards.outputs.cards import local_name, render_card, write_card
from hub_cards.outputs.evaluations import Score, eval_results, model_index
from tie_models.runs import CURVE, TrainingRun, grounder_stage, shown_size
from tie_models.scoreboard.measures.paper import TABLE_3, TABLE_4
from tie_models.scoreboard.paper_tables import INTERVALS
from tie_models.scoreboard.report import results_markdown
from tie_models.training.headline import headline_blocks
from vl_common.errors import writing_to
from vl_common.files import kinds
from vl_common.files.folders import write_atomic
from vl_common.files.kinds import EVAL_RESULTS
from vl_common.files.textfiles import read_json
from vl_common.models.hub import is_repo_id
from vl_common.outputs.documents import to_markdown
from vl_common.outputs.text import interval_text

_AUTO_CLASSES = {"prompt": "AutoModelForSeq2SeqLM", "cloze": "AutoModelForMaskedLM"}
_JOBS = {
    "detector": "Finds each object's box and attributes.",
    "prompt": "Adds masks to an implicit expression.",
    "cloze": "Fills a prompt's masks from the image.",
    "cloze-alphabetical": "Fills a prompt's masks from the image, with each pair of values in alphabetical order.",
}
_TEXTS = {
    "implicit": "the implicit expression",
    "matched": "the implicit expression, trained on as many samples as the cloze model and the `tie` arm together",
    "paired": "the implicit expression, trained like the `matched` arm and with the loss on the compared pair",
    "tie": "TIE's explicit text",
    "explicit": "the true explicit text",
    "refplus": "a single-referent expression",
    "refplus-tie": "TIE's rewriting of a single-referent expression",
}
_TASKS = {"detector": "object-detection", "prompt": "text-generation", "cloze": "fill-mask"}
_GROUNDING = "zero-shot-object-detection"

Results = Mapping[str, Mapping[str, Any]]
"""Each scored split's results.json."""


@dataclass(frozen=True)
class _Stage:
    name: str
    family: str
    arm: str
    architecture: str
    job: str
    parameters: int
    base: str | None
    curve: Mapping[str, Any]
    code: str | None
    """The `file.py:Class` of a researcher's own grounder."""

    @property
    def size(self) -> str:
        return shown_size(self.parameters)

    @property
    def auto_class(self) -> str:
        return _AUTO_CLASSES.get(self.family, "AutoModel")


def write_cards(run: TrainingRun) -> None:
    """Write a README for the run and for each trained stage, and the scores in the Hub's formats."""
    for name, card in render_cards(run).items():
        write_card(run.folder / name, card)
    path = run.folder / EVAL_RESULTS
    # A task takes one score from a repository: that of the grounder which the pipeline loads.
    scores = _pipeline_scores(run, _read_results(run), [run.best_grounder()])
    notes = f"Preset: {run.preset}. Dataset fingerprint: {run.manifest['settings']['dataset']}."
    if entries := eval_results(scores, notes):
        write_atomic(path, entries)
    else:
        with writing_to(path):
            path.unlink(missing_ok=True)


def render_cards(run: TrainingRun) -> dict[str, str]:
    """Render each card, by its folder within the run, where "." is the run's own. An untrained run has none."""
    families = ["detector", "prompt", "cloze", *run.families]
    names = [curve.parent.name for curve in run.folder.glob(f"[!.]*/{kinds.CURVE_FILE}")]
    stages = [_read_stage(run, name) for name in names if name.partition("-")[0] in families]
    stages.sort(key=lambda stage: (families.index(stage.family), [*_TEXTS, stage.arm].index(stage.arm), stage.arm))
    if not stages:
        return {}
    results, by_rules = _read_results(run), "designer" in run.manifest
    shared = {
        "run": run,
        "name": local_name(run.folder),
        "photographs": run.schema.photographs,
        "has_curves": (run.folder / kinds.CURVES_PICTURE).is_file(),
        "has_study": (run.folder / kinds.STUDY_FOLDER / kinds.STUDY_REPORT).is_file(),
    }
    headline = results.get("test") or results.get("validation")
    needed = [*([] if by_rules else ["prompt"]), "cloze", grounder_stage("tie", run.best_grounder())]
    unused = ("prompt_model", "prompt") if by_rules else ()
    preset = run.manifest["settings"]["preset"]
    scores = model_index("TIE", _pipeline_scores(run, results, run.families))
    run_card = render_card(
        "tie_run.md.j2",
        {**_metadata(run), "pipeline_tag": _GROUNDING, **scores},
        stages=stages,
        by_rules=by_rules,
        example=_example(run.schema),
        is_whole=all(map(run.has, needed)),
        tables=_tables(run, headline) if headline else "",
        controls=_controls(run),
        settings={key: _plain(value) for key, value in preset.items() if value and key not in unused},
        **shared,
    )
    return {".": run_card, **{stage.name: _stage_card(run, stage, results, shared) for stage in stages}}


def _metadata(run: TrainingRun) -> dict[str, Any]:
    """Weights that learned from a user's photographs may be bound by their terms, so they get no licence from us."""
    tags = ["referring-expression-comprehension", "visual-reasoning"]
    common = {"language": ["en"], "library_name": "clevr-implicit"}
    if run.schema.photographs:
        return {**common, "tags": tags}
    return {"license": "apache-2.0", **common, "tags": [*tags, "clevr"]}


def _example(schema: Schema) -> str:
    group = schema.groups[0]
    attribute = "color" if "color" in group.attributes else group.attributes[0]
    return texts("same", "left", [attribute], [schema.values[attribute][0]], noun=group.noun).expression


def _tables(run: TrainingRun, results: Mapping[str, Any]) -> str:
    return re.sub(r"(?m)^#", "###", results_markdown({"parameters": run.all_parameters(), **results}))


def _stage_card(run: TrainingRun, stage: _Stage, results: Results, shared: Mapping[str, Any]) -> str:
    found = [
        (split, metric) for split in results for metric in results[split]["scores"] if _stage_of(metric) == stage.name
    ]
    rows = [
        {
            "title": _title(run, metric),
            "split": split,
            "ours": results[split]["scores"][metric]["all"],
            "shown": interval_text(results[split]["scores"][metric]["all"]),
            "paper": None if run.schema.photographs else _papers_figure(split, metric),
        }
        for split, metric in found
    ]
    metadata = {
        **_metadata(run),
        **({"base_model": stage.base} if stage.base else {}),
        **model_index(f"TIE {stage.name} {stage.size}", list(_scores(run, results, found))),
    }
    return render_card("tie_stage.md.j2", metadata, stage=stage, rows=rows, intervals=INTERVALS, **shared)


def _read_results(run: TrainingRun) -> Results:
    paths = {split: run.folder / kinds.RESULTS_FOLDER / split / kinds.SCORES_FILE for split in ("test", "validation")}
    return {split: kinds.SCOREBOARD.read(path) for split, path in paths.items() if path.is_file()}


def _controls(run: TrainingRun) -> str:
    """Render the study's headline, where the run has a study with controls."""
    path = run.folder / kinds.STUDY_FOLDER / kinds.SCORES_FILE
    study = kinds.STUDY.read(path) if path.is_file() else {}
    return to_markdown(headline_blocks(study)) if "headline" in study else ""


def _read_stage(run: TrainingRun, name: str) -> _Stage:
    config, (family, _, arm) = read_json(run.stage(name) / "config.json"), name.partition("-")
    base = str(config.get("fine_tuned_from"))
    return _Stage(
        name,
        family,
        arm,
        config["architectures"][0],
        _JOBS.get(name) or _JOBS.get(family) or f"Finds the referent's box from {_TEXTS.get(arm, 'a text')}.",
        run.parameters(name),
        base if is_repo_id(base) else None,
        CURVE.read(run.stage(name) / kinds.CURVE_FILE),
        run.custom_grounders.get(family),
    )


def _plain(value: Any) -> str:
    if isinstance(value, Mapping):
        given = {key.replace("_", " "): inner for key, inner in value.items() if inner is not None}
        parts = (
            f"{key} ({_plain(inner)})" if isinstance(inner, Mapping) else f"{key} {inner}"
            for key, inner in given.items()
        )
        return ", ".join(parts) or "the defaults"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _stage_of(metric: str) -> str:
    """`cloze/base` scores `cloze`, and `grounding/mdetr/tie` scores `mdetr-tie`."""
    kind, _, rest = metric.partition("/")
    return rest.replace("/", "-") if kind == "grounding" else kind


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


def _pipeline_scores(run: TrainingRun, results: Results, families: Iterable[str]) -> list[Score]:
    """Give only TIE's trained steps, since a baseline or a ceiling that reads labels would pass for its score."""
    metrics = [*(f"grounding/{family}/tie" for family in families), "cloze/multi-step", "prompt"]
    trained = [metric for metric in metrics if run.has(_stage_of(metric))]
    wanted = [(split, metric) for split in results for metric in trained if metric in results[split]["scores"]]
    return list(_scores(run, results, wanted))


def _scores(run: TrainingRun, results: Results, wanted: Iterable[tuple[str, str]]) -> Iterator[Score]:
    for split, metric in wanted:
        saved = results[split]
        yield Score(
            _TASKS.get(metric.partition("/")[0], _GROUNDING),
            metric,
            _title(run, metric),
            round(saved["scores"][metric]["all"]["mean"], 2),
            saved["data"] if run.schema.photographs or is_repo_id(saved["data"]) else "clevr-implicit",
            saved["config"],
            split,
        )
