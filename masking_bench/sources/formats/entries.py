"""What a reader of annotation files is, and what it returns."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from masking_bench.records import Annotations, Outline
from masking_bench.sources.listing import Selection

_BYTES_TO_RECOGNISE = 2**16


@dataclass(frozen=True, slots=True)
class Entry:
    """What one row or record says about one image."""

    name: str
    """The image, as the file calls it."""
    annotations: Annotations
    split: str = ""
    frame: tuple[int, int] | None = None
    """The width and height that the boxes assume, where the file says. Fractions have `checks.FRACTIONS`."""


@dataclass
class Contents:
    entries: list[Entry]
    unread_columns: Sequence[str] = ()
    options_used: set[str] = field(default_factory=set)
    """The fields of `Selection` that decided how the file was read."""


@dataclass(frozen=True)
class AnnotationFormat:
    name: str
    recognises: Callable[[Path], bool]
    """Judges by the name and, at most, the first lines."""
    read: Callable[[Path, Selection], Contents]
    describes: Callable[[Path], Iterable[Path]] | None = None
    """For a format with a file for each image: where a file's image would be, with or without its suffix."""
    guessed: bool = False
    """The file may well be something else, so a failure to read it is a warning."""


def first_lines(path: Path, count: int = 30) -> list[str]:
    """The ASCII in a file's first lines that are not empty: enough to tell its layout in any encoding."""
    try:
        with path.open("rb") as file:
            head = file.read(_BYTES_TO_RECOGNISE)
    except OSError:
        return []
    lines = re.split(r"[\r\n]+", head.replace(b"\0", b"").decode("ascii", "ignore"))
    return [line.strip() for line in lines if line.strip()][:count]


def combined(parts: Sequence[Annotations]) -> Annotations:
    """All that several rows or files say about one image. What a later one repeats is counted once."""
    if len(parts) == 1:
        return parts[0]
    references: list[str] = []
    seen: set[str] = set()
    for part in parts:
        references.extend(text for text in part.references if text not in seen)
        seen.update(part.references)
    objects = _distinct_objects(parts)
    lists = list({id(part.source_categories): part.source_categories for part in parts}.values())
    lists = [names for names in lists if names] or [()]
    return Annotations(
        references=references,
        license=next((part.license for part in parts if part.license), ""),
        source_url=next((part.source_url for part in parts if part.source_url), ""),
        boxes=[box for box, _, _ in objects],
        categories=[name for _, name, _ in objects] if any(name for _, name, _ in objects) else (),
        outlines=[outline for _, _, outline in objects] if any(outline for _, _, outline in objects) else (),
        source_categories=lists[0] if len(lists) == 1 else tuple(dict.fromkeys(n for names in lists for n in names)),
    )


def _distinct_objects(parts: Sequence[Annotations]) -> list[tuple[Sequence[float], str, Outline]]:
    objects: list[tuple[Sequence[float], str, Outline]] = []
    seen: set[tuple[tuple[float, ...], str]] = set()
    # Named objects first, so that the same box without a name is taken for a repeat.
    for part in sorted(parts, key=lambda part: (not part.categories, not part.outlines)):
        names, outlines = part.categories or [""] * len(part.boxes), part.outlines or [None] * len(part.boxes)
        found = list(zip(part.boxes, names, outlines, strict=True))
        objects.extend(item for item in found if (tuple(item[0]), item[1]) not in seen)
        seen.update((tuple(box), each) for box, name, _ in found for each in (name, ""))
    return objects
