"""Opens a built dataset, with clear errors for anything that is not one."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
from datasets.data_files import get_data_patterns
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import RemoteEntryNotFoundError
from PIL import Image

from clevr_implicit_builder.expressions.recipe import Recipe
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.schema import PLACE_FIELDS, Schema
from clevr_implicit_builder.storage.configs import RENDERED_ROWS, features_of, photograph_features
from clevr_implicit_builder.storage.manifest import DatasetManifest
from vl_common.errors import UserError
from vl_common.files import kinds
from vl_common.files.formats import MANIFEST, Format
from vl_common.files.hub_tables import quiet_datasets
from vl_common.files.splits import EVERY_SPLIT, chosen_split
from vl_common.files.textfiles import read_json
from vl_common.images import load_image
from vl_common.models.hub import is_hub_name
from vl_common.seeds import derive_seed

DATASET, SHARD = kinds.DATASET, kinds.SHARD


def checked_manifest(folder: Path) -> DatasetManifest:
    """Read a built dataset's manifest, whatever the state of its files."""
    manifest = cast(DatasetManifest, DATASET.read_manifest(folder))
    configs = manifest["configs"]
    if not configs.get("default") or not all(files for config in configs.values() for files in config.values()):
        raise UserError(f"{folder / MANIFEST} is damaged: its 'configs' lack the default config, or a split's files")
    for config in RENDERED_ROWS:
        if "test" not in configs.get(config, ["test"]):
            raise UserError(f"{folder / MANIFEST} is damaged: it has no configs.{config}.test")
    return manifest


def read_manifest(data: str | Path) -> DatasetManifest | None:
    """Read the manifest of a folder that `build` wrote. It is None for a Hub name, or any other folder."""
    folder = Path(data)
    if not (folder / MANIFEST).is_file():
        return None
    manifest = checked_manifest(folder)
    for name in manifest["files"]:
        if not (folder / name).is_file():
            raise UserError(f"{folder / name} is missing: build the dataset again, and overwrite it")
    return manifest


def find_manifest(data: str | Path, also: Format | None = None) -> dict[str, Any] | None:
    """Read the manifest of a dataset in a folder or on the Hub. It is None for a dataset that `build` did not make.

    The manifest of any other folder of this project is refused, unless that folder's format is `also`.
    """
    path = Path(data) / MANIFEST
    if not Path(data).exists() and is_hub_name(str(data)):
        try:
            path = Path(hf_hub_download(str(data), MANIFEST, repo_type="dataset"))
        except RemoteEntryNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise UserError(f"cannot load the dataset {data}: {_first_line(error)}") from error
    stored = read_json(path) if path.is_file() else None
    if not isinstance(stored, dict) or "format_version" not in stored:  # other tools write a manifest.json too
        return None
    kind = also if also and also.is_called(stored.get("format")) else DATASET
    return kind.check(stored, path)


def read_schema(data: str | Path) -> Schema:
    """Read the schema of a dataset in a folder or on the Hub. A dataset that stores none has CLEVR's.

    Args:
        data: A dataset's folder, or its name on the Hub.

    Returns:
        The attributes, their values, and the groups of objects that the dataset's nouns name.

    Example:
        >>> read_schema("clevr-implicit").attributes
        ('color', 'shape', 'material', 'size')
    """
    return Schema.from_stored((find_manifest(data) or {}).get("schema"), Path(data) / MANIFEST)


def read_recipe(data: str | Path) -> Recipe:
    """Read the limits that a dataset was built under. Whatever makes more training rows for it must keep to them."""
    return Recipe.from_settings((find_manifest(data) or {}).get("settings", {}))


def schema_of_rows(data: str | Path, splits: datasets.DatasetDict) -> Schema:
    """Read the schema of loaded rows, and refuse rows of photographs that were copied without their manifest."""
    schema = read_schema(data)
    if not schema.photographs and any("candidates" in rows.column_names for rows in splits.values()):
        raise UserError(f"{data} holds photographs, and has no {MANIFEST} with their schema")
    return schema


def _first_line(error: BaseException) -> str:
    lines = str(error.__cause__ or error).strip().splitlines() or [type(error).__name__]
    return lines[0][:300]


def _file_states(folder: Path) -> str:
    """Make a key that changes whenever a data file is written, even by a tool that keeps its time of modification."""
    states = [(str(path), path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in folder.rglob("*.parquet")]
    return f"files {derive_seed(*sorted(states)):x}"


def _cache_key(folder: Path) -> dict[str, str]:
    """Keep `load_dataset` from serving old rows for files that changed after their card was written."""
    built = (folder / MANIFEST).stat().st_ctime_ns if (folder / MANIFEST).is_file() else 0
    changed = any(path.stat().st_ctime_ns > built for path in folder.rglob("*.parquet"))
    return {"description": _file_states(folder)} if changed else {}


def is_read_as_pattern(folder: Path) -> bool:
    """Say whether `load_dataset` would take the folder's path for a glob pattern, as it does `study [v2]/`."""
    return glob.escape(str(folder.resolve())) != str(folder.resolve())


def _load_by_file(folder: Path, files: Mapping[str, Sequence[str]] | None) -> datasets.DatasetDict:
    escaped = glob.escape(folder.resolve().as_posix())
    by_split = (files or get_data_patterns(escaped)).items()
    paths = {split: [f"{escaped}/{name}" for name in names] for split, names in by_split}
    return datasets.DatasetDict.from_parquet(paths, description=_file_states(folder))


def load_splits(data: str | Path, config: str = "default") -> datasets.DatasetDict:
    """Load a config from a folder or the Hub, as `load_dataset` does, and check its format version and its columns.

    Args:
        data: A dataset's folder, or its name on the Hub. A path may hold `[`, `*` or `?`.
        config: The config's name.

    Returns:
        The config's splits.

    Example:
        >>> list(load_splits("study [v2]/data"))
        ['train', 'validation', 'test']
    """
    folder = Path(data)
    if folder.is_file():
        raise UserError(f"{data} is a file; name the dataset's folder")
    if not folder.exists() and not is_hub_name(str(data)):
        raise UserError(f"{data} does not exist; make a dataset with `clevr-implicit build`")
    manifest = read_manifest(data)
    if manifest and config not in manifest["configs"]:
        raise UserError(f"{data} has no config {config!r}; it has {', '.join(manifest['configs'])}")
    if not manifest and config != "default" and folder.exists() and is_read_as_pattern(folder):
        raise UserError(f"{data} has no {MANIFEST} to find the config {config!r} by")
    try:
        with quiet_datasets():
            if folder.exists() and is_read_as_pattern(folder):
                splits = _load_by_file(folder, manifest["configs"][config] if manifest else None)
            else:
                path = str(folder.resolve()) if folder.exists() else str(data)
                splits = datasets.load_dataset(path, None if config == "default" else config, **_cache_key(folder))
    except (OSError, ValueError, pa.ArrowException, datasets.exceptions.DatasetsError) as error:
        raise UserError(f"cannot load the dataset {data}: {_first_line(error)}") from error
    for rows in splits.values():
        check_columns(rows.features, config, data)
    return splits


def _outline(feature: Any) -> Any:
    """Outline a column's type, with all kinds of number and of list counted as one."""
    if isinstance(feature, dict):
        return {name: _outline(inner) for name, inner in feature.items()}
    if hasattr(feature, "feature"):
        return [_outline(feature.feature)]
    if isinstance(feature, datasets.Value):
        return "number" if re.match(r"u?int|float", feature.dtype) else feature.dtype.removeprefix("large_")
    return type(feature).__name__


def check_columns(found: datasets.Features, config: str, data: str | Path) -> None:
    """Refuse rows that lack a column of this config, or hold another type in it."""
    wanted = features_of(config)
    fields = getattr(found.get("objects"), "feature", None)
    if isinstance(fields, dict) and ("candidates" in found or config == "photographs"):
        wanted = photograph_features(config, [name for name in fields if name not in PLACE_FIELDS])
    if config == "unanswerable" and "twin_of" not in found:  # stored datasets may lack it
        wanted = datasets.Features({name: column for name, column in wanted.items() if name != "twin_of"})
    if missing := [name for name in wanted if name not in found]:
        raise UserError(f"{data} is not a CLEVR-Implicit dataset: it lacks the columns {', '.join(missing)}")
    for name in wanted:
        if _outline(found[name]) != _outline(wanted[name]):
            raise UserError(
                f"{data}: the column '{name}' should hold {_outline(wanted[name])}, not {_outline(found[name])}"
            )


def load_split(data: str | Path, split: str, config: str = "default") -> datasets.Dataset:
    """Load one split, or every row for `split="all"`.

    Args:
        data: A dataset's folder, or its name on the Hub.
        split: `train`, `validation`, `test` or `all`.
        config: The config's name.

    Returns:
        The rows, checked as by `load_splits`.

    Example:
        >>> len(load_split("clevr-implicit", "test", config="diagnostic"))
        2000
    """
    splits = load_splits(data, config)
    split = chosen_split(splits, split, data)
    if split == EVERY_SPLIT:
        return datasets.concatenate_datasets(list(splits.values()))
    return splits[split]


def loaded_rows(rows: datasets.Dataset, columns: Sequence[str] | None = None) -> Iterator[DatasetRow]:
    """Stream a loaded split's rows, with those of `columns` that it has. Images stay encoded, as in `parquet_rows`."""
    present = [name for name in columns or rows.column_names if name in rows.column_names]
    for batch in rows.select_columns(present).with_format("arrow").iter(16 if "image" in present else 1000):
        yield from batch.to_pylist()


def annotations(rows: datasets.Dataset, columns: Sequence[str] | None = None) -> Iterator[DatasetRow]:
    """Stream rows without their images, which is many times faster than iterating over the dataset."""
    return loaded_rows(rows, [name for name in columns or rows.column_names if name != "image"])


def parquet_rows(path: Path, columns: Sequence[str] | None = None) -> Iterator[DatasetRow]:
    """Stream one file's rows from the disk, with no cache between. An image is `{"bytes": ..., "path": ...}`."""
    with path.open("rb") as opened, pq.ParquetFile(opened, pre_buffer=False) as file:
        present = [name for name in columns or file.schema_arrow.names if name in file.schema_arrow.names]
        for batch in file.iter_batches(16 if "image" in present else 500, columns=present):
            yield from batch.to_pylist()


class StoredImages:
    """A split's images by row number, read by the project's one loader."""

    def __init__(self, rows: datasets.Dataset) -> None:
        self._rows = rows.select_columns(["image_id", "image"]).with_format("arrow")

    def encoded(self, index: int) -> bytes:
        """Give the PNG or JPEG file of a row's image."""
        row = self._rows[index].to_pylist()[0]
        if not (row["image"] or {}).get("bytes"):
            raise UserError(f"the dataset stores no pixels for the image {row['image_id']}")
        return row["image"]["bytes"]

    def __getitem__(self, index: int) -> Image.Image:
        return load_image(self.encoded(index), name=f"the image of row {index}")
