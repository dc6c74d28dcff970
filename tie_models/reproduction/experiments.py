"""What the study measures beyond a run's own report, as records that can be scored again.

The controls are grounders on the implicit text that get the samples, and the loss, that TIE gets from its cloze model.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from clevr_implicit_builder.checks.baselines import Baselines
from clevr_implicit_builder.expressions.annotation import Row
from tie_models.data.prompt_corpus import GROUPS, prompt_pairs
from tie_models.modeling.prompt import RuleDesigner
from tie_models.predictor.pipeline import load_filler, load_grounder
from tie_models.runs import CONTROL_ARMS, CURVE, GROUNDER_FAMILIES, TrainingRun, grounder_stage
from tie_models.scoreboard.folders import read_evaluation
from tie_models.scoreboard.measures.judging import judge
from tie_models.scoreboard.measures.metrics import box_hits, percent
from tie_models.scoreboard.measures.records import Answer, ScoredRow
from tie_models.scoreboard.measures.scoring import row_outcomes
from tie_models.scoreboard.predictions import design, fill_prompts, ground
from tie_models.training.headline import ARM_TITLES
from tie_models.training.stages import Stages
from vl_common.files.kinds import CURVE_FILE, RESULTS_FOLDER

TRANSFERS = ("refplus-on-implicit", "implicit-on-tie", "explicit-on-implicit", "explicit-on-tie")
"""The text that a grounder trained on, and the text that it is given (Tables 5 and 7)."""
CONTROL_STRATEGIES = ("base", "multi-step")
REFPLUS_ARMS = ("refplus", "refplus-tie")
HELD_OUT_TEXTS = 200
"""How many texts are drawn for each group, before repeats are dropped."""


class StudyRow(ScoredRow):
    baselines: dict[str, float]
    """Whether each of the audit's shortcuts hits."""


class RefplusRow(BaseModel):
    """A single-referent expression, as it is and after TIE, with the box that each text gives."""

    id: str
    image_id: str
    bbox: list[float]
    texts: dict[str, str]
    boxes: dict[str, list[float]]

    @property
    def cluster(self) -> str:
        return self.image_id


def trained_arms(run: TrainingRun, family: str) -> list[str]:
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
    for family in GROUNDER_FAMILIES:
        for arm in (arm for arm in trained_arms(run, family) if arm in CONTROL_ARMS):
            grounder = load_grounder(run, grounder_stage(arm, family), stages.accelerator.device)
            boxes = ground(grounder, scenes.examples.column("expression"), scenes)
            records = [with_further_box(row, family, arm, box) for row, box in zip(records, boxes, strict=True)]
    return records


def training_samples(run: TrainingRun, stage: str) -> list[int]:
    """Count the samples behind each point of a stage's curve. The `tie` arm's include the cloze model's."""
    curve = CURVE.read(run.stage(stage) / CURVE_FILE)
    before = training_samples(run, "cloze")[-1] if stage.endswith("-tie") else 0
    return [before + point["step"] * curve["schedule"]["batch_size"] for point in curve["points"]]


def headline(run: TrainingRun, records: Mapping[int, Sequence[ScoredRow]]) -> dict[str, Any]:
    """Give each grounder's training samples, and each seed's accuracy. `records` are the test split's, by seed."""

    def accuracy(lines: Sequence[ScoredRow], family: str, arm: str) -> float:
        return percent([bool((line.answers or {})[f"{family}/{arm}"].hit) for line in lines])

    families: dict[str, Any] = {family: {} for family in GROUNDER_FAMILIES}
    for family, arms in families.items():
        for arm in (arm for arm in trained_arms(run, family) if arm != "explicit"):
            arms[arm] = {
                "samples": training_samples(run, grounder_stage(arm, family))[-1],
                "accuracies": [accuracy(lines, family, arm) for lines in records.values()],
            }
    return {"seeds": list(records), "families": families}


def implicit_records(stages: Stages, split: str, baselines: Baselines) -> list[StudyRow]:
    """Return the run's scored rows, with the transfers, the controls and the audit's baselines added."""
    run, scenes, device = stages.run, stages.with_detections(split), stages.accelerator.device
    records = records_with_controls(stages, split)
    outputs = [record.predicted for record in records if record.predicted]
    texts = {"implicit": scenes.examples.column("expression"), "tie": [output.explicit for output in outputs]}
    for family in GROUNDER_FAMILIES:
        for transfer in TRANSFERS:
            trained_on, _, given = transfer.partition("-on-")
            boxes = ground(load_grounder(run, grounder_stage(trained_on, family), device), texts[given], scenes)
            records = [with_further_box(row, family, transfer, box) for row, box in zip(records, boxes, strict=True)]
    control, prompts = load_filler(run, "cloze-alphabetical", device), [output.prompt for output in outputs]
    for strategy in CONTROL_STRATEGIES:
        for output, filling in zip(outputs, fill_prompts(control, prompts, scenes, strategy), strict=True):
            output.values[f"alphabetical-{strategy}"] = filling.values
    hits = baselines.hits(scenes.rows)
    return [StudyRow(**dict(record), baselines=own) for record, own in zip(records, hits, strict=True)]


def implicit_outcomes(record: StudyRow) -> Iterator[tuple[str, float]]:
    yield from row_outcomes(record)
    yield from ((f"baseline/{name}", hit) for name, hit in record.baselines.items())


def refplus_records(stages: Stages, split: str) -> list[RefplusRow]:
    """Run VLTVG on single-referent expressions, as they are and after TIE."""
    scenes, device = stages.with_detections(split, refplus=True), stages.accelerator.device
    texts = {arm: stages.texts(arm, split) for arm in REFPLUS_ARMS}
    boxes = {arm: ground(load_grounder(stages.run, f"vltvg-{arm}", device), texts[arm], scenes) for arm in texts}
    return [
        RefplusRow(
            **{name: row[name] for name in ("id", "image_id", "bbox")},
            texts={arm: texts[arm][number] for arm in texts},
            boxes={arm: boxes[arm][number] for arm in texts},
        )
        for number, row in enumerate(scenes.rows)
    ]


def refplus_outcomes(record: RefplusRow) -> Iterator[tuple[str, float]]:
    yield from ((arm, box_hits(box, record.bbox)) for arm, box in record.boxes.items())
    before, after = (record.texts[arm].split() for arm in REFPLUS_ARMS)
    yield "changed", before != after


def designer_records(stages: Stages) -> list[Row]:
    """Run T5 and the rules on wordings and nouns that neither training nor validation holds."""
    pairs = [(group, *pair) for group in GROUPS for pair in sorted(set(prompt_pairs("test", group, HELD_OUT_TEXTS)))]
    texts = [text for _, text, _ in pairs]
    made = zip(design(stages.designer, texts), RuleDesigner()(texts), strict=True)
    return [
        {"group": group, "text": text, "prompt": prompt, "predicted": {"t5": t5, "rules": rules}}
        for (group, text, prompt), (t5, rules) in zip(pairs, made, strict=True)
    ]


def designer_scores(records: Sequence[Row]) -> dict[str, dict[str, float]]:
    """Give, for each group, the number of texts, and each designer's exact prompts in percent."""
    scores = {}
    for group in GROUPS:
        some = [record for record in records if record["group"] == group]
        exact = {name: percent([row["predicted"][name] == row["prompt"] for row in some]) for name in ("t5", "rules")}
        scores[group] = {"texts": len(some), **exact}
    return scores
