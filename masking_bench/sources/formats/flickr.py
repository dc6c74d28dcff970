"""Flickr8k's and Flickr30k's files that hold one caption, or one name, on a line.

    boat.jpg#0<TAB>A boat.     Flickr8k.token.txt, results_20130124.token
    boat.jpg| 0| A boat.       results.csv
    boat.jpg<TAB>A boat.       any file with `caption` in its name and no header; also with a comma
    boat.jpg                   Flickr_8k.testImages.txt

`captions.txt` with a header, and `results.csv` with other separators, are ordinary tables.
"""

import re
from pathlib import Path

from masking_bench.records import Annotations
from masking_bench.sources.columns import texts
from masking_bench.sources.formats.entries import AnnotationFormat, Contents, Entry, first_lines
from masking_bench.sources.listing import Selection
from vl_common.errors import UserError
from vl_common.files.textfiles import read_text
from vl_common.images import IMAGE_SUFFIXES

_SUFFIX = "|".join(suffix[1:] for suffix in sorted(IMAGE_SUFFIXES))
_IMAGE = rf"[^\t|,;]{{1,300}}?\.(?:{_SUFFIX})"
_NAME = rf"(?P<name>{_IMAGE}(?:\.\d)?)"  # one of Flickr8k's names ends in `.jpg.1`
_TOKEN = re.compile(rf'"?(?P<name>{_IMAGE}(?:\.\d)?|\d+)#\d+"?(?:[\s,;|]|$)(?P<text>.*)', re.IGNORECASE)
# One line of Flickr30k's results.csv lacks its second bar.
_RESULT = re.compile(rf"{_NAME}\s*\|\s*\d+\s*+[|\s]?(?P<text>.*)", re.IGNORECASE)
_RESULTS_HEADER = re.compile(r"image.name\s*\|\s*comment.number\s*\|\s*comment[\s|,]*", re.IGNORECASE)
_PLAIN = re.compile(rf"{_NAME} *[\s,;|](?P<text>.*)", re.IGNORECASE)
_SPLIT_LIST = re.compile(r"flickr_?8k\.(train|dev|test)images\.txt", re.IGNORECASE)


def _layout(path: Path) -> re.Pattern[str] | None:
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
    """Flickr8k's files of ratings have the same layout, with numbers."""
    found = [match["text"] for line in lines if (match := pattern.fullmatch(line))]
    return not all(re.fullmatch(r"[\s.,;-]*\d[\d\s.,;-]*", text) for text in found)


def _read_captions(path: Path, selection: Selection) -> Contents:
    pattern, entries = _layout(path) or _TOKEN, []
    for number, line in enumerate(re.split(r"\r*\n|\r", read_text(path)), 1):
        if match := pattern.fullmatch(line.strip()):
            text = re.sub(r"(?<![\s|,])[\s|]*+,{2,}$", "", match["text"].strip(" \t|"))  # empty cells after it
            if "\t" in text:
                raise UserError(f"{path}, line {number} has more cells than an image's name and a caption")
            if re.fullmatch(r'"(?:[^"]|"")*+"', text):  # a spreadsheet quoted it
                text = text[1:-1].replace('""', '"')
            entries.append(Entry(match["name"], Annotations(references=texts([text]))))
        elif entries and line.strip(" \t,;|\x1a\0"):  # what comes before the first caption is a title or a header
            raise UserError(f"{path}, line {number} is not an image's name and a caption, as the lines above it are")
    return Contents(entries)


def _read_split(path: Path, selection: Selection) -> Contents:
    split = _SPLIT_LIST.sub(r"\1", path.name).lower()
    return Contents([Entry(name, Annotations(), split) for name in read_text(path).split()])


FLICKR = AnnotationFormat("Flickr's captions", lambda path: _layout(path) is not None, _read_captions)
FLICKR_SPLIT = AnnotationFormat("Flickr8k's split", lambda path: bool(_SPLIT_LIST.fullmatch(path.name)), _read_split)
