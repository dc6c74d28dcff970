"""Draws the user's own CLEVR scene graphs."""

import io
import json
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from clevr_implicit_builder.render import Rendering
from clevr_implicit_builder.scenes.camera import project
from clevr_implicit_builder.scenes.scene import HEIGHT, WIDTH, Scene
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES
from clevr_implicit_builder.sources.clevr_scenes import SourceScene, read_scenes
from vl_common import __version__
from vl_common.console import track, warn
from vl_common.errors import UserError
from vl_common.files.folders import staged_folder, write_atomic
from vl_common.files.formats import Format
from vl_common.seeds import derive_seed
from vl_common.threads import in_threads

RENDERS = Format("folder of rendered scenes", 1)
MAX_SIDE = 4096
FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".webp": "WEBP", "": "PNG"}


def _check(scene: SourceScene) -> None:
    name = PurePosixPath(scene.image_filename)
    if name.is_absolute() or ".." in name.parts or ":" in str(name):
        raise UserError(f"{scene.where}: 'image_filename' leads outside the output folder")
    if name.suffix.lower() not in FORMATS:
        raise UserError(f"{scene.where}: 'image_filename' must end in {', '.join(filter(None, FORMATS))}")
    if any(thing.position[2] <= 0 for thing in scene.objects):
        raise UserError(f"{scene.where}: '3d_coords' must put each object's centre above the ground")


def _file_name(scene: SourceScene) -> str:
    """Name a scene's image. Scenes that share an `image_filename` each get a folder."""
    has_folder = "/" in scene.image_filename and scene.place.replace("-", "/") in scene.image_filename.lower()
    return f"{scene.place}/{scene.image_filename}" if scene.place and not has_folder else scene.image_filename


def _scene_graph(scene: Scene, image_filename: str) -> dict[str, object]:
    """Write a scene in CLEVR's format. Its `pixel_coords` are what records the camera."""
    positions = np.array([thing.position for thing in scene.objects]).reshape(-1, 3)
    seen = project(positions, scene.camera, scene.width, scene.height).tolist()
    objects = [
        {name: thing[name] for name in (*ATTRIBUTES, "rotation")} | {"3d_coords": thing.position, "pixel_coords": at}
        for thing, at in zip(scene.objects, seen, strict=True)
    ]
    return {"image_filename": image_filename, "objects": objects}


def render_scenes(
    scenes: str | Path,
    out: str | Path,
    *,
    width: int = WIDTH,
    height: int = HEIGHT,
    workers: int | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Draw each scene under its `image_filename`, from the camera that its `pixel_coords` imply, and list the images.

    CLEVR does not record its lamps' jitter, so they stand at their mean positions. The folder also gets the scenes as
    they were drawn, so it can be the `source` of `build_dataset`.

    Args:
        scenes: A scene file in CLEVR's format, or a folder of them.
        out: The folder to write.
        width: The images' width in pixels.
        height: The images' height in pixels.
        workers: The number of threads; one for each core by default.
        overwrite: Whether to replace earlier renders in `out`, once the new ones are whole.

    Returns:
        The images' paths.

    Example:
        >>> render_scenes("CLEVR_val_scenes.json", "drawn")[0]
        PosixPath('drawn/CLEVR_val_000000.png')
    """
    if not (1 <= width <= MAX_SIDE and 1 <= height <= MAX_SIDE):
        raise UserError(f"`width` and `height` must be between 1 and {MAX_SIDE}")
    sources = read_scenes(Path(scenes))
    for source in sources:
        _check(source)
    digest = derive_seed(*((s.image_filename, s.objects, s.pixel_coords) for s in sources))
    settings = {"release": __version__, "width": width, "height": height, "scenes": f"{digest:016x}"}
    with staged_folder(Path(out), RENDERS, settings, overwrite) as stage:

        def draw(source: SourceScene) -> tuple[dict[str, object], bool]:
            posed, name = source.with_camera(width, height), _file_name(source)
            scene, path = posed or Scene(source.objects, width=width, height=height), stage.work / name
            if not path.exists():
                buffer = io.BytesIO()
                image = Image.fromarray(Rendering(scene).pixels())
                image.save(buffer, FORMATS[path.suffix.lower()], quality=95, compress_level=3)
                write_atomic(path, buffer.getvalue())
            write_atomic(stage.result / name, path.read_bytes())
            return _scene_graph(scene, name), posed is not None or not source.pixel_coords

        graphs, fitted = zip(*track(in_threads(draw, sources, workers), "Rendering", len(sources)), strict=True)
        write_atomic(stage.result / "scenes.json", json.dumps({"scenes": graphs}))
    if not all(fitted):
        warn(
            f"CLEVR's camera does not fit 'pixel_coords' at {width}×{height} in {fitted.count(False)} scenes, such as "
            f"{sources[fitted.index(False)].image_filename}; they are drawn from its mean position "
            "(see `width` and `height`)"
        )
    return [Path(out) / _file_name(source) for source in sources]
