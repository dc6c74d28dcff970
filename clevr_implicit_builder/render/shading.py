"""The colour of a point: the light that reaches it from the lamps and the sky, and how rubber and metal return it."""

import math

from clevr_implicit_builder.render.geometry import GROUND, first_hit, pixel_ray
from clevr_implicit_builder.render.records import CUBE, SPHERE, Record, compiler
from clevr_implicit_builder.scenes.scene import Vector

fast = compiler(fastmath=True)

SUN = (0.4007, -0.2278, 0.8874)


@fast
def smoothstep(value: float) -> float:
    value = min(max(value, 0.0), 1.0)
    return value * value * (3.0 - 2.0 * value)


@fast
def towards(lamp: Record, point: Vector) -> tuple[Vector, float, float]:
    """The unit vector to a lamp, the strength of its beam at `point`, and its angular radius."""
    x, y, z = lamp.x - point[0], lamp.y - point[1], lamp.z - point[2]
    inverse = 1.0 / math.sqrt(x * x + y * y + z * z)
    x, y, z = x * inverse, y * inverse, z * inverse
    beam = smoothstep((-(x * lamp.aim_x + y * lamp.aim_y + z * lamp.aim_z) - lamp.edge) / lamp.blend)
    return (x, y, z), beam * inverse * inverse, lamp.radius * inverse


@fast
def _clearance(body: Record, x: float, y: float, height: float, ray: Vector) -> tuple[float, float]:
    """By how much a rising ray clears an object (negative inside), and how far along it that happens.

    `x` and `y` lead from the ray's origin to the object's axis.
    """
    dx, dy, dz = ray
    if body["shape"] == SPHERE:
        z = body.half - height
        along = max(x * dx + y * dy + z * dz, 0.0)
        return math.sqrt(max(x * x + y * y + z * z - along * along, 0.0)) - body.half, along
    # An upright solid blocks the ray if its footprint meets the part of the ray that is below its top.
    flat = dx * dx + dy * dy + 1e-9
    span = (2.0 * body.half - 0.3 * body.bevel - height) / dz
    # Starting a little way out keeps shadows from leaking under the bevel on the lit side.
    start = min(0.15, span)
    along = min(max((x * dx + y * dy) / flat, start), span)
    if body["shape"] != CUBE:
        return math.sqrt((x - along * dx) ** 2 + (y - along * dy) ** 2) - body.half, along
    x, y = x * body.cos + y * body.sin, y * body.cos - x * body.sin
    dx, dy = dx * body.cos + dy * body.sin, dy * body.cos - dx * body.sin
    middle, half = 0.5 * (span + start), 0.5 * (span - start)
    beside = (abs(x * dy - y * dx) - (body.half - body.bevel) * (abs(dx) + abs(dy))) / math.sqrt(flat) - body.bevel
    ends = max(abs(x - middle * dx) - half * abs(dx), abs(y - middle * dy) - half * abs(dy)) - body.half
    return max(beside, ends), along


@fast
def unshadowed(world: Record, point: Vector, ray: Vector, spread: float, skip: int) -> float:
    """The share of a lamp that `point` sees. The penumbra widens with the distance to what casts it."""
    share = 1.0
    for index in range(world.count):
        body = world.bodies[index]
        x, y = body.x - point[0], body.y - point[1]
        margin = body.girth + 0.4
        if abs(x * ray[1] - y * ray[0]) > margin or x * ray[0] + y * ray[1] < -body.girth:
            continue
        if index == skip or point[2] >= 2.0 * body.half - 0.3 * body.bevel:
            continue
        gap, along = _clearance(body, x, y, point[2], ray)
        share *= smoothstep(0.5 + 0.5 * gap / (spread * along + 0.01))
    return share


@fast
def neighbours(world: Record, point: Vector, normal: Vector, skip: int) -> tuple[float, Vector]:
    """The share of the sky that objects hide from a surface, and the colour that they bounce onto it."""
    hidden = red = green = blue = 0.0
    lean = world.look.sky_lean
    for index in range(world.count):
        body = world.bodies[index]
        x, y, z = body.x - point[0], body.y - point[1], body.half - point[2]
        facing = x * normal[0] + y * normal[1] + z * normal[2]
        if index == skip or facing <= 0.0:
            continue
        inverse = 1.0 / math.sqrt(x * x + y * y + z * z + 1e-9)
        # The form factor of a ball with the object's cross-section.
        cover = min(0.5 * (body.half**2 + body.reach**2) * facing * inverse**3, 1.0)
        # The lamps light the side that faces the camera; the sky leans the same way.
        lit = (y * 0.66 - x * 0.75) * inverse
        hidden += (1.0 - hidden) * min(cover * (1.0 - lean * lit), 1.0)
        cover *= 1.0 + 0.8 * lit
        red, green, blue = red + cover * body.red, green + cover * body.green, blue + cover * body.blue
    return hidden, (red, green, blue)


@fast
def ground(world: Record, x: float, y: float, shaded: bool) -> Vector:
    """The ground's linear colour, with or without the objects' shadows."""
    look, point = world.look, (x, y, 0.0)
    red = green = blue = look.ambient + (look.ambient_x * x + look.ambient_y * y) / (1.0 + 0.005 * (x * x + y * y))
    if shaded:
        hidden, bounce = neighbours(world, point, (0.0, 0.0, 1.0), -1)
        sun = 1.0 - look.sun_share * (1.0 - unshadowed(world, point, SUN, look.sun_spread, -1))
        sky = red * sun * max(1.0 - look.sky_shade * hidden, 0.05)
        gain = look.ground_bounce * (1.0 - hidden)
        red, green, blue = sky + gain * bounce[0], sky + gain * bounce[1], sky + gain * bounce[2]
    for index in range(3):
        lamp = world.lamps[index]
        ray, strength, spread = towards(lamp, point)
        strength *= ray[2]
        if shaded and strength > 0.0:
            strength *= unshadowed(world, point, ray, spread, -1)
        red, green, blue = red + strength * lamp.red, green + strength * lamp.green, blue + strength * lamp.blue
    return red, green, blue


@fast
def surroundings(world: Record, origin: Vector, ray: Vector, shaded: bool) -> Vector:
    """What a ray that meets no object sees: the ground, the studio's back wall, or the dim sky."""
    look = world.look
    wall = smoothstep(look.wall_x * ray[0] + look.wall_y * ray[1] + look.wall_z * ray[2] + look.wall_offset)
    above = max(look.sky + look.sky_up * ray[2] + look.wall * wall, 0.0)
    below = smoothstep(0.3 - 5.0 * ray[2])  # a blurred horizon, as the metal is slightly rough
    if below <= 0.0:
        return above, above, above
    t = origin[2] / max(-ray[2], 0.02)
    red, green, blue = ground(world, origin[0] + t * ray[0], origin[1] + t * ray[1], shaded)
    above *= 1.0 - below
    return above + below * red, above + below * green, above + below * blue


@fast
def _dot(first: Vector, second: Vector) -> float:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


@fast
def _step(origin: Vector, ray: Vector, t: float) -> Vector:
    return origin[0] + t * ray[0], origin[1] + t * ray[1], origin[2] + t * ray[2]


@fast
def _halfway(light: Vector, ray: Vector) -> Vector:
    x, y, z = light[0] - ray[0], light[1] - ray[1], light[2] - ray[2]
    scale = 1.0 / math.sqrt(x * x + y * y + z * z + 1e-12)
    return x * scale, y * scale, z * scale


@fast
def _lobe(cosine: float, roughness: float) -> float:
    """The GGX distribution of microfacets, less its constant."""
    square = roughness * roughness
    return square / (cosine * cosine * (square - 1.0) + 1.0) ** 2


@fast
def _rubber(world: Record, index: int, point: Vector, normal: Vector, ray: Vector, shaded: bool) -> Vector:
    look, body = world.look, world.bodies[index]
    sky = look.rubber_ambient + look.rubber_up * normal[2] + look.rubber_forward * (0.75 * normal[0] - 0.66 * normal[1])
    # Low on an object, much of what a side sees is the object's own shadow.
    sky *= 1.0 - look.rubber_floor * (1.0 - normal[2]) * (1.0 - 0.5 * point[2] / body.half) ** 2
    red = green = blue = sky
    if shaded:
        hidden, bounce = neighbours(world, point, normal, index)
        sky *= max(1.0 - look.rubber_shade * hidden, 0.05)
        gain = look.ground_bounce * (1.0 - hidden)
        red, green, blue = sky + gain * bounce[0], sky + gain * bounce[1], sky + gain * bounce[2]
    facing = max(-_dot(normal, ray), 0.0)
    gloss = 0.0
    for number in range(3):
        lamp = world.lamps[number]
        light, strength, spread = towards(lamp, point)
        strength *= _dot(normal, light)
        if strength <= 0.0:
            continue
        if shaded:
            strength *= unshadowed(world, point, light, spread, index)
        red, green, blue = red + strength * lamp.red, green + strength * lamp.green, blue + strength * lamp.blue
        gloss += strength * lamp.green * _lobe(_dot(normal, _halfway(light, ray)), look.rubber_roughness)
    rim = (1.0 - facing) ** 2
    gain, white = look.rubber_gain + look.rubber_rim * rim, look.rubber_white + look.rubber_rim_white * rim
    gloss *= look.rubber_gloss
    return (
        red * (white + body.red * (gain + look.rubber_square * body.red)) + gloss,
        green * (white + body.green * (gain + look.rubber_square * body.green)) + gloss,
        blue * (white + body.blue * (gain + look.rubber_square * body.blue)) + gloss,
    )


@fast
def _metal(world: Record, index: int, point: Vector, normal: Vector, ray: Vector, seen: Vector, shaded: bool) -> Vector:
    """A tinted mirror of `seen`, with a sharp highlight and a broad one, brushed in circles about the axis."""
    look, body = world.look, world.bodies[index]
    red = look.metal_ambient + look.metal_mirror * seen[0]
    green = look.metal_ambient + look.metal_mirror * seen[1]
    blue = look.metal_ambient + look.metal_mirror * seen[2]
    circling = (body.y - point[1], point[0] - body.x, 0.0)
    grain = _step(circling, normal, -_dot(circling, normal))
    grain_square = 1.0 / (_dot(grain, grain) + 1e-9)
    facing = max(-_dot(normal, ray), 0.0)
    for number in range(3):
        lamp = world.lamps[number]
        light, strength, spread = towards(lamp, point)
        cosine = _dot(normal, light)
        if cosine <= 0.0 or strength <= 0.0:
            continue
        if shaded:
            strength *= unshadowed(world, point, light, spread, index)
        half = _halfway(light, ray)
        upright = _dot(normal, half)
        along = _dot(grain, half) ** 2 * grain_square
        across = max(1.0 - upright * upright - along, 0.0)
        brushed = 1.0 / (along / look.metal_along**2 + across / look.metal_across**2 + upright * upright) ** 2
        highlight = look.metal_sharp * _lobe(upright, 0.02 + 0.4 * spread) + look.metal_brushed * brushed
        strength *= cosine * (look.metal_diffuse + highlight / ((facing + 0.15) * (cosine + 0.15)))
        red, green, blue = red + strength * lamp.red, green + strength * lamp.green, blue + strength * lamp.blue
    return red * body.red, green * body.green, blue * body.blue


@fast
def _reflected(world: Record, index: int, origin: Vector, ray: Vector) -> Vector:
    """What a mirror ray sees. Objects in a reflection get no shadows and no reflections of other objects."""
    other, t, normal = first_hit(world, origin, ray, index)
    if other == GROUND:
        return surroundings(world, origin, ray, True)
    point = _step(origin, ray, t)
    if not world.bodies[other].metal:
        return _rubber(world, other, point, normal, ray, False)
    seen = surroundings(world, point, _step(ray, normal, -2.0 * _dot(ray, normal)), False)
    red, green, blue = _metal(world, other, point, normal, ray, seen, False)
    return min(red, 0.6), min(green, 0.6), min(blue, 0.6)  # highlights seen twice would sparkle


@fast
def shade(world: Record, index: int, ray: Vector, t: float, normal: Vector) -> Vector:
    """The linear colour of object `index`, where a ray from the camera meets it."""
    eye = world.camera.eye
    point = _step((eye[0], eye[1], eye[2]), ray, t)
    if not world.bodies[index].metal:
        return _rubber(world, index, point, normal, ray, True)
    seen = _reflected(world, index, point, _step(ray, normal, -2.0 * _dot(ray, normal)))
    return _metal(world, index, point, normal, ray, seen, True)


@fast
def trace(world: Record, x: float, y: float) -> Vector:
    """The linear colour at one point of the image, with no short cuts."""
    eye = world.camera.eye[0], world.camera.eye[1], world.camera.eye[2]
    ray = pixel_ray(world.camera, x, y)
    index, t, normal = first_hit(world, eye, ray, GROUND)
    return surroundings(world, eye, ray, True) if index == GROUND else shade(world, index, ray, t, normal)
