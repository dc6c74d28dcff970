"""Turns a `datasets` builder into a folder of Parquet files that `load_dataset` reads."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import datasets

from vl_common.errors import UserError, writing_to

MAX_SHARD_SIZE = "250MB"

Files = Mapping[str, Sequence[str]]
"""Parquet files by split, relative to the dataset's folder."""


@contextmanager
def quiet_datasets() -> Iterator[None]:
    """Hide the library's own progress bars."""
    were_shown = not datasets.are_progress_bars_disabled()
    datasets.disable_progress_bars()
    try:
        yield
    finally:
        if were_shown:
            datasets.enable_progress_bars()


def write_shards(
    builder: datasets.GeneratorBasedBuilder, folder: Path, subfolder: str = "data"
) -> dict[str, list[str]]:
    """Run `builder`, and store each of its splits as `subfolder/SPLIT-00000.parquet` and so on.

    Create the builder with a `cache_dir` in scratch space, and declare only splits that have rows.
    """
    scratch = folder / ".builder"
    with writing_to(folder), quiet_datasets():
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            builder.download_and_prepare(str(scratch / "out"), file_format="parquet", max_shard_size=MAX_SHARD_SIZE)
        except datasets.exceptions.DatasetGenerationError as error:
            if isinstance(error.__cause__, UserError | OSError):
                raise error.__cause__ from None
            raise
        (folder / subfolder).mkdir(parents=True, exist_ok=True)
        files: dict[str, list[str]] = {}
        for split in map(str, builder.info.splits):
            stem = f"{builder.dataset_name}-{split}"
            shards = [*(scratch / "out").glob(f"{stem}.parquet"), *sorted((scratch / "out").glob(f"{stem}-*.parquet"))]
            files[split] = [f"{subfolder}/{split}-{number:05d}.parquet" for number in range(len(shards))]
            for shard, name in zip(shards, files[split], strict=True):
                shard.rename(folder / name)
        shutil.rmtree(scratch)
    return files


def config_entries(folder: Path, configs: Mapping[str, Files]) -> list[dict[str, Any]]:
    """The card's `configs:` list. The first config is the default.

    Each description holds a hash of the files. `load_dataset` keys its cache on the card and ignores file
    contents, so without the hash a rebuilt folder would load the old rows.
    """
    digests: dict[str, bytes] = {}
    for name in {name for files in configs.values() for names in files.values() for name in names}:
        with (folder / name).open("rb") as file:
            digests[name] = hashlib.file_digest(file, "sha256").digest()
    entries: list[dict[str, Any]] = []
    for config, files in configs.items():
        content = hashlib.sha256(b"".join(digests[name] for names in files.values() for name in names))
        entries.append(
            {
                "config_name": config,
                "description": f"content {content.hexdigest()[:16]}",
                "data_files": [{"split": split, "path": list(names)} for split, names in files.items() if names],
            }
        )
    entries[0]["default"] = True
    return entries
