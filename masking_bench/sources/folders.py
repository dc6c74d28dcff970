"""Images in folders, and the photographs that scikit-image ships."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from masking_bench.records import Annotations, storable
from masking_bench.sources.listing import (
    MAX_IMAGES,
    READING_OPTIONS,
    ImageFile,
    Listing,
    Selection,
    annotations_of,
    seeded_sample,
)
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.splits import EVERY_SPLIT, split_key
from vl_common.labels import read_labelled_folder
from vl_common.labels.fitting import LISTED_TWICE
from vl_common.labels.names import split_named

# The credits are those in scikit-image's documentation.
_SHIPPED = {
    "astronaut.png": "public domain (NASA)",
    "camera.png": "CC0 (Lav Varshney)",
    "chelsea.png": "CC0 (Stefan van der Walt)",
    "coffee.png": "CC0 (Rachel Michetti)",
    "rocket.jpg": "public domain (SpaceX)",
}


def list_shipped_photos(listing: Listing, selection: Selection, seed: int) -> None:
    """Add the five photographs that scikit-image ships."""
    selection.warn_if_given(READING_OPTIONS, "without a source, the images are scikit-image's five photographs")
    for name in seeded_sample(_SHIPPED, selection.sample, seed):
        data = (resources.files("skimage") / "data" / name).read_bytes()
        listing.add_bytes(name, "scikit-image", data, Annotations(license=_SHIPPED[name]))


def list_folder(listing: Listing, source: Path, selection: Selection, seed: int) -> None:
    """Add the images of a folder, of one label file, or one image."""

    def choose(root: Path, splits: Mapping[Path, str]) -> list[Path]:
        by_source: dict[str, dict[str, Path]] = defaultdict(dict)
        for path in _in_split(selection.split, root, splits) if selection.split else splits:
            image_id, source_name = _names(path, root)
            by_source[source_name][image_id] = path
        samples = ((paths, seeded_sample(paths, selection.sample, seed)) for _, paths in sorted(by_source.items()))
        chosen = [paths[image_id] for paths, sample in samples for image_id in sample]
        if len(chosen) > MAX_IMAGES:
            raise UserError(
                f"{source} has {len(chosen):,} images; the limit is {MAX_IMAGES:,}: take a smaller `sample`"
            )
        if len(chosen) < len(splits):
            note(f"Took {len(chosen):,} of {len(splits):,} images from {source}.")
        return chosen

    folder = read_labelled_folder(source, selection.table_options, choose)
    for path in folder.unreadable_folders:
        listing.skipped[_names(path, folder.root)[0]] = "the folder cannot be read"
    for image in folder.images:
        image_id, source_name = _names(image.path, folder.root)
        if image.fault == LISTED_TWICE:  # one of the entries is about a picture that was overwritten
            listing.skip(image_id, f"{image_id} has {LISTED_TWICE}")
        else:
            listing.files.append(ImageFile(image_id, source_name, image.path, annotations_of(image)))
    reasons = {
        "config": f"only a dataset has configs, and {source} is read as image files",
        "image_column": f"no table about {source} has a column {selection.image_column!r}",
        "caption_column": f"no table about {source} has a column {selection.caption_column!r}",
        "box_format": f"{source} has no boxes, or only boxes whose file or columns fix their format",
    }
    for option in sorted(reasons.keys() - folder.options_used):
        selection.warn_if_given([option], reasons[option])


def _names(path: Path, root: Path) -> tuple[str, str]:
    """Return an image's id and its source. Each sub-folder of `root` is a source, and `root` itself is one more."""
    parts = path.parts[len(root.parts) :]
    return storable("/".join(parts)), storable(parts[0] if len(parts) > 1 else root.name)


def _in_split(asked: str, root: Path, splits: Mapping[Path, str]) -> list[Path]:
    """Take the split of that very name, or else of another spelling, or else the folder of that name."""
    name, usual_name = asked.lower(), split_named(asked) if asked.isalpha() else None
    chosen = (
        [image for image, split in splits.items() if split_key(asked) in (split_key(split), EVERY_SPLIT)]
        or [image for image, split in splits.items() if usual_name and split_named(split) == usual_name]
        or [image for image in splits if not usual_name and name in map(str.lower, image.parts[len(root.parts) : -1])]
    )
    if not chosen and (known := sorted(set(splits.values()) - {""})):
        raise UserError(f"`split`: {root} has no split {asked!r}; it has {', '.join(known)}")
    if not chosen:
        warn(f"`split` has no effect: {root} has no splits, so all of its images are used")
    return chosen or list(splits)
