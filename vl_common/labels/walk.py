"""Lists a folder's files, and looks at how each one begins."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from vl_common.errors import UserError
from vl_common.files import kinds
from vl_common.files.formats import MANIFEST
from vl_common.files.textfiles import read_json

_OWN_OUTPUT = (kinds.DATASET.name, kinds.MASKED_IMAGES.name, kinds.CAPTION_RUN.name)
_BYTES_TO_RECOGNISE = 2**16


def absolute(path: Path) -> Path:
    """Return `path` without `..`, and with its links kept: following one would lead away from the labels."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def format_of(folder: Path) -> str | None:
    """Return the format that a folder's manifest names, if this project wrote the folder."""
    with suppress(UserError):
        manifest = read_json(folder / MANIFEST)
        if isinstance(manifest, dict) and {"format", "format_version"} <= manifest.keys():
            return str(manifest["format"])
    return None


def _refuse(error: OSError) -> None:
    raise UserError(f"cannot read {error.filename}: {error.strerror}") from error


def visible_files(root: Path, on_unreadable: Callable[[OSError], None] = _refuse) -> Iterator[Path]:
    """Yield the files at any depth, following each linked folder once.

    Hidden files, the leftovers of macOS archives, and datasets and runs that this project wrote are left out.
    """
    seen = set()
    for directory, subfolders, names in os.walk(root, onerror=on_unreadable, followlinks=True):
        folder = Path(directory)
        if folder.resolve() in seen or (MANIFEST in names and folder != root and format_of(folder) in _OWN_OUTPUT):
            subfolders.clear()
            continue
        seen.add(folder.resolve())
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        yield from (folder / name for name in sorted(names) if not name.startswith("."))


def files_in(folder: Path) -> list[Path]:
    """Return the visible files directly in `folder`, or none if it cannot be read."""
    with suppress(OSError):
        return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.is_file())
    return []


def start_of(path: Path, count: int = _BYTES_TO_RECOGNISE, *, and_end: bool = False) -> str:
    """Return the ASCII in a file's first `count` bytes, which is enough to tell its format in any encoding."""
    with suppress(OSError):
        if path.is_file():  # and not a pipe, which would never open
            with path.open("rb") as file:
                data = file.read(count)
                file.seek(max(len(data), path.stat().st_size - count))
                end = file.read(count) if and_end else b""
                return (data + end).replace(b"\0", b"").decode("ascii", "ignore").strip()
    return ""


def first_lines(path: Path, count: int = 30) -> list[str]:
    return [line.strip() for line in re.split(r"[\r\n]+", start_of(path)) if line.strip()][:count]


def holds_coordinates(path: Path) -> bool:
    """Return whether some line is mostly numbers, as in YOLO's, KITTI's and DOTA's labels."""
    for line in first_lines(path):
        words = re.split(r"[\s,;]+", line)
        numbers = sum(bool(re.fullmatch(r"-?\d*\.?\d+(e-?\d+)?", word[:40])) for word in words)
        if numbers >= 4 and numbers > 0.6 * len(words):
            return True
    return False
