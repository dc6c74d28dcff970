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
    value: _BoxValue


BOX_MEASURES: dict[str, BoxMeasure] = {}
"""The measures, by their keys in `scores`."""


def _measure(key: str, title: str) -> Callable[[_BoxValue], _BoxValue]:
    """Make a decorator that enters a function in `BOX_MEASURES`."""

    def enter(value: _BoxValue) -> _BoxValue:
        BOX_MEASURES[key] = BoxMeasure(title, value)
        return value

    return enter


@_measure("accuracy@0.75", "At 0.75")
def is_close(box: Box, truth: Box) -> float:
    """Say whether the box overlaps the true one at an IoU of 0.75 or more."""
    return iou(box, truth) >= 0.75


@_measure("accuracy@0.9", "At 0.9")
def is_tight(box: Box, truth: Box) -> float:
    """Say whether the box overlaps the true one at an IoU of 0.9 or more."""
    return iou(box, truth) >= 0.9


@_measure("iou", "Mean IoU")
def overlap(box: Box, truth: Box) -> float:
    """Return the area that the two boxes share, as a part of the area that they cover together."""
    return iou(box, truth)
