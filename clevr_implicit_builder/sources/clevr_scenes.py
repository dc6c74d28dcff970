"""Reads CLEVR scene graphs: official files, CLEVR-Ref+ and the public generator's output."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from clevr_implicit_builder.scenes.camera import fit_camera
from clevr_implicit_builder.scenes.scene import MAX_OBJECTS, Scene, SceneObject, Vector
from clevr_implicit_builder.scenes.vocabulary import SYNONYMS, VALUES
from vl_common.errors import UserError
from vl_common.files.textfiles import read_json
from vl_common.labels.names import split_named
from vl_common.labels.walk import visible_files

MAX_FILE_BYTES = 2 * 2**30
MAX_COORDINATE = 1e6
MAX_PIXEL_ERROR = 1.0
MAX_DEPTH_ERROR = 0.05
_BYTES_TO_RECOGNISE = 2**16


@dataclass(frozen=True)
class SourceScene:
    """One scene of a CLEVR scene file."""

    file: Path
    image_filename: str
    objects: tuple[SceneObject, ...]
    pixel_coords: tuple[Vector, ...] | None
    boxes: Any = None
    """CLEVR-Ref+'s `obj_bbox`, as stored."""
    masks: Any = None
    """CLEVR-Ref+'s `obj_mask`, as stored."""
    split: str = ""
    """The scene's own `split` field."""
    place: str = ""
    """What tells this scene from others whose images have the same name, such as `val`. Empty if there are none."""

    @property
    def stem(self) -> str:
        return PurePosixPath(self.image_filename).stem

    @property
    def image_id(self) -> str:
        return f"{self.place}-{self.stem}" if self.place else self.stem

    @property
    def where(self) -> str:
        return f"{self.file}: scene {self.image_filename}"

    def with_camera(self, width: int, height: int) -> Scene | None:
        """Recover the scene's camera. It is None when CLEVR's camera cannot explain `pixel_coords`."""
        if not self.pixel_coords or any(thing.position[2] <= 0 for thing in self.objects):
            return None
        fit = fit_camera([thing.position for thing in self.objects], self.pixel_coords, width, height)
        if not (fit.pixel_error <= MAX_PIXEL_ERROR and fit.depth_error <= MAX_DEPTH_ERROR):
            return None
        return Scene(self.objects, fit.camera, width=width, height=height)


def _shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def _fields(record: Any, where: str) -> dict[str, object]:
    """Read a JSON object, with its keys in lower case."""
    if not isinstance(record, dict):
        raise UserError(f"{where} must be a JSON object, not {_shown(record)}")
    return {key.strip().lower(): value for key, value in record.items()}


def _required(fields: Mapping[str, object], name: str, where: str) -> Any:
    if fields.get(name) is None:
        raise UserError(f"{where} has no '{name}'")
    return fields[name]


def _number(value: Any, name: str, where: str) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) <= MAX_COORDINATE:
        raise UserError(f"{where}: '{name}' holds {_shown(value)}, which is not a usable number")
    return number


def _vector(value: Any, name: str, where: str) -> Vector:
    if not isinstance(value, list) or len(value) != 3:
        raise UserError(f"{where}: '{name}' must be three numbers, not {_shown(value)}")
    x, y, z = (_number(part, name, where) for part in value)
    return x, y, z


def _attribute(fields: Mapping[str, object], name: str, where: str) -> str:
    value = _required(fields, "colour" if name == "color" and "colour" in fields else name, where)
    word = value.strip().lower() if isinstance(value, str) else ""
    word = SYNONYMS.get(word, word)
    if word not in VALUES[name]:
        raise UserError(f"{where}: unknown {name} {_shown(value)}; CLEVR has {', '.join(VALUES[name])}")
    return word


def _object(fields: Mapping[str, object], where: str) -> SceneObject:
    color, shape, material, size = (_attribute(fields, name, where) for name in VALUES)
    position = _vector(_required(fields, "3d_coords", where), "3d_coords", where)
    # Only a cube's outline depends on its rotation, and a guess would give it a wrong box.
    rotation = _required(fields, "rotation", where) if shape == "cube" else fields.get("rotation") or 0
    return SceneObject(color, shape, material, size, position, _number(rotation, "rotation", where))


def _scene(record: Any, file: Path, number: int) -> SourceScene:
    fields = _fields(record, f"{file}: scene {number}")
    name = _required(fields, "image_filename", f"{file}: scene {number}")
    name = name.strip().replace("\\", "/") if isinstance(name, str) else ""
    if not PurePosixPath(name).stem.strip(".") or not name.isprintable():
        raise UserError(f"{file}: scene {number}: 'image_filename' is not a name: {_shown(fields['image_filename'])}")
    where = f"{file}: scene {name}"
    listed = _required(fields, "objects", where)
    if not isinstance(listed, list):
        raise UserError(f"{where}: 'objects' must be a list")
    if len(listed) > MAX_OBJECTS:
        raise UserError(f"{where}: 'objects' has {len(listed):,} entries; the limit is {MAX_OBJECTS}")
    objects, pixel_coords = [], []
    for index, entry in enumerate(listed):
        place = f"{where}, object {index}"
        entry = _fields(entry, place)
        objects.append(_object(entry, place))
        if entry.get("pixel_coords") is not None:
            pixel_coords.append(_vector(entry["pixel_coords"], "pixel_coords", place))
    if 0 < len(pixel_coords) < len(objects):
        raise UserError(f"{where}: only {len(pixel_coords)} of its {len(objects)} objects have 'pixel_coords'")
    for side, related in _fields(fields.get("relationships") or {}, f"{where}: 'relationships'").items():
        if not isinstance(related, list) or len(related) != len(objects):
            raise UserError(f"{where}: 'relationships' ({side}) must have one entry for each of {len(objects)} objects")
    coords, split = tuple(pixel_coords) or None, str(fields.get("split") or "")
    return SourceScene(file, name, tuple(objects), coords, fields.get("obj_bbox"), fields.get("obj_mask"), split)


def read_scene_file(file: Path) -> list[SourceScene]:
    """Read the scenes in `{"scenes": [...]}`, in a bare list, or in a file that holds one scene."""
    content = read_json(file, MAX_FILE_BYTES)
    if isinstance(content, dict):
        fields = _fields(content, str(file))
        content = [content] if "objects" in fields else fields.get("scenes")
    if not isinstance(content, list):
        raise UserError(f"{file} holds no scenes: expected a 'scenes' list, or one scene with 'objects'")
    return [_scene(record, file, number) for number, record in enumerate(content)]


def is_clevr(source: Path) -> bool:
    """Say whether a source holds CLEVR's scenes, judging by the start of each JSON file."""
    for path in visible_files(source) if source.is_dir() else [source]:
        if path.suffix.lower() == ".json":
            with suppress(OSError), path.open("rb") as file:
                if b'"3d_coords"' in file.read(_BYTES_TO_RECOGNISE).replace(b"\0", b"").lower():
                    return True
    return False


def _scene_files(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    named = {
        path: path.relative_to(source).as_posix().lower()
        for path in sorted(visible_files(source))
        if path.suffix.lower() == ".json"
    }
    others = ("question", "refexp", "manifest", "properties", "metadata")
    files = [path for path, name in named.items() if not any(word in name for word in others)]
    if not files:
        raise UserError(f"{source} holds no scene file (*.json) of CLEVR's")
    return [path for path in files if "scene" in named[path]] or files


def _told_apart(namesakes: Sequence[SourceScene], source: Path) -> list[SourceScene]:
    """Give scenes whose images share a name, as in CLEVR-Hans, the first `place` that differs for them all."""
    files = [scene.file.relative_to(source) if source.is_dir() else Path() for scene in namesakes]
    for written in (
        [str(PurePosixPath(scene.image_filename).parent) for scene in namesakes],
        [str(file.parent) for file in files],
        [scene.split for scene in namesakes],
        [next(filter(split_named, re.findall(r"[a-zA-Z]+", file.stem)), "") for file in files],
        [file.stem for file in files],
    ):
        places = ["-".join(re.findall(r"\w+", place.lower())) for place in written]
        if all(places) and len(set(places)) == len(places):
            return [replace(scene, place=place) for scene, place in zip(namesakes, places, strict=True)]
    raise UserError(f"{namesakes[1].where}: another scene in {namesakes[0].file} has the same 'image_filename'")


def read_scenes(source: Path) -> list[SourceScene]:
    """Read all scenes in a file or a folder, sorted by image. A scene that is stored twice counts once."""
    by_stem: dict[str, dict[tuple[SceneObject, ...], SourceScene]] = defaultdict(dict)
    for file in _scene_files(source):
        for scene in read_scene_file(file):
            by_stem[scene.stem].setdefault(scene.objects, scene)
    if not by_stem:
        raise UserError(f"{source} holds no scenes")
    scenes: dict[str, SourceScene] = {}
    for distinct in by_stem.values():
        namesakes = list(distinct.values())
        for scene in _told_apart(namesakes, source) if len(namesakes) > 1 else namesakes:
            if scenes.setdefault(scene.image_id, scene) is not scene:
                raise UserError(f"{scene.where}: another scene has the same id, {scene.image_id}")
    return [scenes[image_id] for image_id in sorted(scenes)]
