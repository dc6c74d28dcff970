"""Reads the annotation files in and around a folder, and gives each image what they say about it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from masking_bench.records import Annotations, storable
from masking_bench.sources.formats.entries import AnnotationFormat, Contents, Entry, combined
from masking_bench.sources.formats.known import FORMATS, shared_format
from masking_bench.sources.gathering.checks import Checker
from masking_bench.sources.gathering.nearby import files_above, is_about
from masking_bench.sources.gathering.unread import is_likely, some_of, warn_of_unread_columns, warn_of_unread_files
from masking_bench.sources.listing import Selection
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.image_names import ImageNames, Matches, file_key, split_named
from vl_common.images import image_size


class Gathering:
    """Files about many images are read at once. An image's own file is read only if that image is asked for."""

    def __init__(self, root: Path, images: Sequence[Path], selection: Selection) -> None:
        self.options_used: set[str] = set()
        self.in_image_column: set[Path] = set()
        self.split_by_row: dict[Path, str] = {}
        self.split_by_file: dict[Path, str] = {}
        self._root, self._selection = root, selection
        self._names, self._checker = ImageNames(images), Checker()
        self._folders = {image.parent for image in images}
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for image in images:
            for spelling in (image, image.with_suffix("")):
                self._by_stem[_folded(spelling)].append(image)
        self._entries: dict[Path, list[tuple[Path, Entry]]] = defaultdict(list)
        self._own_files: dict[Path, dict[Path, list[AnnotationFormat]]] = defaultdict(lambda: defaultdict(list))
        self._read: dict[str, dict[Path, None]] = defaultdict(dict)
        self._unread: set[Path] = set()
        self._failed: dict[Path, str] = {}
        self._absent: dict[tuple[str, ...], list[Path]] = defaultdict(list)

    def add_files(self, paths: Iterable[Path]) -> None:
        """Read `paths`, which lie in the root, and any annotation files just above it that describe its images."""
        for path in paths:
            if self._keep_for_its_image(path):
                continue
            if found := shared_format(path):
                self._add(path, found)
            elif is_likely(path):
                self._unread.add(path)
        for path in files_above(self._root):
            if found := shared_format(path):
                with suppress(UserError):  # it is no part of the source
                    self._add_from_above(path, found)

    def annotations(self, image: Path) -> Annotations:
        entries = list(self._entries.get(image, ()))
        for path, formats in self._own_files.get(image, {}).items():
            found = next((each for each in formats if each.recognises(path)), None)
            if found is None:
                self._unread.add(path)
            elif contents := self._contents(path, found):
                entries.extend((path, entry) for entry in contents.entries)
                self._read[found.name][path] = None
        size = None
        if any(entry.annotations.boxes for _, entry in entries):
            with suppress(UserError):  # the benchmark names an unreadable image, and skips it
                size = image_size(image)
        name, origins = self._shown(image), {path: self._shown(path) for path in dict(entries)}
        parts = [
            self._checker.checked(each.annotations, origins[path], name, size, each.frame) for path, each in entries
        ]
        return combined(parts) if parts else Annotations()

    def report(self, *, whole_folder: bool) -> None:
        for name, paths in self._read.items():
            note(f"Read {some_of([self._shown(path) for path in paths], 5 if len(paths) <= 5 else 1)} ({name}).")
        for absent, files in self._absent.items() if whole_folder else ():
            named_in = " and ".join(map(self._shown, files))
            warn(f"{len(absent):,} image(s) named in {named_in} are absent from {self._root}: {some_of(absent)}")
        if self._failed:
            warn(f"{len(self._failed):,} file(s) were not read: {some_of(list(self._failed.values()))}")
        warn_of_unread_files(self._unread, self._shown)
        self._checker.warn()

    def _keep_for_its_image(self, path: Path) -> bool:
        kept = False
        for each in FORMATS:
            places = map(_folded, each.describes(path)) if each.describes else ()
            for image in next((self._by_stem[place] for place in places if place in self._by_stem), ()):
                self._own_files[image][path].append(each)
                kept = True
        return kept

    def _contents(self, path: Path, found: AnnotationFormat) -> Contents | None:
        try:
            return found.read(path, self._selection)
        except UserError as error:
            if not found.guessed:
                raise
            self._failed[path] = str(error)
            return None

    def _add(self, path: Path, found: AnnotationFormat) -> None:
        if (contents := self._contents(path, found)) is None:
            return
        matches = self._names.match((entry.name for entry in contents.entries), path)
        self._keep(path, found, contents, matches)
        if matches.absent:
            beside = path.parent != self._root and path.parent in self._folders
            prefix = f"{self._shown(path.parent)}/" if beside else ""
            self._absent[tuple(sorted(storable(prefix + name) for name in matches.absent))].append(path)
        if unclear := [storable(name) for name in matches.ambiguous]:
            warn(
                f"{self._shown(path)}: these names fit several images, so their rows were left out: {some_of(unclear)}"
            )

    def _add_from_above(self, path: Path, found: AnnotationFormat) -> None:
        contents = found.read(path, self._selection)
        matches = self._names.match((entry.name for entry in contents.entries), path)
        if matches.loose and not is_about(path, self._root):
            warn(f"{path} was not read: it may describe another folder. To use it, name its own folder as the source.")
        elif matches.paths:
            self._keep(path, found, contents, matches)

    def _keep(self, path: Path, found: AnnotationFormat, contents: Contents, matches: Matches) -> None:
        split = split_named(path.stem)
        for entry in contents.entries:
            if image := matches.paths.get(entry.name):
                self._entries[image].append((path, entry))
                if entry.split:
                    self.split_by_row[image] = entry.split
                elif split:
                    self.split_by_file[image] = split
        if "image_column" in contents.options_used:
            self.in_image_column.update(matches.paths.values())
        self.options_used |= contents.options_used
        self._read[found.name][path] = None
        warn_of_unread_columns(self._shown(path), contents.unread_columns)

    def _shown(self, path: Path) -> str:
        return storable((path.relative_to(self._root) if path.is_relative_to(self._root) else path).as_posix())


def _folded(path: Path) -> str:
    return file_key(str(path)).casefold()
