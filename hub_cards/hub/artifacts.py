"""Decides, from a folder's manifest, which of its files are published and in what kind of repository."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import cast

from pydantic import JsonValue

from hub_cards.hub.privacy import check_private_details
from hub_cards.outputs.cards import with_name
from hub_cards.storage.integrity import check_folder, part_format
from hub_cards.storage.run_files import listed_folders, stage_folders, unlisted_files
from vl_common.errors import UserError
from vl_common.files import kinds
from vl_common.files.formats import MANIFEST, UNFINISHED, Format
from vl_common.files.kinds import CARD
from vl_common.files.textfiles import read_json, read_text


@dataclass(frozen=True)
class PublishableKind:
    """A kind of folder that can be pushed."""

    format: Format
    repo_type: str
    card_command: str
    """The command that writes the card again."""


PUBLISHABLE = {
    kind.format.name: kind
    for kind in (
        PublishableKind(kinds.DATASET, "dataset", "clevr-implicit build --overwrite"),
        PublishableKind(kinds.MASKED_IMAGES, "dataset", "masking-bench build --overwrite"),
        PublishableKind(kinds.CAPTION_RUN, "dataset", "masking-bench report"),
        PublishableKind(kinds.TRAINING_RUN, "model", "tie train"),
        PublishableKind(kinds.ADAPTER, "model", "tie finetune --overwrite"),
        PublishableKind(kinds.SCOREBOARD, "dataset", "tie evaluate --overwrite"),
        PublishableKind(kinds.COMPARISON, "dataset", "tie compare --overwrite"),
        PublishableKind(kinds.DIAGNOSIS, "dataset", "tie diagnose --overwrite"),
    )
}


@dataclass(frozen=True)
class Artifact:
    """All that a push would upload."""

    kind: PublishableKind
    files: dict[str, Path | bytes]
    """Each file by its name in the repository. Cards and the manifest differ from the local ones, so are bytes."""
    card: str

    def replacing(self, name: str, content: bytes | None) -> "Artifact":
        """Return a copy in which one file has other content. None leaves that file out."""
        if content is not None:
            return replace(self, files={**self.files, name: content})
        files = {other: file for other, file in self.files.items() if other != name}
        return replace(self, files=_with_manifest(files, json.loads(cast(bytes, files[MANIFEST]))))

    def listing(self) -> str:
        """List the files with their sizes, for a dry run."""
        sizes = {
            name: len(file) if isinstance(file, bytes) else file.stat().st_size for name, file in self.files.items()
        }
        lines = [f"{size:>15,}  {name}" for name, size in sizes.items()]
        return "\n".join([*lines, f"{sum(sizes.values()):>15,}  bytes in {len(sizes):,} files"])


def read_artifact(folder: Path, repo_id: str) -> Artifact:
    """Return what a push of `folder` would upload, once its bytes have been checked. It needs no network."""
    kind = _kind_of(folder)
    manifest = kind.format.read_manifest(folder)
    listed = _run_files(folder) if kind.format == kinds.TRAINING_RUN else manifest["files"]
    names = sorted({*listed, CARD} - {MANIFEST})
    if not (folder / CARD).is_file():
        raise UserError(f"{folder} has no {CARD}: `{kind.card_command}` writes its card")
    check_folder(folder, kind.format)
    cards = {name: with_name(read_text(folder / name), repo_id) for name in names if PurePosixPath(name).name == CARD}
    files: dict[str, Path | bytes] = {name: cards[name].encode() if name in cards else folder / name for name in names}
    files = _with_manifest(files, manifest)
    check_private_details(folder, files)
    return Artifact(kind, files, cards[CARD])


def _with_manifest(files: Mapping[str, Path | bytes], manifest: Mapping[str, JsonValue]) -> dict[str, Path | bytes]:
    """Add a manifest that lists the files. It tells a later push which of the repository's files are ours."""
    listed = {**manifest, "files": sorted(files.keys() - {MANIFEST})}
    return {**files, MANIFEST: (json.dumps(listed, indent=2) + "\n").encode()}


def _kind_of(folder: Path) -> PublishableKind:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder" if folder.exists() else f"{folder} does not exist")
    if not (folder / MANIFEST).is_file():
        what = f"it has no {MANIFEST}"
    else:
        manifest = read_json(folder / MANIFEST)
        found = manifest.get("format") if isinstance(manifest, dict) else None
        for kind in PUBLISHABLE.values():
            if kind.format.is_called(found):
                return kind
        if found == UNFINISHED:
            raise UserError(f"cannot push {folder}: the command that was replacing it stopped; run that again")
        what = f"it is a {found}, by its {MANIFEST}" if found else f"its {MANIFEST} is damaged or not this project's"
    raise UserError(f"cannot push {folder}: {what}. Name a {', a '.join(PUBLISHABLE)}.")


def _run_files(run: Path) -> Iterator[str]:
    if not stage_folders(run):
        raise UserError(f"{run} has no trained stage yet")
    paths = [*unlisted_files(run), *(run / kinds.EVAL_RESULTS).parent.glob("*.yaml")]
    for part in listed_folders(run):
        paths += [part / name for name in (MANIFEST, *part_format(run, part).read_manifest(part)["files"])]
    return (path.relative_to(run).as_posix() for path in paths)
