"""Draws random scenes by CLEVR's rules."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from clevr_implicit_builder.expressions.annotation import Annotated
from clevr_implicit_builder.render import Rendering
from clevr_implicit_builder.scenes.scene import CAMERA, DIRECTIONS, HALF_EXTENT, LAMPS, Scene, SceneObject, Vector
from clevr_implicit_builder.scenes.segmentation import object_masks
from clevr_implicit_builder.scenes.vocabulary import VALUES
from vl_common.seeds import Stream

CLEVR_SIZES = range(3, 11)
SPREAD = 3.0
GAP = 0.25
DIRECTION_GAP = 0.4
MIN_PIXELS = 200
CAMERA_JITTER = 0.5
LAMP_JITTER = 1.0
TRIES_PER_OBJECT = 50

_STEPS = 250
"""The entries for one unit of ground in the tables of `draw_positions`."""
_MIDDLE = round(2 * SPREAD * _STEPS)
_LEVEL = round(DIRECTION_GAP * _STEPS) - 2  # two fewer, so that rounding never turns down a free place
_TAKEN = b"\1" * (2 * _LEVEL)

EVERY_OBJECT = [SceneObject(color, shape, material, size) for color, shape, material, size in product(*VALUES.values())]


class Drawn(NamedTuple):
    """A scene's annotations and its rendering, which list the objects in the same order."""

    annotated: Annotated
    picture: Rendering

    def with_masks(self) -> Annotated:
        """Copy the annotations, and add each object's mask."""
        return replace(self.annotated, masks=object_masks(self.picture.owners, len(self.annotated.objects)))


def draw_objects(stream: Stream, sizes: Sequence[int] = CLEVR_SIZES) -> list[SceneObject]:
    """Draw attributes only. They alone decide a scene's comparisons, and cost far less than a layout."""
    return [stream.choice(EVERY_OBJECT) for _ in range(stream.choice(sizes))]


def is_free(x: float, y: float, half: float, taken: Sequence[Vector]) -> bool:
    """Say whether an object here keeps CLEVR's distance from the others, and is level with none of them."""
    right_x, right_y = DIRECTIONS["right"]
    for other_x, other_y, other_half in taken:
        dx, dy, apart = x - other_x, y - other_y, half + other_half + GAP
        if dx * dx + dy * dy < apart * apart:
            return False
        if abs(dx * right_x + dy * right_y) < DIRECTION_GAP or abs(dx * right_y - dy * right_x) < DIRECTION_GAP:
            return False
    return True


def draw_positions(objects: Sequence[SceneObject], stream: Stream) -> list[Vector] | None:
    """Place the objects one after another. None if one of them finds no room."""
    taken: list[Vector] = []
    # Most tries are plainly level with an earlier object. These tables of the stretches that are taken, to the right
    # and to the front, turn those down before the slower exact test.
    by_right, by_front = bytearray(2 * _MIDDLE), bytearray(2 * _MIDDLE)
    # A try is two random shares of the ground's width. These turn them straight into the tables' indices.
    along, across = (2 * SPREAD * _STEPS * part for part in DIRECTIONS["right"])
    right_start, front_start, random = _MIDDLE - (along + across) / 2, _MIDDLE - (across - along) / 2, stream.random
    for thing in objects:
        half = HALF_EXTENT[thing.size]
        for _ in range(TRIES_PER_OBJECT):
            u, v = random(), random()
            if by_right[right := int(right_start + u * along + v * across)]:
                continue
            if by_front[front := int(front_start + u * across - v * along)]:
                continue
            x, y = round(2 * SPREAD * u - SPREAD, 4), round(2 * SPREAD * v - SPREAD, 4)
            if is_free(x, y, half, taken):
                taken.append((x, y, half))
                by_right[right - _LEVEL : right + _LEVEL] = by_front[front - _LEVEL : front + _LEVEL] = _TAKEN
                break
        else:
            return None
    return taken


def _jittered(position: Vector, amount: float, stream: Stream) -> Vector:
    x, y, z = (value + stream.uniform(-amount, amount) for value in position)
    return x, y, z


def staged(objects: Sequence[SceneObject], positions: Sequence[Vector], stream: Stream) -> Scene:
    """Stand the objects at these positions, turn each at random, and jitter the lamps and the camera."""
    placed = [
        replace(thing, position=position, rotation=stream.uniform(0, 360))
        for thing, position in zip(objects, positions, strict=True)
    ]
    lamps = tuple(_jittered(lamp, LAMP_JITTER, stream) for lamp in LAMPS)
    return Scene(tuple(placed), _jittered(CAMERA, CAMERA_JITTER, stream), lamps)


def arrange(objects: Sequence[SceneObject], stream: Stream) -> Rendering:
    """Place the objects, the camera and the lamps so that every object shows."""
    while True:
        if positions := draw_positions(objects, stream):
            picture = Rendering(staged(objects, positions, stream))
            if min(picture.areas) >= MIN_PIXELS:
                return picture
