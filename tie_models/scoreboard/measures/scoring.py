"""Computes scores from stored rows and nothing else."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from clevr_implicit_builder.expressions.comparisons import cell_name
from tie_models.scoreboard.measures.metrics import box_hits, values_match
from tie_models.scoreboard.measures.records import Answer, Label, ScoredRow, Scores
from vl_common.bootstrap import clustered_interval

MEASURES = {"accuracy": "Accuracy at IoU 0.5", "accuracy@0.75": "At 0.75", "accuracy@0.9": "At 0.9", "iou": "Mean IoU"}
"""The titles of the measures of a drawn box. A point or a choice has only an accuracy."""
RIGHTLY_DECLINED, WRONGLY_DECLINED = "declined/rightly", "declined/wrongly"
HELD_OUT_GROUPS = ("not held out", "held out")
TWINS = "twins"
SOLVER = "grounding/solver"
OUTERMOST, CHANCE, LARGEST, LEARNED = "grounding/outermost", "baseline/chance", "baseline/largest", "baseline/learned"
SHORTCUTS = {
    OUTERMOST: "Outermost object (true boxes)",
    LEARNED: "Learned from positions and text (true boxes)",
    LARGEST: "Largest object (true boxes)",
    CHANCE: "Random object (true boxes)",
}
"""The titles of the ways to answer that compare no attributes. Each chooses among the objects that the noun names."""

Outcomes = Callable[[Any], Iterable[tuple[str, float]]]
"""A function that gives each measure's value for one row, between 0 and 1."""


def answer_outcomes(answer: Answer) -> Iterator[tuple[str, float]]:
    """Yield the `MEASURES` of a judged answer to a row that has a referent."""
    yield "accuracy", bool(answer.hit)
    if answer.protocol == "box" and answer.iou is not None:
        yield "accuracy@0.75", answer.iou >= 0.75
        yield "accuracy@0.9", answer.iou >= 0.9
        yield "iou", answer.iou


def shortcut_outcomes(label: Label) -> Iterator[tuple[str, float]]:
    """Yield those of the `SHORTCUTS` for which the label holds enough."""
    if label.bbox is None:
        return
    if label.outermost:
        yield OUTERMOST, box_hits(label.outermost, label.bbox)
    if boxes := label.candidate_boxes:
        yield CHANCE, sum(box_hits(box, label.bbox) for box in boxes) / len(boxes)
        yield LARGEST, box_hits(max(boxes, key=lambda box: box[2] * box[3]), label.bbox)
    if label.learned_shortcut_hits is not None:
        yield LEARNED, label.learned_shortcut_hits


def _stage_outcomes(row: ScoredRow) -> Iterator[tuple[str, float]]:
    label = row.label
    if label.scene_detected is not None:
        yield "detector", label.scene_detected
    if row.predicted:
        yield "prompt", row.predicted.prompt == label.prompt
        for strategy, values in row.predicted.values.items():
            yield f"cloze/{strategy}", values_match(values, label.values or (), label.kind or "")
    for name, answer in (row.answers or {}).items():
        yield f"grounding/{name}", bool(answer.hit)
        yield f"iou/{name}", answer.iou or 0.0


def row_outcomes(row: ScoredRow) -> Iterator[tuple[str, float]]:
    """Yield every measure's value for a row. A row whose request failed has none."""
    if row.hit is None:
        return
    if row.label.bbox is None:
        yield RIGHTLY_DECLINED, row.hit
        return
    yield from answer_outcomes(row)
    yield WRONGLY_DECLINED, row.declined
    yield from _stage_outcomes(row)
    yield from shortcut_outcomes(row.label)


def row_groups(row: ScoredRow) -> Sequence[str]:
    """Name the groups that a row counts in, such as `all`, `same` and `same-2`, which compares two attributes."""
    label = row.label
    by_kind = [label.kind, cell_name(label.kind, len(label.attributes or ()))] if label.kind else []
    by_recipe = [] if label.held_out is None else [HELD_OUT_GROUPS[label.held_out]]
    return ["all", *by_kind, *by_recipe, *([label.status] if label.status else [])]


def score(
    rows: Iterable[Any], outcomes: Outcomes = row_outcomes, groups: Callable[[Any], Sequence[str]] = row_groups
) -> Scores:
    """Return each measure's mean in each group, in percent, with a 95% interval over the rows' `cluster`.

    Example:
        score(read_evaluation("scores/mine").rows)["accuracy"]["all"]["mean"]
    """
    found: dict[tuple[str, str], tuple[list[float], list[str]]] = defaultdict(lambda: ([], []))
    for row in rows:
        own_groups = groups(row)
        for measure, outcome in outcomes(row):
            for group in own_groups:
                values, images = found[measure, group]
                values.append(100 * outcome)
                images.append(row.cluster)
    scores: Scores = defaultdict(dict)
    for (measure, group), (values, images) in sorted(found.items()):
        interval = clustered_interval(values, images, resamples=1000, bounds=(0, 100))
        scores[measure][group] = {**interval.stored(), "rows": len(values)}
    return dict(scores)


def twin_scores(rows: Sequence[ScoredRow]) -> Scores:
    """Score the rows that have a twin by whether both are hits. No rule that ignores attributes can get both."""
    hits = {row.id: row.hit for row in rows if row.label.twin and row.hit is not None}
    twinned = [row for row in rows if row.id in hits and row.label.twin in hits]
    return score(twinned, lambda row: [(TWINS, bool(row.hit and hits[row.label.twin]))])
