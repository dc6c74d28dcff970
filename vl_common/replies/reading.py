"""The one reading of a reply, which `tie evaluate`, the rewards and the exported lmms-eval task all use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..boxes import HIT_IOU, centre, contains, iou
from .box_formats import BoxFormat, PointFormat, named_format
from .declining import declines, withdraws_its_answer
from .finding import find_boxes, two_numbers


@dataclass(frozen=True)
class Reading:
    """What a reply means: a box, a point or a refusal, and never two of these. An unreadable reply has none."""

    box: list[float] | None = None
    """`[x, y, width, height]` in the image's pixels."""
    point: list[float] | None = None
    """`[x, y]` in the image's pixels."""
    declined: bool = False
    """Whether the reply says that nothing in the image fits."""
    boxes_in_reply: int = 0
    """How many different boxes the reply holds, where a box was asked for."""

    @classmethod
    def of_numbers(
        cls,
        numbers: Sequence[float],
        convention: BoxFormat,
        size: tuple[int, int],
        as_point: bool = False,
        shown_size: tuple[int, int] | None = None,
    ) -> Reading:
        """Return the box or the point that numbers stand for. The arguments mean what they do in `read_reply`."""
        place = convention.to_pixels(numbers, shown_size or size)
        if place is None:
            return cls()
        if shown_size and shown_size != size:
            place = [round(value * size[index % 2] / shown_size[index % 2], 3) for index, value in enumerate(place)]
        if isinstance(convention, PointFormat):
            return cls(point=place)
        return cls(point=list(centre(place))) if as_point else cls(box=place)

    @property
    def is_unreadable(self) -> bool:
        """Whether the reply gave no box, no point and no refusal."""
        return not (self.box or self.point or self.declined)

    def score(self, true_box: Sequence[float] | None) -> float:
        """Return a box's IoU with the true box, or 1 for a point inside it. With no true box, declining earns 1."""
        if true_box is None:
            return float(self.declined)
        if self.point:
            return float(contains(true_box, self.point))
        return iou(self.box, true_box) if self.box else 0.0

    def hits(self, true_box: Sequence[float] | None) -> bool:
        """Say whether the reply counts as right."""
        return self.score(true_box) >= HIT_IOU


def read_reply(
    reply: Any,
    answer_format: BoxFormat | str,
    size: tuple[int, int],
    *,
    as_point: bool = False,
    shown_size: tuple[int, int] | None = None,
) -> Reading:
    """Read what a model answered about an image.

    >>> read_reply("<think>Not [0, 0, 9, 9].</think> [100, 500, 350, 750]", "xyxy-1000", (480, 320)).box
    [48.0, 160.0, 120.0, 80.0]
    >>> read_reply('<point x="25.0" y="50.0" alt="cube">cube</point>', "xy-100", (480, 320)).point
    [120.0, 160.0]
    >>> read_reply('{"status": "no match", "bbox": [10, 10, 30, 30]}', "xyxy", (480, 320))
    Reading(box=None, point=None, declined=True, boxes_in_reply=0)

    Args:
        reply: Text, parsed JSON, an array, or a result object with a `bbox`.
        answer_format: The format of the reply's numbers. Under a format of points, a box stands for its centre.
        size: The image's width and height.
        as_point: Take the centre of the box, where the format is one of boxes.
        shown_size: The size at which the model saw the image, if that was a smaller copy.

    Returns:
        The `Reading`, in pixels of the whole image.
    """
    convention = named_format(answer_format) if isinstance(answer_format, str) else answer_format
    if withdraws_its_answer(reply):
        return Reading(declined=True)
    if isinstance(convention, PointFormat):
        numbers, boxes = two_numbers(reply), []
    else:
        boxes = find_boxes(reply)
        numbers = boxes[0] if boxes else None
    if numbers is None:
        return Reading(declined=declines(reply))
    if numbers == [-1, -1]:
        return Reading(declined=True)
    return replace(Reading.of_numbers(numbers, convention, size, as_point, shown_size), boxes_in_reply=len(boxes))
