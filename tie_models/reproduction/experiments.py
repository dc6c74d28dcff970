"""What the study measures beyond a run's own report. Each function returns records that can be scored again."""

from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from clevr_implicit_builder.checks.baselines import Baselines
from clevr_implicit_builder.expressions.annotation import Row
from tie_models.data.prompt_corpus import GROUPS, prompt_pairs
from tie_models.measures.metrics import box_hits, percent
from tie_models.measures.records import ScoredRow
from tie_models.measures.scoring import row_outcomes
from tie_models.modeling.prompt import RuleDesigner
from tie_models.predictions import design, fill_prompts, ground
from tie_models.predictor.pipeline import load_filler, load_grounder
from tie_models.reproduction.controls import records_with_controls, with_further_box
from tie_models.runs import FAMILIES, grounder_stage
from tie_models.training.stages import Stages

TRANSFERS = ("refplus-on-implicit", "implicit-on-tie", "explicit-on-implicit", "explicit-on-tie")
"""The text that a grounder trained on, and the text that it is given (Tables 5 and 7)."""
CONTROL_STRATEGIES = ("base", "multi-step")
REFPLUS_ARMS = ("refplus", "refplus-tie")
HELD_OUT_TEXTS = 200
"""Drawn for each group. Repeats are dropped."""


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


def implicit_records(stages: Stages, split: str, baselines: Baselines) -> list[StudyRow]:
    """Return the run's scored rows, with the transfers, the controls and the audit's baselines added."""
    run, scenes, device = stages.run, stages.with_detections(split), stages.accelerator.device
    records = records_with_controls(stages, split)
    outputs = [record.predicted for record in records if record.predicted]
    texts = {"implicit": scenes.examples.column("expression"), "tie": [output.explicit for output in outputs]}
    for family in FAMILIES:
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
    """Table 6: VLTVG on single-referent expressions, as they are and after TIE."""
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
    """T5 and the rules, on wordings and nouns that neither training nor validation holds."""
    pairs = [(group, *pair) for group in GROUPS for pair in sorted(set(prompt_pairs("test", group, HELD_OUT_TEXTS)))]
    texts = [text for _, text, _ in pairs]
    made = zip(design(stages.designer, texts), RuleDesigner()(texts), strict=True)
    return [
        {"group": group, "text": text, "prompt": prompt, "predicted": {"t5": t5, "rules": rules}}
        for (group, text, prompt), (t5, rules) in zip(pairs, made, strict=True)
    ]


def designer_scores(records: Sequence[Row]) -> dict[str, dict[str, float]]:
    """By group: the number of texts, and each designer's exact prompts in percent."""
    scores = {}
    for group in GROUPS:
        some = [record for record in records if record["group"] == group]
        exact = {name: percent([row["predicted"][name] == row["prompt"] for row in some]) for name in ("t5", "rules")}
        scores[group] = {"texts": len(some), **exact}
    return scores
