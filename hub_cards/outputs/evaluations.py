"""Scores in the Hub's forms: a card's `model-index`, and `.eval_results/`, which names the tasks of an `eval.yaml`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml
from huggingface_hub import EvalResult, EvalResultEntry, ModelCardData, eval_result_entries_to_yaml

from vl_common.files.folders import write_atomic
from vl_common.files.kinds import EVAL_TASKS
from vl_common.models.hub import is_repo_id

_MEASURES = ("grounding", "cloze", "prompt")
_SCORED_CONFIGS = ("default", "same", "different", "hard", "paraphrased")
_SCORED_SPLITS = ("test", "validation")


@dataclass(frozen=True)
class Score:
    """One figure of a model on one split of a dataset, as the Hub shows it."""

    task: str
    """One of the Hub's task names."""
    metric: str
    title: str
    value: float
    dataset: str
    config: str
    split: str


def model_index(model: str, scores: Sequence[Score]) -> dict[str, object]:
    """Return what the scores add to a card's metadata."""
    results = [
        EvalResult(
            task_type=score.task,
            dataset_type=score.dataset,
            dataset_name=score.dataset,
            dataset_config=score.config,
            dataset_split=score.split,
            metric_type="accuracy",
            metric_name=score.title,
            metric_config=score.metric,
            metric_value=score.value,
        )
        for score in scores
    ]
    return ModelCardData(model_name=model, eval_results=results).to_dict() if results else {}


def _tasks(configs: Mapping[str, Collection[str]]) -> dict[tuple[str, str, str], str]:
    """Return each task's id, by its measure, config and split."""
    return {
        (measure, config, split): f"{measure}_{config}_{split}"
        for measure in _MEASURES
        for config in _SCORED_CONFIGS
        for split in _SCORED_SPLITS
        if split in configs.get(config, ())
    }


def write_eval_tasks(folder: Path, configs: Mapping[str, Collection[str]], name: str = "CLEVR-Implicit") -> None:
    """Write a dataset's `eval.yaml`, given each config's splits. One with no split to score gets none."""
    tasks = [{"id": task, "config": config, "split": split} for (_, config, split), task in _tasks(configs).items()]
    benchmark = {
        "name": name,
        "description": (
            "Referring expressions that compare two objects. Each score is a percentage of rows: boxes with an IoU of "
            "0.5 or more (grounding), prompts whose masks are all filled right (cloze), and exact prompts (prompt)."
        ),
        "evaluation_framework": "clevr-implicit",
        "tasks": tasks,
    }
    if tasks:
        write_atomic(folder / EVAL_TASKS, yaml.safe_dump(benchmark, sort_keys=False, allow_unicode=True))


def eval_results(scores: Sequence[Score], notes: str) -> str:
    """Write the scores that have a task on a Hub dataset as a file for `.eval_results/`, which is empty if none has."""
    tasks, entries = _tasks(dict.fromkeys(_SCORED_CONFIGS, _SCORED_SPLITS)), []
    for score in scores:
        task = tasks.get((score.metric.partition("/")[0], score.config, score.split))
        if task and is_repo_id(score.dataset):
            entries.append(EvalResultEntry(score.dataset, task, score.value, notes=f"{score.title}. {notes}"))
    return yaml.safe_dump(eval_result_entries_to_yaml(entries), sort_keys=False, allow_unicode=True) if entries else ""
