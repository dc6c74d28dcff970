"""TIE against implicit arms that get what it gets, over several seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from tie_models.measures.judging import judge
from tie_models.measures.metrics import percent
from tie_models.measures.records import Answer, ScoredRow
from tie_models.outputs.headline import ARM_TITLES
from tie_models.predictions import ground
from tie_models.predictor.pipeline import load_grounder
from tie_models.runs import CONTROL_ARMS, CURVE, FAMILIES, TrainingRun, grounder_stage, shown_size
from tie_models.scoreboard.folders import read_evaluation
from tie_models.training.stages import Stages
from vl_common.errors import UserError
from vl_common.files.kinds import CURVE_FILE, RESULTS_FOLDER
from vl_common.outputs.documents import Illustration

MAX_SEEDS = 20


def chosen_seeds(seed: int, seeds: int | Sequence[int]) -> list[int]:
    """`seeds` counts from `seed`, or names them all. The run's own comes first."""
    count = seeds if isinstance(seeds, int) else len(seeds)
    if not 1 <= count <= MAX_SEEDS:
        raise UserError(f"`seeds` must be from 1 to {MAX_SEEDS} seeds, not {count}")
    if isinstance(seeds, int):
        return list(range(seed, seed + seeds))
    if len(set(seeds)) < count:
        raise UserError("`seeds` names a seed twice")
    if seed not in seeds:
        raise UserError(f"`seeds` must include the run's own seed, {seed}, which `seed` sets")
    return [seed, *(other for other in seeds if other != seed)]


def _trained_arms(run: TrainingRun, family: str) -> list[str]:
    return [arm for arm in ARM_TITLES if run.has(grounder_stage(arm, family))]


def with_further_box(row: ScoredRow, family: str, name: str, box: list[float]) -> ScoredRow:
    """Return a run's row with one more named answer, judged."""
    if row.predicted:
        row.predicted.boxes[family][name] = box
    judged = judge(Answer(bbox=box), row.label)
    return row.model_copy(update={"answers": {**(row.answers or {}), f"{family}/{name}": judged}})


def records_with_controls(stages: Stages, split: str) -> list[ScoredRow]:
    """Return the run's scored rows, with the answers of each control that it has trained."""
    run, scenes = stages.run, stages.with_detections(split)
    records = read_evaluation(run.folder / RESULTS_FOLDER / split).rows
    for family in FAMILIES:
        for arm in (arm for arm in _trained_arms(run, family) if arm in CONTROL_ARMS):
            grounder = load_grounder(run, grounder_stage(arm, family), stages.accelerator.device)
            boxes = ground(grounder, scenes.examples.column("expression"), scenes)
            records = [with_further_box(row, family, arm, box) for row, box in zip(records, boxes, strict=True)]
    return records


def _samples(run: TrainingRun, stage: str) -> list[int]:
    """The training samples behind each point of a stage's curve. The `tie` arm's include the cloze model's."""
    curve = CURVE.read(run.stage(stage) / CURVE_FILE)
    before = _samples(run, "cloze")[-1] if stage.endswith("-tie") else 0
    return [before + point["step"] * curve["schedule"]["batch_size"] for point in curve["points"]]


def headline(run: TrainingRun, records: Mapping[int, Sequence[ScoredRow]]) -> dict[str, Any]:
    """By family and arm: the training samples, and each seed's accuracy. `records` are the test split's, by seed."""

    def accuracy(lines: Sequence[ScoredRow], family: str, arm: str) -> float:
        return percent([bool((line.answers or {})[f"{family}/{arm}"].hit) for line in lines])

    families: dict[str, Any] = {family: {} for family in FAMILIES}
    for family, arms in families.items():
        for arm in (arm for arm in _trained_arms(run, family) if arm != "explicit"):
            arms[arm] = {
                "samples": _samples(run, grounder_stage(arm, family))[-1],
                "accuracies": [accuracy(lines, family, arm) for lines in records.values()],
            }
    return {"seeds": list(records), "families": families}


def samples_figure(runs: Sequence[TrainingRun]) -> Illustration:
    """One line for each arm of each seed's run."""
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    for axes, family in zip(figure.subplots(1, len(FAMILIES), sharey=True), FAMILIES, strict=True):
        for run in runs:
            for arm in _trained_arms(run, family):
                stage, color = grounder_stage(arm, family), f"C{list(ARM_TITLES).index(arm)}"
                scores = [point["validation"]["accuracy"] for point in run.curve(stage)]
                label = ARM_TITLES[arm] if run is runs[0] else None
                axes.plot(_samples(run, stage), scores, marker=".", color=color, label=label)
        size = shown_size(runs[0].parameters(grounder_stage("tie", family)))
        axes.set(title=f"{family.upper()} {size}", ylim=(0, 102), xlim=(0, None))
        axes.set_xlabel("training samples (after TIE: the cloze model's too)")
    figure.axes[0].set_ylabel("validation accuracy (%)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle(f"Preset: {runs[0].preset}")
    return Illustration.of("samples.png", "Accuracy against training samples", figure)
