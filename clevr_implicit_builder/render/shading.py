"""The colour of a point: the light that reaches it from the lamps and the sky, and how rubber and metal return it.

Each function works on a block of rays that have all met the same thing. Its inner loop, over the block's lanes,
computes both sides of any choice and has no early exit, so that it compiles to vector instructions.
"""

import math

import numpy as np

from clevr_implicit_builder.render.compiling import fast, fast_part
from clevr_implicit_builder.render.records import CUBE, GROUND, LANES, SPHERE, SUN, Record, Records
from clevr_implicit_builder.scenes.scene import DIRECTIONS

TOWARDS_SUN = tuple(map(np.float32, (0.4007, -0.2278, 0.8874)))
FAR = np.int32(10**9)
RIGHT_X, RIGHT_Y = map(np.float32, DIRECTIONS["right"])


@fast_part
def _smoothstep(value: float) -> float:
    value = min(max(value, 0.0), 1.0)
    return value * value * (3.0 - 2.0 * value)


@fast_part
def _lobe(cosine: float, roughness: float) -> float:
    """Give the GGX distribution of microfacets, less its constant."""
    square = roughness * roughness
    spread = cosine * cosine * (square - 1.0) + 1.0
    return square / (spread * spread)


@fast_part
def _meet_ground(look: Record, rays: Record, sun: Record) -> None:
    """Move rays that meet no object to the ground, and shine the sun on them. A rising ray ends far away."""
    for i in range(LANES):
        t = rays.point[2, i] / max(-rays.direction[2, i], 0.02)
        rays.point[0, i] += t * rays.direction[0, i]
        rays.point[1, i] += t * rays.direction[1, i]
        rays.point[2, i], rays.normal[0, i], rays.normal[1, i], rays.normal[2, i] = 0.0, 0.0, 0.0, 1.0
        sun.direction[0, i], sun.direction[1, i], sun.direction[2, i] = TOWARDS_SUN
        sun.strength[i], sun.spread[i] = 1.0, look.sun_spread


@fast_part
def _shine(lamp: Record, rays: Record, beam: Record) -> None:
    """Fill `beam` with the way to a lamp from each point, the light that falls there, and the lamp's angular radius."""
    for i in range(LANES):
        x, y, z = lamp.x - rays.point[0, i], lamp.y - rays.point[1, i], lamp.z - rays.point[2, i]
        inverse = 1.0 / math.sqrt(x * x + y * y + z * z)
        x, y, z = x * inverse, y * inverse, z * inverse
        cone = _smoothstep((-(x * lamp.aim_x + y * lamp.aim_y + z * lamp.aim_z) - lamp.edge) / lamp.blend)
        cosine = max(x * rays.normal[0, i] + y * rays.normal[1, i] + z * rays.normal[2, i], 0.0)
        beam.direction[0, i], beam.direction[1, i], beam.direction[2, i] = x, y, z
        beam.strength[i], beam.spread[i] = cone * cosine * inverse * inverse, lamp.radius * inverse


@fast_part
def _way_to_lamp(rays: Record, beam: Record, height: float) -> tuple[float, float, float, float]:
    """Find the patch of ground over which a beam passes below `height`, on its way to a block's points.

    The result is the least and the most distance to the right, and the least and the most to the front. Rows of the
    image run along these axes, so their patches are thin.
    """
    # The bounds are whole hundredths, because the compiler vectorises a running minimum only of integers.
    least_right = least_front = FAR
    most_right = most_front = np.int32(-FAR)
    for i in range(LANES):
        x, y, unlit = rays.point[0, i], rays.point[1, i], 0.0 if beam.strength[i] > 0.0 else 1e4
        span = max(height - rays.point[2, i], 0.0) / max(beam.direction[2, i], 1e-3)
        dx, dy = span * beam.direction[0, i], span * beam.direction[1, i]
        right, to_right = x * RIGHT_X + y * RIGHT_Y, dx * RIGHT_X + dy * RIGHT_Y
        front, to_front = x * RIGHT_Y - y * RIGHT_X, dx * RIGHT_Y - dy * RIGHT_X
        least_right = min(least_right, np.int32(100.0 * (right + min(to_right, 0.0) + unlit)))
        most_right = max(most_right, np.int32(100.0 * (right + max(to_right, 0.0) - unlit)))
        least_front = min(least_front, np.int32(100.0 * (front + min(to_front, 0.0) + unlit)))
        most_front = max(most_front, np.int32(100.0 * (front + max(to_front, 0.0) - unlit)))
    return 0.01 * least_right, 0.01 * most_right, 0.01 * least_front, 0.01 * most_front


@fast_part
def _cast_shadow(body: Record, rays: Record, beam: Record) -> None:
    """Dim a beam where an object stands in its way. The penumbra widens with the distance to the object."""
    half, bevel, girth, cos, sin, shape = body.half, body.bevel, body.girth, body.cos, body.sin, body.solid
    top, any_exposed = 2.0 * half - 0.3 * bevel, False
    for i in range(LANES):
        x, y, dx, dy = body.x - rays.point[0, i], body.y - rays.point[1, i], beam.direction[0, i], beam.direction[1, i]
        in_line = (abs(x * dy - y * dx) <= girth + 0.4) & (x * dx + y * dy >= -girth)
        exposed = in_line & (rays.point[2, i] < top) & (beam.strength[i] > 0.0)
        beam.exposed[i] = 1.0 if exposed else 0.0
        any_exposed |= exposed
    if not any_exposed:
        return
    for i in range(LANES):
        x, y, height = body.x - rays.point[0, i], body.y - rays.point[1, i], rays.point[2, i]
        dx, dy, dz = beam.direction[0, i], beam.direction[1, i], beam.direction[2, i]
        # `gap` is by how much the way to the lamp clears the object, and `along` is how far away that happens.
        if shape == SPHERE:
            z = half - height
            along = max(x * dx + y * dy + z * dz, 0.0)
            gap = math.sqrt(max(x * x + y * y + z * z - along * along, 0.0)) - half
        else:
            # An upright solid blocks the ray if its footprint meets the part of the ray that is below its top.
            flat, span = dx * dx + dy * dy + 1e-9, max(top - height, 0.0) / max(dz, 1e-3)
            # Starting a little way out keeps shadows from leaking under the bevel on the lit side.
            start = min(0.15, span)
            along = min(max((x * dx + y * dy) / flat, start), span)
            if shape == CUBE:
                x, y, dx, dy = x * cos + y * sin, y * cos - x * sin, dx * cos + dy * sin, dy * cos - dx * sin
                middle, reach = 0.5 * (span + start), 0.5 * (span - start)
                beside = (abs(x * dy - y * dx) - (half - bevel) * (abs(dx) + abs(dy))) / math.sqrt(flat) - bevel
                ends = max(abs(x - middle * dx) - reach * abs(dx), abs(y - middle * dy) - reach * abs(dy)) - half
                gap = max(beside, ends)
            else:
                x, y = x - along * dx, y - along * dy
                gap = math.sqrt(x * x + y * y) - half
        beam.strength[i] *= 1.0 - beam.exposed[i] * _smoothstep(0.5 - 0.5 * gap / (beam.spread[i] * along + 0.01))


@fast_part
def _hide_sky(look: Record, body: Record, rays: Record, light: Record) -> None:
    """Add the share of the sky that an object hides from each point, and the colour that it bounces there."""
    section = 0.5 * (body.half * body.half + body.reach * body.reach)
    for i in range(LANES):
        x, y, z = body.x - rays.point[0, i], body.y - rays.point[1, i], body.half - rays.point[2, i]
        facing = max(x * rays.normal[0, i] + y * rays.normal[1, i] + z * rays.normal[2, i], 0.0)
        inverse = 1.0 / math.sqrt(x * x + y * y + z * z + 1e-9)
        # This is the form factor of a ball with the object's cross-section.
        cover = min(section * facing * inverse * inverse * inverse, 1.0)
        # The lamps light the side that faces the camera; the sky leans the same way.
        lit = (y * 0.66 - x * 0.75) * inverse
        light.hidden[i] += (1.0 - light.hidden[i]) * min(cover * (1.0 - look.sky_lean * lit), 1.0)
        cover *= 1.0 + 0.8 * lit
        light.bounce[0, i] += cover * body.red
        light.bounce[1, i] += cover * body.green
        light.bounce[2, i] += cover * body.blue


@fast_part
def _diffuse(world: Record, light: Record, sky: float, i: int) -> tuple[float, float, float]:
    """Sum the light that falls on lane `i` from the sky, the objects around it and the three lamps."""
    gain = world.look.ground_bounce * (1.0 - light.hidden[i])
    red, green, blue = sky + gain * light.bounce[0, i], sky + gain * light.bounce[1, i], sky + gain * light.bounce[2, i]
    for number in range(3):
        lamp, strength = world.lamps[number], light.beams[number].strength[i]
        red, green, blue = red + strength * lamp.red, green + strength * lamp.green, blue + strength * lamp.blue
    return red, green, blue


@fast_part
def _surroundings(world: Record, rays: Record, light: Record) -> None:
    """Colour rays that meet no object. They see the ground, the studio's back wall, or the dim sky."""
    look = world.look
    for i in range(LANES):
        x, y = rays.point[0, i], rays.point[1, i]
        dx, dy, dz = rays.direction[0, i], rays.direction[1, i], rays.direction[2, i]
        sky = look.ambient + (look.ambient_x * x + look.ambient_y * y) / (1.0 + 0.005 * (x * x + y * y))
        sky *= 1.0 - look.sun_share * (1.0 - light.beams[SUN].strength[i])
        red, green, blue = _diffuse(world, light, sky * max(1.0 - look.sky_shade * light.hidden[i], 0.05), i)
        wall = _smoothstep(look.wall_x * dx + look.wall_y * dy + look.wall_z * dz + look.wall_offset)
        below = _smoothstep(0.3 - 5.0 * dz)  # a blurred horizon, as the metal is slightly rough
        above = max(look.sky + look.sky_up * dz + look.wall * wall, 0.0) * (1.0 - below)
        rays.colour[0, i], rays.colour[1, i] = above + below * red, above + below * green
        rays.colour[2, i] = above + below * blue


@fast_part
def _rubber(world: Record, rays: Record, light: Record) -> None:
    """Colour rays on a matte object, which has a faint gloss and a paler rim."""
    look, body = world.look, world.bodies[rays.owner]
    for i in range(LANES):
        nx, ny, nz = rays.normal[0, i], rays.normal[1, i], rays.normal[2, i]
        dx, dy, dz = rays.direction[0, i], rays.direction[1, i], rays.direction[2, i]
        sky = look.rubber_ambient + look.rubber_up * nz + look.rubber_forward * (0.75 * nx - 0.66 * ny)
        # Low on an object, much of what a side sees is the object's own shadow.
        low = 1.0 - 0.5 * rays.point[2, i] / body.half
        sky *= 1.0 - look.rubber_floor * (1.0 - nz) * low * low
        red, green, blue = _diffuse(world, light, sky * max(1.0 - look.rubber_shade * light.hidden[i], 0.05), i)
        gloss = 0.0
        for number in range(3):
            beam = light.beams[number]
            x, y, z = beam.direction[0, i] - dx, beam.direction[1, i] - dy, beam.direction[2, i] - dz
            halfway = (x * nx + y * ny + z * nz) / math.sqrt(x * x + y * y + z * z + 1e-12)
            gloss += beam.strength[i] * world.lamps[number].green * _lobe(halfway, look.rubber_roughness)
        gloss *= look.rubber_gloss
        grazing = min(1.0 + nx * dx + ny * dy + nz * dz, 1.0)
        gain = look.rubber_gain + look.rubber_rim * grazing * grazing
        white = look.rubber_white + look.rubber_rim_white * grazing * grazing
        rays.colour[0, i] = red * (white + body.red * (gain + look.rubber_square * body.red)) + gloss
        rays.colour[1, i] = green * (white + body.green * (gain + look.rubber_square * body.green)) + gloss
        rays.colour[2, i] = blue * (white + body.blue * (gain + look.rubber_square * body.blue)) + gloss


@fast_part
def _metal(world: Record, rays: Record, light: Record) -> None:
    """Colour rays on a metal object with its highlights, and reflect them. The caller adds what they then see.

    Each lamp makes a sharp highlight and a broad one, which is brushed in circles about the object's axis.
    """
    look, body = world.look, world.bodies[rays.owner]
    along_weight, across_weight = 1.0 / look.metal_along**2, 1.0 / look.metal_across**2
    for i in range(LANES):
        nx, ny, nz = rays.normal[0, i], rays.normal[1, i], rays.normal[2, i]
        dx, dy, dz = rays.direction[0, i], rays.direction[1, i], rays.direction[2, i]
        grain_x, grain_y = body.y - rays.point[1, i], rays.point[0, i] - body.x
        outward = grain_x * nx + grain_y * ny
        grain_x, grain_y, grain_z = grain_x - outward * nx, grain_y - outward * ny, -outward * nz
        grain_scale = 1.0 / (grain_x * grain_x + grain_y * grain_y + grain_z * grain_z + 1e-9)
        facing = -(nx * dx + ny * dy + nz * dz)
        red = green = blue = look.metal_ambient
        for number in range(3):
            lamp, beam = world.lamps[number], light.beams[number]
            x, y, z = beam.direction[0, i], beam.direction[1, i], beam.direction[2, i]
            cosine = max(x * nx + y * ny + z * nz, 0.0)
            x, y, z = x - dx, y - dy, z - dz  # halfway between the lamp and the eye
            scale = 1.0 / math.sqrt(x * x + y * y + z * z + 1e-12)
            upright = min((x * nx + y * ny + z * nz) * scale, 1.0)
            with_grain = (x * grain_x + y * grain_y + z * grain_z) * scale
            along = with_grain * with_grain * grain_scale
            across = max(1.0 - upright * upright - along, 0.0)
            slant = along * along_weight + across * across_weight + upright * upright
            sharp = look.metal_sharp * _lobe(upright, 0.02 + 0.4 * beam.spread[i])
            highlight = (sharp + look.metal_brushed / (slant * slant)) / ((max(facing, 0.0) + 0.15) * (cosine + 0.15))
            strength = beam.strength[i] * (look.metal_diffuse + highlight)
            red, green, blue = red + strength * lamp.red, green + strength * lamp.green, blue + strength * lamp.blue
        rays.colour[0, i], rays.colour[1, i], rays.colour[2, i] = red * body.red, green * body.green, blue * body.blue
        rays.direction[0, i], rays.direction[1, i] = dx + 2.0 * facing * nx, dy + 2.0 * facing * ny
        rays.direction[2, i] = dz + 2.0 * facing * nz


@fast
def shade(world: Record, blocks: Records, reflections: int, light: Record) -> bool:
    """Colour blocks of rays that have had so many reflections, and say whether any go onward. `light` is working space.

    Shadows fall on whatever the camera sees directly, and on the ground in a first reflection.
    """
    any_onward, tallest = False, 0.0
    for index in range(world.count):
        tallest = max(tallest, 2.0 * world.bodies[index].half)
    for number in range(len(blocks)):
        rays = blocks[number]
        on_ground = rays.owner == GROUND
        rays.onward = not on_ground and world.bodies[rays.owner].metal != 0
        if on_ground:
            _meet_ground(world.look, rays, light.beams[SUN])
        for lamp in range(3):
            _shine(world.lamps[lamp], rays, light.beams[lamp])
        for i in range(LANES):
            light.hidden[i] = light.bounce[0, i] = light.bounce[1, i] = light.bounce[2, i] = 0.0
        has_shadows = reflections == 0 or (reflections == 1 and on_ground)
        objects = world.count if has_shadows else 0
        beams = SUN + 1 if on_ground else SUN
        for lamp in range(beams if has_shadows else 0):
            least_right, most_right, least_front, most_front = _way_to_lamp(rays, light.beams[lamp], tallest)
            for index in range(objects):
                body = world.bodies[index]
                right, front = body.x * RIGHT_X + body.y * RIGHT_Y, body.x * RIGHT_Y - body.y * RIGHT_X
                outside = max(
                    max(least_right - right, right - most_right), max(least_front - front, front - most_front)
                )
                if outside < body.girth + 0.25 and index != rays.owner:  # the rest is for the penumbra
                    _cast_shadow(body, rays, light.beams[lamp])
        for index in range(0 if rays.onward else objects):
            if index != rays.owner:
                _hide_sky(world.look, world.bodies[index], rays, light)
        if on_ground:
            _surroundings(world, rays, light)
        elif rays.onward:
            _metal(world, rays, light)
        else:
            _rubber(world, rays, light)
        any_onward |= rays.onward
    return any_onward
