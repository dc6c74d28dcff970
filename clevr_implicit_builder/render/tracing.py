"""Follows rays from the camera through up to two reflections, and gives their colours.

Rays travel in blocks. After each step they are regrouped by what they met, so that all the rays of a block need the
same arithmetic, which the processor then does for eight of them at once.
"""

import numpy as np
from numpy.typing import NDArray

from clevr_implicit_builder.render.compiling import fast
from clevr_implicit_builder.render.geometry import camera_rays, cast
from clevr_implicit_builder.render.records import (
    GROUND,
    LANES,
    LIGHT,
    RAYS,
    WORLD,
    Places,
    Record,
    Records,
    empty_records,
)
from clevr_implicit_builder.render.shading import shade

CENTRE = np.array([(0.5, 0.5)], np.float32)
BLOCKS_AT_ONCE = 96
"""The number of blocks that are traced together. They and their reflections fit in the processor's cache."""
BRIGHTEST_REFLECTION = np.float32(0.6)
"""The limit on the colour of metal that is seen in metal. Highlights that are seen twice would sparkle."""


@fast
def _regroup(blocks: Records, filling: NDArray[np.int64], groups: Records) -> int:
    """Move each onward ray to what it meets, in a block of `groups` that has only rays on that, and count those blocks.

    `filling` holds the block that each object's rays now go to, and last the ground's. It is working space.
    """
    used = 0
    for hit in range(len(filling)):
        filling[hit] = -1
    for number in range(len(blocks)):
        rays = blocks[number]
        for i in range(rays.count if rays.onward else 0):
            hit = rays.hit[i]
            if filling[hit] < 0 or groups[filling[hit]].count == LANES:
                filling[hit] = used
                groups[used].owner, groups[used].count = hit, 0
                used += 1
            group = groups[filling[hit]]
            lane = np.uint64(group.count)
            group.source[lane], group.count = number * LANES + i, group.count + 1
            t = 0.0 if hit == GROUND else rays.distance[i]  # shading finds the place on the ground
            for axis in range(3):
                group.point[axis, lane] = rays.point[axis, i] + t * rays.direction[axis, i]
                group.direction[axis, lane], group.normal[axis, lane] = rays.direction[axis, i], rays.normal[axis, i]
    for number in range(used):  # every lane gets computed, so spare ones repeat the first
        group = groups[number]
        for i in range(group.count, LANES):
            for axis in range(3):
                group.point[axis, i], group.direction[axis, i] = group.point[axis, 0], group.direction[axis, 0]
                group.normal[axis, i] = group.normal[axis, 0]
    return used


@fast
def _hand_back(world: Record, groups: Records, blocks: Records) -> None:
    """Add each ray's colour to the ray of `blocks` that it came from, tinted by the metal that reflected it."""
    for number in range(len(groups)):
        group = groups[number]
        for i in range(group.count):
            rays, lane = blocks[group.source[i] // LANES], group.source[i] % LANES
            red, green, blue = group.colour[0, i], group.colour[1, i], group.colour[2, i]
            if rays.owner != GROUND:
                mirror, share = world.bodies[rays.owner], world.look.metal_mirror
                limit = BRIGHTEST_REFLECTION if group.onward else 1e9
                red, green = min(red, limit) * share * mirror.red, min(green, limit) * share * mirror.green
                blue = min(blue, limit) * share * mirror.blue
            rays.colour[0, lane] += red
            rays.colour[1, lane] += green
            rays.colour[2, lane] += blue


@fast
def _collect(blocks: Records, colours: NDArray[np.float32]) -> None:
    for number in range(len(blocks)):
        rays, part = blocks[number], colours[number * LANES :]
        for i in range(rays.count):
            part[i, 0], part[i, 1], part[i, 2] = rays.colour[0, i], rays.colour[1, i], rays.colour[2, i]


class Tracer:
    """Traces points of one scene, which is given as the record that `pack` makes."""

    def __init__(self, world: Record) -> None:
        self.world: Record = np.asarray(world, WORLD)[()]
        """The scene in float32."""
        self._objects = int(world["count"])
        self._found, self._light = empty_records(1, RAYS)[0], empty_records(1, LIGHT)[0]
        self._filling = np.empty(self._objects + 1, np.int64)
        # One set of blocks for the camera's rays, and one for what they meet after 0, 1 and 2 reflections.
        # Each regrouping can leave one block partly filled for each object and for the ground.
        self._blocks = empty_records(4 * (BLOCKS_AT_ONCE + 3 * (self._objects + 1)), RAYS).reshape(4, -1)

    def colours(
        self,
        places: Places,
        step: int = 1,
        offsets: NDArray[np.float32] = CENTRE,
        objects: bool = True,
    ) -> NDArray[np.float32]:
        """Give the linear colours, as (places * offsets, 3), at some pixels.

        Args:
            places: The pixels' x and y, divided by `step`.
            step: The pixels between neighbouring places.
            offsets: Where to sample each pixel, from its top left corner. Their number must divide `LANES`.
            objects: Whether the camera sees the objects. If not, it sees only their shadows.
        """
        colours, per_block = np.empty((len(places) * len(offsets), 3), np.float32), LANES // len(offsets)
        for start in range(0, len(places), BLOCKS_AT_ONCE * per_block):
            part = places[start : start + BLOCKS_AT_ONCE * per_block]
            blocks = self._blocks[0, : -(-len(part) // per_block)]
            camera_rays(self.world, part, step, offsets, blocks)
            self._follow(blocks, objects, 0)
            _collect(blocks, colours[start * len(offsets) :])
        return colours

    def _follow(self, blocks: Records, objects: bool, reflections: int) -> None:
        """Add to each onward ray's colour what it sees, after so many reflections."""
        cast(self.world, blocks, self._objects if objects else 0, self._found)
        groups = self._blocks[reflections + 1]
        groups = groups[: _regroup(blocks, self._filling, groups)]
        if shade(self.world, groups, reflections, self._light):
            # An object in a reflection reflects no other object.
            self._follow(groups, reflections == 0, reflections + 1)
        _hand_back(self.world, groups, blocks)
