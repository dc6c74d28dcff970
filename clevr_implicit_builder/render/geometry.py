"""Where rays meet objects.

The dataset's boxes come from `rasterize`, so it uses strict IEEE arithmetic in float64, which gives the same bits on
every machine. The same source is compiled a second time, in float32, for the rays that only give colours.
"""

import math

import numpy as np
from numpy.typing import NDArray

from clevr_implicit_builder.render.compiling import exact, exact_part, fast, fast_part
from clevr_implicit_builder.render.records import CUBE, GROUND, LANES, SPHERE, TILE_SIDE, Places, Record, Records

MISS = np.float32(1e9)
"""The distance of a ray that meets nothing."""
NEWTON_STEPS = 16
_TILE_YS, _TILE_XS = np.indices((TILE_SIDE, TILE_SIDE)).reshape(2, LANES) + 0.5


def _aim(view: Record, rays: Record) -> None:
    """Turn a block's positions in the image, which are the first two rows of `point`, into rays from the camera."""
    for i in range(LANES):
        x, y = rays.point[0, i], rays.point[1, i]
        dx = view.corner[0] + x * view.across[0] + y * view.down[0]
        dy = view.corner[1] + x * view.across[1] + y * view.down[1]
        dz = view.corner[2] + x * view.across[2] + y * view.down[2]
        scale = 1.0 / math.sqrt(dx * dx + dy * dy + dz * dz)
        rays.direction[0, i], rays.direction[1, i], rays.direction[2, i] = dx * scale, dy * scale, dz * scale
    for axis in range(3):
        start = view.eye[axis]
        for i in range(LANES):
            rays.point[axis, i] = start


def _intersect(body: Record, rays: Record, found: Record) -> bool:
    """Put each ray's distance to one object, or MISS, and the normal there, in `found`.

    The result is False if no ray comes near the object, and `found` then means nothing.
    """
    half, bevel, reach, cos, sin = body.half, body.bevel, body.reach, body.cos, body.sin
    any_near = False
    for i in range(LANES):  # to the object's bounding sphere
        ox, oy, oz = rays.point[0, i] - body.x, rays.point[1, i] - body.y, rays.point[2, i] - half
        nearest = -(ox * rays.direction[0, i] + oy * rays.direction[1, i] + oz * rays.direction[2, i])
        chord = nearest * nearest - (ox * ox + oy * oy + oz * oz) + reach * reach
        near = (chord > 0.0) & (nearest >= -reach)
        t = max(nearest - math.sqrt(max(chord, 0.0)), 0.0)
        found.distance[i] = t if near else MISS
        any_near |= near
    if not any_near:
        return False
    if body.solid == SPHERE:
        for i in range(LANES):
            t = found.distance[i]
            found.distance[i] = t if t > 0.0 else MISS
            found.normal[0, i] = (rays.point[0, i] - body.x + t * rays.direction[0, i]) / half
            found.normal[1, i] = (rays.point[1, i] - body.y + t * rays.direction[1, i]) / half
            found.normal[2, i] = (rays.point[2, i] - half + t * rays.direction[2, i]) / half
        return True
    # The distance to a convex solid is convex along a ray, so Newton's method never overshoots, and a slope that turns
    # upward proves a miss. A ray that has arrived or missed stays as it is while the others go on.
    core, is_cube = half - bevel, body.solid == CUBE
    for steps_left in range(NEWTON_STEPS - 1, -1, -1):
        any_moving = False
        for i in range(LANES):
            t, dx, dy, dz = found.distance[i], rays.direction[0, i], rays.direction[1, i], rays.direction[2, i]
            ox, oy, oz = rays.point[0, i] - body.x, rays.point[1, i] - body.y, rays.point[2, i] - half
            dx, dy = dx * cos + dy * sin, dy * cos - dx * sin  # in the object's own frame
            x, y, z = ox * cos + oy * sin + t * dx, oy * cos - ox * sin + t * dy, oz + t * dz
            # A rounded solid is a sharp core with a skin of thickness `bevel`. `q` leads from the core to the point.
            qz = math.copysign(max(abs(z) - core, 0.0), z)
            if is_cube:
                qx, qy = math.copysign(max(abs(x) - core, 0.0), x), math.copysign(max(abs(y) - core, 0.0), y)
            else:
                outside = max(1.0 - core / math.sqrt(x * x + y * y + 1e-18), 0.0)
                qx, qy = x * outside, y * outside
            length = math.sqrt(qx * qx + qy * qy + qz * qz + 1e-18)
            gap, scale = length - bevel, 1.0 / length
            nx, ny, nz = qx * scale, qy * scale, qz * scale
            slope = nx * dx + ny * dy + nz * dz
            arrived, nearing = gap < 2e-4, (slope <= -1e-6) & (steps_left > 0)
            further = t - gap / slope if nearing else MISS
            found.distance[i] = t if arrived else further
            found.normal[0, i], found.normal[1, i], found.normal[2, i] = nx * cos - ny * sin, nx * sin + ny * cos, nz
            any_moving |= nearing & (gap >= 2e-4)
        if not any_moving:
            break
    return True


_exact_aim, _exact_intersect = exact_part(_aim), exact_part(_intersect)
_fast_aim, _fast_intersect = fast_part(_aim), fast_part(_intersect)


@exact
def rasterize(
    world: Record, rays: Record, found: Record, depths: NDArray[np.float32], owners: NDArray[np.int8]
) -> None:
    """Record the object at each pixel's centre in `owners`. `rays`, `found` and `depths` are working space."""
    for index in range(world.count):
        body = world.bodies[index]
        for top in range(body.top, body.bottom, TILE_SIDE):
            for left in range(body.left, body.right, TILE_SIDE):
                for i in range(LANES):
                    rays.point[0, i], rays.point[1, i] = left + _TILE_XS[i], top + _TILE_YS[i]
                _exact_aim(world.camera, rays)
                if not _exact_intersect(body, rays, found):
                    continue
                for y in range(top, min(top + TILE_SIDE, body.bottom)):
                    for x in range(left, min(left + TILE_SIDE, body.right)):
                        t = found.distance[(y - top) * TILE_SIDE + x - left]
                        if t < MISS and (owners[y, x] == GROUND or t < depths[y, x]):
                            owners[y, x], depths[y, x] = index, t


@exact
def measure(world: Record, owners: NDArray[np.int8], extents: NDArray[np.int64]) -> None:
    """Fill each object's row of `extents` with x, y, width, height and its count of visible pixels."""
    for index in range(world.count):
        body = world.bodies[index]
        left, top, right, bottom, pixels = body.right, body.bottom, 0, 0, 0
        for y in range(body.top, body.bottom):
            for x in range(body.left, body.right):
                if owners[y, x] == index:
                    left, top, right, bottom = min(left, x), min(top, y), max(right, x + 1), max(bottom, y + 1)
                    pixels += 1
        if pixels:
            row = extents[index]
            row[0], row[1], row[2], row[3], row[4] = left, top, right - left, bottom - top, pixels


@fast
def camera_rays(world: Record, places: Places, step: int, offsets: NDArray[np.float32], blocks: Records) -> None:
    """Fill `blocks` with the camera's rays through each of `offsets` from each of `places` times `step`."""
    per_block, scale = LANES // len(offsets), np.float32(step)
    for number in range(len(blocks)):
        rays, part = blocks[number], places[number * per_block : (number + 1) * per_block]
        rays.owner, rays.onward, rays.count = GROUND, True, len(part) * len(offsets)
        for sample in range(len(offsets)):
            right, down = offsets[sample, 0], offsets[sample, 1]
            for j in range(per_block):
                place, lane = np.uint64(min(j, len(part) - 1)), np.uint64(j * len(offsets) + sample)
                rays.point[0, lane] = part[place, 0] * scale + right
                rays.point[1, lane] = part[place, 1] * scale + down
        for i in range(LANES):
            rays.colour[0, i] = rays.colour[1, i] = rays.colour[2, i] = 0.0
        _fast_aim(world.camera, rays)


@fast
def cast(world: Record, blocks: Records, objects: int, found: Record) -> None:
    """Find what each onward ray meets first among the first `objects` objects, apart from the one that it leaves.

    It fills `hit`, `distance` and `normal`. `found` is working space.
    """
    for number in range(len(blocks)):
        rays = blocks[number]
        if not rays.onward:
            continue
        for i in range(LANES):
            rays.hit[i], rays.distance[i] = GROUND, MISS
            rays.normal[0, i] = rays.normal[1, i] = rays.normal[2, i] = 0.0
        for index in range(objects):
            if index == rays.owner or not _fast_intersect(world.bodies[index], rays, found):
                continue
            for i in range(LANES):
                t, best = found.distance[i], rays.distance[i]
                nearer = np.int32(t < best)
                rays.distance[i], rays.hit[i] = min(t, best), rays.hit[i] + nearer * (index - rays.hit[i])
                # Blending by 0 or 1 is far quicker than a vector store to only some lanes.
                share = np.float32(nearer)
                for axis in range(3):
                    rays.normal[axis, i] += share * (found.normal[axis, i] - rays.normal[axis, i])
