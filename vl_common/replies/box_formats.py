"""The conventions in which models give boxes and points. Each is declared, and never guessed from the values."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import ClassVar, Self

from ..errors import UserError

LAYOUTS = {
    "xywh": "[left, top, width, height]",
    "xyxy": "[left, top, right, bottom]",
    "yxyx": "[top, left, bottom, right]",
    "cxcywh": "[centre x, centre y, width, height]",
}
POINT_LAYOUTS = {"xy": "[x, y]", "yx": "[y, x]"}
SCALES = ("1", "100", "1000", "1024", "resized")
RESIZED_STEP = 28
"""The number of pixels to whose multiples Qwen2.5-VL rounds an image's sides. It answers in the resized pixels."""
USUAL_PIXEL_LIMITS = {"min_pixels": 4 * RESIZED_STEP**2, "max_pixels": 16_384 * RESIZED_STEP**2}
"""The limits that Qwen2.5-VL's published processor puts on an image's area."""
OLLAMA_FORMAT = "xyxy-resized,min_pixels=802816"
"""The format of Qwen2.5-VL behind Ollama, which enlarges every image to at least 1,024 tokens."""
NO_SIZE = (0, 0)
"""The size of an image that is neither at hand nor described. Only coordinates in pixels can be read for it."""


def _pixel_limits(settings: Sequence[str], name: str) -> dict[str, int]:
    limits = {}
    for setting in settings:
        found = re.fullmatch(r"(min|max)[_-]pixels *= *([1-9]\d{0,11})", setting.strip())
        if not found:
            raise UserError(f"`box_format` {name}: state limits as in xyxy-resized,min_pixels=3136,max_pixels=1003520")
        limits[f"{found[1]}_pixels"] = int(found[2])
    if limits.get("min_pixels", 0) > limits.get("max_pixels", math.inf):
        raise UserError(f"`box_format` {name}: min_pixels is above max_pixels")
    return limits


@dataclass(frozen=True)
class BoxFormat:
    """The order and the scale of a box's four numbers.

    >>> BoxFormat.named("yxyx-1000").to_pixels([500, 100, 750, 350], (480, 320))
    [48.0, 160.0, 120.0, 80.0]
    """

    layouts: ClassVar[dict[str, str]] = LAYOUTS
    layout: str
    scale: str = ""
    """The coordinate of the image's far edge, or empty for pixels."""
    padded: bool = False
    """Whether the scale spans a square with the image at its centre, as LLaVA sees it."""
    min_pixels: int | None = None
    """The least area that a `resized` model's processor gives an image."""
    max_pixels: int | None = None
    """The greatest area that it gives one."""

    @classmethod
    def named(cls, name: str) -> Self:
        """Return the format with a name such as `xywh`, `xyxy-1-padded` or `xyxy-resized,max_pixels=1003520`."""
        convention, *settings = re.split("[,:]", name.strip().lower())
        padded = convention.endswith("-padded")
        layout, _, scale = convention.removesuffix("-padded").partition("-")
        if layout not in cls.layouts or scale not in ("", *SCALES) or (padded and not scale.isdigit()):
            raise UserError(
                f"`box_format` must be one of {', '.join(cls.layouts)}, in pixels or followed by "
                f"{', '.join('-' + scale for scale in SCALES)}, and after a number by -padded; not {name!r}"
            )
        if settings and scale != "resized":
            raise UserError(f"`box_format` {name}: only a -resized format takes pixel limits")
        return cls(layout, scale, padded, **_pixel_limits(settings, name))

    def __str__(self) -> str:
        convention = "-".join(filter(None, (self.layout, self.scale, "padded" if self.padded else "")))
        limits = [f"{name}={getattr(self, name)}" for name in USUAL_PIXEL_LIMITS if getattr(self, name)]
        return ",".join([convention, *limits])

    def _resized(self, size: tuple[int, int]) -> list[int]:
        """Return the size that the processor gives the model: whole steps, and an area within the limits."""
        least, most = (getattr(self, name) or usual for name, usual in USUAL_PIXEL_LIMITS.items())
        steps = [max(1, round(side / RESIZED_STEP)) for side in size]
        area = math.prod(steps) * RESIZED_STEP**2
        if area > most:
            shrink = math.sqrt(math.prod(size) / most)
            steps = [max(1, math.floor(side / shrink / RESIZED_STEP)) for side in size]
        elif area < least:
            grow = math.sqrt(least / math.prod(size))
            steps = [math.ceil(side * grow / RESIZED_STEP) for side in size]
        return [count * RESIZED_STEP for count in steps]

    def _extent(self, size: tuple[int, int]) -> Sequence[int]:
        """Return the coordinates of the image's far corner."""
        if tuple(size) == NO_SIZE:
            raise UserError(
                f"coordinates in {self} need each image's size. Name the folder of images with `images`, or give the "
                "table the columns 'width' and 'height'"
            )
        if self.scale == "resized":
            return self._resized(size)
        return [int(self.scale)] * 2 if self.scale else size

    def _frame(self, size: tuple[int, int]) -> tuple[float, float, float, float]:
        """Return where the coordinates start, and the length of one unit across and down, in the image's pixels."""
        if not self.scale:
            return 0, 0, 1, 1
        width, height = (max(size), max(size)) if self.padded else size
        units_across, units_down = self._extent(size)
        return (size[0] - width) / 2, (size[1] - height) / 2, width / units_across, height / units_down

    def wording(self, size: tuple[int, int]) -> str:
        """Return the format in words, as a chat model is told it."""
        width, height = self._extent(size)
        square = ", over the image padded to a square" if self.padded else ""
        return f"{self.layouts[self.layout]}, where x runs from 0 to {width} and y from 0 to {height}{square}"

    def to_pixels(self, numbers: Sequence[float], size: tuple[int, int]) -> list[float] | None:
        """Return the numbers as `[x, y, width, height]` in pixels, or None when they are not a box in this format.

        Numbers that the reply named, as `xmin` or `width`, keep the layout of their names.
        """
        possible = getattr(numbers, "layouts", LAYOUTS)
        layout = self.layout if self.layout in possible else next(iter(possible))
        x, y, third, fourth = numbers
        if layout == "yxyx":
            x, y, third, fourth = y, x, fourth, third
        width, height = (third, fourth) if layout.endswith("wh") else (third - x, fourth - y)
        if layout == "cxcywh":
            x, y = x - width / 2, y - height / 2
        left, top, across, down = self._frame(size)
        box = [left + x * across, top + y * down, width * across, height * down]
        return [round(value, 3) for value in box] if all(map(math.isfinite, box)) and min(box[2:]) >= 0 else None

    def from_pixels(self, box: Sequence[float], size: tuple[int, int]) -> list[float]:
        """Return the numbers that a model should write for `[x, y, width, height]`, to a pixel or a thousandth."""
        left, top, across, down = self._frame(size)
        x, y, width, height = (box[0] - left) / across, (box[1] - top) / down, box[2] / across, box[3] / down
        numbers = {
            "xywh": [x, y, width, height],
            "xyxy": [x, y, x + width, y + height],
            "yxyx": [y, x, y + height, x + width],
            "cxcywh": [x + width / 2, y + height / 2, width, height],
        }[self.layout]
        decimals = {"1": 3, "100": 1}.get(self.scale)
        return [round(number, decimals) for number in numbers]


class PointFormat(BoxFormat):
    """The order and the scale of a point's two numbers: `xy-100` for Molmo, `yx-1000` for Gemini."""

    layouts: ClassVar[dict[str, str]] = POINT_LAYOUTS

    def to_pixels(self, numbers: Sequence[float], size: tuple[int, int]) -> list[float] | None:
        """Return `[x, y]` in pixels, or None when the numbers are not finite. Named numbers keep their names."""
        x, y = reversed(numbers) if self.layout == "yx" and not hasattr(numbers, "layouts") else numbers
        left, top, across, down = self._frame(size)
        point = [left + x * across, top + y * down]
        return [round(value, 3) for value in point] if all(map(math.isfinite, point)) else None

    def from_pixels(self, box: Sequence[float], size: tuple[int, int]) -> list[float]:
        """Return the numbers that a model should write to point at the centre of `[x, y, width, height]`."""
        x, y, _, _ = BoxFormat("cxcywh", *astuple(self)[1:]).from_pixels(box, size)
        return [y, x] if self.layout == "yx" else [x, y]


def named_format(name: str) -> BoxFormat:
    """Return the format of points or of boxes that has this name, such as `xy-100` or `xyxy`."""
    layout = name.strip().lower().partition("-")[0]
    return PointFormat.named(name) if layout in POINT_LAYOUTS else BoxFormat.named(name)


# Qwen2.5-VL's limits behind Ollama, and the two settings that its own examples use.
_COMMON_LIMITS = (
    OLLAMA_FORMAT.partition("-")[2],
    "resized,max_pixels=1003520",
    "resized,min_pixels=200704,max_pixels=1003520",
)
EVERY_POINT_FORMAT = tuple(
    PointFormat.named(f"{layout}-{scale}") for scale in ("", *SCALES, *_COMMON_LIMITS) for layout in POINT_LAYOUTS
)
EVERY_FORMAT = (
    *(BoxFormat.named(f"{each}-{scale}") for scale in ("", *SCALES, "1-padded", "1000-padded") for each in LAYOUTS),
    *(BoxFormat.named(f"xyxy-{scale}") for scale in _COMMON_LIMITS),
)
"""The formats that are tried in order to tell users which one their boxes seem to be in."""
