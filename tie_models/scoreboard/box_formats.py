"""The conventions in which models give boxes, and how four numbers are found in an answer."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from vl_common.errors import UserError

LAYOUTS = {
    "xywh": "[left, top, width, height]",
    "xyxy": "[left, top, right, bottom]",
    "yxyx": "[top, left, bottom, right]",
    "cxcywh": "[centre x, centre y, width, height]",
}
SCALES = ("1", "100", "1000", "1024", "resized")
RESIZED_STEP = 28
"""Qwen2.5-VL rounds each side to a multiple of this, and answers in those pixels."""
MAX_REPLY_CHARACTERS = 20_000

_LOCATION_TOKEN = re.compile(r"<loc_?(\d+)>")
_DECIMAL = r"-?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?"
_NUMBER = re.compile(
    rf"(?<![\w.]){_DECIMAL}(?:(?=px\b)|(?!\w|\.\d))"
)  # the digits in "bbox_2d" and "x1" are no numbers
_BRACKETS = re.compile(r"\[[^\[\]]*\]|\([^()]*\)")


@dataclass(frozen=True)
class BoxFormat:
    layout: str
    scale: str = ""
    """The coordinate of the image's far edge, or empty for pixels."""

    @classmethod
    def named(cls, name: str) -> "BoxFormat":
        layout, _, scale = name.strip().lower().partition("-")
        if layout not in LAYOUTS or scale not in ("", *SCALES):
            raise UserError(
                f"--box-format must be one of {', '.join(LAYOUTS)}, in pixels or followed by "
                f"{', '.join('-' + scale for scale in SCALES)}; not {name!r}"
            )
        return cls(layout, scale)

    def __str__(self) -> str:
        return "-".join(filter(None, (self.layout, self.scale)))

    def _extent(self, size: tuple[int, int]) -> Sequence[int]:
        if self.scale == "resized":
            return [max(1, round(side / RESIZED_STEP)) * RESIZED_STEP for side in size]
        return [int(self.scale)] * 2 if self.scale else size

    def wording(self, size: tuple[int, int]) -> str:
        """The convention, as a chat model is told it."""
        width, height = self._extent(size)
        return f"{LAYOUTS[self.layout]}, where x runs from 0 to {width} and y from 0 to {height}"

    def to_pixels(self, numbers: Sequence[float], size: tuple[int, int]) -> list[float] | None:
        """`[x, y, width, height]`, or None when the numbers are not a box in this format."""
        x, y, third, fourth = numbers
        if self.layout == "yxyx":
            x, y, third, fourth = y, x, fourth, third
        width, height = (third, fourth) if self.layout.endswith("wh") else (third - x, fourth - y)
        if self.layout == "cxcywh":
            x, y = x - width / 2, y - height / 2
        across, down = (side / extent for side, extent in zip(size, self._extent(size), strict=True))
        box = [x * across, y * down, width * across, height * down]
        return [round(value, 3) for value in box] if all(map(math.isfinite, box)) and min(box[2:]) >= 0 else None


def _in_text(text: str) -> list[str]:
    """The first bracketed group of four numbers. Failing that, all of the text's numbers, never a guess among them."""
    text = text[:MAX_REPLY_CHARACTERS]
    if len(tokens := _LOCATION_TOKEN.findall(text)) >= 4:
        return tokens[:4]
    groups = (_NUMBER.findall(group) for group in _BRACKETS.findall(text))
    return next((group for group in groups if len(group) == 4), _NUMBER.findall(text))


def four_numbers(answer: Any) -> list[float] | None:
    """From a list, an array, a list of one box, or text."""
    answer = _in_text(answer) if isinstance(answer, str) else answer.tolist() if hasattr(answer, "tolist") else answer
    if not isinstance(answer, list | tuple):
        return None
    if len(answer) == 1 and isinstance(answer[0], list | tuple):
        answer = answer[0]
    try:
        return [float(value) for value in answer] if len(answer) == 4 else None
    except (TypeError, ValueError, OverflowError):
        return None
