"""Puts a finished folder in the place of an earlier one. Each step can be repeated after a crash.

An ordinary folder is swapped by two renames. One that cannot be renamed, such as a mount point, has its files replaced
one by one, under a manifest that says so.
"""

import errno
import os
from contextlib import suppress
from pathlib import Path
from typing import TypedDict, cast

from vl_common.console import warn
from vl_common.files.formats import MANIFEST, UNFINISHED, Format, is_inside
from vl_common.files.kinds import CARD
from vl_common.files.textfiles import read_json

STAGING = Format(UNFINISHED, 1)
INNER_STAGING = ".unfinished.partial"
RESULT = ".result"
OLD = ".old"


class _Marker(TypedDict, total=False):
    """The parts of a manifest that a swap reads, and writes while the folder is not whole."""

    format: str
    of: str
    """The kind of folder that is being replaced."""
    files: list[str]


def outer_staging(out: Path) -> Path:
    """Name the hidden folder beside `out` in which its result is built."""
    return out.parent / f".{out.name}.partial"


def make_staging(out: Path) -> Path:
    """Make a hidden folder from which files can be renamed into `out`: beside it if possible, or else inside it."""
    inner = out / INNER_STAGING
    if not inner.exists() and not _is_mount_point(out):
        try:
            outer_staging(out).mkdir(parents=True, exist_ok=True)
            return outer_staging(out)
        except OSError:
            if not out.is_dir():
                raise
    inner.mkdir(exist_ok=True)
    return inner


def _is_mount_point(folder: Path) -> bool:
    if not folder.is_dir():
        return False
    # `ismount` misses a bind mount from the same file system. Linux refuses a rename across one before it looks for
    # the file, so asking moves nothing.
    absent = f".absent-{os.getpid()}"
    try:
        (folder.parent / absent).rename(folder / absent)
    except OSError as error:
        if error.errno == errno.EXDEV:
            return True
    return os.path.ismount(folder)


def swap(staging: Path, out: Path, kind: Format) -> None:
    """Make the staged result the folder `out`."""
    if not out.exists() or _moved_aside(out, staging):
        (staging / RESULT).rename(out)
    else:
        _mark(staging, out, _Marker(of=kind.name, files=_our_files(out)))
    finish_swap(staging, out)


def _moved_aside(out: Path, staging: Path) -> bool:
    # A shell or a notebook whose current folder was moved would be left in a deleted one.
    if staging.parent == out or Path.cwd().resolve().is_relative_to(out):
        return False
    try:
        out.rename(staging / OLD)
    except OSError:
        return False
    return True


def finish_swap(staging: Path, out: Path) -> None:
    """Complete or undo a swap, wherever it stopped."""
    old, result = staging / OLD, staging / RESULT
    if old.exists() and not out.exists():
        old.rename(out)
    elif old.exists():
        _remove(old, _our_files(old))
        (old / MANIFEST).unlink(missing_ok=True)
        _move_entries(old, out, keep_target=True)
        old.rmdir()
    elif (result / MANIFEST).is_file() and (marker := _manifest(out)).get("format") == UNFINISHED:
        # The card names the data files. It goes last and comes first, so `load_dataset` never reads a part of them.
        _remove(out, sorted(_our_files(out), key=lambda name: name == CARD))
        _mark(staging, out, {**marker, "files": []})
        _move_entries(result, out, keep_target=False, leave=MANIFEST)
        (result / MANIFEST).replace(out / MANIFEST)


def _mark(staging: Path, out: Path, fields: _Marker) -> None:
    """Say in `out` that it is not whole, and which of its files are yet to be removed."""
    (staging / ".marker").write_text(STAGING.dumps(fields), "utf-8")
    (staging / ".marker").replace(out / MANIFEST)


def _manifest(folder: Path) -> _Marker:
    manifest = read_json(folder / MANIFEST) if (folder / MANIFEST).is_file() else None
    return cast(_Marker, manifest) if isinstance(manifest, dict) else {"files": []}


def _our_files(folder: Path) -> list[str]:
    names = _manifest(folder).get("files")
    if isinstance(names, list) and all(map(is_inside, names)):
        return [name for name in names if name != MANIFEST]
    warn(f"the earlier {MANIFEST} has no valid list of files, so every earlier file is kept")
    return []


def _remove(folder: Path, names: list[str]) -> None:
    """Delete our files, and the folders that only they were in. Nothing is deleted through a link."""
    parents = {parent for name in names for parent in Path(name).parents if parent.name}
    links = {parent for parent in parents if (folder / parent).is_symlink()}
    for name in map(Path, names):
        if links.isdisjoint(name.parents) and (folder / name).is_file():
            (folder / name).unlink()
    for parent in sorted(parents, reverse=True):
        if links.isdisjoint([parent, *parent.parents]):
            with suppress(OSError):  # it holds something of the user's
                (folder / parent).rmdir()


def _move_entries(source: Path, target: Path, keep_target: bool, leave: str = "") -> None:
    """Merge one folder into another. Of two entries with one name, the user's gains `.old`."""
    for entry in sorted(source.iterdir(), key=lambda path: (path.name != CARD, path.name)):
        if entry.name == leave:
            continue
        place = target / entry.name
        if all(path.is_dir() and not path.is_symlink() for path in (entry, place)):
            _move_entries(entry, place, keep_target)
            entry.rmdir()
        elif keep_target:
            entry.rename(free_name(place))
        else:
            if os.path.lexists(place):
                place.rename(free_name(place))
            entry.rename(place)


def free_name(path: Path) -> Path:
    """Add `.old` to a name for as long as it is taken."""
    while os.path.lexists(path):
        path = path.with_name(f"{path.name}.old")
    return path
