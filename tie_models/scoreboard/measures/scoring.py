"""Computes scores from scored rows and nothing else, so that a stored folder's scores can always be checked.

A row gives *outcomes*, which are each measure's value for it, and counts in *groups*, such as `all` and `same-2`. A
score is the mean of one measure over one group.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypedDict

from clevr_implicit_builder.expressions.comparisons import cell_name
from tie_models.scoreboard.measures.catalogue import BOX_MEASURES
from tie_models.scoreboard.measures.judging import CAUSES
from tie_models.scoreboard.measures.metrics import box_hits, values_match
from tie_models.scoreboard.measures.records import MISSING, PARSE_FAILURE, Gap, Label, Score, ScoredRow, Scores
from vl_common.bootstrap import Difference, clustered_interval, paired_difference

MEASURES = {"accuracy": "Accuracy at IoU 0.5"} | {key: measure.title for key, measure in BOX_MEASURES.items()}
"""The titles of the measures of a drawn box, by key. A point or a choice has only an accuracy."""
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


def answer_outcomes(row: ScoredRow) -> Iterator[tuple[str, float]]:
    """Yield the `MEASURES` of the answer to a row that has a referent."""
    yield "accuracy", bool(row.hit)
    if row.protocol == "box" and row.label.bbox:
        for key, measure in BOX_MEASURES.items():
            yield key, measure.value(row.bbox, row.label.bbox) if row.bbox and not row.declined else 0.0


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
    """Yield whether each of TIE's stages was right, where the row says what they gave."""
    label = row.label
    if label.scene_detected is not None:
        yield "detector", label.scene_detected
    if row.predicted:
        if row.predicted.prompt is not None:
            yield "prompt", row.predicted.prompt == label.prompt
        for strategy, values in row.predicted.values.items():
            yield f"cloze/{strategy}", values_match(values, label.values or (), label.kind or "")
    for name, answer in (row.answers or {}).items():
        yield f"grounding/{name}", bool(answer.hit)
        if answer.protocol == "box":
            yield f"iou/{name}", answer.iou or 0.0


def row_outcomes(row: ScoredRow) -> Iterator[tuple[str, float]]:
    """Yield every measure's value for a row. A row whose request failed counts as a miss."""
    if row.label.bbox is None:
        yield RIGHTLY_DECLINED, bool(row.hit)
        return
    yield from answer_outcomes(row)
    if not row.failed:  # lower is better here, so a failure must not count as a row that the model did not decline
        yield WRONGLY_DECLINED, row.declined
    yield from _stage_outcomes(row)
    yield from shortcut_outcomes(row.label)


def row_groups(row: ScoredRow) -> Sequence[str]:
    """Name the groups that a row counts in, such as `all`, `same` and `same-2`, which compares two attributes."""
    label = row.label
    by_kind = [label.kind, cell_name(label.kind, len(label.attributes or ()))] if label.kind else []
    by_recipe = [] if label.held_out is None else [HELD_OUT_GROUPS[label.held_out]]
    return ["all", *by_kind, *by_recipe, *([label.status] if label.status else [])]


def mean_score(percents: Sequence[float], clusters: Sequence[str]) -> Score:
    """Return the mean of some rows' values, from 0 to 100, with an interval that counts each cluster as one."""
    interval = clustered_interval(percents, clusters, resamples=1000, bounds=(0, 100))
    return Score(**interval.stored(), rows=len(percents))


def stored_gap(gap: Difference) -> Gap:
    """Return a paired difference in the form in which results keep it."""
    return Gap(**gap.stored(), beats=gap.beats)


def gain(rows: Sequence[ScoredRow], before: str) -> Gap | None:
    """Return the accuracy of the rows' main answers, minus that of their answers called `before`.

    A row whose `before` request failed is left out, so that a failure never counts as a gain.
    """
    paired = [(row, row.answers[before]) for row in rows if row.answers and row.label.bbox]
    paired = [(row, earlier) for row, earlier in paired if not earlier.failed]
    points = [100 * (bool(row.hit) - bool(earlier.hit)) for row, earlier in paired]
    clusters = [row.cluster for row, _ in paired]
    return stored_gap(paired_difference(points, clusters, bounds=(-100, 100))) if paired else None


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
        scores[measure][group] = mean_score(values, images)
    return dict(scores)


def twin_scores(rows: Sequence[ScoredRow]) -> Scores:
    """Score the rows that have a twin by whether both are hits. No rule that ignores attributes can get both."""
    hits = {row.id: row.hit for row in rows if row.label.twin}
    twinned = [row for row in rows if row.id in hits and row.label.twin in hits]
    return score(twinned, lambda row: [(TWINS, bool(row.hit and hits[row.label.twin]))])


class Tally(TypedDict):
    """The fields of `EvaluationResults` that follow from the scored rows alone."""

    rows: int
    unanswerable_rows: int
    missing: int
    parse_failures: int
    declined: int
    failed_requests: int
    replies_cut_short: int
    replies_with_several_boxes: int
    rows_not_rewritten: int
    causes: dict[str, int]
    scores: Scores


def tally(rows: Sequence[ScoredRow]) -> Tally:
    """Score the rows, and count them by what became of them. Rightly declining is neither missing nor unreadable."""
    statuses, causes = Counter(row.status for row in rows if not row.hit), Counter(row.cause for row in rows)
    return Tally(
        rows=len(rows),
        unanswerable_rows=sum(row.label.bbox is None for row in rows),
        missing=statuses[MISSING],
        parse_failures=statuses[PARSE_FAILURE],
        declined=sum(row.declined for row in rows),
        failed_requests=sum(row.is_incomplete for row in rows),
        replies_cut_short=sum(row.cut_short for row in rows),
        replies_with_several_boxes=sum(row.boxes_in_reply > 1 for row in rows),
        rows_not_rewritten=sum(
            row.predicted.explicit == row.expression
            for row in rows
            if row.predicted and row.predicted.values and not row.failed
        ),
        causes={cause: causes[cause] for cause in CAUSES if causes[cause]},
        scores=score(rows) | twin_scores(rows),
    )
