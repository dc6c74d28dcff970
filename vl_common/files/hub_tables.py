"""Loads tables through the `datasets` library: a Parquet file, a folder or a dataset on the Hub."""

import glob
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import datasets
import pyarrow as pa
from datasets.utils.file_utils import xopen

from vl_common.errors import UserError
from vl_common.files.rows import Cells, keyed_by_column
from vl_common.seeds import derive_seed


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


def _is_saved_dataset(folder: Path) -> bool:
    """Say whether `save_to_disk` wrote this folder."""
    return (folder / "state.json").is_file() or (folder / "dataset_dict.json").is_file()


def load_any_dataset(data: str | Path, config: str | None) -> Mapping[str, datasets.Dataset]:
    """Load the splits of a Parquet file, a folder or a Hub dataset."""
    path = Path(data).resolve()
    if path.is_dir() and glob.escape(str(path)) != str(path) and not _is_saved_dataset(path):
        raise UserError(f"`datasets` reads [, ? and * in the path of {data} as a pattern. Rename it, or name one file")
    # The library's cache ignores what files hold, so their states go into its key.
    files = [(file, file.stat().st_ctime_ns) for file in sorted([path, *path.rglob("*")]) if file.is_file()]
    fresh = {"description": f"files {derive_seed(*files):x}"} if files else {}
    try:
        with quiet_datasets():
            if path.is_file():
                return datasets.DatasetDict.from_parquet({"train": glob.escape(str(path))}, **fresh)
            if _is_saved_dataset(path):
                saved = datasets.load_from_disk(str(path))
                return saved if isinstance(saved, Mapping) else {"test": saved}
            return datasets.load_dataset(str(path if files else data), None if config == "default" else config, **fresh)
    except (OSError, ValueError, pa.ArrowException, datasets.exceptions.DatasetsError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise UserError(f"cannot load the dataset {data}: {cause}") from error


def dataset_rows(dataset: datasets.Dataset, prefix: str = "") -> Iterator[tuple[str, Cells]]:
    """Yield each row's place and cells. Pixels are read only on request, so memory does not grow with the images."""
    pictures = [field.name for field in dataset.data.schema if re.match(r"(struct<.*)?\w*binary", str(field.type))]
    stored = {name: dataset.select_columns([name]).with_format("arrow") for name in pictures}
    others = dataset.remove_columns(pictures).with_format("arrow")
    for number, cells in enumerate(cells for batch in others.iter(1000) for cells in batch.to_pylist()):
        cells |= {name: partial(_encoded, column, number) for name, column in stored.items()}
        yield f"{prefix}row {number}", keyed_by_column(cells)


def _encoded(column: datasets.Dataset, number: int) -> bytes:
    cell = column[number].column(0)[0].as_py()
    if isinstance(cell, Mapping) and not cell.get("bytes") and cell.get("path"):
        try:
            with xopen(cell["path"], "rb") as file:
                return bytes(file.read())
        except OSError as error:
            raise UserError(f"cannot read the image {cell['path']}: {error.strerror or error}") from error
    return bytes((cell.get("bytes") if isinstance(cell, Mapping) else cell) or b"")
