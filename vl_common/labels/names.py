"""Finds the image that a label file means, by a name that was often written on another machine."""

from __future__ import annotations

import filecmp
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from vl_common.images import IMAGE_SUFFIXES

_SPLITS = {"train": "train(ing)?", "validation": "val|valid|validation|dev", "test": "test(ing)?"}
_NUMBER = re.compile(r"(?:coco_[a-z]+\d+_)?0*(\d+)(?:\.0)?")
_MOST_PARTS_COMPARED = 4
_EXACT = _MOST_PARTS_COMPARED + 1
# Words in a folder's name that say what kind of file it holds, and not which images.
_FILE_KIND = re.compile(
    r"(?<![a-z])(jpegimage|image|img|label|labeltxt|annotation|annot|ann|caption|text|txt|xml|json)s?(?![a-z])"
)
_NO_PHOTOGRAPHS = re.compile(r"mask|segment|depth|label|annotation", re.IGNORECASE)


def file_key(name: str) -> str:
    """Return one spelling for a path, as Windows, macOS and Linux write it."""
    return posixpath.normpath(unicodedata.normalize("NFC", " ".join(name.split())).replace("\\", "/"))


def split_named(name: str) -> str | None:
    """Return `train`, `validation` or `test`, for a name such as `valid` or `instances_val2017` that has just one."""
    words = re.findall(r"[a-z]+", name.lower())
    found = [split for split, spelling in _SPLITS.items() if any(re.fullmatch(spelling, word) for word in words)]
    return found[0] if len(found) == 1 else None


@lru_cache(maxsize=4096)
def without_file_kinds(folder: str) -> str:
    """Return what an image's folder shares with its label file's: `train/images` and `train_labels` give `train`."""
    names = (_FILE_KIND.sub("", name).strip("_- ") for name in folder.casefold().split("/"))
    return "/".join(filter(None, names))


@dataclass
class Matches:
    """The outcome of looking up a label file's names among the images."""

    paths: dict[str, Path] = field(default_factory=dict)
    """The images that were found, by their names as the file wrote them."""
    absent: list[str] = field(default_factory=list)
    ambiguous: list[str] = field(default_factory=list)
    """Names that fit several images equally well."""
    loose: set[str] = field(default_factory=set)
    """Names in `paths` that share only the file name with their image, and no folder."""
    spare: set[Path] = field(default_factory=set)
    """Identical copies of images in `paths`, which their names fit just as well."""


@dataclass(frozen=True)
class _Search:
    """Where to look for a label file's images, as far as the file's name and its place tell."""

    home: str
    """The file's own folder."""
    scope: str
    """The nearest folder around it that holds images."""
    split: str | None
    words: set[str]

    def may_mean(self, name: str, key: str) -> bool:
        if not key.startswith(self.scope):  # then only a whole path from a folder above will do
            return key.endswith(f"/{name}") and "/" in name and self.scope.startswith(key.removesuffix(name))
        split = self.split or split_named(posixpath.basename(posixpath.dirname(name)))
        other = split_named(_folder(key.removeprefix(self.scope)))
        return None in (split, other) or other in (split, split_named(name))

    def preferred(self, keys: list[str]) -> list[str]:
        """Among images that fit equally well, return those in a folder that the file is named for, and no masks."""
        if len(keys) == 1:
            return keys
        folders = {key: _folder(key.removeprefix(self.scope)) for key in keys}
        by_word = [key for key in keys if self.words & set(folders[key].split("/"))]
        by_split = [key for key in keys if self.split and split_named(folders[key]) == self.split]
        return by_word or by_split or [key for key in keys if not _NO_PHOTOGRAPHS.search(folders[key])] or keys


class ImageNames:
    """Image files, looked up by a path, a file name, a name without its suffix, or a number."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = {_key(path): path for path in paths}
        self._tables: dict[int, dict[str, list[str]]] = {}
        self._by_own_name: dict[tuple[str, str], list[str]] = defaultdict(list)
        for key in self._paths:
            folder, name = posixpath.split(key)
            for spelling in {_folded(name), _folded(posixpath.splitext(name)[0])}:
                self._by_own_name[without_file_kinds(folder), spelling].append(key)
        self._folders: set[str] = set()
        for folder in {posixpath.dirname(key) for key in self._paths}:
            while folder not in self._folders:
                self._folders.add(folder)
                folder = posixpath.dirname(folder)
        self._folded_folders = {folder.casefold() for folder in self._folders}

    def named_like(self, label_file: Path) -> list[Path]:
        """Return the nearest images that a file is named after, as `labels/boat.txt` is after `images/boat.jpg`."""
        folder, stem = posixpath.split(posixpath.splitext(_key(label_file))[0])
        keys = self._by_own_name.get((without_file_kinds(folder), _folded(stem)), [])

        def nearness(key: str) -> tuple[bool, int, bool]:
            is_mask = bool(_NO_PHOTOGRAPHS.search(posixpath.basename(_folder(key))))
            shared = posixpath.commonpath([folder, posixpath.dirname(key)]).count("/")
            return not is_mask, shared, posixpath.basename(key).startswith(stem)

        if len(keys) > 1:
            best = max(map(nearness, keys))
            keys = [key for key in keys if nearness(key) == best]
        return [self._paths[key] for key in (keys[:1] if self._are_identical(keys) else keys)]

    def match(self, names: Iterable[str], label_file: Path) -> Matches:
        """Find each name's image: by its path from the file's folder, or else the one whose path ends most like it.

        The search keeps to the nearest folder around the file that holds images. A file that is named for a split
        never takes another split's image by its bare name, since splits often reuse names.
        """
        search = self._search(label_file)
        matches, claims = Matches(), defaultdict(list)
        for name in dict.fromkeys(names):
            strength, keys = self._candidates(file_key(name), search)
            if not keys:
                strength, keys = self._with_another_suffix(file_key(name), search)
            if self._are_identical(keys):
                keys.sort(key=lambda key: -key.count("/"))
                matches.spare.update(self._paths[key] for key in keys[1:])
                claims[keys[0]].append((strength, name))
            else:
                (matches.ambiguous if keys else matches.absent).append(name)
        for key, claimed in claims.items():
            # `cats/1.jpg` must not fall back on the `1.jpg` that the same file names more exactly.
            best = max(strength for strength, _ in claimed)
            winners = [name for strength, name in claimed if strength == best]
            matches.absent.extend(name for strength, name in claimed if strength < best)
            if (
                best > _MOST_PARTS_COMPARED
                or len({posixpath.dirname(file_key(name)).casefold() for name in winners}) == 1
            ):
                matches.paths.update(dict.fromkeys(winners, self._paths[key]))
                matches.loose.update(winners if best <= 1 else ())
            else:
                matches.ambiguous.extend(winners)
        return matches

    def _are_identical(self, keys: list[str]) -> bool:
        with suppress(OSError):
            return bool(keys) and all(filecmp.cmp(self._paths[keys[0]], self._paths[key], False) for key in keys[1:])
        return False

    def _with_another_suffix(self, name: str, search: _Search) -> tuple[float, list[str]]:
        """Find an image that was converted after it was labelled. It yields to a name that has the right suffix."""
        stem, suffix = posixpath.splitext(name)
        strength, keys = self._candidates(stem, search) if suffix.lower() in IMAGE_SUFFIXES else (0, [])
        wanted = _folded(posixpath.basename(stem))
        keys = [key for key in keys if _folded(self._paths[key].stem) == wanted and not key.endswith(suffix)]
        return strength - 0.5, [
            key for key in keys if not _NO_PHOTOGRAPHS.search(key.removeprefix(search.scope).rpartition("/")[0])
        ]

    def _search(self, label_file: Path) -> _Search:
        scope = home = posixpath.dirname(_key(label_file))
        if posixpath.basename(home).lower() == "annotations":  # any images in it are masks
            scope = posixpath.dirname(home)
        while scope not in self._folders and scope != posixpath.dirname(scope):
            scope = posixpath.dirname(scope)
        split = split_named(label_file.stem) or split_named(home.removeprefix(scope))
        return _Search(home, scope.rstrip("/") + "/", split, set(re.findall(r"[^\W_]+", label_file.stem.casefold())))

    def _candidates(self, name: str, search: _Search) -> tuple[float, list[str]]:
        """Return the images that fit `name` best, and how many parts of its path they share."""
        if (exact := posixpath.normpath(posixpath.join(search.home, name))) in self._paths:
            return _EXACT, [exact]
        if not posixpath.isabs(name) and os.path.isfile(exact):  # noqa: PTH113  (`is_file` raises on a long name)
            return 0, []  # it is there, but is not one of these images
        parts = _folded(name).split("/")
        for depth in range(min(len(parts), _MOST_PARTS_COMPARED), 0, -1):
            tail = parts[-depth:]
            keys = self._table(depth).get("/".join(tail), [])
            if not keys and (number := _NUMBER.fullmatch(tail[-1])):
                keys = self._table(depth).get("/".join([*tail[:-1], number[1]]), [])
            if beside := [key for key in keys if _folder(key) == _folder(exact)]:
                return _EXACT, beside
            if depth == 1 and len(parts) > 1 and search.scope.casefold() + parts[-2] in self._folded_folders:
                break  # the folder that it names is here, and lacks it
            if keys := [key for key in keys if search.may_mean(name, key)]:
                return depth, search.preferred(keys)
        return 0, []

    def _table(self, depth: int) -> dict[str, list[str]]:
        """Return the images by the last `depth` parts of their paths, in each spelling of the file name."""
        if depth not in self._tables:
            table = self._tables[depth] = defaultdict(list)
            for key in self._paths:
                *folders, name = _folded(key).split("/")[-depth:]
                stem = posixpath.splitext(name)[0]
                number = _NUMBER.fullmatch(stem)
                for spelling in {name, stem, number[1] if number else stem}:
                    table["/".join([*folders, spelling])].append(key)
        return self._tables[depth]


def _key(path: Path) -> str:
    return file_key(os.path.abspath(path))  # noqa: PTH100  (`resolve` would follow links out of the folder)


def _folded(name: str) -> str:
    return file_key(unquote(name)).casefold()


def _folder(key: str) -> str:
    return posixpath.dirname(key).casefold()
