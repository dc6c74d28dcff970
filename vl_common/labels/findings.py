"""Tells the user what was odd about a source, and which of its files were not read."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from vl_common.console import warn
from vl_common.images import IMAGE_SUFFIXES
from vl_common.labels.walk import holds_coordinates, start_of

LABEL_SUFFIXES = frozenset(
    {".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".txt", ".token", ".caption", ".xml"}
    | {".xlsx", ".xls", ".ods", ".arrow", ".pkl", ".mat", ".tfrecord", ".gz", ".zip"}
)
_LABEL_WORD = re.compile(r"meta.?data|caption|annotat|instances|label|box|token|descri|dataset_|^results$", re.I)
# Formats that are named and not read, by a pattern that their files begin with.
_OTHER_FORMATS = {
    "Label Studio's JSON": r'"(rectangle|polygon)labels"',
    "VGG Image Annotator's format": r"shape_attributes",
    "Create ML's JSON": r'"coordinates"\s*:\s*\{',
    "Supervisely's JSON": r'"classTitle"',
    "Datumaro's JSON": r'"label_id"|"dm_format_version"',
    "BDD100K's JSON": r'"box2d"',
    "a detector's results": r'\A\[[^\]]*"image_id"[\s\S]{0,2000}"score"',
    "Open Images' CSV": r"\AImageID,Source,",
}


class Findings:
    """Collects examples under headings, and warns once for each heading."""

    def __init__(self) -> None:
        self._examples: dict[str, dict[str, None]] = defaultdict(dict)

    def add(self, heading: str, example: str) -> None:
        """Note an example under a heading. The heading will follow a count, as in "3 image(s) have been resized"."""
        self._examples[heading][example] = None

    def add_fault(self, reason: str, example: str) -> None:
        self.add(f"image(s) with {reason}, so their labels are not used", example)

    def warn(self) -> None:
        for heading, examples in self._examples.items():
            warn(f"{len(examples):,} {heading}: {some_of(list(examples))}")


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Return the first few names for a message, and a count of the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def is_named_like_labels(path: Path) -> bool:
    return path.suffix.lower() in LABEL_SUFFIXES and bool(_LABEL_WORD.search(path.stem))


def may_hold_labels(path: Path) -> bool:
    """Return whether a file that no reader knows deserves a warning."""
    if path.name.lower().startswith(("readme", "license", "licence")):
        return False
    if path.suffix.lower() not in (".txt", ".gz", ".zip") or is_named_like_labels(path):
        return True
    if path.suffix.lower() != ".txt":
        return False
    in_such_a_folder = any(_LABEL_WORD.search(folder) for folder in path.parts[-3:-1])
    return in_such_a_folder or holds_coordinates(path) or any(map(start_of(path).lower().__contains__, IMAGE_SUFFIXES))


def other_format(path: Path) -> str | None:
    """Return the name of a known format that is not read, if the file is in one."""
    if path.suffix.lower() == ".tfrecord":
        return "TensorFlow's records"
    if path.suffix.lower() == ".txt" and holds_coordinates(path):
        return "lines of coordinates that are not YOLO's, such as KITTI's or DOTA's"
    start = start_of(path)
    return next((name for name, pattern in _OTHER_FORMATS.items() if re.search(pattern, start)), None)
