"""The part of a card that tells `load_dataset` which files make up each config."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

import yaml

from vl_common.files.folders import file_checksum
from vl_common.files.kinds import CARD
from vl_common.files.textfiles import read_text

Files = Mapping[str, Sequence[str]]
"""Data files by split, relative to the dataset's folder."""


class SplitFiles(TypedDict):
    """The data files of one split, as a card lists them."""

    split: str
    path: list[str]


class ConfigEntry(TypedDict):
    """One item of a card's `configs:` list."""

    config_name: str
    description: str
    data_files: list[SplitFiles]
    default: NotRequired[bool]
    chunksize: NotRequired[int]
    """How many bytes of a JSON Lines file `load_dataset` reads at a time."""


def content_hash(checksums: Iterable[str]) -> str:
    """Combine the checksums of a config's files into one short hash."""
    return hashlib.sha256(b"".join(map(bytes.fromhex, checksums))).hexdigest()[:16]


def config_entries(folder: Path, configs: Mapping[str, Files]) -> list[ConfigEntry]:
    """Return the card's `configs:` list. The first config is the default.

    Each description holds a hash of the files. `load_dataset` keys its cache on the card and ignores file
    contents, so without the hash a rebuilt folder would load the old rows.
    """
    every_name = {name for files in configs.values() for names in files.values() for name in names}
    checksums = {name: file_checksum(folder / name) for name in every_name}
    entries: list[ConfigEntry] = []
    for config, files in configs.items():
        content = content_hash(checksums[name] for names in files.values() for name in names)
        entries.append(
            {
                "config_name": config,
                "description": f"content {content}",
                "data_files": [{"split": split, "path": list(names)} for split, names in files.items() if names],
            }
        )
    entries[0]["default"] = True
    return entries


def described_configs(folder: Path) -> list[tuple[list[str], str]]:
    """Read each config's files and content hash from the folder's card, unless its owner has removed them."""
    card = read_text(folder / CARD) if (folder / CARD).is_file() else ""
    header = re.match(r"\s*---\s*\n(.*?)\n---", card, re.DOTALL)
    found = []
    try:
        for entry in yaml.safe_load(header[1])["configs"] if header else ():
            if match := re.fullmatch(r"content ([0-9a-f]{16})", entry.get("description", "")):
                found.append(([str(name) for split in entry["data_files"] for name in split["path"]], match[1]))
    except (yaml.YAMLError, AttributeError, KeyError, TypeError):
        pass
    return found
