"""A text file for each image, with a caption on each line: `boat.txt`, `boat.jpg.txt` or `boat.caption`."""

import re
from pathlib import Path

from masking_bench.records import Annotations
from masking_bench.sources.columns import texts
from masking_bench.sources.formats.entries import AnnotationFormat, Contents, Entry, first_lines
from masking_bench.sources.listing import Selection
from vl_common.files.textfiles import read_text

MAX_SIDECAR_BYTES = 2**20
_CAPTION_FOLDERS = ("captions", "caption", "texts", "text")


def holds_coordinates(path: Path) -> bool:
    """Whether some line is mostly numbers, as in YOLO's, KITTI's and DOTA's labels."""
    for line in first_lines(path):
        words = re.split(r"[\s,;]+", line)
        numbers = sum(bool(re.fullmatch(r"-?\d*\.?\d+(e-?\d+)?", word[:40])) for word in words)
        if numbers >= 4 and numbers > 0.6 * len(words):
            return True
    return False


def _describes(path: Path) -> list[Path]:
    if path.suffix.lower() not in (".txt", ".caption"):
        return []
    above = path.parent.parent
    elsewhere = [above / "images", above] if path.parent.name.lower() in _CAPTION_FOLDERS else []
    return [folder / path.stem for folder in (path.parent, *elsewhere)]


def _read(path: Path, selection: Selection) -> Contents:
    lines = read_text(path, MAX_SIDECAR_BYTES).rstrip("\x1a\0").splitlines()
    return Contents([Entry(path.stem, Annotations(references=texts(lines)))])


SIDECAR = AnnotationFormat("a text file for each image", lambda path: not holds_coordinates(path), _read, _describes)
