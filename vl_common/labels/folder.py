"""Reads a labelled folder, and gives each of its images its captions and its one true set of labels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from vl_common.errors import UserError
from vl_common.images import size_and_orientation
from vl_common.labels.fitting import LISTED_TWICE, Fitter, LabelFault
from vl_common.labels.formats.columns import TableOptions
from vl_common.labels.index import SourceIndex
from vl_common.labels.records import Entry, LabelledFolder, LabelledImage
from vl_common.labels.walk import absolute

Choose = Callable[[Path, Mapping[Path, str]], Iterable[Path]]
"""A function that gets the folder and each image's split, and returns the images to read."""


def read_labelled_folder(
    source: str | Path, options: TableOptions | None = None, choose: Choose | None = None
) -> LabelledFolder:
    """Read images with their boxes, captions and splits, from COCO, YOLO, Pascal VOC, CVAT, LabelMe or a table.

    Example::

        for image in read_labelled_folder("chess").images:
            print(image.path.name, image.split, [(label.name, label.box) for label in image.labels or ()])

    Args:
        source: A folder; or one image; or one label file or YAML file, which is then the only truth.
        options: How to read tables.
        choose: A function that picks the images to read. The other images' own files are never opened.

    Returns:
        The folder, whose `images` each have their `labels`, `captions` and `split`.

    Raises:
        UserError: a file about many images is damaged, or two files label one image differently.
    """
    index = SourceIndex(absolute(Path(source)), options or TableOptions())
    folder, splits = index.folder, {image: index.split_of(image) for image in index.images}
    without_class_list: dict[Path, list[LabelledImage]] = defaultdict(list)
    for path in choose(folder.root, splits) if choose and splits else splits:
        folder.images.append(image := LabelledImage(path, splits[path]))
        try:
            entries = index.entries_of(path)
            _add_captions(image, entries, index)
            if not any(entry.labels is not None for _, entry in entries):
                continue
            origin, truth = _true_labels(path, entries, index)
        except LabelFault as fault:
            image.fault = fault.reason
            index.findings.add_fault(fault.reason, str(fault))
            continue
        image.labels, image.categories, image.exhaustive = truth.labels, truth.categories or (), truth.exhaustive
        if truth.categories is None:
            without_class_list[origin.parent].append(image)
        if index.files_read[origin] not in folder.formats:
            folder.formats.append(index.files_read[origin])
    for neighbours in without_class_list.values():
        names = tuple(sorted({label.name for image in neighbours for label in image.labels or ()}))
        for image in neighbours:
            image.categories = names
    index.report()
    return folder


def _add_captions(image: LabelledImage, entries: Sequence[tuple[Path, Entry]], index: SourceIndex) -> None:
    """Add up the captions of all rows and files, and take the first credit. What a later one repeats counts once."""
    captions, seen, keys = list[str](), set[str](), dict[Path, object]()
    for path, entry in entries:
        if entry.labels is None and entry.key is not None and keys.setdefault(path, entry.key) != entry.key:
            raise LabelFault(LISTED_TWICE, f"{index.shown(image.path)} in {index.shown(path)}")
        captions += [text for text in entry.captions if text not in seen]
        seen.update(entry.captions)
        image.licence, image.url = image.licence or entry.licence, image.url or entry.url
    image.captions = captions


def _true_labels(image: Path, entries: Sequence[tuple[Path, Entry]], index: SourceIndex) -> tuple[Path, Entry]:
    """Return the file that labels an image, and its entry in the image's upright pixels."""
    name, by_file = index.shown(image), defaultdict(list)
    for path, entry in entries:
        if entry.labels is not None:
            by_file[index.shown(path)].append(entry)
    try:
        fitter = Fitter(name, *size_and_orientation(image, name=name), index.findings)
    except UserError as error:
        raise LabelFault("an unreadable image file", str(error)) from None
    origin, truth = fitter.one_labelling(by_file)
    return index.folder.root / origin, truth
