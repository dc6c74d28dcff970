"""Finds a source's images and label files, and works out which files are about which images."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vl_common.boxes import HIT_IOU, iou
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.textfiles import warn_if_garbled
from vl_common.images import IMAGE_SUFFIXES
from vl_common.labels.findings import (
    LABEL_SUFFIXES,
    Findings,
    is_named_like_labels,
    may_hold_labels,
    other_format,
    some_of,
)
from vl_common.labels.fitting import LabelFault
from vl_common.labels.formats import captions, yolo
from vl_common.labels.formats.columns import TableOptions
from vl_common.labels.formats.known import LabelFormat, format_of_file
from vl_common.labels.names import ImageNames, Matches, split_named, without_file_kinds
from vl_common.labels.records import Entry, LabelFile, LabelledFolder
from vl_common.labels.walk import files_in, visible_files

MAX_IMAGES = 1_000_000
# Photographs in formats that cannot be decoded are listed too, so that they are named and counted.
_PHOTO_SUFFIXES = IMAGE_SUFFIXES | {".heic", ".heif", ".jxl", ".dng", ".cr2", ".nef", ".arw"}
_IMAGE_FOLDER = re.compile(r"(jpeg)?images?|imgs?|flicke?r.*", re.IGNORECASE)
_HELD_OUT_FIRST = ("test", "validation", "train", None)


class _OwnFile(NamedTuple):
    """A file that is named after an image."""

    path: Path
    format: LabelFormat | None
    """The file's format. It is None for a text file, whose format depends on what it holds."""
    fits_several: bool


class SourceIndex:
    """A source's images, and the label files about each.

    A file about many images is read at once. An image's own files are read only if that image is chosen.
    """

    def __init__(self, source: Path, options: TableOptions) -> None:
        self._source, self._options, self.findings = source, options, Findings()
        self._entries: dict[Path, list[tuple[Path, Entry]]] = defaultdict(list)
        self._own_files: dict[Path, list[_OwnFile]] = defaultdict(list)
        self.files_read: dict[Path, str] = {}
        """The files that were read, each with the name of its format."""
        self._unread: list[Path] = []
        self._absent: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._spare: set[Path] = set()
        self._in_image_column: set[Path] = set()
        self.images: list[Path]
        self._names: ImageNames
        self._is_one_image = source.is_file() and source.suffix.lower() in _PHOTO_SUFFIXES
        if self._is_one_image:
            self._open_image()
        elif source.is_dir():
            self._open_folder()
        elif source.suffix.lower() in yolo.YAML_SUFFIXES:
            self._open_yaml()
        else:
            self._open_label_file()
        if "image_column" in self.folder.options_used:
            self.images = [image for image in self.images if image in self._in_image_column]
        self.images = [image for image in self.images if image not in self._spare or self._is_labelled(image)]

    # Which files count, for each kind of source.

    def _open_folder(self) -> None:
        files, above = self._list(self._source), list(_files_above(self._source))
        self._find_class_lists(files, above)
        self._add_files(files)
        self._add_files_from_above(above)

    def _open_image(self) -> None:
        root, own = self._source.parent, (self._source.stem.casefold(), self._source.name.casefold())
        files, above = self._list(root, files_in(root)), list(_files_above(root))
        self._find_class_lists(files, above)
        self._add_files(path for path in files if path.stem.casefold() in own or is_named_like_labels(path))
        self._add_files_from_above(above)
        self.images = [self._source]

    def _open_yaml(self) -> None:
        if (classes := yolo.read_class_list(self._source)) is None:
            raise UserError(f"{self._source} has no 'names' that list YOLO's classes")
        files = self._list(classes.root())
        self._yolo = yolo.YoloExports([classes], self.folder.root, self._names)
        self.images = [image for image in self.images if self._yolo.class_list(image, image)]
        texts = (path for path in files if path.suffix.lower() == ".txt")
        self._add_files(path for path in texts if self._yolo.class_list(path, (*self._names.named_like(path), path)[0]))

    def _open_label_file(self) -> None:
        home = self._source.parent
        found = format_of_file(self._source)
        self._list(home if without_file_kinds(home.name) else home.parent)
        self._find_class_lists([], [])
        if found and not found.one_image:
            self._add_shared_file(self._source, found)
        else:
            self._add_files([self._source])
        self.images = list(filter(self._is_labelled, self.images))

    def _list(self, root: Path, files: Iterable[Path] | None = None) -> list[Path]:
        """Index the images in `root`, and return the other files that could hold labels or classes."""

        def unreadable(error: OSError) -> None:
            self.folder.unreadable_folders.append(Path(error.filename))
            self.findings.add("folder(s) cannot be read", f"{error.filename} ({error.strerror})")

        self.folder, self.images, others = LabelledFolder(root), [], []
        for path in visible_files(root, unreadable) if files is None else files:
            if path.suffix.lower() in _PHOTO_SUFFIXES:
                self.images.append(path)
            elif path.suffix.lower() in LABEL_SUFFIXES or yolo.may_list_classes(path):
                others.append(path)
            if len(self.images) > MAX_IMAGES:
                raise UserError(f"{root} holds more than {MAX_IMAGES:,} images: name a smaller folder")
        self._names = ImageNames(self.images)
        return others

    def _find_class_lists(self, files: Iterable[Path], above: Iterable[Path]) -> None:
        lists = list(map(yolo.read_class_list, filter(yolo.may_list_classes, files)))
        for path in filter(yolo.may_list_classes, above):
            with suppress(UserError):  # it is no part of the source
                lists.append(yolo.read_class_list(path))
        self._yolo = yolo.YoloExports(filter(None, lists), self.folder.root, self._names)

    # Which images each file is about.

    def _add_files(self, paths: Iterable[Path]) -> None:
        for path in (path for path in paths if not yolo.may_list_classes(path)):
            is_text, images = path.suffix.lower() in (".txt", ".caption"), self._names.named_like(path)
            found = None if is_text and images else format_of_file(path)
            if images and (is_text or (found and found.one_image)):
                for image in images:
                    self._own_files[image].append(_OwnFile(path, found, len(images) > 1))
            elif found:
                self._add_shared_file(path, found)
            elif yolo.is_yolo(path, has_classes=yolo.is_in_label_folder(path)):
                self.folder.absent.add((path, path.stem))
                self.findings.add("label file(s) have no image", self.shown(path))
            elif may_hold_labels(path):
                self._unread.append(path)

    def _add_shared_file(self, path: Path, found: LabelFormat) -> None:
        if found.guessed and path.suffix.lower() != ".txt" and other_format(path):
            self._unread.append(path)
            return
        try:
            contents = self._truth_in(found.read(path, self._options), path)
        except UserError as error:
            if not (found.guessed or found.one_image):
                raise
            self.findings.add("file(s) were not read", str(error))
            return
        if found.one_image and contents.entries and self._names.match([path.stem], path).paths:
            contents.entries[0].name = path.stem  # the name inside the file is often an older one
        matches = self._names.match((entry.name for entry in contents.entries), path)
        self._keep(path, found.name, contents, matches)
        lost = {*matches.absent, *matches.ambiguous}
        self.folder.absent.update((path, each.name) for each in contents.entries if each.labels and each.name in lost)
        for name in matches.ambiguous:
            self.findings.add("name(s) fit several images, and were left out", f"{name} in {self.shown(path)}")
        if matches.absent and found.one_image:
            self.findings.add("label file(s) have no image", self.shown(path))
        elif matches.absent and not self._is_one_image:
            self._absent[tuple(sorted(matches.absent))].append(path)

    def _add_files_from_above(self, paths: Iterable[Path]) -> None:
        """Read the files just above a folder that has no labels, as when a user names `coco/val2017` for `coco`."""
        if self._entries or self._own_files:
            return
        name = self.folder.root.name
        for path in filter(is_named_like_labels, paths):
            with suppress(UserError):  # it is no part of the source
                if (found := format_of_file(path)) is None or found.one_image:
                    continue
                contents = self._truth_in(found.read(path, self._options), path)
                matches = self._names.match((entry.name for entry in contents.entries), path)
                is_about_us = _IMAGE_FOLDER.fullmatch(name) or name.lower() in re.findall(r"[^\W_]+", path.stem.lower())
                if matches.loose and not is_about_us:
                    warn(f"{path} was not read: it may describe another folder. To use it, make it the source.")
                elif matches.paths:
                    self._keep(path, found.name, contents, matches)

    def _truth_in(self, contents: LabelFile, path: Path) -> LabelFile:
        """Return a file's contents less any detections. Nothing is left of a detector's output."""
        labels = [label for entry in contents.entries for label in entry.labels or ()]
        if any(label.is_detection for label in labels):
            self.findings.add("file(s) hold scored detections, which were not used as labels", self.shown(path))
            if all(label.score is not None for label in labels):
                return LabelFile([])
            classes = tuple(sorted({label.name for label in labels}))
            for entry in contents.entries:
                _drop_detections(entry, classes)
        warn_if_garbled((text for entry in contents.entries for text in entry.captions), self.shown(path))
        return contents

    def _keep(self, path: Path, format_name: str, contents: LabelFile, matches: Matches) -> None:
        for entry in contents.entries:
            if image := matches.paths.get(entry.name):
                self._entries[image].append((path, entry))
        if "image_column" in contents.options_used:
            self._in_image_column.update(matches.paths.values())
        if contents.entries:
            self.files_read[path] = format_name
        self._spare |= matches.spare
        self.folder.options_used |= contents.options_used
        self.folder.classes.update(contents.classes)
        self.folder.credits += [credit for credit in contents.credits if credit not in self.folder.credits]

    def _is_labelled(self, image: Path) -> bool:
        return image in self._entries or image in self._own_files

    def shown(self, path: Path) -> str:
        """Return a path as messages give it, from the source's folder."""
        return str(path).removeprefix(f"{self.folder.root}{os.sep}").replace(os.sep, "/")

    # What each image gets.

    def split_of(self, image: Path) -> str:
        """Return an image's split: by its row or a list, or else by its label file's name, its folder, or the YAML."""
        entries = self._entries.get(image, ())
        stated = [entry.split for _, entry in entries if entry.split] or [self._yolo.splits.get(image, "")]
        by_file = [split for path in dict(entries) if (split := split_named(path.stem))]
        # `valid` says more than `my-test-photos` does.
        folders = sorted(image.parts[len(self.folder.root.parts) : -1], key=lambda folder: not folder.isalnum())
        by_folder = next((folder.lower() for folder in folders if split_named(folder)), "")
        found = min(stated, key=_held_out_first) or min(by_file, key=_held_out_first, default="")
        if by_folder and (not found or split_named(by_folder) == found):
            return by_folder
        return found or next((self._yolo.splits[each] for each in image.parents if each in self._yolo.splits), "")

    def entries_of(self, image: Path) -> list[tuple[Path, Entry]]:
        """Return what each file says about `image`, having read its own files.

        Raises:
            LabelFault: its own label file is faulty, or may be another image's.
        """
        for own in self._own_files.pop(image, ()):
            self._read_own_file(own, image)
        return self._entries.get(image, [])

    def _read_own_file(self, own: _OwnFile, image: Path) -> None:
        classes = None if own.format else self._yolo.class_list(own.path, image)
        try:
            if own.format:
                name, contents = own.format.name, own.format.read(own.path, self._options)
            elif yolo.is_yolo(own.path, has_classes=classes is not None):
                name, contents = "YOLO", self._yolo.read(own.path, classes)
            elif captions.is_sidecar(own.path, image):
                name, contents = "a text file for each image", captions.read_sidecar(own.path)
            else:
                self._unread.append(own.path)
                return
        except UserError as error:
            raise LabelFault("a faulty label file", str(error)) from None
        (entry,) = contents.entries
        if own.fits_several and entry.labels is not None and not entry.name.lower().endswith(image.name.lower()):
            raise LabelFault("a label file that fits several images", self.shown(image))
        self._keep(own.path, name, self._truth_in(contents, own.path), Matches({entry.name: image}))

    def report(self) -> None:
        """Tell the user which files were read, and warn of all that was absent, unread or odd."""
        by_format, by_suffix = defaultdict(list), defaultdict(list)
        for path, name in self.files_read.items():
            by_format[name].append(self.shown(path))
        for name, files in by_format.items():
            note(f"Read {some_of(files, 5 if len(files) <= 5 else 1)} ({name}).")
        for absent, paths in self._absent.items():
            named_in = " and ".join(map(self.shown, paths))
            warn(f"{len(absent):,} image(s) named in {named_in} are absent: {some_of(absent)}")
        for path in self._unread:  # a folder may hold one for each image, so files of one kind are named together
            by_suffix[path.suffix.lower()].append(path)
        for paths in by_suffix.values():
            if known := next(filter(None, map(other_format, paths[:20])), None):
                self.folder.other_formats.append(known)
            advice = "It may be damaged. A table with a file_name column is read once it is named metadata.csv."
            names = some_of(list(map(self.shown, paths)), 10 if len(paths) <= 20 else 3)
            warn(f"not read, though it may hold labels: {names}. {f'It looks like {known}.' if known else advice}")
        self.findings.warn()


def _files_above(folder: Path) -> Iterator[Path]:
    """Yield the files just above `folder`, but not those of another split, which can be very large."""
    above = folder.parent.parent if _IMAGE_FOLDER.fullmatch(folder.parent.name) else folder.parent
    split = split_named(folder.name)
    for place in dict.fromkeys([folder.parent, above, above / "annotations"]):
        for path in files_in(place) if place != folder else ():
            if not split or split_named(path.stem) in (None, split):
                yield path


def _held_out_first(split: str) -> int:
    return _HELD_OUT_FIRST.index(split_named(split))


def _drop_detections(entry: Entry, classes: tuple[str, ...]) -> None:
    """Keep people's labels. A detection that matches none of them may be an object that they missed."""
    if detections := [label for label in entry.labels or () if label.is_detection]:
        entry.labels = [label for label in entry.labels or () if not label.is_detection] or None
        boxes = [label.box for label in entry.labels or () if label.box]
        missed = {
            each.name for each in detections if not any(iou(each.box, box) >= HIT_IOU for box in boxes if each.box)
        }
        if missed:
            known = entry.categories or classes
            entry.exhaustive = frozenset(known if entry.exhaustive is None else entry.exhaustive) - missed
            entry.categories = tuple(name for name in known if name not in missed)
