"""The measures of a drawn box. An entry in `BOX_MEASURES` reaches results.json, the report and the leaderboard.

To add one, write one decorated function here. It gets the model's box and the true box, as `[x, y, width, height]`,
and returns a value from 0 to 1, where higher is better. A row on which the model drew no box gets 0 without a call, so
that no measure can be raised by declining or by failing.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tie_models.scoreboard.measures.records import Box
from vl_common.boxes import iou

_BoxValue = Callable[[Box, Box], float]


@dataclass(frozen=True)
class BoxMeasure:
    """A measure of a drawn box, beside the accuracy that every kind of answer has."""

    title: str
    """The heading of its column in tables."""
    meaning: str
    """A sentence that explains it to a reader."""
    value: _BoxValue


BOX_MEASURES: dict[str, BoxMeasure] = {}
"""The measures, by their keys in `scores`."""


def _measure(key: str, title: str, meaning: str) -> Callable[[_BoxValue], _BoxValue]:
    """Make a decorator that enters a function in `BOX_MEASURES`."""

    def enter(value: _BoxValue) -> _BoxValue:
        BOX_MEASURES[key] = BoxMeasure(title, meaning, value)
        return value

    return enter


@_measure("accuracy@0.75", "Accuracy at IoU 0.75", "The share of boxes whose IoU with the true box is 0.75 or more.")
def is_close(box: Box, truth: Box) -> float:
    return iou(box, truth) >= 0.75


@_measure("accuracy@0.9", "Accuracy at IoU 0.9", "The share of boxes whose IoU with the true box is 0.9 or more.")
def is_tight(box: Box, truth: Box) -> float:
    return iou(box, truth) >= 0.9


@_measure("iou", "Mean IoU", "The area that a box shares with the true one, as a part of the area of both together.")
def overlap(box: Box, truth: Box) -> float:
    return iou(box, truth)
