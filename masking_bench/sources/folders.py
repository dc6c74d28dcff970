"""Images in folders, and the photographs that scikit-image ships."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import resources
from pathlib import Path

from masking_bench.records import DATASET, RUN, Annotations, storable
from masking_bench.sources.gathering.files import Gathering
from masking_bench.sources.gathering.splits import in_split
from masking_bench.sources.gathering.unread import ANNOTATION_SUFFIXES, is_named_like_annotations
from masking_bench.sources.listing import MAX_IMAGES, READING_OPTIONS, ImageFile, Listing, Selection, seeded_sample
from vl_common.console import note
from vl_common.errors import UserError
from vl_common.files.formats import MANIFEST
from vl_common.files.textfiles import read_json
from vl_common.images import IMAGE_SUFFIXES

# Photographs in formats that cannot be decoded: listed, so that they are named and counted, not passed over.
_PHOTO_SUFFIXES = IMAGE_SUFFIXES | {".heic", ".heif", ".jxl", ".dng", ".cr2", ".nef", ".arw"}
_MOST_FILES_TO_SAMPLE_FROM = 10 * MAX_IMAGES

# The credits are those in scikit-image's documentation.
_SHIPPED = {
    "astronaut.png": "public domain (NASA)",
    "camera.png": "CC0 (Lav Varshney)",
    "chelsea.png": "CC0 (Stefan van der Walt)",
    "coffee.png": "CC0 (Rachel Michetti)",
    "rocket.jpg": "public domain (SpaceX)",
}


def format_of(folder: Path) -> str | None:
    """The format that a folder's manifest names, if this project wrote it."""
    with suppress(UserError):
        manifest = read_json(folder / MANIFEST)
        if isinstance(manifest, dict) and {"format", "format_version"} <= manifest.keys():
            return str(manifest["format"])
    return None


def list_shipped_photos(listing: Listing, selection: Selection, seed: int) -> None:
    selection.warn_if_given(READING_OPTIONS, "without a source, the images are scikit-image's five photographs")
    for name in seeded_sample(_SHIPPED, selection.sample, seed):
        data = (resources.files("skimage") / "data" / name).read_bytes()
        listing.add_bytes(name, "scikit-image", data, Annotations(license=_SHIPPED[name]))


def list_folder(listing: Listing, root: Path, selection: Selection, seed: int) -> None:
    """Each sub-folder of `root` is a source, and the images directly in it are one more."""
    images, others = _walk(
        listing, root, _MOST_FILES_TO_SAMPLE_FROM if selection.sample or selection.split else MAX_IMAGES
    )
    if not images:
        return
    gathering = Gathering(root, images, selection)
    gathering.add_files(others)
    chosen = images
    if "image_column" in gathering.options_used:
        chosen = [image for image in images if image in gathering.in_image_column]
    if selection.split:
        chosen = in_split(selection.split, root, chosen, gathering.split_by_row, gathering.split_by_file)
    sources: dict[str, dict[str, Path]] = defaultdict(dict)
    root_name, start = root.resolve().name, len(listing.files)
    for path in chosen:
        relative = path.relative_to(root)
        source = relative.parts[0] if len(relative.parts) > 1 else root_name
        sources[storable(source)][storable(relative.as_posix())] = path
    for source, paths in sorted(sources.items()):
        for image_id in seeded_sample(paths, selection.sample, seed):
            listing.files.append(ImageFile(image_id, source, paths[image_id], gathering.annotations(paths[image_id])))
    gathering.report(whole_folder=True)
    _warn_of_unused_options(selection, gathering, root)
    if (taken := len(listing.files) - start) < len(images):
        note(f"Took {taken:,} of {len(images):,} images from {root}.")


def list_image(listing: Listing, path: Path, selection: Selection) -> None:
    """One image, with what the annotation files beside it say."""
    beside = []
    with suppress(OSError):
        beside = sorted(file for file in path.parent.iterdir() if not file.name.startswith("."))
    images = [file for file in beside if file.suffix.lower() in _PHOTO_SUFFIXES and file != path]
    gathering = Gathering(path.parent, [path, *images], selection)
    own = (path.stem.casefold(), path.name.casefold())
    files = (file for file in beside if file.suffix.lower() in ANNOTATION_SUFFIXES)
    gathering.add_files(file for file in files if file.stem.casefold() in own or is_named_like_annotations(file))
    source = storable(path.resolve().parent.name)
    listing.files.append(ImageFile(storable(path.name), source, path, gathering.annotations(path)))
    gathering.report(whole_folder=False)
    selection.warn_if_given(["sample", "split"], f"{path} is one image")
    _warn_of_unused_options(selection, gathering, path)


def _walk(listing: Listing, root: Path, limit: int) -> tuple[list[Path], list[Path]]:
    """The images below `root`, and the files that could hold annotations."""

    def unreadable(error: OSError) -> None:
        name = storable(Path(error.filename).relative_to(root).as_posix())
        listing.skip(name, f"cannot read the folder {name}: {error.strerror}")

    images, others = [], []
    for path in visible_files(root, unreadable):
        if path.suffix.lower() in _PHOTO_SUFFIXES:
            images.append(path)
            if len(images) > limit:
                raise UserError(f"{root} holds more than {limit:,} images: pass --sample, or name a smaller folder")
        elif path.suffix.lower() in ANNOTATION_SUFFIXES:
            others.append(path)
    return images, others


def _warn_of_unused_options(selection: Selection, gathering: Gathering, source: Path) -> None:
    reasons = {
        "config": f"only a dataset has configs, and {source} is read as image files",
        "image_column": f"no table about {source} has a column {selection.image_column!r}",
        "caption_column": f"no table about {source} has a column {selection.caption_column!r}",
        "box_format": f"{source} has no boxes, or only boxes whose file or columns fix their format",
    }
    for option, reason in reasons.items():
        if option not in gathering.options_used:
            selection.warn_if_given([option], reason)


def visible_files(root: Path, unreadable: Callable[[OSError], None] | None = None) -> Iterator[Path]:
    """Every visible file, following each linked folder once and leaving out this tool's own output."""
    seen = set()
    for directory, subfolders, names in os.walk(root, onerror=unreadable, followlinks=True):
        folder = Path(directory)
        if folder.resolve() in seen or (MANIFEST in names and format_of(folder) in (RUN.name, DATASET.name)):
            subfolders.clear()
            continue
        seen.add(folder.resolve())
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name != "__MACOSX")
        yield from (folder / name for name in sorted(names) if not name.startswith("."))
