"""Seeded samples of `datasets` datasets, on disk or on the Hub, and recipes that name several of them."""

from __future__ import annotations

import re
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from http.client import HTTPException
from importlib import resources
from itertools import islice
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, TypedDict

import datasets
from datasets.utils.file_utils import xopen

from masking_bench.records import Annotations
from masking_bench.sources.listing import (
    DEFAULT_DATASET_SAMPLE,
    READING_OPTIONS,
    ImageFile,
    Listing,
    Selection,
    annotations_of,
    loading_dataset,
    sample_order,
    split_of_images,
)
from vl_common.console import note
from vl_common.errors import UserError
from vl_common.files.formats import Format
from vl_common.files.rows import column_key
from vl_common.files.textfiles import warn_if_garbled
from vl_common.images import size_and_orientation
from vl_common.labels import LabelledImage
from vl_common.labels.findings import Findings
from vl_common.labels.fitting import Fitter, LabelFault
from vl_common.labels.formats.columns import TableRow, read_columns
from vl_common.labels.walk import visible_files

RECIPE = Format("source recipe", 1)
SHUFFLE_BUFFER = 500
MAX_DOWNLOAD_BYTES = 64 * 2**20
_DOWNLOAD_SECONDS = 20
_TRIES_PER_LINK = 10
_PATTERN = re.compile(r"[\[*?]|::")
_RECIPE_KEYS = ("name", "dataset", "url_column", *READING_OPTIONS)


class _ImageCell(TypedDict):
    """An image as `datasets` stores it, before it is decoded."""

    bytes: bytes | None
    path: str


def list_paper_sources(listing: Listing, selection: Selection, seed: int) -> None:
    """Add a sample of each of the paper's six datasets."""
    with resources.as_file(resources.files("masking_bench") / "paper-sources.json") as path:
        list_recipe(listing, path, selection, seed)


def list_recipe(listing: Listing, path: Path, selection: Selection, seed: int) -> None:
    """Add a sample of each dataset that a JSON file names.

    A dataset that fails stops the run, so that a study of five sources is never taken for one of six.
    """
    recipe = RECIPE.read(path)
    entries, sample = recipe.get("sources"), selection.sample or recipe.get("sample")
    if not isinstance(entries, list) or not isinstance(sample, int | None):
        raise UserError(f"{path} needs a list of sources and, if it has a sample, a whole number")
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict) or not all(
            isinstance(entry.get(key), str) for key in (*_RECIPE_KEYS[:2], *entry)
        ):
            raise UserError(f"{path}: source {number} needs a name and a dataset, and every value must be text")
        if unknown := sorted(entry.keys() - set(_RECIPE_KEYS)):
            raise UserError(f"{path}: source {number} has the key {unknown[0]!r}, not one of {', '.join(_RECIPE_KEYS)}")
        if entry["name"] in (earlier["name"] for earlier in entries[: number - 1]):
            raise UserError(f"{path}: two sources are named {entry['name']!r}")
    selection.warn_if_given(READING_OPTIONS, f"the recipe {path.name} sets it for each of its sources")
    for entry in entries:
        beside, before = path.parent / entry["dataset"], len(listing.files)
        list_dataset(
            listing,
            beside if beside.exists() else entry["dataset"],
            Selection(sample, **{key: entry.get(key) for key in READING_OPTIONS}),
            seed,
            source=entry["name"],
            url_column=entry.get("url_column"),
        )
        if len(listing.files) == before:
            raise UserError(f"the source {entry['name']} gave no readable image: copy {path} and edit it")


def list_dataset(
    listing: Listing,
    location: Any,
    selection: Selection,
    seed: int,
    *,
    source: str | None = None,
    url_column: str | None = None,
) -> None:
    """Add a sample of a dataset, given as a path, a Hub name or an object.

    With `url_column`, images are downloaded from the links in it, and a dead link gives way to another row.
    """
    named = isinstance(location, str | Path)
    source = source or (Path(location).name.removesuffix(".parquet") if named else "dataset")
    shown, wanted = location if named else source, selection.sample or DEFAULT_DATASET_SAMPLE
    with loading_dataset(shown):
        split, table = _pick_split(_open(location, selection, listing.scratch, shown), selection, shown)
        column = url_column or _image_column(table, selection.image_column, shown)
        if not url_column:
            table = table.cast_column(column, datasets.Image(decode=False))
        start, on_hub = len(listing.files), named and not Path(location).exists()
        features, rows = table.features or {}, []
        for number, row in _sample(table, wanted * (_TRIES_PER_LINK if url_column else 1), seed, on_hub):
            image_id = "/".join(filter(None, [source, split, str(number)]))
            if missing := [name for name in (column, selection.caption_column) if name and name not in row]:
                raise UserError(f"{shown} has no column {missing[0]!r}; it has {', '.join(row)}")
            try:
                data = _download(str(row[column]), image_id) if url_column else _stored(row[column], image_id)
                size_and_orientation(data, name=image_id)
            except UserError as error:
                listing.skip(image_id, error)
                continue
            listing.add_bytes(image_id, source, data, Annotations())
            # A link stays among the cells, since it is the image's credit too.
            kept = (name for name in row if name != column or url_column)
            rows.append(
                TableRow(image_id, image_id, {column_key(name): _named(row[name], features.get(name)) for name in kept})
            )
            if len(listing.files) - start == wanted:
                break
    note(f"Took {len(listing.files) - start:,} images from {shown}" + (f", split {split}." if split else "."))
    listing.files[start:] = _annotated(listing.files[start:], rows, _class_lists(features), selection, str(shown))


def _annotated(
    files: Sequence[ImageFile],
    rows: Sequence[TableRow],
    class_lists: Sequence[tuple[str, ...]],
    selection: Selection,
    dataset: str,
) -> list[ImageFile]:
    """Return `files` with what their rows say. Datasets differ in their boxes, so those need a declared format."""
    entries = read_columns(rows, dataset, selection.table_options, other_uses=()).entries
    warn_if_garbled((text for entry in entries for text in entry.captions), dataset)
    if not any(entry.labels for entry in entries):
        selection.warn_if_given(["box_format"], f"the rows taken from {dataset} have no boxes")
    elif not selection.box_format:
        note(f"{dataset} has boxes. Pass `box_format`, such as xywh or xyxy, to mask its objects and background too.")
    # A sample cannot tell which categories the rest has, so only a `ClassLabel` gives the whole list.
    used = {label.name for entry in entries for label in entry.labels or ()}
    categories = next((names for names in class_lists if used and used <= set(names)), ())
    annotated, findings = [], Findings()
    for file, entry in zip(files, entries, strict=True):
        image = LabelledImage(file.path, captions=entry.captions, licence=entry.licence, url=entry.url)
        try:
            if any(label.is_detection for label in entry.labels or ()):
                raise LabelFault("scored detections", file.image_id)
            if selection.box_format and entry.labels is not None:
                fitter = Fitter(file.image_id, *size_and_orientation(file.path), findings)
                image.labels, image.categories = fitter.fitted(entry, dataset).labels, categories
        except LabelFault as fault:
            findings.add_fault(fault.reason, str(fault))
        annotated.append(replace(file, annotations=annotations_of(image)))
    findings.warn()
    return annotated


def _class_lists(feature: Any) -> list[tuple[str, ...]]:
    """Return the names of each `ClassLabel` in a dataset's features."""
    if isinstance(feature, Mapping):
        return [names for inner in feature.values() for names in _class_lists(inner)]
    if hasattr(feature, "feature"):
        return _class_lists(feature.feature)
    return [tuple(feature.names)] if hasattr(feature, "int2str") else []


def _named(value: Any, feature: Any) -> Any:
    """Return `value`, with names in place of a `ClassLabel`'s numbers."""
    if isinstance(value, dict) and isinstance(feature, Mapping):
        return {name: _named(inner, feature.get(name)) for name, inner in value.items()}
    if isinstance(value, list) and hasattr(feature, "feature"):
        return [_named(item, feature.feature) for item in value]
    if isinstance(value, int) and hasattr(feature, "int2str") and 0 <= value < feature.num_classes:
        return feature.int2str(value)
    return value


def _open(location: Any, selection: Selection, scratch: Path, shown: object) -> Any:
    if not isinstance(location, str | Path):
        selection.warn_if_given(["config"], f"the {shown} is already loaded")
        return location
    path = Path(location)
    if path.is_file() or _is_saved_dataset(path):
        selection.warn_if_given(["config"], f"{shown} has no configs")
    if path.exists() and not _is_saved_dataset(path) and _PATTERN.search(str(path.resolve())):
        location = _linked(path.resolve(), Path(mkdtemp(dir=scratch)))
    return _load(location, selection)


def _linked(path: Path, folder: Path) -> Path:
    """Link the files under a plain path, since `load_dataset` takes `study [v2]/` for a glob pattern."""
    if path.is_file():
        (folder / "table.parquet").symlink_to(path)
        return folder / "table.parquet"
    for file in visible_files(path):
        link = folder / file.relative_to(path)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
    return folder


def _is_saved_dataset(folder: Path) -> bool:
    """Return whether `save_to_disk` wrote this folder."""
    single = (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()
    return single or (folder / "dataset_dict.json").is_file()


def _load(location: str | Path, selection: Selection) -> Any:
    path = Path(location)
    if _is_saved_dataset(path):
        return datasets.load_from_disk(str(path))
    # Streamed even from disk: the library's own cache would serve the old rows of a rebuilt folder.
    if path.is_file():
        return datasets.load_dataset("parquet", data_files=str(path), streaming=True)
    return datasets.load_dataset(str(path.resolve() if path.is_dir() else location), selection.config, streaming=True)


def _pick_split(loaded: Any, selection: Selection, shown: object) -> tuple[str, Any]:
    if not isinstance(loaded, Mapping):
        selection.warn_if_given(["split"], f"{shown} has no splits, so all of its rows are used")
        return "", loaded
    split = split_of_images(loaded, selection.split, shown)
    return split, loaded[split] if split in loaded else datasets.concatenate_datasets(list(loaded.values()))


def _image_column(table: Any, asked: str | None, shown: object) -> str:
    features = table.features or {}
    images = [name for name, feature in features.items() if isinstance(feature, datasets.Image)]
    if asked in features:
        return str(asked)
    if not asked and (len(images) == 1 or "image" in images):
        return "image" if "image" in images else images[0]
    problem = f"no column {asked!r}" if asked else "several image columns" if images else "no image column"
    raise UserError(f"{shown} has {problem}: pass `image_column` with one of {', '.join(features) or 'its columns'}")


def _sample(table: Any, count: int, seed: int, on_hub: bool) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield a seeded sample of rows, each with its number in the table.

    Reading a Hub dataset to its end could take days, so there the sample comes from a buffer, and numbers count draws.
    """
    if on_hub:
        yield from enumerate(islice(table.shuffle(seed=seed % 2**63, buffer_size=SHUFFLE_BUFFER), count))
    elif isinstance(table, datasets.Dataset):
        plain = table.with_format(None)
        yield from ((number, plain[number]) for number in sample_order(range(len(table)), count, seed))
    else:
        chosen = set(sample_order((number for number, _ in enumerate(table)), count, seed))
        yield from ((number, row) for number, row in enumerate(table) if number in chosen)


def _stored(cell: _ImageCell | None, image_id: str) -> bytes:
    """Give the encoded image that a cell holds or names."""
    if not cell:
        raise UserError(f"{image_id} has no image")
    if (encoded := cell.get("bytes")) is not None:
        return bytes(encoded)
    try:
        with xopen(cell["path"], "rb") as file:
            return bytes(file.read())
    except OSError as error:
        raise UserError(f"{image_id}: cannot read {Path(cell['path']).name}: {error.strerror or error}") from error


def _download(url: str, image_id: str) -> bytes:
    if not url.startswith(("https://", "http://")):
        raise UserError(f"{image_id}: {url[:80]!r} is not a web address")
    try:
        with urllib.request.urlopen(url, timeout=_DOWNLOAD_SECONDS) as response:
            data: bytes = response.read(MAX_DOWNLOAD_BYTES + 1)
    except (OSError, ValueError, HTTPException) as error:
        raise UserError(f"{image_id}: cannot download {url}: {error}") from error
    if len(data) > MAX_DOWNLOAD_BYTES:
        raise UserError(f"{image_id}: {url} is over the limit of {MAX_DOWNLOAD_BYTES // 2**20} MiB")
    return data
