"""The bridge to compiled code: the numba decorator, and a scene as flat records that kernels read without Python."""

import json
import math
from collections.abc import Callable
from functools import cache
from importlib import resources
from typing import Any

import numpy as np
from numba import njit

from clevr_implicit_builder.scenes.camera import FOCAL_LENGTH, axes
from clevr_implicit_builder.scenes.scene import MAX_OBJECTS, Scene
from clevr_implicit_builder.scenes.vocabulary import SHAPES

Record = Any
"""A NumPy structured scalar; numba reads its fields as attributes."""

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


def compiler(*, fastmath: bool) -> Any:
    """Make a decorator that compiles kernels, and caches them beside the source or in the user's cache if it can."""
    options = {"nogil": True, "fastmath": fastmath, "error_model": "numpy"}

    def compile_kernel(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # numba found no folder that it can write to
            return njit(**options)(function)

    return compile_kernel


def _floats(names: str) -> list[tuple[str, str]]:
    return [(name, "f8") for name in names.split()]


# `half` is the half-extent, `reach` the radius of the bounding sphere, `girth` that of the footprint.
BODY = np.dtype(
    _floats("x y half bevel reach girth cos sin red green blue")
    + [(name, "i8") for name in ("shape", "metal", "left", "top", "right", "bottom")]
)
# A spot light. Its beam fades in between the cosines `edge` and `edge + blend` from its aim.
LAMP = np.dtype(_floats("x y z aim_x aim_y aim_z red green blue edge blend radius"))
LOOK = np.dtype(
    _floats(
        "ambient ambient_x ambient_y sun_share sun_spread sky_shade sky_lean ground_bounce "
        "sky sky_up wall wall_x wall_y wall_z wall_offset "
        "rubber_gain rubber_square rubber_white rubber_ambient rubber_up rubber_forward rubber_floor rubber_shade "
        "rubber_gloss rubber_roughness rubber_rim rubber_rim_white "
        "metal_mirror metal_ambient metal_diffuse metal_sharp metal_brushed metal_along metal_across"
    )
)
# A pixel's ray is corner + x * across + y * down.
VIEW = np.dtype([(name, "f8", 3) for name in ("eye", "corner", "across", "down")])
WORLD = np.dtype(
    [("camera", VIEW), ("look", LOOK), ("lamps", LAMP, 3), ("count", "i8"), ("bodies", BODY, MAX_OBJECTS)], align=True
)


@cache
def fitted_look() -> dict[str, Any]:
    """Lamp and material settings, fitted to official CLEVR images by scripts/fit_look.py."""
    return json.loads(resources.files(__package__).joinpath("look.json").read_text("utf-8"))


def _screen_bounds(scene: Scene, x: float, y: float, half: float, girth: float) -> tuple[int, int, int, int]:
    """Pixels that an object can touch: the outline of the upright box around it."""
    right, up, forward = axes(scene.camera)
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
    left, top = max(int(min(xs)) - 1, 0), max(int(min(ys)) - 1, 0)
    return left, top, min(int(max(xs)) + 2, scene.width), min(int(max(ys)) + 2, scene.height)


def pack(scene: Scene) -> Record:
    """The scene as one WORLD record."""
    if len(scene.objects) > MAX_OBJECTS:
        raise ValueError(f"a scene holds at most {MAX_OBJECTS} objects, not {len(scene.objects)}")
    world = np.zeros(1, WORLD)[0]
    right, up, forward = (np.array(axis) for axis in axes(scene.camera))
    focal = FOCAL_LENGTH * max(scene.width, scene.height)
    corner = forward - right * (scene.width / 2 / focal) + up * (scene.height / 2 / focal)
    world["camera"] = (scene.camera, corner, right / focal, -up / focal)
    look = fitted_look()
    world["look"] = tuple(look["surfaces"][name] for name in LOOK.names or ())
    for index, (position, lamp) in enumerate(zip(scene.lamps, look["lamps"], strict=True)):
        world["lamps"][index] = (*position, *(lamp[name] for name in (LAMP.names or ())[3:]))
    world["count"] = len(scene.objects)
    for index, thing in enumerate(scene.objects):
        x, y, half = thing.position
        girth = half * (math.sqrt(2) if thing.shape == "cube" else 1.0)
        reach = half if thing.shape == "sphere" else math.sqrt(girth * girth + half * half)
        # Maths libraries differ in the last bit of a sine; rounding keeps boxes equal across machines.
        turn = round(math.cos(thing.rotation), 10), round(math.sin(thing.rotation), 10)
        world["bodies"][index] = (
            *(x, y, half, BEVEL[thing.shape] * half, reach, girth, *turn),
            *(channel / 255 for channel in LINEAR_RGB[thing.color]),
            *(SHAPES.index(thing.shape), thing.material == "metal", *_screen_bounds(scene, x, y, half, girth)),
        )
    return world
