"""Writes files and folders so that a crash never leaves half of one, and never costs the user's own files."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import JsonValue

from vl_common.console import note, warn
from vl_common.errors import UserError, writing_to
from vl_common.files.formats import MANIFEST, UNFINISHED, Format
from vl_common.files.kinds import CARD, EDITABLE
from vl_common.files.swaps import (
    INNER_STAGING,
    OLD,
    RESULT,
    STAGING,
    finish_swap,
    free_name,
    make_staging,
    outer_staging,
    swap,
)
from vl_common.files.textfiles import read_json

RUN_STATE = ".unfinished-run"
"""The hidden folder in which an output folder keeps what an unfinished run needs in order to resume."""
_SCRATCH = ".work"
# A folder that holds only these is empty to its user. File managers and file systems put the first four there.
_CLUTTER = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found", INNER_STAGING, RUN_STATE}


def write_atomic(path: Path, content: str | bytes) -> None:
    """Write a file whole or not at all, creating its folder."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.write_bytes(content.encode() if isinstance(content, str) else content)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def card_seal(card: bytes) -> bytes:
    """Return the comment that ends a generated card, by which any later edit shows."""
    return b"\n<!-- generated card %s -->\n" % hashlib.sha256(card).hexdigest()[:12].encode()


def keep_edited_card(folder: Path) -> None:
    """Copy a card that the user wrote or edited to `README.md.old`, before another takes its place."""
    path, size = folder / CARD, len(card_seal(b""))
    with writing_to(path):
        if path.is_file() and (card := path.read_bytes())[-size:] != card_seal(card[:-size]):
            write_atomic(kept := free_name(path), card)
            warn(f"{path} had your own text, which is now in {kept.name}")


def _is_vacant(folder: Path) -> bool:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"cannot write to {folder}: it is a file, not a folder")
    return not folder.exists() or all(entry.name in _CLUTTER for entry in folder.iterdir())


def _check_ours(folder: Path, kind: Format) -> bool:
    """Refuse a folder of another kind, and say whether this one was finished. Any other damage may be overwritten."""
    if not (folder / MANIFEST).is_file():
        raise UserError(f"{folder} holds files and is not a {kind.name}: choose a new or empty folder")
    manifest = read_json(folder / MANIFEST)
    if isinstance(manifest, dict) and (manifest.get("format"), manifest.get("of")) == (UNFINISHED, kind.name):
        return False
    kind.check_stamp(manifest, folder / MANIFEST)
    return True


def claim_folder(folder: Path, kind: Format, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Open a folder that grows in place, such as a training run, and return its manifest.

    A new or empty folder gets a manifest of `fields`. One of ours keeps its own. Any other is refused.
    """
    with writing_to(folder):
        if _is_vacant(folder):
            write_atomic(folder / MANIFEST, kind.dumps(fields))
        _check_ours(folder, kind)
        return kind.read_manifest(folder)


@contextmanager
def _exclusive(folder: Path, shown: Path) -> Iterator[None]:
    """Hold the lock in a staging folder, or refuse if another command holds it. Messages name the output `shown`."""
    lock = FileLock(folder / ".lock")
    try:
        with writing_to(shown):
            lock.acquire(timeout=0, blocking=False)
    except UserError as error:
        if isinstance(error.__cause__, Timeout):
            raise UserError(f"another command is writing to {shown}") from None
        raise
    try:
        yield
    finally:
        lock.release()


@dataclass
class StagedFolder:
    """A folder under construction."""

    work: Path
    """A folder for scratch files. It survives an interruption, for as long as the settings stay the same."""
    result: Path
    """The folder in which to write the result. It starts empty."""
    manifest: dict[str, Any]
    """The fields of the manifest, which is written last. It starts with only `settings`, and callers add to it."""


def file_checksum(path: Path) -> str:
    """Return the SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_manifest(folder: Path, kind: Format, fields: Mapping[str, Any]) -> None:
    """Describe a folder that is whole and holds only our files: `fields`, the files and their checksums.

    The card and the Hub's list of tasks have no checksum, since their owner may edit them.
    """
    with writing_to(folder):
        paths = (path for path in folder.rglob("*") if not path.is_dir() and path != folder / MANIFEST)
        names = sorted(path.relative_to(folder).as_posix() for path in paths)
        checksums = {name: file_checksum(folder / name) for name in names if name not in EDITABLE}
    write_atomic(folder / MANIFEST, kind.dumps({**fields, "files": names, "checksums": checksums}))


def update_folder(
    folder: Path, kind: Format, contents: Mapping[str, str | bytes], fields: Mapping[str, Any] | None = None
) -> None:
    """Add or rewrite files of a finished folder, such as its report, and keep its list and its checksums true.

    The list also gains the card, which `write_card` writes. `fields` are set in the manifest.
    """
    manifest = kind.read_manifest(folder)
    # Listed first and summed last: whenever this stops, the files are known for ours, and none is called damaged.
    manifest["files"] = sorted({*manifest.get("files", []), *contents, CARD})
    checksums = {name: value for name, value in manifest.get("checksums", {}).items() if name not in contents}
    write_atomic(folder / MANIFEST, kind.dumps({**manifest, "checksums": checksums}))
    for name, content in contents.items():
        write_atomic(folder / name, content)
        if name not in EDITABLE:
            checksums[name] = file_checksum(folder / name)
    write_atomic(folder / MANIFEST, kind.dumps({**manifest, **(fields or {}), "checksums": checksums}))


def check_destination(out: Path, kind: Format, overwrite: bool) -> None:
    """Raise now if `staged_folder` would refuse to replace `out`."""
    with writing_to(out):
        # After a crash between the renames, the earlier result or the user's own files would stay out of sight.
        if ((staging := outer_staging(out.resolve())) / OLD).exists():
            with _exclusive(staging, out):
                finish_swap(staging, out.resolve())
        if not _is_vacant(out) and _check_ours(out, kind) and not overwrite:
            raise UserError(f"{out} already holds a {kind.name}: pass `overwrite=True` to replace it")


@dataclass
class LockedFolder:
    """An output folder that no other command can write for now. `locked_folder` makes one."""

    folder: Path
    kind: Format
    staging: Path
    """The hidden folder that holds the lock, and in which a result is built."""
    holds_results: bool
    """Whether the folder held a finished result when it was locked."""

    @contextmanager
    def stage(self, settings: Mapping[str, JsonValue]) -> Iterator[StagedFolder]:
        """Build a result out of sight, and put it in the place of any earlier one once it is whole."""
        out, staging, kind = self.folder.resolve(), self.staging, self.kind
        stage = StagedFolder(staging / _SCRATCH, staging / RESULT, {"settings": json.loads(json.dumps(settings))})
        with writing_to(self.folder):
            marker = staging / ".settings"
            wanted = STAGING.dumps({"of": kind.stamp(stage.manifest)})
            if marker.is_file() and marker.read_text("utf-8") == wanted and stage.work.is_dir():
                note(f"Resuming the unfinished {self.folder}")
            else:
                shutil.rmtree(stage.work, ignore_errors=True)
                stage.work.mkdir()
                write_atomic(marker, wanted)
            shutil.rmtree(stage.result, ignore_errors=True)
            stage.result.mkdir()
        yield stage
        with writing_to(self.folder):
            write_manifest(stage.result, kind, stage.manifest)
            check_destination(self.folder, kind, overwrite=True)  # the user may have put files there meanwhile
            keep_edited_card(out)
            swap(staging, out, kind)
        shutil.rmtree(stage.work, ignore_errors=True)


@contextmanager
def locked_folder(out: Path, kind: Format) -> Iterator[LockedFolder]:
    """Lock the folder `out`, which need not exist, after checking that a result of this `kind` can be written there."""
    with writing_to(out):
        check_destination(out, kind, overwrite=True)
        staging = make_staging(out.resolve())
    with _exclusive(staging, out):
        try:
            with writing_to(out):
                # This comes first, since finishing a swap must not make the repeated command need --overwrite.
                holds_results = not _is_vacant(out) and _check_ours(out, kind)
                finish_swap(staging, out.resolve())
                if out.exists():
                    tempfile.TemporaryFile(dir=out).close()
            yield LockedFolder(out, kind, staging, holds_results)
        finally:
            is_swapping = (staging / OLD).exists() or (staging / RESULT / MANIFEST).exists()
            if not (is_swapping or any(staging.glob(f"{_SCRATCH}/*"))):
                shutil.rmtree(staging, ignore_errors=True)
    with suppress(OSError):  # Windows keeps a lock's file until it is released
        staging.rmdir()


@contextmanager
def staged_folder(
    out: Path, kind: Format, settings: Mapping[str, Any], overwrite: bool = False
) -> Iterator[StagedFolder]:
    """Build a folder out of sight, and move it to `out` only once it is whole. The user's own files there stay.

    The staging folders have hidden names, which `load_dataset` passes over.

    Args:
        settings: What decides the result. Scratch files of a stopped build are kept only for the same settings.
        overwrite: Whether a finished result in `out` may be replaced.
    """
    with locked_folder(out, kind) as locked:
        check_destination(out, kind, overwrite or not locked.holds_results)
        with locked.stage(settings) as stage:
            yield stage
