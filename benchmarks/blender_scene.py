"""Renders scenes with Blender Cycles, as the peer of render_speed.py. It runs in an environment that has `bpy`.

    python blender_scene.py JOBS.json

Each job has a `scene`, an `out` path and a count of `samples`; 0 samples asks for a mask of object numbers.
The CPU seconds of each job are written back to the file.
"""

import json
import math
import sys
import time
from pathlib import Path
from typing import Any

import bpy

# Watts, colour and side of the key, fill and back lamps, converted from the fitted look.
LAMPS = ((85.0, (1.0, 0.93, 0.82), 0.5), (19.0, (0.74, 0.8, 1.0), 0.5), (35.0, (1.0, 1.0, 1.0), 1.0))
SUN = (11.66, -6.63, 25.82)


def material(kind: str, colour: list[float]) -> Any:
    made = bpy.data.materials.new(kind)
    nodes, link = made.node_tree.nodes, made.node_tree.links.new

    def shader(name: str, **inputs: float) -> Any:
        node = nodes.new(name)
        node.inputs["Color"].default_value = (*colour, 1)
        for key, value in inputs.items():
            node.inputs[key].default_value = value
        return node.outputs[0]

    if kind == "metal":
        mix = nodes.new("ShaderNodeMixShader")
        link(shader("ShaderNodeBsdfAnisotropic", Roughness=0.1), mix.inputs[1])
        link(shader("ShaderNodeBsdfAnisotropic", Roughness=0.45, Anisotropy=0.3), mix.inputs[2])
        surface = mix.outputs[0]
    else:
        surface = shader("ShaderNodeEmission" if kind == "flat" else "ShaderNodeBsdfDiffuse")
    link(surface, nodes["Material Output"].inputs["Surface"])
    return made


def add_object(thing: dict[str, Any], surface: Any) -> None:
    half, place = thing["position"][2], {"location": thing["position"], "rotation": (0, 0, thing["rotation"])}
    if thing["shape"] == "sphere":
        bpy.ops.mesh.primitive_uv_sphere_add(segments=64, ring_count=32, radius=half, **place)
    elif thing["shape"] == "cube":
        bpy.ops.mesh.primitive_cube_add(size=2 * half, **place)
    else:
        bpy.ops.mesh.primitive_cylinder_add(vertices=64, radius=half, depth=2 * half, **place)
    bpy.ops.object.shade_smooth()
    if thing["shape"] != "sphere":
        bevel = bpy.context.object.modifiers.new("bevel", "BEVEL")
        bevel.width, bevel.segments, bevel.harden_normals = thing["bevel"] * half, 6, True
    bpy.context.object.data.materials.append(surface)


def aimed(name: str, data: Any, position: list[float], direction: list[float]) -> Any:
    from mathutils import Vector

    made = bpy.data.objects.new(name, data)
    made.location, made.rotation_euler = position, Vector(direction).to_track_quat("-Z", "Y").to_euler()
    bpy.context.scene.collection.objects.link(made)
    return made


def add_studio(scene: dict[str, Any]) -> None:
    """A floor that curves up into a back wall, three lamps and a weak sun."""
    turns = [step * math.pi / 24 for step in range(13)]
    profile = [(40.0, 0.0), *((-18 - 10 * math.sin(turn), 10 - 10 * math.cos(turn)) for turn in turns), (-28.0, 22.0)]
    corners = [
        (0.92 * depth + 0.39 * side, 0.92 * side - 0.39 * depth, z) for depth, z in profile for side in (-40, 40)
    ]
    mesh = bpy.data.meshes.new("floor")
    mesh.from_pydata(corners, [], [(k, k + 1, k + 3, k + 2) for k in range(0, len(corners) - 2, 2)])
    mesh.materials.append(material("rubber", [0.8] * 3))
    bpy.context.scene.collection.objects.link(bpy.data.objects.new("floor", mesh))
    for position, aim, (watts, colour, size) in zip(scene["lamps"], scene["aims"], LAMPS, strict=True):
        lamp = bpy.data.lights.new("lamp", "AREA")
        lamp.energy, lamp.color, lamp.size = watts, colour, size
        aimed("lamp", lamp, position, aim)
    sun = bpy.data.lights.new("sun", "SUN")
    sun.energy, sun.angle = 0.45, 0.26
    aimed("sun", sun, list(SUN), [-value for value in SUN])


def render(job: dict[str, Any]) -> float:
    bpy.ops.wm.read_factory_settings(use_empty=True)
    scene, masks, stage = job["scene"], job["samples"] == 0, bpy.context.scene
    for number, thing in enumerate(scene["objects"], 1):
        add_object(thing, material("flat", [number / 25] * 3) if masks else material(thing["material"], thing["rgb"]))
    if not masks:
        add_studio(scene)
    camera = bpy.data.cameras.new("camera")
    camera.lens, camera.sensor_width = 35, 32
    stage.camera = aimed("camera", camera, scene["camera"], [-value for value in scene["camera"]])
    stage.render.engine, stage.render.filepath, stage.render.dither_intensity = "CYCLES", job["out"], 0
    stage.render.resolution_x, stage.render.resolution_y = scene["width"], scene["height"]
    stage.view_settings.view_transform = "Raw" if masks else "Standard"
    # CLEVR predates adaptive sampling and denoising.
    stage.cycles.use_adaptive_sampling = stage.cycles.use_denoising = False
    stage.cycles.samples, stage.cycles.max_bounces, stage.cycles.blur_glossy = max(job["samples"], 1), 8, 2.0
    stage.cycles.filter_width = 0.01 if masks else 1.5
    started = time.process_time()
    bpy.ops.render.render(write_still=True)
    return time.process_time() - started


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(json.dumps([render(job) for job in json.loads(path.read_text())]))
