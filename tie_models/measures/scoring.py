"""Scores, computed from saved predictions and nothing else."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from clevr_implicit_builder.expressions.annotation import Row
from clevr_implicit_builder.expressions.comparisons import cell_name
from tie_models.measures.metrics import box_hits, values_match
from vl_common.bootstrap import clustered_interval
from vl_common.boxes import iou
from vl_common.errors import UserError
from vl_common.files.formats import Format
from vl_common.files.textfiles import read_text

PREDICTION = Format(
    "TIE prediction",
    1,
)
SOLVER = "grounding/solver"
OUTERMOST, CHANCE, LARGEST, LEARNED = "grounding/outermost", "baseline/chance", "baseline/largest", "baseline/learned"
SHORTCUTS = {
    OUTERMOST: "Outermost object (true boxes)",
    LEARNED: "Learned from positions and text (true boxes)",
    LARGEST: "Largest object (true boxes)",
    CHANCE: "Random object (true boxes)",
}
"""Ways to answer that compare no attributes, by metric. Each chooses among the objects that the noun names."""
ERROR_KINDS = ("perception", "wrong pair", "wrong side")

Scores = dict[str, dict[str, dict[str, Any]]]
Outcomes = Callable[[Row], Iterable[tuple[str, float]]]
"""From a record to each metric's value for it, between 0 and 1."""


def shortcut_outcomes(label: Row) -> Iterator[tuple[str, float]]:
    """Those of `SHORTCUTS` for which the label holds enough."""
    yield OUTERMOST, box_hits(label["outermost"], label["bbox"])
    if "boxes" in label:
        boxes = [label["boxes"][index] for index in label["candidates"]]
        yield CHANCE, sum(box_hits(box, label["bbox"]) for box in boxes) / len(boxes)
        yield LARGEST, box_hits(max(boxes, key=lambda box: box[2] * box[3]), label["bbox"])
    if "learned_shortcut_hits" in label:
        yield LEARNED, label["learned_shortcut_hits"]


def run_outcomes(record: Row) -> Iterator[tuple[str, float]]:
    predicted, label = record["predicted"], record["label"]
    if "objects" in predicted:
        yield "detector", label["scene_detected"]
        yield SOLVER, box_hits(predicted["solver"], label["bbox"])
    yield "prompt", predicted["prompt"] == label["prompt"]
    for strategy, values in predicted["values"].items():
        yield f"cloze/{strategy}", values_match(values, label["values"], label["kind"])
    for model, boxes in predicted["boxes"].items():
        for arm, box in boxes.items():
            yield f"grounding/{model}/{arm}", box_hits(box, label["bbox"])
            yield f"iou/{model}/{arm}", iou(box, label["bbox"])
    yield from shortcut_outcomes(label)


def cells(record: Row) -> Sequence[str]:
    kind = record["label"]["kind"]
    return "all", kind, cell_name(kind, len(record["label"]["attributes"]))


def score(
    records: Sequence[Row], outcomes: Outcomes = run_outcomes, groups: Callable[[Row], Sequence[str]] = cells
) -> Scores:
    """By metric and group (`all`, each kind, each cell): the mean in percent, with a 95% interval by image."""
    found: dict[tuple[str, str], list[tuple[float, str]]] = defaultdict(list)
    for record in records:
        for metric, outcome in outcomes(record):
            for group in groups(record):
                found[metric, group].append((100 * outcome, record["image_id"]))
    scores: Scores = defaultdict(dict)
    for (metric, group), pairs in sorted(found.items()):
        values, images = zip(*pairs, strict=True)
        interval = clustered_interval(values, images, resamples=1000, bounds=(0, 100))
        scores[metric][group] = {**interval.stored(), "rows": len(pairs)}
    return dict(scores)


def error_kind(record: Row, box: Sequence[float]) -> str | None:
    """Why `box` misses. It is perception's fault when the scene was misread and the exact solver misses too."""
    predicted, label = record["predicted"], record["label"]
    if box_hits(box, label["bbox"]):
        return None
    if "solver" in predicted and not label["scene_detected"] and not box_hits(predicted["solver"], label["bbox"]):
        return "perception"
    return "wrong side" if box_hits(box, label["partner"]) else "wrong pair"


def read_predictions(path: str | Path, kind: Format = PREDICTION) -> list[dict[str, Any]]:
    """The lines of a predictions.jsonl, ready for `score`."""
    path, records = Path(path), []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                records.append(kind.check(json.loads(line), path))
            except json.JSONDecodeError as error:
                raise UserError(f"{path}, line {number}, is not valid JSON: {error.msg}") from None
    return records
