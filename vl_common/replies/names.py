"""Reads coordinates that have names, such as `xmin` or `width`. The names, and not the order, say which is which."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")

# Four names in the order of a layout, and the layouts that they may stand for. The first is the usual one.
NAMED_LAYOUTS = {
    ("x1", "y1", "x2", "y2"): ("xyxy",),
    ("x0", "y0", "x1", "y1"): ("xyxy",),
    ("xmin", "ymin", "xmax", "ymax"): ("xyxy",),
    ("minx", "miny", "maxx", "maxy"): ("xyxy",),
    ("left", "top", "right", "bottom"): ("xyxy",),
    ("topleftx", "toplefty", "bottomrightx", "bottomrighty"): ("xyxy",),
    ("x", "y", "width", "height"): ("xywh", "cxcywh"),
    ("left", "top", "width", "height"): ("xywh",),
    ("xmin", "ymin", "width", "height"): ("xywh",),
    ("x1", "y1", "width", "height"): ("xywh",),
    ("cx", "cy", "width", "height"): ("cxcywh",),
}
_SPELLINGS = {
    "w": "width",
    "h": "height",
    **{name: f"c{axis}" for axis in "xy" for name in (f"{axis}c", f"{axis}center", f"{axis}centre")},
    **{name: f"c{axis}" for axis in "xy" for name in (f"center{axis}", f"centre{axis}")},
}
COORDINATE_NAMES = {name for names in NAMED_LAYOUTS for name in names}


class NamedNumbers(list[float]):
    """The numbers of a box or a point whose names have settled their layout, which `BoxFormat` then respects."""

    def __init__(self, numbers: Iterable[float], layouts: tuple[str, ...]) -> None:
        super().__init__(numbers)
        self.layouts = layouts


def plain_name(name: object) -> str:
    """Return a name's usual spelling, so that `x_min`, `xMin` and `X min` are one name, as are `w` and `width`."""
    letters = re.sub(r"[\W_]+", "", str(name).lower())
    return _SPELLINGS.get(letters, letters)


def four_named(values: Mapping[str, T]) -> tuple[list[T], tuple[str, ...]] | None:
    """Return the four values that make a box, and the layouts that they may be in. The keys are `plain_name`s."""
    for names, layouts in NAMED_LAYOUTS.items():
        if all(name in values for name in names):
            return [values[name] for name in names], layouts
    return None
