"""The flat records that the kernels read without Python: a scene, and a block of rays."""

import json
import math
from functools import cache
from importlib import resources
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clevr_implicit_builder.scenes.camera import FOCAL_LENGTH, axes
from clevr_implicit_builder.scenes.scene import MAX_OBJECTS, Scene, SceneObject, Vector
from clevr_implicit_builder.scenes.vocabulary import SHAPES

Record = Any
"""A NumPy structured scalar; numba reads its fields as attributes."""
Records = NDArray[np.void]
Places = NDArray[np.uint16]
"""The (x, y) of some pixels, or of some points of a grid over the image."""

CUBE, SPHERE, CYLINDER = (SHAPES.index(shape) for shape in ("cube", "sphere", "cylinder"))

# Radius of the rounded edges, as a share of the half-extent. Boxes depend on it.
BEVEL = {"cube": 0.2, "sphere": 1.0, "cylinder": 0.07}

LINEAR_RGB = {
    "gray": (87, 87, 87),
    "red": (173, 35, 35),
    "blue": (42, 75, 215),
    "green": (29, 105, 20),
    "brown": (129, 74, 25),
    "purple": (129, 38, 192),
    "cyan": (41, 208, 208),
    "yellow": (255, 238, 51),
}


GROUND = -1
"""The index that stands for no object."""
TILE_SIDE = 8
LANES = TILE_SIDE**2
"""The number of rays in a block."""
CACHE_LINE = 64
SUN = 3
"""The sun's place among a point's beams, after the three lamps. It shines only on the ground."""

# `half` is the half-extent, `reach` the radius of the bounding sphere, `girth` that of the footprint.
BODY_FIELDS = ("x", "y", "half", "bevel", "reach", "girth", "cos", "sin", "red", "green", "blue")
# A spot light. Its beam fades in between the cosines `edge` and `edge + blend` from its aim.
LAMP_FIELDS = ("x", "y", "z", "aim_x", "aim_y", "aim_z", "red", "green", "blue", "edge", "blend", "radius")
LOOK_FIELDS = (
    *("ambient", "ambient_x", "ambient_y", "sun_share", "sun_spread", "sky_shade", "sky_lean", "ground_bounce"),
    *("sky", "sky_up", "wall", "wall_x", "wall_y", "wall_z", "wall_offset"),
    *("rubber_gain", "rubber_square", "rubber_white", "rubber_ambient", "rubber_up", "rubber_forward", "rubber_floor"),
    *("rubber_shade", "rubber_gloss", "rubber_roughness", "rubber_rim", "rubber_rim_white"),
    *("metal_mirror", "metal_ambient", "metal_diffuse", "metal_sharp", "metal_brushed", "metal_along", "metal_across"),
)


def _world_type(real: str) -> np.dtype[np.void]:
    """Make the type of a whole scene, with floats of the type `real`."""
    # A pixel's ray is corner + x * across + y * down.
    view = [(name, real, 3) for name in ("eye", "corner", "across", "down")]
    look, lamp, body = ([(name, real) for name in names] for names in (LOOK_FIELDS, LAMP_FIELDS, BODY_FIELDS))
    # `solid` is the index in SHAPES. The four sides bound the pixels that the object can touch.
    body += [(name, "i4") for name in ("solid", "metal", "left", "top", "right", "bottom")]
    fields = [("camera", view), ("look", look), ("lamps", lamp, 3), ("count", "i8"), ("bodies", body, MAX_OBJECTS)]
    return np.dtype(fields, align=True)


def _rays_type(real: str) -> np.dtype[np.void]:
    """Make the type of a block of rays, with floats of the type `real`. Each array has one lane for each ray."""
    fields = [
        *((name, real, (3, LANES)) for name in ("point", "direction", "normal", "colour")),
        ("distance", real, LANES),  # to what the ray meets next
        ("hit", "i4", LANES),  # the object that it meets next
        ("source", "u4", LANES),  # the ray's place in the blocks of the step before
        ("owner", "i4"),  # the object that all the points are on
        ("count", "i4"),  # the lanes that are in use
        ("onward", "?"),  # whether the rays travel on from their points
        ("padding", "u1", CACHE_LINE - 9),
    ]
    return np.dtype(fields, align=True)


EXACT_WORLD, EXACT_RAYS = _world_type("f8"), _rays_type("f8")
WORLD, RAYS = _world_type("f4"), _rays_type("f4")
# `exposed` is 1 in the lanes that the object in hand may shade, and 0 in the others.
_BEAM = [("direction", "f4", (3, LANES)), *((name, "f4", LANES) for name in ("strength", "spread", "exposed"))]
LIGHT = np.dtype([("beams", _BEAM, SUN + 1), ("hidden", "f4", LANES), ("bounce", "f4", (3, LANES))], align=True)
"""The light that falls on a block's points: from each beam, from the sky, and from the objects around them."""


def empty_records(count: int, kind: np.dtype[np.void]) -> Records:
    """Make records for kernels to work in. They start on a cache line, so that no vector straddles two."""
    memory = np.empty(count * kind.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(count, kind, memory, -memory.ctypes.data % CACHE_LINE)


@cache
def fitted_look() -> dict[str, Any]:
    """Read the lamp and material settings, which were fitted to official CLEVR images by scripts/fit_look.py."""
    return json.loads(resources.files(__package__).joinpath("look.json").read_text("utf-8"))


def _screen_bounds(
    scene: Scene, view: tuple[Vector, Vector, Vector], position: Vector, girth: float
) -> tuple[int, int, int, int]:
    """Find the pixels that an object can touch: the outline of the upright box around it."""
    (right, up, forward), (x, y, half) = view, position
    focal = FOCAL_LENGTH * max(scene.width, scene.height)
    xs, ys = [], []
    for sideways, away in ((-girth, -girth), (-girth, girth), (girth, -girth), (girth, girth)):
        dx = x + sideways * right[0] - away * right[1] - scene.camera[0]
        dy = y + sideways * right[1] + away * right[0] - scene.camera[1]
        for dz in (-scene.camera[2], 2 * half - scene.camera[2]):
            depth = dx * forward[0] + dy * forward[1] + dz * forward[2]
            if depth < 0.1:
                return 0, 0, scene.width, scene.height
            xs.append(scene.width / 2 + focal * (dx * right[0] + dy * right[1]) / depth)
            ys.append(scene.height / 2 - focal * (dx * up[0] + dy * up[1] + dz * up[2]) / depth)
    left, top = min(max(int(min(xs)) - 1, 0), scene.width), min(max(int(min(ys)) - 1, 0), scene.height)
    return left, top, max(min(int(max(xs)) + 2, scene.width), 0), max(min(int(max(ys)) + 2, scene.height), 0)


def _body(scene: Scene, view: tuple[Vector, Vector, Vector], thing: SceneObject) -> tuple[float, ...]:
    x, y, half = thing.position
    girth = half * (math.sqrt(2) if thing.shape == "cube" else 1.0)
    reach = half if thing.shape == "sphere" else math.sqrt(girth * girth + half * half)
    # Maths libraries differ in the last bit of a sine; rounding keeps boxes equal across machines.
    turn = round(math.cos(thing.rotation), 10), round(math.sin(thing.rotation), 10)
    return (
        *(x, y, half, BEVEL[thing.shape] * half, reach, girth, *turn),
        *(channel / 255 for channel in LINEAR_RGB[thing.color]),
        *(SHAPES.index(thing.shape), thing.material == "metal", *_screen_bounds(scene, view, thing.position, girth)),
    )


def pack(scene: Scene) -> Record:
    """Pack a scene into one `EXACT_WORLD` record."""
    if len(scene.objects) > MAX_OBJECTS:
        raise ValueError(f"a scene holds at most {MAX_OBJECTS} objects, not {len(scene.objects)}")
    world, view, look = np.zeros(1, EXACT_WORLD)[0], axes(scene.camera), fitted_look()
    right, up, forward = np.array(view)
    focal = FOCAL_LENGTH * max(scene.width, scene.height)
    corner = forward - right * (scene.width / 2 / focal) + up * (scene.height / 2 / focal)
    world["camera"] = (scene.camera, corner, right / focal, -up / focal)
    world["look"] = itemgetter(*LOOK_FIELDS)(look["surfaces"])
    settings = map(itemgetter(*LAMP_FIELDS[3:]), look["lamps"])
    world["lamps"] = [(*position, *lamp) for position, lamp in zip(scene.lamps, settings, strict=True)]
    world["count"] = len(scene.objects)
    world["bodies"][: len(scene.objects)] = [_body(scene, view, thing) for thing in scene.objects]
    return world
