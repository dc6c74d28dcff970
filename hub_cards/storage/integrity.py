"""Checks a stored folder's bytes on disk, and names the files that are damaged."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hub_cards.storage.data_configs import content_hash, described_configs
from hub_cards.storage.file_checks import fault_in
from hub_cards.storage.run_files import listed_folders, stage_folders, unlisted_files
from vl_common.errors import UserError
from vl_common.files import kinds
from vl_common.files.folders import file_checksum
from vl_common.files.formats import MANIFEST, Format
from vl_common.files.textfiles import read_json

_MOST_NAMED = 5


class Listing(NamedTuple):
    """The files that a manifest lists, and the checksums of those that have one."""

    files: list[str]
    checksums: dict[str, str]


def check_folder(folder: Path, kind: Format) -> dict[str, Any]:
    """Return the folder's manifest, or raise a `UserError` that names its damaged files."""
    if problems := damaged_files(folder, kind):
        more = [f"{len(problems) - _MOST_NAMED:,} more files are damaged"] if len(problems) > _MOST_NAMED else []
        found = "; ".join([*problems[:_MOST_NAMED], *more])
        raise UserError(f"{found}. Restore a good copy, or make the {kind.name} again")
    return kind.read_manifest(folder)


def damaged_files(folder: Path, kind: Format) -> list[str]:
    """Return a sentence about each file that is missing or was changed. A damaged manifest is a `UserError`.

    A file with no checksum is checked against the content hashes in the card, or else by reading it to its end.
    """
    manifest = kind.read_manifest(folder)
    listing = Listing(manifest.get("files", []), manifest.get("checksums", {}))
    try:
        return list(_run_problems(folder) if kind == kinds.TRAINING_RUN else _listed_problems(folder, listing))
    except OSError as error:
        raise UserError(f"cannot read {error.filename or folder}: {error.strerror}") from error


def part_format(run: Path, part: Path) -> Format:
    """Return the format of one of a training run's `listed_folders`."""
    if part == run / kinds.STUDY_FOLDER:
        return kinds.STUDY
    return kinds.TRAINED_STAGE if part in stage_folders(run) else kinds.SCOREBOARD


def _run_problems(run: Path) -> Iterator[str]:
    for part in listed_folders(run):
        yield from damaged_files(part, part_format(run, part))
    for path in sorted(set(unlisted_files(run))):
        if not path.is_file():
            yield f"{path} is missing"
        elif path.name != kinds.CARD and (fault := fault_in(path)):
            yield f"{path} is damaged ({fault})"


def _listed_problems(folder: Path, listing: Listing) -> Iterator[str]:
    checksums, unsummed = listing.checksums, []
    for name in listing.files:
        if not (folder / name).is_file():
            yield f"{folder / name} is missing"
        elif name in checksums:
            if file_checksum(folder / name) != checksums[name]:
                yield f"{folder / name} is damaged or was changed (its checksum is not the one in {MANIFEST})"
        elif name not in (kinds.CARD, MANIFEST):
            unsummed.append(name)
    if unsummed:
        yield from _unsummed_problems(folder, unsummed)


def _unsummed_problems(folder: Path, names: list[str]) -> Iterator[str]:
    configs = [(files, wanted) for files, wanted in described_configs(folder) if set(files) <= set(names)]
    digests = {name: file_checksum(folder / name) for name in {name for files, _ in configs for name in files}}
    failed = [files for files, wanted in configs if content_hash(digests[name] for name in files) != wanted]
    sound = {name for files, _ in configs if files not in failed for name in files}
    faults = {name: fault for name in names if name not in sound and (fault := fault_in(folder / name))}
    yield from (f"{folder / name} is damaged ({fault})" for name, fault in faults.items())
    # A hash covers a whole config, so it can only narrow the damage down to the files that no other hash clears.
    blamed = set(faults)
    for files in sorted(failed, key=len):
        if blamed.isdisjoint(files):
            suspects = [name for name in files if name not in sound] or files
            blamed.update(suspects)
            named = " or ".join(str(folder / name) for name in suspects)
            yield f"{named} is damaged or was changed (the content hash in {kinds.CARD} does not match)"
    if not faults and {kinds.PREDICTIONS_FILE, kinds.SCORES_FILE} <= set(names):
        yield from _lost_predictions(folder)


def _lost_predictions(folder: Path) -> Iterator[str]:
    """Count the rows, because a file that was cut at the end of a line is still valid JSON Lines."""
    scores, path = read_json(folder / kinds.SCORES_FILE), folder / kinds.PREDICTIONS_FILE
    with path.open("rb") as lines:
        found = sum(1 for line in lines if line.strip())
    if isinstance(scores, dict) and scores.get("rows", found) != found:
        yield f"{path} is damaged (it has {found:,} rows, and {kinds.SCORES_FILE} counts {scores['rows']})"
