"""What the study measures beyond a run's own report, as records that can be scored again.

The controls are grounders on the implicit text that get the samples, and the loss, that TIE gets from its cloze model.
"""

from collections.abc import Iterator, Mapping, Sequence

from pydantic import BaseModel

from clevr_implicit_builder.checks.baselines import Baselines
from tie_models.data.prompt_corpus import GROUPS, prompt_pairs
from tie_models.loading.stages import load_filler, load_grounder, rule_designer
from tie_models.reproduction.results import DesignerScores
from tie_models.runs import ALPHABETICAL_CLOZE, CLOZE, CONTROL_ARMS, GROUNDER_FAMILIES, REFPLUS_ARMS, Stage, TrainingRun
from tie_models.scoreboard.folders import read_evaluation
from tie_models.scoreboard.measures.judging import judge
from tie_models.scoreboard.measures.metrics import box_hits, percent
from tie_models.scoreboard.measures.records import Answer, ScoredRow
from tie_models.scoreboard.measures.scoring import row_outcomes
from tie_models.scoreboard.predictions import design, fill_prompts, ground
from tie_models.training.headline import ARM_TITLES, ArmResult, Headline
from tie_models.training.runner import JobRunner
from vl_common.files.kinds import RESULTS_FOLDER

TRANSFERS = ("refplus-on-implicit", "implicit-on-tie", "explicit-on-implicit", "explicit-on-tie")
"""The text that a grounder trained on, and the text that it is given (Tables 5 and 7)."""
CONTROL_STRATEGIES = ("base", "multi-step")
HELD_OUT_TEXTS = 200
"""How many texts are drawn for each group, before repeats are dropped."""


class StudyRow(ScoredRow):
    """A run's scored row, with the answers of the study's further grounders and of the baselines."""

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


class DesignerRow(BaseModel):
    """A generated text, with its true prompt and the prompt that each designer gave."""

    group: str
    text: str
    prompt: str
    predicted: dict[str, str]


def trained_arms(run: TrainingRun, family: str) -> list[str]:
    """List the arms of a family that the run has trained, among those that the headline shows."""
    return [arm for arm in ARM_TITLES if run.has(Stage(family, arm))]


def with_further_box(row: ScoredRow, family: str, name: str, box: list[float]) -> ScoredRow:
    """Return a run's row with one more named answer, judged."""
    if row.predicted:
        row.predicted.boxes[family][name] = box
    judged = judge(Answer(bbox=box), row.label)
    return row.model_copy(update={"answers": {**(row.answers or {}), f"{family}/{name}": judged}})


def records_with_controls(runner: JobRunner, split: str) -> list[ScoredRow]:
    """Return the run's scored rows, with the answers of each control that it has trained."""
    run, scenes = runner.run, runner.with_detections(split)
    records = read_evaluation(run.folder / RESULTS_FOLDER / split).rows
    for family in GROUNDER_FAMILIES:
        for arm in (arm for arm in trained_arms(run, family) if arm in CONTROL_ARMS):
            grounder = load_grounder(run, Stage(family, arm), runner.accelerator.device)
            boxes = ground(grounder, scenes.examples.column("expression"), scenes)
            records = [with_further_box(row, family, arm, box) for row, box in zip(records, boxes, strict=True)]
    return records


def training_samples(run: TrainingRun, stage: Stage) -> list[int]:
    """Count the samples behind each point of a stage's curve. The `tie` arm's include the cloze model's."""
    history = run.history(stage)
    before = training_samples(run, CLOZE)[-1] if stage.reads_tie_text else 0
    return [before + point["step"] * int(history["schedule"]["batch_size"]) for point in history["points"]]


def headline(run: TrainingRun, records: Mapping[int, Sequence[ScoredRow]]) -> Headline:
    """Give each grounder's training samples, and each seed's accuracy. `records` are the test split's, by seed."""

    def result(stage: Stage) -> ArmResult:
        name = f"{stage.family}/{stage.arm}"
        accuracies = [percent([bool((row.answers or {})[name].hit) for row in rows]) for rows in records.values()]
        return ArmResult(samples=training_samples(run, stage)[-1], accuracies=accuracies)

    families = {
        family: {arm: result(Stage(family, arm)) for arm in trained_arms(run, family) if arm != "explicit"}
        for family in GROUNDER_FAMILIES
    }
    return Headline(seeds=list(records), families=families)


def implicit_records(runner: JobRunner, split: str, baselines: Baselines) -> list[StudyRow]:
    """Return the run's scored rows, with the transfers, the controls and the audit's baselines added."""
    run, scenes, device = runner.run, runner.with_detections(split), runner.accelerator.device
    records = records_with_controls(runner, split)
    outputs = [record.predicted for record in records if record.predicted]
    texts = {"implicit": scenes.examples.column("expression"), "tie": [output.explicit for output in outputs]}
    for family in GROUNDER_FAMILIES:
        for transfer in TRANSFERS:
            trained_on, _, given = transfer.partition("-on-")
            boxes = ground(load_grounder(run, Stage(family, trained_on), device), texts[given], scenes)
            records = [with_further_box(row, family, transfer, box) for row, box in zip(records, boxes, strict=True)]
    control, prompts = load_filler(run, ALPHABETICAL_CLOZE, device), [str(output.prompt) for output in outputs]
    for strategy in CONTROL_STRATEGIES:
        for output, filling in zip(outputs, fill_prompts(control, prompts, scenes, strategy), strict=True):
            output.values[f"alphabetical-{strategy}"] = filling.values
    hits = baselines.hits(scenes.rows)
    return [StudyRow(**dict(record), baselines=own) for record, own in zip(records, hits, strict=True)]


def implicit_outcomes(record: StudyRow) -> Iterator[tuple[str, float]]:
    yield from row_outcomes(record)
    yield from ((f"baseline/{name}", hit) for name, hit in record.baselines.items())


def refplus_records(runner: JobRunner, split: str) -> list[RefplusRow]:
    """Run VLTVG on single-referent expressions, as they are and after TIE."""
    scenes, device = runner.with_detections(split, refplus=True), runner.accelerator.device
    texts = {arm: runner.texts(Stage("vltvg", arm), split) for arm in REFPLUS_ARMS}
    boxes = {arm: ground(load_grounder(runner.run, Stage("vltvg", arm), device), texts[arm], scenes) for arm in texts}
    return [
        RefplusRow(
            id=row["id"],
            image_id=row["image_id"],
            bbox=list(row["bbox"]),
            texts={arm: texts[arm][number] for arm in texts},
            boxes={arm: boxes[arm][number] for arm in texts},
        )
        for number, row in enumerate(scenes.rows)
    ]


def refplus_outcomes(record: RefplusRow) -> Iterator[tuple[str, float]]:
    yield from ((arm, box_hits(box, record.bbox)) for arm, box in record.boxes.items())
    before, after = (record.texts[arm].split() for arm in REFPLUS_ARMS)
    yield "changed", before != after


def designer_records(runner: JobRunner) -> list[DesignerRow]:
    """Run T5 and the rules on wordings and nouns that neither training nor validation holds."""
    pairs = [(group, *pair) for group in GROUPS for pair in sorted(set(prompt_pairs("test", group, HELD_OUT_TEXTS)))]
    texts = [text for _, text, _ in pairs]
    made = zip(design(runner.designer, texts), rule_designer(runner.schema)(texts), strict=True)
    return [
        DesignerRow(group=group, text=text, prompt=prompt, predicted={"t5": t5, "rules": rules})
        for (group, text, prompt), (t5, rules) in zip(pairs, made, strict=True)
    ]


def designer_scores(records: Sequence[DesignerRow]) -> dict[str, DesignerScores]:
    """Score both designers on each group of texts."""

    def exact(rows: Sequence[DesignerRow], designer: str) -> float:
        return percent([row.predicted[designer] == row.prompt for row in rows])

    by_group = {group: [record for record in records if record.group == group] for group in GROUPS}
    return {
        group: DesignerScores(texts=len(rows), t5=exact(rows, "t5"), rules=exact(rows, "rules"))
        for group, rows in by_group.items()
    }
