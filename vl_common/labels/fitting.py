"""Joins what the files say about one image, and fits its boxes to the upright pixels."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from vl_common.errors import UserError
from vl_common.labels.findings import Findings
from vl_common.labels.records import FRACTIONS, Entry, Label, Outline

LISTED_TWICE = "two entries in one file"
_SAME_SHAPE = 0.02
_MOST_OVERHANG = 0.1
_LARGEST_FRACTION = 1.5

Size = tuple[int, int]
Move = Callable[[Sequence[float]], list[float]]
"""A function that moves `[x, y, x, y, …]` from the picture that the labels were drawn on to the upright image."""


class LabelFault(Exception):
    """The error for one image whose labels cannot be used. The other images are not affected."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class Fitter:
    """Fits labels to one image. `name` is the image's name in messages."""

    def __init__(self, name: str, size: Size, orientation: int, findings: Findings) -> None:
        self._name, self._size, self._orientation, self._findings = name, size, orientation, findings

    def one_labelling(self, by_file: Mapping[str, Sequence[Entry]]) -> tuple[str, Entry]:
        """Return the fullest entry, fitted, and its file's name, once all the files are known to agree.

        Raises:
            LabelFault: one file has two different entries for the image, or the boxes cannot be for this image.
            UserError: two files label it differently.
        """
        labellings: list[tuple[str, Entry]] = []
        for origin, entries in by_file.items():
            rows: dict[Hashable, list[Entry]] = defaultdict(list)
            for entry in entries:
                rows[entry.key].append(entry)
            first, *others = (self.fitted(_added_up(parts), origin) for parts in rows.values())
            if not all(self._agree(first, other) for other in others):
                raise LabelFault(LISTED_TWICE, f"{self._name} in {origin}")
            if labellings and not self._agree(labellings[0][1], first):
                raise UserError(
                    f"{labellings[0][0]} and {origin} label {self._name} differently: "
                    "move one away, or give the right file as the source"
                )
            labellings.append((origin, first))
        return max(labellings, key=lambda pair: _fullness(pair[1]))

    def fitted(self, entry: Entry, origin: str) -> Entry:
        """Return `entry` with its boxes in whole pixels inside the upright image. A repeated label counts once."""
        boxes = [label.box for label in entry.labels or () if label.box]
        if boxes and entry.size != FRACTIONS and 0 < max(map(max, boxes)) < _LARGEST_FRACTION:
            detail = f"{list(boxes[0])} in {self._name}, from {origin} (give pixels, or declare a table's `box_format`)"
            raise LabelFault("boxes that look like fractions of the image", detail)
        move = self._movement(entry.size or self._size, origin) if boxes else None
        labels: dict[Hashable, Label] = {}
        for label in entry.labels or ():
            box = label.box and self._whole_pixels(label.box, move, origin)
            fitted = replace(label, box=box, outline=_moved_outline(label.outline, move) if box else None)
            labels.setdefault((label.name, label.crowd, *(box or ()), str(label.attributes)), fitted)
        return replace(entry, labels=list(labels.values()), size=self._size)

    def _movement(self, drawn_on: Size, origin: str) -> Move | None:
        """Return the move from a picture of size `drawn_on` to the upright image, or None if they are the same."""
        width, height = self._size
        is_upright = drawn_on == FRACTIONS or _same_shape(drawn_on, self._size)
        is_sideways = not is_upright and self._orientation >= 5 and _same_shape(drawn_on, (height, width))
        sizes = f"{self._name} is {width}×{height}, and {origin} says {drawn_on[0]}×{drawn_on[1]}"
        if not is_upright and not is_sideways:
            raise LabelFault("labels for another shape of image", sizes)
        if drawn_on != FRACTIONS and sorted(drawn_on) != sorted(self._size):
            self._findings.add("image(s) have been resized, and their boxes were scaled to match", sizes)
        # Only after a quarter turn does a stated size show which way up the labels were drawn.
        if self._orientation > 1 and is_upright and (self._orientation < 5 or drawn_on == FRACTIONS or width == height):
            self._findings.add("image(s) have an EXIF rotation, and their labels were read as upright", self._name)

        def move(numbers: Sequence[float]) -> list[float]:
            moved = []
            for x, y in zip(numbers[0::2], numbers[1::2], strict=True):
                x, y = x / drawn_on[0], y / drawn_on[1]
                if is_sideways:
                    x, y = 1 - y if self._orientation in (6, 7) else y, 1 - x if self._orientation in (7, 8) else x
                moved += [x * width, y * height]
            return moved

        return None if drawn_on == self._size else move

    def _whole_pixels(self, box: Sequence[float], move: Move | None, origin: str) -> list[int] | None:
        corners = [box[0], box[1], box[0] + box[2], box[1] + box[3]]
        corners = move(corners) if move else corners
        spans = []
        for axis, side in enumerate(self._size):
            start, end = sorted(corners[axis::2])
            if end > side * (1 + _MOST_OVERHANG):
                heading = "image(s) have boxes that reach far outside the image, so check their format and scale"
                self._findings.add(heading, f"{self._name} in {origin}")
            if not max(start, 0) < min(end, side):
                return None
            first = min(round(max(start, 0)), side - 1)
            spans.append((first, max(round(min(end, side)) - first, 1)))
        return [spans[0][0], spans[1][0], spans[0][1], spans[1][1]]

    def _agree(self, first: Entry, second: Entry) -> bool:
        """Return whether two entries have the same objects, but for what a conversion loses: a pixel, or crowds."""
        from scipy.spatial import KDTree

        tolerance = max(2, 0.005 * max(self._size))
        has_names = all(label.name for entry in (first, second) for label in entry.labels or ())
        classes: dict[str, int] = {}

        def points(entry: Entry, with_crowds: bool) -> np.ndarray:
            """Return each object's four edges, and a fifth coordinate that sets the classes far apart."""
            rows = []
            for label in entry.labels or ():
                if (box := label.box) and (with_crowds or not label.crowd):
                    name = re.sub(r"[\W_]", "", label.name.casefold()) if has_names else ""
                    number = classes.setdefault(name, len(classes))
                    rows.append([box[0], box[1], box[0] + box[2], box[1] + box[3], 2 * tolerance * number])
            return np.reshape(rows, (-1, 5))

        def covers(these: np.ndarray, those: np.ndarray) -> bool:
            return not len(those) or bool(KDTree(these).query(those, p=np.inf)[0].max() <= tolerance)

        pairs = ((points(first, with_crowds), points(second, with_crowds)) for with_crowds in (True, False))
        return any(len(one) == len(other) and covers(one, other) and covers(other, one) for one, other in pairs)


def _added_up(rows: Sequence[Entry]) -> Entry:
    return replace(rows[0], labels=[label for row in rows for label in row.labels or ()])


def _fullness(entry: Entry) -> tuple[bool, ...]:
    """Return a key that is greater for an entry that says more about its objects."""
    labels = entry.labels or ()
    features = ("name", "crowd", "attributes", "outline")
    return entry.exhaustive is not None, *(any(getattr(label, name) for label in labels) for name in features)


def _same_shape(first: Size, second: Size) -> bool:
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= _SAME_SHAPE


def _moved_outline(outline: Outline, move: Move | None) -> Outline:
    """Move polygons. Run lengths cannot be scaled, so such an object falls back on its box."""
    if move is None:
        return outline
    return [move(polygon) for polygon in outline] if isinstance(outline, Sequence) else None
