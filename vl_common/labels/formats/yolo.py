"""YOLO's text file for each image, and the lists of classes that go with it.

Ultralytics, Roboflow, Darknet, CVAT and LabelImg all write it.
"""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from vl_common.console import note
from vl_common.errors import UserError
from vl_common.files.textfiles import read_text
from vl_common.labels.formats.captions import listed_names
from vl_common.labels.names import ImageNames, split_named, without_file_kinds
from vl_common.labels.records import FRACTIONS, Entry, Label, LabelFile, box_around, class_name, reading
from vl_common.labels.walk import absolute, files_in, first_lines

MAX_TEXT_BYTES = 16 * 2**20
"""The largest label file, or list of classes, that is read."""
MAX_FRACTION = 2.0
"""The largest number that is a fraction of the image. A box may overhang, but a larger one must be in pixels."""
YAML_SUFFIXES = (".yaml", ".yml")
_PLAIN_FOLDER = re.compile(r"|(train(ing)?|val|valid|validation|dev|test(ing)?)\d*|obj(_\w+_data)?|data|cfg|configs?")
_FILES_TO_JUDGE_KEYPOINTS = 50
_CREDIT_LENGTH = 1000


@dataclass(frozen=True, eq=False)
class ClassList:
    """The names of an export's classes, from a `data.yaml` or a `classes.txt`, with whatever else that file says."""

    path: Path
    names: Mapping[int, str]
    categories: tuple[str, ...]
    base: Path
    """The dataset's folder: the one that `path:` names, or else the file's own."""
    splits: Mapping[Path, str]
    """The folders, and the lists of images, that the file names for each split."""
    names_its_images: bool
    """Whether the file says where its images are. If it does not, every label below `base` is its own."""
    keypoint_numbers: int | None
    """How many numbers follow each box, where `kpt_shape` says."""
    licence: str
    credits: Sequence[str]

    def root(self) -> Path:
        """Return the folder that holds its images and their labels."""
        if all(place.is_relative_to(self.base) for place in self.splits):
            return self.base
        return Path(os.path.commonpath([_above_plain(each.parent if each.is_file() else each) for each in self.splits]))


def may_list_classes(path: Path) -> bool:
    return path.suffix.lower() in (*YAML_SUFFIXES, ".names", ".labels") or path.name.lower().endswith("classes.txt")


def read_class_list(path: Path) -> ClassList | None:
    """Read a list of classes. Return None for a file that names none, such as another program's settings."""
    try:
        settings = _settings(path)
        if not (written := settings.get("names")):
            return None
        with reading(path, "'names'"):
            numbered = enumerate(written) if isinstance(written, list) else written.items()
            names = {int(number): name.strip() and class_name(name) for number, name in numbered}
        with reading(path, "'kpt_shape'"):
            keypoint_numbers = math.prod(map(int, settings["kpt_shape"])) if settings.get("kpt_shape") else None
    except UserError:
        if path.stem.lower() in ("data", "dataset", "classes"):
            raise
        return None
    base, splits = _places(path, settings)
    stated = settings["roboflow"] if isinstance(settings.get("roboflow"), dict) else settings
    licence = stated["license"] if isinstance(stated.get("license"), str) else ""
    categories = tuple(dict.fromkeys(filter(None, names.values())))
    names_its_images = bool(splits or "path" in settings)
    return ClassList(
        path, names, categories, base, splits, names_its_images, keypoint_numbers, licence, _credits(path, settings)
    )


def _settings(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_TEXT_BYTES)
    if path.suffix.lower() not in YAML_SUFFIXES:
        return {"names": text.strip().splitlines()}
    try:
        # This loader leaves every scalar as text, so a class called "no" or "007" keeps its name.
        settings = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())[:200]}") from None
    return {key.lower(): value for key, value in settings.items()} if isinstance(settings, dict) else {}


def _credits(path: Path, settings: Mapping[str, object]) -> list[str]:
    credits = []
    if isinstance(roboflow := settings.get("roboflow"), dict):
        credits.append(", ".join(text for text in map(roboflow.get, ("project", "url")) if isinstance(text, str)))
    if (readme := path.with_name("README.dataset.txt")).is_file():
        credits.append(read_text(readme, MAX_TEXT_BYTES).strip("# \r\n")[:_CREDIT_LENGTH])
    return credits


def _places(path: Path, settings: Mapping[str, object]) -> tuple[Path, dict[Path, str]]:
    """Return the dataset's folder, and where its splits are. The folder is the first in which a split is found."""
    written = [
        (split, entry)
        for key, value in settings.items()
        if key.isalpha() and (split := split_named(key))
        for entry in (value if isinstance(value, list) else [value])
        if entry and isinstance(entry, str)
    ]
    folders = (
        _readings(str(settings["path"]), path.parent, or_home=True) if isinstance(settings.get("path"), str) else []
    )
    for base in (*folders, path.parent):
        found = [(split, _readings(entry, base)) for split, entry in written]
        if any(places for _, places in found) or not written:
            for split in dict.fromkeys(split for split, places in found if not places):
                note(f"{path} names a {split} split, which is not here.")
            return base, {places[0]: split for split, places in found if places}
    return next(iter(folders), path.parent), {}


def _readings(written: str, home: Path, or_home: bool = False) -> list[Path]:
    """Return what a written path may mean here, likeliest first. Authors leave their own machines' paths in YAML."""
    as_written = home / written.replace("\\", "/")
    parts = [part for part in re.split(r"[/\\]", written) if part not in ("", ".", "..")]
    ends = [home.joinpath(*parts[start:]) for start in range(len(parts)) if ":" not in parts[start]]
    # Roboflow writes `../train/images` for a folder that lies beside the file, so the whole end comes first.
    relative = [] if written.startswith("/") else [as_written]
    last_resorts = [home, as_written] if or_home else [as_written]
    readings = (*ends[:1], *relative, *ends[1:], *last_resorts)
    return [absolute(each) for each in readings if os.path.exists(each)]  # noqa: PTH110  (this one never raises)


def _is_plain(folder_name: str) -> bool:
    """Return whether a folder's name is one that any export has, such as `labels` or `val2017`."""
    return bool(_PLAIN_FOLDER.fullmatch(without_file_kinds(folder_name)))


def _above_plain(folder: Path) -> Path:
    return next((each for each in (folder, *folder.parents) if not _is_plain(each.name)), folder)


class YoloExports:
    """The YOLO exports in a source. It finds the list of classes for each label file, and reads the file with it."""

    def __init__(self, lists: Iterable[ClassList], root: Path, images: ImageNames) -> None:
        self.splits: dict[Path, str] = {}
        """The split of each folder and each listed image that a YAML file names."""
        self._root, self._keypoints = root, dict[Path, int | None]()
        self._by_place: dict[Path, list[ClassList]] = defaultdict(list)
        self._by_folder: dict[Path, list[ClassList]] = defaultdict(list)
        for each in lists:
            # LabelImg leaves its list in `labels`, and Darknet's may be in `cfg`.
            for folder in {each.base, each.base if each.names_its_images else _above_plain(each.base)}:
                self._by_folder[folder].append(each)
            for place, split in each.splits.items():
                for path in images.match(listed_names(place), place).paths.values() if place.is_file() else [place]:
                    self.splits[path] = split
                    self._by_place[path].append(each)

    def class_list(self, label_file: Path, image: Path) -> ClassList | None:
        """Return the nearest list that owns an image.

        A list owns the images in its splits, and those in plainly named folders such as `test/images`. One that
        names no images also owns everything below it.
        """
        claims: dict[ClassList, tuple[int, ...]] = {}
        for folder in {*label_file.parents, *image.parents}.intersection(self._by_folder):
            inner = label_file if label_file.is_relative_to(folder) else image
            is_plain = all(map(_is_plain, inner.parts[len(folder.parts) : -1]))
            for each in self._by_folder[folder]:
                owns_all = folder == each.base and not each.names_its_images and folder.is_relative_to(self._root)
                if is_plain or owns_all:
                    claims[each] = max(claims.get(each, ()), (len(folder.parts), folder == each.base))
        for place in {image, *image.parents}.intersection(self._by_place):
            claims.update({each: (len(each.base.parts), 2) for each in self._by_place[place]})
        strongest = max(claims.values(), default=())
        best = [each for each in claims if claims[each] == strongest]
        best.sort(key=lambda each: (each.path.suffix not in YAML_SUFFIXES, each.path))  # YAML may say more
        if rival := next((each for each in best if each.names != best[0].names), None):
            raise UserError(
                f"{best[0].path} and {rival.path} both name the classes of {label_file}, and they differ: "
                "move one away, or give the right YAML file as the source"
            )
        return best[0] if best else None

    def read(self, path: Path, classes: ClassList | None) -> LabelFile:
        labels = []
        for number, (index, *numbers) in _lines(path):
            with reading(path, f"line {number}"):
                if not index.is_integer() or (classes and int(index) not in classes.names):
                    raise ValueError(f"the class {index:g} is not in the list of classes")
                keypoints = self._keypoint_numbers(path.parent, classes) if len(numbers) > 5 else None
                labels.append(_label(classes.names[int(index)] if classes else "", numbers, keypoints))
        if classes is None:
            return LabelFile([Entry(path.stem, labels, FRACTIONS, categories=())])
        entry = Entry(path.stem, labels, FRACTIONS, licence=classes.licence, categories=classes.categories)
        return LabelFile([entry], credits=classes.credits)

    def _keypoint_numbers(self, folder: Path, classes: ClassList | None) -> int | None:
        if classes and classes.keypoint_numbers:
            return classes.keypoint_numbers
        if folder not in self._keypoints:
            lines = []
            for path in islice((each for each in files_in(folder) if each.suffix == ".txt"), _FILES_TO_JUDGE_KEYPOINTS):
                with suppress(UserError):
                    lines += [numbers[1:] for _, numbers in _lines(path) if len(numbers) > 6]
            self._keypoints[folder] = len(lines[0]) - 4 if _are_keypoints(lines) else None
        return self._keypoints[folder]


def is_yolo(path: Path, has_classes: bool) -> bool:
    """Say, by its first line, whether a file is YOLO's. Where classes are named, an empty file means "no objects"."""
    if path.suffix.lower() != ".txt":
        return False
    lines = [line for line in first_lines(path) if not line.startswith("#")]
    if lines and re.fullmatch(r"\d[\d.e-]*+([\s,;]++[-\d.][\d.e-]*+){4,}[\s,;]*(#.*)?", lines[0]):
        return True
    return has_classes and (not lines or is_in_label_folder(path))


def is_in_label_folder(path: Path) -> bool:
    return any(folder.lower() == "labels" for folder in path.parts[-3:-1])


def _lines(path: Path) -> Iterator[tuple[int, list[float]]]:
    for number, line in enumerate(read_text(path, MAX_TEXT_BYTES).rstrip("\x1a\0").splitlines(), 1):
        fields = re.split(r"[\s;]+", line.partition("#")[0].strip())
        fields = fields[0].split(",") if len(fields) == 1 else [field.strip(",") for field in fields]
        with reading(path, f"line {number}"):
            numbers = [float(field.replace(",", ".")) for field in fields if field]
        if numbers:
            yield number, numbers


def _label(name: str, numbers: Sequence[float], keypoint_numbers: int | None) -> Label:
    """Read a box, with or without keypoints, or a polygon. One more number is a score or, if whole, a track's id."""
    is_polygon = len(numbers) > 5 and keypoint_numbers is None
    length = len(numbers) // 2 * 2 if is_polygon else 4 + (keypoint_numbers or 0)
    if not length <= len(numbers) <= length + 2:
        raise ValueError("expected a class and a box's four numbers, with any keypoints, or a polygon's corners")
    shape = numbers[: length if is_polygon else 4]
    box = box_around(shape) if is_polygon else [shape[0] - shape[2] / 2, shape[1] - shape[3] / 2, *shape[2:]]
    if not math.isfinite(sum(numbers)) or max(map(abs, shape)) > MAX_FRACTION or min(box[2:]) < 0:
        raise ValueError("its numbers are not fractions of the image")
    score = next((number for number in numbers[length:] if not number.is_integer()), 1 if numbers[length:] else None)
    return Label(name, box, [shape] if is_polygon else None, score=score)


def _are_keypoints(lines: Sequence[Sequence[float]]) -> bool:
    """Tell a box with keypoints from a polygon, where no `kpt_shape` does.

    Lines of keypoints are all equally long. Each point has a visibility of 0, 1 or 2, or else the points lie in the
    box, as a polygon's corners would do only by chance.
    """
    if len({len(line) for line in lines}) != 1:
        return False
    count = len(lines[0]) - 4
    if count % 3 == 0 and all(flag in (0, 1, 2) for line in lines for flag in line[6::3]):
        return True

    def is_inside(line: Sequence[float], x: float, y: float) -> bool:
        return x == y == 0 or (abs(x - line[0]) <= 0.6 * line[2] and abs(y - line[1]) <= 0.6 * line[3])

    # Were these polygons, the third and fourth numbers would be a corner, and lie among the others.
    return not all(is_inside(line, line[2], line[3]) for line in lines) and any(
        all(is_inside(line, *line[start : start + 2]) for line in lines for start in range(4, len(line), step))
        for step in (2, 3)
        if count % step == 0
    )
