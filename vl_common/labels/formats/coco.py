"""COCO's captions and instances, also as LVIS, Roboflow and CVAT write them."""

from __future__ import annotations

import math
import re
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from vl_common.console import warn
from vl_common.errors import UserError
from vl_common.files.cells import read_box
from vl_common.files.textfiles import read_json
from vl_common.labels.formats.captions import tidy_texts
from vl_common.labels.records import (
    Entry,
    Label,
    LabelFile,
    Outline,
    box_around,
    class_name,
    confidence,
    reading,
    stated_size,
    turned,
)
from vl_common.labels.walk import start_of
from vl_common.replies.box_formats import BoxFormat

MAX_COCO_BYTES = 2**30
"""The largest file that is read. COCO's own `instances_train2017.json` holds about 450 MiB."""
_BYTES_TO_RECOGNISE = 2**20
_ROBOFLOW = re.compile(r"roboflow|\.rf\.|^_annotations\.coco\.json$")
_OTHER_TASKS = ("person_keypoints_", "panoptic_", "stuff_")


class _Category(TypedDict):
    id: int | str
    name: str
    supercategory: NotRequired[str | None]


class _LvisLists(TypedDict, total=False):
    """The keys by which LVIS says, in an image's record, which categories it looked for."""

    neg_category_ids: list[int | str]
    not_exhaustive_category_ids: list[int | str]


class _ObjectRecord(TypedDict, total=False):
    """An annotation of one object, or a segment of a panoptic annotation. Tools differ in what the values hold."""

    category_id: int | str
    bbox: object
    segmentation: object
    iscrowd: object
    attributes: object
    score: object
    confidence: object


def is_coco(path: Path) -> bool:
    """Say whether a file is COCO's.

    Only its two ends and its name are looked at, so that a damaged one is reported and not passed over.
    A keypoint, panoptic or stuff file yields to the instances file beside it.
    """
    if path.suffix.lower() != ".json":
        return False
    if any(
        path.name.startswith(task) and path.with_name(path.name.replace(task, "instances_")).is_file()
        for task in _OTHER_TASKS
    ):
        return False
    ends = start_of(path, _BYTES_TO_RECOGNISE, and_end=True)
    if ends.startswith("["):  # a detector's results
        return False
    lists = set(re.findall(r'"(images|annotations)"\s*:\s*\[', ends))
    # In a large file, the second list opens somewhere in the middle, and only its records show.
    has_both_records = '"image_id"' in ends and ('"file_name"' in ends or '"coco_url"' in ends)
    if ends.startswith("{") and (len(lists) == 2 or (lists and has_both_records)):
        return True
    return path.match("instances_*.json") or path.match("*.coco.json")


def read_coco(path: Path) -> LabelFile:
    """Read each image's captions and objects. Ids become text, so `7` and `"7"` are one id."""
    stored = read_json(path, MAX_COCO_BYTES, object_hook=_compacted)
    if not isinstance(stored, dict) or not isinstance(stored.get("images"), list):
        raise UserError(f"{path} is not a COCO annotation file: it has no list of images")
    with reading(path, "the list of categories"):
        names, parents = _categories(stored.get("categories") or [])
    entries = _images(path, stored["images"], _licences(stored.get("licenses")))
    _annotate(path, stored.pop("annotations", None) or [], entries, names)
    used = {label.name for entry in entries.values() for label in entry.labels or ()}
    info = stored["info"] if isinstance(stored.get("info"), dict) else {}
    hints = (path.name, str(info), *(entry.name for entry in entries.values()))
    projects = _project_names(names, parents, is_from_roboflow=any(map(_ROBOFLOW.search, hints)))
    listed = tuple(name for name in dict.fromkeys(names.values()) if name not in projects or name in used)
    for number, image in enumerate(stored["images"] if used else (), 1):
        with reading(path, f"image {number}"):
            _set_categories(entries[_id(image["id"])], image, names, listed)
    credit = ", ".join(str(info[name]) for name in ("description", "contributor", "url") if info.get(name))
    classes = {name: "" if parents.get(name) in projects else parents.get(name, "") for name in listed}
    return LabelFile(list(entries.values()), classes, [credit] if credit and used else [])


def _compacted(record: dict[str, object]) -> dict[str, object]:
    """Keep polygons, which are most of a file, as arrays: those take a quarter of the memory."""
    if isinstance(polygons := record.get("segmentation"), list):
        with suppress(TypeError, OverflowError):
            record["segmentation"] = [array("d", polygon) for polygon in polygons]
    return record


def _id(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _licences(stored: object) -> dict[str, str]:
    """Return each licence's address or name, by its id."""
    listed = stored if isinstance(stored, list) else []
    records = (each for each in listed if isinstance(each, dict) and "id" in each)
    return {_id(each["id"]): str(each.get("url") or each.get("name") or "") for each in records}


def _categories(records: Sequence[_Category]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the names by id, and the supercategories by name."""
    names, parents = dict[str, str](), dict[str, str]()
    for record in records:
        name = class_name(record["name"])
        if (first := names.setdefault(_id(record["id"]), name)) != name:
            raise ValueError(f"{first} and {name} share the id {record['id']}")
        if (parent := " ".join(str(record.get("supercategory") or "").split())).lower() not in ("", "none"):
            parents[name] = parent
    return names, parents


def _project_names(names: Mapping[str, str], parents: Mapping[str, str], is_from_roboflow: bool) -> set[str]:
    """Return the supercategories that are no nouns, but Roboflow's names for projects.

    Roboflow makes that name the parent of every category, and lists it as one more, which has no parent.
    """
    supercategories = set(parents.values())
    if is_from_roboflow and len(supercategories) == 1:
        return supercategories
    return supercategories & (set(names.values()) - parents.keys())


def _images(path: Path, records: Sequence[Any], licences: Mapping[str, str]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for number, record in enumerate(records, 1):
        with reading(path, f"image {number}"):
            # LVIS gives only the address, which ends in the folder and the name.
            name = str(
                record.get("file_name") or "/".join(record.get("coco_url", "").split("/")[-2:]) or record["file_name"]
            )
            licence, key = record.get("license"), _id(record["id"])
            entry = Entry(name, size=stated_size(record.get("width"), record.get("height")), key=key)
            entry.licence = licences.get(
                _id(licence), licence if isinstance(licence, str) and not licence.isdigit() else ""
            )
            entry.url = str(record.get("flickr_url") or record.get("coco_url") or record.get("url") or "")
            if entries.setdefault(key, entry).name != name:
                raise ValueError(f"{entries[key].name} and {name} share the id {key}")
    return entries


def _set_categories(entry: Entry, image: _LvisLists, names: Mapping[str, str], listed: tuple[str, ...]) -> None:
    """Record which categories were looked for in an image. In LVIS, those are the labelled and the `neg` ones."""
    entry.labels, entry.categories = entry.labels or [], listed
    if "neg_category_ids" in image or image.get("not_exhaustive_category_ids"):
        present = {label.name for label in entry.labels}
        absent = {names[_id(each)] for each in image["neg_category_ids"]} if "neg_category_ids" in image else {*listed}
        partly = {names[_id(each)] for each in image.get("not_exhaustive_category_ids") or ()}
        entry.exhaustive = frozenset((present | absent) - partly)
        entry.categories = tuple(sorted(present | entry.exhaustive))


def _annotate(path: Path, records: Any, entries: Mapping[str, Entry], names: Mapping[str, str]) -> None:
    if not isinstance(records, list):
        raise UserError(f"{path}: its annotations are not a list")
    strays, empty = [], 0
    captions: dict[str, list[str]] = {}
    for index, record in enumerate(records):
        records[index] = None  # so that the parsed file and the result are never both whole in memory
        with reading(path, f"annotation {index + 1}"):
            if (entry := entries.get(key := _id(record["image_id"]))) is None:
                strays.append(key)
                continue
            if caption := record.get("caption"):
                entry.captions = captions.setdefault(key, [])
                captions[key] += tidy_texts(caption if isinstance(caption, list) else [caption])
            # Panoptic files list an image's objects inside one annotation.
            if parts := record.get("segments_info") or ([record] if "category_id" in record else []):
                entry.labels = entry.labels or []
                entry.labels += [_label(part, names, f"{path}: annotation {index + 1}'s bbox") for part in parts]
            empty += not parts and "caption" not in record
    if strays:
        warn(f"{path}: {len(strays):,} annotation(s) are about images that it does not list, such as {strays[0]}")
    if empty:
        warn(f"{path}: {empty:,} annotation(s) have neither a caption nor a category, and were left out")


def _label(record: _ObjectRecord, names: Mapping[str, str], place: str) -> Label:
    if (name := names.get(_id(record["category_id"]))) is None:
        raise ValueError(f"its category_id {record['category_id']} is not in the list of categories")
    outline, box = _segmentation(record.get("segmentation")), None
    if record.get("bbox"):
        box = read_box(record["bbox"], place, BoxFormat("xywh"), (1, 1), mark=".")
    elif isinstance(outline, list):
        box = box_around([number for polygon in outline for number in polygon])
    attributes = written if isinstance(written := record.get("attributes"), dict) else {}
    # CVAT, which gives every shape the attribute `occluded`, marks each mask as a crowd.
    crowd = str(record.get("iscrowd")).lower() in ("1", "1.0", "true") and "occluded" not in attributes
    label = Label(
        name, box, outline, crowd, attributes or None, confidence(record.get("score", record.get("confidence")))
    )
    # CVAT stores a turned box as its unturned self and an angle. A mask is stored as it is seen.
    angle = attributes.get("rotation")
    return turned(label, angle) if isinstance(angle, int | float) and not isinstance(outline, dict) else label


def _segmentation(stored: Any) -> Outline:
    if not stored:
        return None
    if isinstance(stored, dict):
        height, width = map(int, stored["size"])
        counts = stored["counts"]
        runs = array("i", _decompressed(counts) if isinstance(counts, str) else map(int, counts))
        if sum(runs) != height * width or min(runs, default=0) < 0:
            raise ValueError(f"its run lengths do not add up to {width}×{height} pixels")
        return {"size": [height, width], "counts": runs}
    listed = stored if isinstance(stored[0], list | array) else [stored]  # some tools leave out the outer list
    if all(len(point) == 2 for point in listed):  # and some write one polygon as a list of points
        listed = [[number for point in listed for number in point]]
    polygons = [each if isinstance(each, array) else array("d", map(float, each)) for each in listed]
    if any(len(polygon) % 2 or not math.isfinite(sum(polygon)) for polygon in polygons):
        raise ValueError("its segmentation is not a list of polygons, each [x, y, x, y, …]")
    return [polygon for polygon in polygons if len(polygon) >= 6] or None


def _decompressed(text: str) -> list[int]:
    """Decode run lengths. Each is signed, five bits a character, and from the fourth on adds to the run two before."""
    runs: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        if not 0 <= code < 64 or shift > 60:
            raise ValueError("its run lengths are not in COCO's compressed form")
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            value -= 1 << shift if code & 16 else 0
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
