"""Fits boxes to the image's own pixels, and notices boxes and captions that cannot be what their author meant."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from masking_bench.records import Annotations, Outline
from vl_common.console import warn

FRACTIONS = (1, 1)
"""The frame of boxes that are fractions of the image."""

_SAME_SHAPE = 0.02
_MOST_OVERHANG = 0.1
_FOLLOWER = "[\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"  # noqa: RUF001
_GARBLED = re.compile(
    # UTF-8 read as Windows-1252
    rf"[ÂÃÄÅÎÏÐÑØÙ]{_FOLLOWER}|[à-èê-ï]{_FOLLOWER}{{2}}|ðŸ"
    # another script read as Windows-1252: whole words without one plain letter
    r"|(?<![^\W\d])[À-ÖØ-öø-ÿ]{3,}(?![^\W\d])"
    # and Chinese or Japanese, which give strings of signs
    rf"|(?:[À-ÿ]|{_FOLLOWER}){{5}}|(?:[\u201aƒ].){{3}}|\ufffd"
)

_WARNINGS = {
    "garbled": "{origin} seems to mix text encodings: {count:,} image(s) have a garbled caption, such as {example}. "
    "Correct them, and save the file as UTF-8.",
    "fractions": "{origin}: the boxes of {count:,} image(s) look like fractions of the image, such as {example}, and "
    "were left out. Give pixels or, for a table, pass --box-format xywh-1, xyxy-1 or cxcywh-1.",
    "resized": "{origin}: {count:,} image(s) have been resized, and their boxes were scaled to match: {example}",
    "reshaped": "{origin}: {count:,} image(s) are not of the stated shape, so their boxes were left out: {example}",
    "outside": "{origin}: the boxes of {count:,} image(s) reach far outside the image, such as {example}. "
    "Check their format (--box-format) and their scale.",
}


def frame_of(box_format: str | None) -> tuple[int, int] | None:
    return FRACTIONS if box_format and box_format.endswith("-1") else None


class Checker:
    """Collects faults by the file or dataset that they came from, and warns once about each kind."""

    def __init__(self) -> None:
        self._faults: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)

    def checked(
        self, found: Annotations, origin: str, image: str, size: tuple[int, int] | None, frame: tuple[int, int] | None
    ) -> Annotations:
        """`found`, with its boxes in pixels of an image of `size`. They were written for one of the size `frame`."""

        def fault(kind: str, example: str) -> None:
            self._faults[origin, kind].setdefault(image, example)

        if garbled := next((text for text in found.references if _GARBLED.search(text)), None):
            fault("garbled", repr(garbled[:80]))
        if not found.boxes or size is None:
            return found
        without_boxes = replace(found, boxes=(), categories=(), outlines=(), source_categories=())
        frame = frame or size
        if frame != FRACTIONS and 0 < max(map(max, found.boxes)) < 1.5:
            fault("fractions", _shown(found.boxes[0], image))
            return without_boxes
        scale = size[0] / frame[0], size[1] / frame[1]
        if frame not in (FRACTIONS, size):
            is_resized = abs(scale[0] / scale[1] - 1) <= _SAME_SHAPE
            example = f"{image} is {size[0]}×{size[1]}, not {frame[0]}×{frame[1]}"
            fault("resized" if is_resized else "reshaped", example)
            if not is_resized:
                return without_boxes
        boxes = [_scaled(box, scale) for box in found.boxes]
        if outside := [box for box in boxes if _overhang(box, size) > _MOST_OVERHANG]:
            fault("outside", f"{_shown(outside[0], image)}, which is {size[0]}×{size[1]}")
        return replace(found, boxes=boxes, outlines=[_scaled_outline(outline, scale) for outline in found.outlines])

    def warn(self) -> None:
        for (origin, kind), examples in self._faults.items():
            warn(_WARNINGS[kind].format(origin=origin, count=len(examples), example=next(iter(examples.values()))))


def _shown(box: Sequence[float], image: str) -> str:
    return f"[{', '.join(f'{number:g}' for number in box)}] in {image}"


def _scaled(numbers: Sequence[float], scale: tuple[float, float]) -> list[float]:
    return [number * scale[index % 2] for index, number in enumerate(numbers)]


def _scaled_outline(outline: Outline, scale: tuple[float, float]) -> Outline:
    """Run lengths cannot be scaled, so such an object falls back on its box."""
    if isinstance(outline, Sequence):
        return [_scaled(polygon, scale) for polygon in outline]
    return outline if scale == (1, 1) else None


def _overhang(box: Sequence[float], size: tuple[int, int]) -> float:
    """How far a box reaches beyond the right or the lower edge, as a share of the image."""
    return max((box[0] + box[2]) / size[0], (box[1] + box[3]) / size[1]) - 1
