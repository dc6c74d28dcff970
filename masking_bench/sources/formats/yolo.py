"""YOLO's labels: `labels/boat.txt` for `images/boat.jpg`, or beside it, with names in `data.yaml` or `classes.txt`."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from clevr_implicit_builder.sources.photographs.yolo import may_name_classes, read_class_names, read_labels
from masking_bench.records import Annotations, storable
from masking_bench.sources.formats.entries import AnnotationFormat, Contents, Entry, first_lines
from masking_bench.sources.gathering.checks import FRACTIONS
from masking_bench.sources.listing import Selection
from vl_common.errors import UserError

_LABEL = re.compile(r"\d+(\.0+)?([\s,;]++-?[\d.][\d.e-]*+){4,}[\s,;]*")
_LEVELS_TO_NAMES = 4
_WITHOUT_NAMES = dict.fromkeys(range(10_000), "")


class _Classes(NamedTuple):
    names: dict[int, str]
    has_keypoints: bool
    listed: tuple[str, ...]


def _describes(path: Path) -> list[Path]:
    if path.suffix.lower() != ".txt":
        return []
    parts = list(path.with_suffix("").parts)
    places = [index for index, part in enumerate(parts[:-1]) if part.lower() == "labels"]
    in_images = [Path(*parts[:index], *name, *parts[index + 1 :]) for index in places[-1:] for name in (["images"], [])]
    return [path.with_suffix(""), *in_images]


def _recognises(path: Path) -> bool:
    """An empty file says that there are no objects, where classes are named; otherwise it is an empty caption."""
    lines = first_lines(path, 1)
    return bool(_LABEL.fullmatch(lines[0]) if lines else _classes(path).listed)


def _classes(label_file: Path) -> _Classes:
    for folder in Path(os.path.abspath(label_file)).parents[:_LEVELS_TO_NAMES]:  # noqa: PTH100  (keeps links)
        with suppress(OSError):
            for path in _files_of_names(folder, folder.stat().st_mtime_ns):
                if (found := _read_classes(path, path.stat().st_mtime_ns)).listed:
                    return found
    return _Classes(_WITHOUT_NAMES, False, ())


# Both are asked once for each image. The time of modification makes a changed file a new key.
@lru_cache(maxsize=64)
def _files_of_names(folder: Path, modified: int) -> list[Path]:
    return sorted(filter(may_name_classes, folder.iterdir()), key=lambda path: (path.stem != "data", path.name))


@lru_cache(maxsize=64)
def _read_classes(path: Path, modified: int) -> _Classes:
    try:
        names, has_keypoints = read_class_names(path)
    except UserError:
        if path.stem.lower() in ("data", "classes"):
            raise
        names, has_keypoints = {}, False  # another program's settings
    names = {number: storable(name) for number, name in names.items()}
    return _Classes(names, has_keypoints, tuple(dict.fromkeys(filter(None, names.values()))))


def _read(path: Path, selection: Selection) -> Contents:
    classes = _classes(path)
    labels = read_labels(path, classes.names, classes.has_keypoints)
    found = Annotations(
        boxes=[label.box for label in labels],
        categories=[label.name for label in labels] if classes.listed else (),
        source_categories=classes.listed,
    )
    return Contents([Entry(path.stem, found, frame=FRACTIONS)])


YOLO = AnnotationFormat("YOLO's labels", _recognises, _read, _describes, guessed=True)
