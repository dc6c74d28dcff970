"""Tells the kinds of source apart. Only datasets import the `datasets` library."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download

from masking_bench.records import DATASET, RUN
from masking_bench.sources.folders import format_of, list_folder, list_image, list_shipped_photos, visible_files
from masking_bench.sources.formats.entries import first_lines
from masking_bench.sources.formats.known import shared_format
from masking_bench.sources.listing import MAX_IMAGES, Listing, Selection, loading_dataset
from vl_common.console import note
from vl_common.errors import UserError
from vl_common.files.formats import MANIFEST
from vl_common.images import IMAGE_SUFFIXES
from vl_common.models.hub import is_repo_id

PAPER_SOURCES = "paper-sources"

Source = str | Path | Any
"""A path, a Hub name, `PAPER_SOURCES`, a `datasets` object, or None for scikit-image's photographs."""


def locate(source: Source) -> Source:
    """A `Path` for what is on disk, having downloaded any Hub dataset that this project wrote; else `source`."""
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


def is_built_benchmark(source: Source) -> bool:
    return isinstance(source, Path) and format_of(source) == DATASET.name


def list_source(source: Source, selection: Selection, seed: int, scratch: Path) -> Listing:
    """List the images of a source that `locate` returned."""
    listing = Listing(scratch)
    if source is None:
        list_shipped_photos(listing, selection, seed)
    elif isinstance(source, Path):
        _list_path(listing, source, selection, seed)
    elif isinstance(source, str) and source == PAPER_SOURCES:
        from masking_bench.sources.recipes import list_paper_sources

        list_paper_sources(listing, selection, seed)
    else:
        _list_table(listing, source, selection, seed)
    if len(listing.files) > MAX_IMAGES:
        raise UserError(f"the source has {len(listing.files):,} images; the limit is {MAX_IMAGES:,}: lower --sample")
    if not listing.files:
        raise UserError(f"found no images in {source if isinstance(source, str | Path) else 'the dataset'}")
    note(listing.summary())
    return listing


def _list_path(listing: Listing, path: Path, selection: Selection, seed: int) -> None:
    written_by_us = format_of(path) if path.is_dir() else None
    if written_by_us == RUN.name:
        raise UserError(f"{path} holds a run's results, not images. To read it, use `masking-bench report`.")
    if written_by_us:
        from masking_bench.sources.clevr import list_scenes

        list_scenes(listing, path, selection, seed)
    elif _is_table(path):
        _list_table(listing, path, selection, seed)
    elif path.is_dir():
        list_folder(listing, path, selection, seed)
    elif shared_format(path) and not _is_recipe(path):
        raise UserError(f"{path} holds annotations, not images: name the folder that holds both")
    elif path.suffix.lower() == ".json":
        from masking_bench.sources.recipes import list_recipe

        list_recipe(listing, path, selection, seed)
    else:
        list_image(listing, path, selection)


def _is_recipe(path: Path) -> bool:
    return any('"sources"' in line for line in first_lines(path))


def _is_table(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() == ".parquet"
    usual = (file for pattern in ("dataset_dict.json", "data-*.arrow", "data/*.parquet") for file in path.glob(pattern))
    if any(file.name.lower() != "metadata.parquet" for file in usual):
        return True
    # Outside those usual layouts, a table among photographs is more likely to be about them.
    has_table = False
    for suffix in (file.suffix.lower() for file in visible_files(path)):
        if suffix in IMAGE_SUFFIXES:
            return False
        has_table = has_table or suffix in (".parquet", ".arrow")
    return has_table


def _list_table(listing: Listing, location: Any, selection: Selection, seed: int) -> None:
    from masking_bench.sources.tables import list_dataset

    list_dataset(listing, location, selection, seed)
