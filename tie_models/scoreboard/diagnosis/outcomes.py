"""Gives each answer exactly one outcome, so that the points lost at a step add up."""

import math
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from tie_models.scoreboard.measures.records import Answer, Box, ScoredRow
from vl_common.boxes import centre, contains, iou

_LEAST_OVERLAP = 0.2
"""A box is meant for an object only if they share this part of the smaller of the two."""
_LARGEST_RATIO = 20
"""A box that has more than this many times an object's area is not meant for that object."""
_SIZE_WEIGHT = 0.15
"""How much a wrong size counts against an object, beside a wrong centre. Loose boxes mostly keep their centre."""
_POINT_MARGIN = 0.3
"""A point is meant for an object if it misses the box by at most this part of the box's width and height."""


class Outcome(StrEnum):
    """What became of one answer."""

    HIT = "right"
    FAILED = "request failed"
    NO_ANSWER = "no answer"
    DECLINED = "declined"
    LOOSE = "loose box"
    PARTNER = "partner"
    ANOTHER_OBJECT = "another object"
    NO_OBJECT = "no object"


MEANINGS = {
    Outcome.LOOSE: "The answer is meant for the referent, but its IoU is under 0.5 or its point is just outside.",
    Outcome.PARTNER: "The answer is on the other object of the right pair. A guess also lands there now and then.",
    Outcome.ANOTHER_OBJECT: "The answer is on an object outside the pair, however loose its box.",
    Outcome.NO_OBJECT: "The answer is not plainly meant for any object.",
    Outcome.DECLINED: "The model said that nothing fits, though something does.",
    Outcome.NO_ANSWER: "The reply is empty, unreadable or cut short.",
    Outcome.FAILED: "The request got no reply that could be judged. It counts as a miss, and supports no finding.",
}
"""The outcomes that are misses, in the order of a chart, each with a sentence for the reader."""


class Reading(NamedTuple):
    """An answer's outcome, and the object that the answer is on."""

    outcome: Outcome
    place: int | None = None
    """The object's index in the label's `boxes`."""


def _misfit_of_box(drawn: Box, thing: Box) -> float:
    """Say how badly a drawn box fits an object. It is infinite where the box cannot be meant for that object."""
    if not (overlap := iou(drawn, thing)):
        return math.inf
    drawn_area, area = drawn[2] * drawn[3], thing[2] * thing[3]
    shared = overlap * (drawn_area + area) / (1 + overlap)
    if shared < _LEAST_OVERLAP * min(drawn_area, area) or drawn_area > _LARGEST_RATIO * area:
        return math.inf
    distance = math.dist(centre(drawn), centre(thing)) / math.sqrt(max(drawn_area, area))
    return distance + _SIZE_WEIGHT * abs(math.log(drawn_area / area))


def _misfit_of_point(point: Sequence[float], thing: Box) -> float:
    """Say how badly a point fits an object. Any box that holds the point fits better than any that does not."""
    (x, y), (width, height) = centre(thing), thing[2:]
    offset = max(abs(point[0] - x) / max(width, 1), abs(point[1] - y) / max(height, 1))
    return offset if offset <= 0.5 + _POINT_MARGIN else math.inf


def meant_object(answer: Answer, boxes: Sequence[Box]) -> int | None:
    """Return the index of the object that a box or a point is plainly meant for, however loose it is.

    >>> meant_object(Answer(bbox=[0, 0, 60, 60]), [[20, 20, 20, 20], [45, 0, 50, 50]])
    0
    """
    if answer.point:
        misfits = [_misfit_of_point(answer.point, box) for box in boxes]
    elif drawn := answer.bbox:
        if drawn in boxes:
            return boxes.index(drawn)
        if len(boxes) > 2 and all(contains(drawn, centre(box)) for box in boxes):
            return None
        misfits = [_misfit_of_box(drawn, box) for box in boxes]
    else:
        return None
    best = min(misfits, default=math.inf)
    return misfits.index(best) if math.isfinite(best) else None


def read_outcome(row: ScoredRow) -> Reading:
    """Give a judged answer the first outcome that fits it. Whatever counts as a hit in the score is a hit here."""
    label, boxes = row.label, row.label.boxes or []
    if row.hit:
        return Reading(Outcome.HIT, boxes.index(label.bbox) if label.bbox in boxes else None)
    if row.failed:
        return Reading(Outcome.FAILED)
    if row.declined:
        return Reading(Outcome.DECLINED)
    if row.cut_short or not (row.bbox or row.point):
        return Reading(Outcome.NO_ANSWER)
    if (place := meant_object(row, boxes)) is None:
        return Reading(Outcome.NO_OBJECT)
    if boxes[place] == label.bbox:
        return Reading(Outcome.LOOSE, place)
    return Reading(Outcome.PARTNER if boxes[place] == label.partner else Outcome.ANOTHER_OBJECT, place)


def account(rows: Sequence[ScoredRow]) -> dict[str, float]:
    """Split the points that these rows lose by outcome. With the accuracy, they add up to 100."""
    counts = Counter(read_outcome(row).outcome for row in rows)
    return {str(outcome): 100 * counts[outcome] / len(rows) for outcome in MEANINGS if counts[outcome]}
