"""Sentences that say where an object is, truly or falsely, although its description alone would single it out.

The truth comes from the scene graph. Sentences about which people might disagree are left out.
"""

import math
import random
from collections.abc import Iterator, Sequence
from itertools import permutations

from cases import Case

from clevr_implicit_builder.scenes.rows import DatasetRow
from vl_common.boxes import centre

PLACES = {
    "left": ("the {} on the left", "the left {}", "the {} to the left", "find the {} that is on the left side"),
    "right": ("the {} on the right", "the right {}", "the {} to the right", "find the {} that is on the right side"),
    "front": ("the {} in front", "the front {}", "the {} in the foreground", "find the {} that is at the front"),
    "behind": ("the {} at the back", "the rear {}", "the {} in the background", "find the {} that is in the back"),
}
OPPOSITES = {"left": "right", "right": "left", "front": "behind", "behind": "front"}
OUTER_PARTS = {"left": -160, "right": 320, "front": 175, "behind": -110}
"""The coordinate, in pixels, at which each side of the picture begins. It is negated where the side is the low end."""
BESIDE = "the {} next to the {}", "the {} beside the {}", "the {} near the {}", "which {} is right next to the {}?"
NEAR, FAR = 2.0, 4.0
"""In CLEVR's units. A large sphere is 1.4 across, and the objects stand in a square whose side is 6."""
REMARKS = (
    *("that's right", "That's right.", "yes, that is right", "right", "Right?", "you got it right", "it is right"),
    *("what is left?", "what's left", "left", "go back", "I am back", "go ahead", "so far", "look forward"),
    *("the {}, right?", "the {}, that's right", "Right, the {}", "the {} right there", "the only {} left"),
)


def _scenes(rows: Sequence[DatasetRow]) -> list[DatasetRow]:
    """Return one row about each image."""
    return list({row["image_id"]: row for row in rows}.values())


def _unique_names(row: DatasetRow) -> dict[int, str]:
    """Return a name such as "blue cube" for each object that is the only one of its color and shape."""
    names = [f"{thing['color']} {thing['shape']}" for thing in row["objects"]]
    return {index: name for index, name in enumerate(names) if names.count(name) == 1}


def _clearly_on(row: DatasetRow, side: str) -> list[int]:
    """Return the outermost object on a side, and those in that part of the picture that lie beyond most others."""
    axis, sign = int(side in ("front", "behind")), 1 if side in ("right", "front") else -1
    towards = [sign * centre(thing["bbox"])[axis] for thing in row["objects"]]
    order = sorted(range(len(towards)), key=lambda index: -towards[index])
    return [order[0], *(index for index in order[1 : len(order) // 2] if towards[index] >= OUTER_PARTS[side])]


def placed(rows: Sequence[DatasetRow], draw: random.Random, is_true: bool) -> Iterator[Case]:
    """Yield sentences that put an object on the side where it is, or else on the opposite side."""
    for row in _scenes(rows):
        names = _unique_names(row)
        for side in PLACES:
            for index in filter(names.__contains__, _clearly_on(row, side)):
                text = draw.choice(PLACES[side if is_true else OPPOSITES[side]]).format(names[index])
                yield _case(row, text, index, is_true)


def neighbours(rows: Sequence[DatasetRow], draw: random.Random, is_true: bool) -> Iterator[Case]:
    """Yield up to three sentences a scene that put an object next to one that is near it, or else far from it."""
    for row in _scenes(rows):
        names, places = _unique_names(row), [thing["position"][:2] for thing in row["objects"]]
        distances = {pair: math.dist(places[pair[0]], places[pair[1]]) for pair in permutations(names, 2)}
        pairs = [pair for pair, distance in distances.items() if (distance <= NEAR if is_true else distance >= FAR)]
        for index, landmark in draw.sample(pairs, min(3, len(pairs))):
            yield _case(row, draw.choice(BESIDE).format(names[index], names[landmark]), index, is_true)


def lone_side_words(rows: Sequence[DatasetRow], draw: random.Random) -> Iterator[Case]:
    """Yield remarks in which a side's word means no side. Any shape that they name is one that several objects have."""
    for row in _scenes(rows):
        shapes = [thing["shape"] for thing in row["objects"]]
        if shapes.count(commonest := max(shapes, key=shapes.count)) > 1:
            yield Case(row["image"], draw.choice(REMARKS).format(commonest), None, None)


def _case(row: DatasetRow, text: str, index: int, is_true: bool) -> Case:
    return Case(row["image"], text, row["objects"][index]["bbox"]) if is_true else Case(row["image"], text, None, None)
