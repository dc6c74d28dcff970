"""What a label file says (`LabelFile`, `Entry`), and what that becomes once it is fitted (`LabelledImage`)."""

from __future__ import annotations

import math
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vl_common.errors import UserError

Outline = Sequence[Sequence[float]] | Mapping[str, Sequence[int]] | None
"""An object's outline: polygons as `[x, y, x, y, …]`, or run lengths as `{"size": [height, width], "counts": […]}`.

The runs go down the columns, and the first is background.
"""
FRACTIONS = (1, 1)
"""The `Entry.size` of boxes that are fractions of the image."""


@dataclass(frozen=True, slots=True)
class Label:
    """One labelled object in an image."""

    name: str
    """The class, or "" where the source gives only a number."""
    box: Sequence[float] | None
    """The box as `[x, y, width, height]`, or None for a label with no area in the image, such as a point."""
    outline: Outline = None
    crowd: bool = False
    attributes: Mapping[str, object] | None = None
    """The values that the source gives it beside its class, such as CVAT's `color`."""
    score: float | None = None
    """A detector's confidence."""

    @property
    def is_detection(self) -> bool:
        """Whether a detector made it. Converters write a score of 0 or 1 beside people's labels."""
        return self.score not in (None, 0, 1)


@dataclass(slots=True)
class Entry:
    """What one row or record of a file says about one image."""

    name: str
    """The image, as the file calls it."""
    labels: list[Label] | None = None
    """The objects. It is None where the entry says nothing about them, and empty where it says that there are none."""
    size: tuple[int, int] | None = None
    """The width and height that the boxes were drawn on, where the file says."""
    captions: Sequence[str] = ()
    split: str = ""
    licence: str = ""
    url: str = ""
    categories: tuple[str, ...] | None = None
    """The classes that the source looked for. With None, they are the names that the neighbouring labels use."""
    exhaustive: frozenset[str] | None = None
    """The fully labelled classes, as in `LabelledImage`."""
    key: Hashable = None
    """What tells one file's entries for an image apart, such as COCO's image id. Entries with one key add up."""


@dataclass
class LabelFile:
    """All that one label file says."""

    entries: list[Entry]
    classes: Mapping[str, str] = field(default_factory=dict)
    credits: Sequence[str] = ()
    """What the file says of its makers."""
    options_used: set[str] = field(default_factory=set)
    """The fields of `TableOptions` that decided how the file was read."""


@dataclass(slots=True)
class LabelledImage:
    """One image, with what all the source's files say about it."""

    path: Path
    split: str = ""
    """The split as the source spells it, in lower case, such as `val2017`."""
    labels: list[Label] | None = None
    """The objects, in whole pixels of the upright image. It is None if no file labels them, or there is a `fault`."""
    captions: Sequence[str] = ()
    licence: str = ""
    url: str = ""
    categories: tuple[str, ...] = ()
    """The classes that the source looked for. One that is here and not among `labels` is absent from the image."""
    exhaustive: frozenset[str] | None = None
    """The classes whose every object has a label. It is None unless some are only partly labelled, as in LVIS."""
    fault: str = ""
    """Why its labels cannot be used, as a phrase that follows "an image with"."""


@dataclass
class LabelledFolder:
    """A source's images, and what was found out about the source while they were read."""

    root: Path
    images: list[LabelledImage] = field(default_factory=list)
    formats: list[str] = field(default_factory=list)
    """The names of the formats that gave the images their objects."""
    classes: dict[str, str] = field(default_factory=dict)
    """The classes that COCO's files list, each with its supercategory or ""."""
    credits: list[str] = field(default_factory=list)
    """What the source says of its makers."""
    absent: set[tuple[Path, str]] = field(default_factory=set)
    """The labelled images that were not found, each as its label file and its name there."""
    other_formats: list[str] = field(default_factory=list)
    """The known formats of files that were not read."""
    unreadable_folders: list[Path] = field(default_factory=list)
    options_used: set[str] = field(default_factory=set)
    """The fields of `TableOptions` that decided how some file was read."""


@contextmanager
def reading(path: Path, part: str) -> Iterator[None]:
    """Turn what goes wrong in taking `part` of a parsed file apart into a `UserError` that names both."""
    try:
        yield
    except KeyError as error:
        raise UserError(f"{path}: {part} lacks the key {error}") from None
    except (TypeError, AttributeError, IndexError, OverflowError):
        raise UserError(f"{path}: {part} is not laid out as its format lays it out") from None
    except ValueError as error:
        raise UserError(f"{path}, {part}: {str(error)[:200]}") from None


def class_name(written: object) -> str:
    """Return a class's name with its spacing and accents in one form. An empty name is a `ValueError`."""
    if written is None or not (name := " ".join(str(written).split())):
        raise ValueError("it has no class name")
    return unicodedata.normalize("NFC", name)


def stated_size(width: Any, height: Any) -> tuple[int, int] | None:
    """Return an image's size as a file states it. Tools that do not know it write nothing, or zero."""
    across, down = (int(float(side or 0)) for side in (width, height))
    return (across, down) if across > 0 and down > 0 else None


def confidence(written: Any) -> float | None:
    """Return a label's score as a number, or None where the file gives none."""
    return None if written in (None, "") else float(written)


def box_around(points: Sequence[float]) -> list[float]:
    """Return the box around `[x, y, x, y, …]`."""
    if not points or len(points) % 2 or not math.isfinite(sum(points)):
        raise ValueError("its coordinates are not pairs of numbers")
    xs, ys = points[0::2], points[1::2]
    return [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]


def turned(label: Label, degrees: float) -> Label:
    """Return a box's label turned clockwise about its centre. Its corners become the outline."""
    if not label.box or degrees % 180 == 0:
        return label
    x, y, width, height = label.box
    cos, sin, corners = math.cos(math.radians(degrees)), math.sin(math.radians(degrees)), []
    for across, down in ((-width, -height), (width, -height), (width, height), (-width, height)):
        corners += [x + (width + across * cos - down * sin) / 2, y + (height + across * sin + down * cos) / 2]
    return replace(label, box=box_around(corners), outline=[corners])


def joined_parts(shapes: Iterable[tuple[Hashable, Label]]) -> list[Label]:
    """Return one label for each object, where shapes with one group id and one class are an object's parts."""
    objects: dict[Hashable, list[Label]] = defaultdict(list)
    for number, (group, label) in enumerate(shapes):
        objects[number if group is None else (group, label.name)].append(label)
    labels = []
    for first, *others in objects.values():
        if others and (parts := [(part.box, part.outline) for part in (first, *others) if part.box]):
            corners = [edge for (x, y, width, height), _ in parts for edge in (x, y, x + width, y + height)]
            polygons = [polygon for _, outline in parts if isinstance(outline, list) for polygon in outline]
            first = replace(first, box=box_around(corners), outline=polygons or None)
        labels.append(first)
    return labels
