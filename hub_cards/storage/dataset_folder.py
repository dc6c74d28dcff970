"""Turns a `datasets` builder into a folder of Parquet files that `load_dataset` reads."""

import shutil
from pathlib import Path

import datasets

from vl_common.errors import UserError, writing_to
from vl_common.files.hub_tables import quiet_datasets

MAX_SHARD_SIZE = "250MB"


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
