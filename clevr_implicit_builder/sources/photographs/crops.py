"""Recognises a cropped copy of a photograph, by the layout of its labels and then by its pixels.

Cropping, resizing and stretching move and scale each axis, so they keep the proportions of any two objects within the
box around both. Two photographs that hold a couple of objects with the same classes and proportions may be copies. That
couple says how one picture would lie on the other, and the rest of their labels and pixels must then agree.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from clevr_implicit_builder.sources.photographs.sketches import Sketch, overlaps
from vl_common.boxes import HIT_IOU

PROPORTION_TOLERANCE = 0.12
"""The largest distance between two couples' proportions, each of which is a share of the box around the couple."""
LEAST_OVERLAP = 0.15
"""The least share of each picture that both must show. A thumbnail has too few pixels to judge less."""
NEARLY_ALL = 0.95
"""The share of objects that must match, for the labels to count as the same."""
LEAST_CORRELATION, LEAST_CORRELATION_IF_RELABELLED = 0.97, 0.995
"""The least correlation of the grays where two pictures overlap, if their labels are the same, and if most are."""
_NEIGHBOURS, _MATCHES, _TRIES = 2, 4, 3
"""The couples that each object starts, the like couples found for each, and the photographs tried against each one.

They are constant, so the time grows in line with the number of labels.
"""
_GRAY_WEIGHT = 0.1 / 255
"""The weight of an object's gray among the proportions. It is low, so that it only decides between equal layouts."""
_ROUGH_CORRELATION = 0.7
"""The least correlation at which a first overlay, from one couple alone, is worth refitting."""
_COMPARED_SIDE = 12
_EDGE = 0.005
"""The share of a picture within which a box touches its edge, and so may have been cut."""


class Couple(NamedTuple):
    """Two neighbouring objects in one photograph, all given by their indices."""

    photograph: int
    objects: np.ndarray  # (2,)


def possible_crops(sketches: Sequence[Sketch]) -> Iterator[tuple[Couple, Couple]]:
    """Yield, for each photograph, a matching couple in each of the few others whose layouts are most like its own."""
    couples = [_couples(sketch) for sketch in sketches]
    counts = list(map(len, couples))
    if not sum(counts):
        return
    owners, objects = np.repeat(np.arange(len(sketches)), counts), np.concatenate(couples)
    points = np.concatenate([_proportions(*each) for each in zip(sketches, couples, strict=True)])
    # Repeats of one picture would fill each other's lists of matches, so only the first of equal couples is indexed.
    distinct = np.unique(points.round(3), axis=0, return_index=True)[1]
    tree = KDTree(points[distinct])
    for own in np.split(np.arange(len(points)), np.cumsum(counts)[:-1]):
        distances, found = tree.query(points[own], _MATCHES + 1, distance_upper_bound=PROPORTION_TOLERANCE)
        rows, columns = np.nonzero(np.isfinite(distances))
        closest_first = np.argsort(distances[rows, columns], kind="stable")
        ours, theirs = own[rows[closest_first]], distinct[found[rows, columns][closest_first]]
        is_elsewhere = owners[ours] != owners[theirs]
        ours, theirs = ours[is_elsewhere], theirs[is_elsewhere]
        _, closest, votes = np.unique(owners[theirs], return_index=True, return_counts=True)
        for best in closest[np.lexsort((closest, -votes))[:_TRIES]]:
            one, other = ours[best], theirs[best]
            yield Couple(int(owners[one]), objects[one]), Couple(int(owners[other]), objects[other])


def _couples(sketch: Sketch) -> np.ndarray:
    """Pair each object with its nearest neighbours, which a crop is likely to keep with it. Returns (couples, 2)."""
    centres = sketch.boxes[:, :2] + sketch.boxes[:, 2:] / 2
    distances = cdist(centres, centres)
    np.fill_diagonal(distances, np.inf)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, : min(_NEIGHBOURS, max(len(centres) - 1, 0))]
    return np.column_stack([np.repeat(np.arange(len(centres)), nearest.shape[1]), nearest.ravel()])


def _proportions(sketch: Sketch, couples: np.ndarray) -> np.ndarray:
    """Describe each couple by numbers that no crop, resizing or mirror changes: its proportions, grays and classes."""
    first, second = sketch.boxes[couples.T]  # (couples, 4) each
    around = _around(sketch.boxes[couples])[:, 2:]
    offset = (second[:, :2] + second[:, 2:] / 2 - first[:, :2] - first[:, 2:] / 2) / around
    offset[:, 0] = np.abs(offset[:, 0])
    side = len(sketch.grays)
    columns, rows = ((sketch.boxes[:, :2] + sketch.boxes[:, 2:] / 2) * side).astype(int).clip(0, side - 1).T
    grays = sketch.grays[rows, columns][couples] * _GRAY_WEIGHT
    classes = sketch.classes[couples] @ [1, 31] % 2**24  # any two of these are further apart than the tolerance
    return np.column_stack([first[:, 2:] / around, second[:, 2:] / around, offset, grays, classes])


def _around(boxes: np.ndarray) -> np.ndarray:
    """Return the box around each set of boxes: from (..., boxes, 4) to (..., 4)."""
    start, end = boxes[..., :2].min(-2), (boxes[..., :2] + boxes[..., 2:]).max(-2)
    return np.concatenate([start, (end - start).clip(min=1e-6)], -1)


def _order(couple: np.ndarray) -> int:
    """Return 1 if the second of two boxes is clearly right of the first, -1 if it is clearly left, and otherwise 0."""
    (x, _, width, _), (other_x, _, other_width, _) = couple.tolist()
    offset = other_x + other_width / 2 - x - width / 2
    return 0 if abs(offset) < PROPORTION_TOLERANCE * max(width, other_width) else int(math.copysign(1, offset))


def is_crop(one: Sketch, own_couple: np.ndarray, other: Sketch, other_couple: np.ndarray) -> bool:
    """Say whether two photographs show the same picture once a couple in one is laid on a couple in the other."""
    target = _around(other.boxes[other_couple])
    # A mirror swaps the couple's order from left to right, which shows unless one stands above the other.
    own_order, other_order = _order(one.boxes[own_couple]), _order(other.boxes[other_couple])
    for is_mirrored in (False, True) if own_order * other_order == 0 else (own_order != other_order,):
        view = one.mirrored() if is_mirrored else one
        source = _around(view.boxes[own_couple])
        scale = target[2:] / source[2:]
        rough = _Overlay(view, other, scale, target[:2] - scale * source[:2])
        if rough.correlation() >= _ROUGH_CORRELATION and (laid := rough.refitted()) and laid.shows_one_picture():
            return True
    return False


class _Overlay:
    """One photograph laid on another: a point of the first lies at `scale * point + shift` in the second."""

    def __init__(self, one: Sketch, other: Sketch, scale: np.ndarray, shift: np.ndarray) -> None:
        self.one, self.other, self.scale, self.shift = one, other, scale, shift
        self.start, self.end = shift.clip(0, 1), (scale + shift).clip(0, 1)
        """The corners of the part that both show, in the second."""

    @cached_property
    def boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each photograph's boxes, in the second."""
        return self.one.boxes * np.tile(self.scale, 2) + [*self.shift, 0, 0], self.other.boxes

    @cached_property
    def matches(self) -> np.ndarray:
        """Whether two objects have one class and, within the shared part, one box, as (first's, second's)."""
        return (overlaps(*map(self._clip, self.boxes)) >= HIT_IOU) & (self.one.classes[:, None] == self.other.classes)

    def _clip(self, boxes: np.ndarray) -> np.ndarray:
        start, end = (corner.clip(self.start, self.end) for corner in (boxes[:, :2], boxes[:, :2] + boxes[:, 2:]))
        return np.hstack([start, end - start])

    def refitted(self) -> "_Overlay | None":
        """Fit the overlay to every edge of the matching boxes but those that a crop may have cut. None if none fits."""
        rows, columns = np.nonzero(self.matches)
        if len(rows) < 2:
            return None
        lines = []
        for axis in (0, 1):
            source, target = (
                np.cumsum(boxes[:, axis::2], 1).ravel() for boxes in (self.one.boxes[rows], self.other.boxes[columns])
            )
            is_inner = (np.abs(np.stack([source, target]) - 0.5) < 0.5 - _EDGE).all(0)
            if len(set(source[is_inner])) < 2:
                lines.append([self.scale[axis], self.shift[axis]])
            else:
                lines.append(np.polyfit(source[is_inner], target[is_inner], 1).tolist())
        scale, shift = np.transpose(lines)
        return _Overlay(self.one, self.other, scale, shift) if scale.min() > 0 else None

    def shared_objects(self) -> float:
        """Return the share of the objects in the shared part that match. One at its edge may have lost its label."""
        shares = []
        for boxes, is_matched in zip(self.boxes, (self.matches.any(1), self.matches.any(0)), strict=True):
            is_inside = (boxes[:, :2] > self.start + _EDGE) & (boxes[:, :2] + boxes[:, 2:] < self.end - _EDGE)
            counted = np.asarray(is_matched)[is_inside.all(1) | is_matched]
            shares.append(counted.mean() if counted.sum() >= 2 else 0.0)
        return float(min(shares))

    def correlation(self) -> float:
        """Return the correlation of the two pictures' grays in the shared part, or 0 if it is too small to judge."""
        area = (self.end - self.start).prod()
        if min(area, area / self.scale.prod()) < LEAST_OVERLAP:
            return 0.0
        in_other, parts = np.stack([self.start, self.end]), []
        for sketch, corners in ((self.one, ((in_other - self.shift) / self.scale).clip(0, 1)), (self.other, in_other)):
            box = tuple((corners.ravel() * len(sketch.grays)).tolist())
            part = Image.fromarray(sketch.grays).resize((_COMPARED_SIDE,) * 2, Image.Resampling.BILINEAR, box)
            grays = np.asarray(part, float).ravel()
            parts.append(grays - grays.mean())
        first, second = parts
        return float(first @ second) / max(math.sqrt((first @ first) * (second @ second)), 1e-9)

    def shows_one_picture(self) -> bool:
        """Say whether the labels and the pixels agree well enough. The fewer labels do, the closer the pixels must."""
        share = self.shared_objects()
        if share <= 0.5:
            return False
        return self.correlation() >= (LEAST_CORRELATION if share >= NEARLY_ALL else LEAST_CORRELATION_IF_RELABELLED)
