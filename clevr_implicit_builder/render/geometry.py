"""Where rays meet objects. Strict IEEE arithmetic throughout, because the dataset's boxes come from here."""

import math

import numpy as np
from numpy.typing import NDArray

from clevr_implicit_builder.render.records import CUBE, SPHERE, Record, compiler
from clevr_implicit_builder.scenes.scene import Vector

exact = compiler(fastmath=False)

MISS = 1e9
GROUND = -1


@exact
def pixel_ray(view: Record, x: float, y: float) -> Vector:
    dx = view.corner[0] + x * view.across[0] + y * view.down[0]
    dy = view.corner[1] + x * view.across[1] + y * view.down[1]
    dz = view.corner[2] + x * view.across[2] + y * view.down[2]
    scale = 1.0 / math.sqrt(dx * dx + dy * dy + dz * dz)
    return dx * scale, dy * scale, dz * scale


@exact
def _surface(body: Record, x: float, y: float, z: float) -> tuple[float, float, float, float]:
    """The distance to a rounded cube or cylinder and the normal there, in the object's own frame."""
    core = body.half - body.bevel
    qz = math.copysign(max(abs(z) - core, 0.0), z)
    if body["shape"] == CUBE:
        qx, qy = math.copysign(max(abs(x) - core, 0.0), x), math.copysign(max(abs(y) - core, 0.0), y)
    else:
        outside = max(1.0 - core / math.sqrt(x * x + y * y + 1e-18), 0.0)
        qx, qy = x * outside, y * outside
    length = math.sqrt(qx * qx + qy * qy + qz * qz + 1e-18)
    scale = 1.0 / length
    return length - body.bevel, qx * scale, qy * scale, qz * scale


@exact
def intersect(body: Record, origin: Vector, ray: Vector) -> tuple[float, Vector]:
    """The distance along a unit ray to the object, or MISS, and the normal at the hit."""
    ox, oy, oz = origin[0] - body.x, origin[1] - body.y, origin[2] - body.half
    dx, dy, dz = ray
    nearest = -(ox * dx + oy * dy + oz * dz)
    chord = nearest * nearest - (ox * ox + oy * oy + oz * oz) + body.reach * body.reach
    if chord <= 0.0 or nearest < -body.reach:
        return MISS, ray
    t = nearest - math.sqrt(chord)
    if body["shape"] == SPHERE:
        scale = 1.0 / body.half
        return (t if t > 0.0 else MISS), ((ox + t * dx) * scale, (oy + t * dy) * scale, (oz + t * dz) * scale)
    ox, oy = ox * body.cos + oy * body.sin, oy * body.cos - ox * body.sin
    dx, dy = dx * body.cos + dy * body.sin, dy * body.cos - dx * body.sin
    t = max(t, 0.0)
    # The distance to a convex solid is convex along a ray, so Newton's method never overshoots,
    # and a slope that turns upward proves a miss.
    for _ in range(16):
        gap, nx, ny, nz = _surface(body, ox + t * dx, oy + t * dy, oz + t * dz)
        if gap < 2e-4:
            return t, (nx * body.cos - ny * body.sin, nx * body.sin + ny * body.cos, nz)
        slope = nx * dx + ny * dy + nz * dz
        if slope > -1e-6:
            break
        t -= gap / slope
    return MISS, ray


@exact
def first_hit(world: Record, origin: Vector, ray: Vector, skip: int) -> tuple[int, float, Vector]:
    """The nearest object other than `skip`, or GROUND for none, with its distance and normal."""
    owner, distance, normal = GROUND, MISS, ray
    for index in range(world.count):
        if index != skip:
            t, found = intersect(world.bodies[index], origin, ray)
            if t < distance:
                owner, distance, normal = index, t, found
    return owner, distance, normal


@exact
def rasterize(world: Record, owners: NDArray[np.int8], hits: NDArray[np.float32]) -> None:
    """Record the object at each pixel's centre in `owners`, and its distance and normal in `hits`."""
    view = world.camera
    eye = view.eye[0], view.eye[1], view.eye[2]
    for index in range(world.count):
        body = world.bodies[index]
        for y in range(body.top, body.bottom):
            for x in range(body.left, body.right):
                t, normal = intersect(body, eye, pixel_ray(view, x + 0.5, y + 0.5))
                if t < (MISS if owners[y, x] == GROUND else hits[y, x, 0]):
                    owners[y, x] = index
                    hits[y, x, 0], hits[y, x, 1], hits[y, x, 2], hits[y, x, 3] = t, normal[0], normal[1], normal[2]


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
