"""Text files with one caption, or one image's name, on a line.

    boat.jpg#0<TAB>A boat.     Flickr8k.token.txt, results_20130124.token
    boat.jpg| 0| A boat.       Flickr30k's results.csv
    boat.jpg<TAB>A boat.       any file with `caption` in its name and no header; also with a comma
    A boat.                    boat.txt, boat.jpg.txt or boat.caption
    boat.jpg                   a split's list: train.txt, ImageSets/Main/val.txt, Flickr_8k.testImages.txt

`captions.txt` with a header, and `results.csv` with other separators, are ordinary tables.
"""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vl_common.errors import UserError
from vl_common.files.cells import is_empty
from vl_common.files.textfiles import read_text
from vl_common.images import IMAGE_SUFFIXES
from vl_common.labels.names import split_named
from vl_common.labels.records import Entry, LabelFile
from vl_common.labels.walk import first_lines, holds_coordinates

MAX_SIDECAR_BYTES = 2**20
_SUFFIX = "|".join(suffix[1:] for suffix in sorted(IMAGE_SUFFIXES))
_IMAGE = rf"[^\t|,;]{{1,300}}?\.(?:{_SUFFIX})"
_NAME = rf"(?P<name>{_IMAGE}(?:\.\d)?)"  # one of Flickr8k's names ends in `.jpg.1`
_TOKEN = re.compile(rf'"?(?P<name>{_IMAGE}(?:\.\d)?|\d+)#\d+"?(?:[\s,;|]|$)(?P<text>.*)', re.IGNORECASE)
# One line of Flickr30k's results.csv lacks its second bar.
_RESULT = re.compile(rf"{_NAME}\s*\|\s*\d+\s*+[|\s]?(?P<text>.*)", re.IGNORECASE)
_RESULTS_HEADER = re.compile(r"image.name\s*\|\s*comment.number\s*\|\s*comment[\s|,]*", re.IGNORECASE)
_PLAIN = re.compile(rf"{_NAME} *[\s,;|](?P<text>.*)", re.IGNORECASE)
_SPLIT_LIST = re.compile(r"(?:autosplit_|flickr_?8k\.)?([a-z]+?)(?:images|\d*)\.txt", re.IGNORECASE)


def tidy_texts(items: Iterable[Any]) -> list[str]:
    """Return each item that is not empty, on one line."""
    return [unicodedata.normalize("NFC", " ".join(str(item).split())) for item in items if not is_empty(item)]


def caption_lines_layout(path: Path) -> re.Pattern[str] | None:
    """Return the pattern of a file's lines, if each is an image's name and a caption."""
    name = path.name.lower()
    if not name.endswith((".txt", ".token", ".csv", ".tsv")) or ".lemma." in name:
        return None
    lines = first_lines(path)
    if any(map(_RESULTS_HEADER.fullmatch, lines)):
        return _RESULT
    if _has_words(_TOKEN, lines):
        return _TOKEN
    if "caption" in name and lines and _PLAIN.fullmatch(lines[0]) and _has_words(_PLAIN, lines):
        return _PLAIN
    return None


def _has_words(pattern: re.Pattern[str], lines: list[str]) -> bool:
    """Tell captions from Flickr8k's files of ratings, which have the same layout with numbers."""
    found = [match["text"] for line in lines if (match := pattern.fullmatch(line))]
    return not all(re.fullmatch(r"[\s.,;-]*\d[\d\s.,;-]*", text) for text in found)


def read_caption_lines(path: Path) -> LabelFile:
    pattern, entries = caption_lines_layout(path) or _TOKEN, []
    for number, line in enumerate(re.split(r"\r*\n|\r", read_text(path)), 1):
        if match := pattern.fullmatch(line.strip()):
            text = re.sub(r"(?<![\s|,])[\s|]*+,{2,}$", "", match["text"].strip(" \t|"))  # empty cells after it
            if "\t" in text:
                raise UserError(f"{path}, line {number} has more cells than an image's name and a caption")
            if re.fullmatch(r'"(?:[^"]|"")*+"', text):  # a spreadsheet quoted it
                text = text[1:-1].replace('""', '"')
            entries.append(Entry(match["name"], captions=tidy_texts([text])))
        elif entries and line.strip(" \t,;|\x1a\0"):  # what comes before the first caption is a title or a header
            raise UserError(f"{path}, line {number} is not an image's name and a caption, as the lines above it are")
    return LabelFile(entries)


def is_sidecar(path: Path, image: Path) -> bool:
    """Return whether a text file that is named after `image` holds its captions."""
    is_in_place = path.parent == image.parent or re.search("caption|text", "/".join(path.parts[-3:-1]), re.IGNORECASE)
    return bool(is_in_place) and not holds_coordinates(path)


def read_sidecar(path: Path) -> LabelFile:
    lines = read_text(path, MAX_SIDECAR_BYTES).rstrip("\x1a\0").splitlines()
    return LabelFile([Entry(path.stem, captions=tidy_texts(lines))])


def listed_split(path: Path) -> str | None:
    """Return the split whose images a file lists. Pascal VOC's lists for its other tasks are passed over."""
    named = _SPLIT_LIST.fullmatch(path.name)
    is_other_task = path.parent.name in ("Segmentation", "Layout", "Action")
    return split_named(named[1]) if named and not is_other_task else None


def listed_names(path: Path) -> list[str]:
    return list(filter(None, map(str.strip, read_text(path).splitlines())))


def read_split_list(path: Path) -> LabelFile:
    return LabelFile([Entry(name, split=listed_split(path) or "") for name in listed_names(path)])
