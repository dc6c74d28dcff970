"""The formats that are read. To add one, write its reader in a file of this folder and list it in `FORMATS`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from vl_common.labels.formats import captions, coco, cvat, labelme, tables, voc
from vl_common.labels.formats.columns import TableOptions
from vl_common.labels.records import LabelFile


class LabelFormat(NamedTuple):
    """One kind of label file: how to recognise it, and how to read it."""

    name: str
    recognises: Callable[[Path], object]
    """The test of whether a file is in this format. It looks at the name and, at most, the first and last lines."""
    read: Callable[[Path, TableOptions], LabelFile]
    one_image: bool = False
    """Whether each file is about one image, and is named after it."""
    guessed: bool = False
    """Whether a recognised file may well be something else, so that a failure to read it is only a warning."""


FORMATS = (
    LabelFormat("LabelMe", labelme.is_labelme, lambda path, _: labelme.read_labelme(path), one_image=True),
    LabelFormat("COCO", coco.is_coco, lambda path, _: coco.read_coco(path)),
    LabelFormat("CVAT", cvat.is_cvat, lambda path, _: cvat.read_cvat(path)),
    LabelFormat("Pascal VOC", voc.is_voc, lambda path, _: voc.read_voc(path), one_image=True),
    LabelFormat("Karpathy's splits", tables.is_karpathy, tables.read_table),
    LabelFormat("a table", tables.is_metadata, tables.read_table),
    LabelFormat("Flickr's captions", captions.caption_lines_layout, lambda path, _: captions.read_caption_lines(path)),
    LabelFormat("a table", tables.may_be_table, tables.read_table, guessed=True),
    LabelFormat("a split's list", captions.listed_split, lambda path, _: captions.read_split_list(path), guessed=True),
)
"""The formats, in the order in which they are tried.

A text file that is named after an image is not judged here: it is YOLO's, or else it holds captions.
"""


def format_of_file(path: Path) -> LabelFormat | None:
    return next((each for each in FORMATS if each.recognises(path)), None)
