"""Tells the kinds of source apart, and lists each with its own reader. Only a dataset imports `datasets`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeGuard

from huggingface_hub import hf_hub_download, snapshot_download

from masking_bench.records import SourceRecord
from masking_bench.sources.folders import list_folder, list_shipped_photos
from masking_bench.sources.listing import MAX_IMAGES, TABLE_OPTIONS, Listing, Selection, loading_dataset
from vl_common.console import note
from vl_common.errors import UserError
from vl_common.files.formats import MANIFEST
from vl_common.files.kinds import CAPTION_RUN, DATASET, MASKED_IMAGES
from vl_common.files.textfiles import read_json
from vl_common.images import IMAGE_SUFFIXES
from vl_common.labels.formats.known import format_of_file
from vl_common.labels.walk import format_of, start_of, visible_files
from vl_common.models.hub import is_repo_id
from vl_common.privacy import scrubbed, without_private_details

PAPER_SOURCES = "paper-sources"

Source = str | Path | Any
"""Where images come from: a path, a Hub name, `PAPER_SOURCES`, a `datasets` object, or None for the default."""


def locate(source: Source) -> Source:
    """Return a `Path` for a source that is on disk, and any other source as it is.

    A Hub dataset that this project wrote is downloaded first, and so becomes a `Path`.
    """
    if not isinstance(source, str | Path):
        return source
    path, name = Path(source).expanduser(), str(source)
    if name and path.exists():
        return path
    if name == PAPER_SOURCES:
        return name
    if isinstance(source, Path) or not is_repo_id(name):
        raise UserError(f"{name or repr(name)} does not exist, and is not a Hub dataset's owner/name")
    try:
        manifest = Path(hf_hub_download(name, MANIFEST, repo_type="dataset"))
    except Exception:  # most datasets have no manifest; if the Hub is at fault, loading the dataset will say so
        return name
    if not format_of(manifest.parent):
        return name
    with loading_dataset(name):
        return Path(snapshot_download(name, repo_type="dataset"))


def describe_source(
    given: Source, located: Source, selection: Selection, is_referring_set: bool = False
) -> SourceRecord:
    """Record where the images came from, with nothing private in the record."""
    if isinstance(given, str | Path):
        name = without_private_details(str(given))
    else:
        name = "scikit-image's photographs" if given is None else "a dataset in memory"
    recipe = None
    if isinstance(located, Path) and (located / MANIFEST).is_file() and format_of(located):
        manifest = read_json(located / MANIFEST)
        recipe = {key: manifest[key] for key in ("settings", "fingerprint", "command", "sources") if manifest.get(key)}
    elif isinstance(located, Path) and _is_recipe(located) and not is_referring_set:
        stored = read_json(located)
        sources = [{**entry, "dataset": without_private_details(entry["dataset"])} for entry in stored["sources"]]
        recipe = {key: stored[key] for key in ("format", "format_version", "sample") if key in stored}
        recipe["sources"] = sources
    chosen = {option: value for option, value in asdict(selection).items() if value is not None}
    if selection.images:
        chosen["images"] = without_private_details(str(selection.images))
    return SourceRecord(name=name, selection=chosen, recipe=scrubbed(recipe))


def is_clevr_implicit(source: Source) -> TypeGuard[Path]:
    """Say whether a source that `locate` returned is a folder that `clevr-implicit build` wrote."""
    return isinstance(source, Path) and format_of(source) == DATASET.name


def is_built_benchmark(source: Source) -> bool:
    """Say whether a source that `locate` returned is a folder that `build_benchmark` wrote."""
    return isinstance(source, Path) and format_of(source) == MASKED_IMAGES.name


def list_source(source: Source, selection: Selection, seed: int, scratch: Path) -> Listing:
    """List the images of a source that `locate` returned."""
    listing = Listing(scratch)
    selection.warn_if_given(TABLE_OPTIONS, "it is for building from a referring set, and this source is read as images")
    if source is None:
        list_shipped_photos(listing, selection, seed)
    elif isinstance(source, Path):
        _list_path(listing, source, selection, seed)
    elif isinstance(source, str) and source == PAPER_SOURCES:
        from masking_bench.sources.hub_datasets import list_paper_sources

        list_paper_sources(listing, selection, seed)
    else:
        _list_dataset(listing, source, selection, seed)
    return checked_listing(listing, source)


def checked_listing(listing: Listing, source: Source) -> Listing:
    """Refuse a listing that is empty or too long, and otherwise say what it holds."""
    if len(listing.files) > MAX_IMAGES:
        raise UserError(f"the source has {len(listing.files):,} images; the limit is {MAX_IMAGES:,}: lower `sample`")
    if not listing.files:
        raise UserError(f"found no images in {source if isinstance(source, str | Path) else 'the dataset'}")
    note(listing.summary())
    return listing


def _list_path(listing: Listing, path: Path, selection: Selection, seed: int) -> None:
    written_by_us = format_of(path) if path.is_dir() else None
    if written_by_us == CAPTION_RUN.name:
        raise UserError(f"{path} holds a run's results, not images. To read it, use `masking-bench report`.")
    if written_by_us:
        from masking_bench.sources.clevr import list_scenes

        list_scenes(listing, path, selection, seed)
    elif _is_dataset(path):
        _list_dataset(listing, path, selection, seed)
    elif _is_recipe(path):
        from masking_bench.sources.hub_datasets import list_recipe

        list_recipe(listing, path, selection, seed)
    else:
        list_folder(listing, path, selection, seed)


def _is_recipe(path: Path) -> bool:
    is_json = path.suffix.lower() == ".json" and path.is_file()
    return is_json and ('"sources"' in start_of(path, 2**12) or not format_of_file(path))


def _is_dataset(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() == ".parquet"
    usual = (file for pattern in ("dataset_dict.json", "data-*.arrow", "data/*.parquet") for file in path.glob(pattern))
    if any(file.name.lower() != "metadata.parquet" for file in usual):
        return True
    # Outside those usual layouts, a table among photographs is more likely to be about them.
    has_table = False
    for suffix in (file.suffix.lower() for file in visible_files(path, on_unreadable=lambda _: None)):
        if suffix in IMAGE_SUFFIXES:
            return False
        has_table = has_table or suffix in (".parquet", ".arrow")
    return has_table


def _list_dataset(listing: Listing, location: Any, selection: Selection, seed: int) -> None:
    from masking_bench.sources.hub_datasets import list_dataset

    list_dataset(listing, location, selection, seed)
