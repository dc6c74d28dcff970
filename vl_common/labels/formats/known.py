"""The formats that are read. To add one, write its reader in a file of this folder and list it in `FORMATS`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from vl_common.labels.formats import captions, coco, cvat, labelme, tables, voc
from vl_common.labels.formats.columns import TableOptions
from vl_common.labels.records import LabelFile


class LabelFormat(NamedTuple):
    name: str
    recognises: Callable[[Path], object]
    """Judges by the file's name and, at most, its first and last lines."""
    read: Callable[[Path, TableOptions], LabelFile]
    one_image: bool = False
    """Each file is named after its image."""
    guessed: bool = False
    """The file may well be something else, so a failure to read it is only a warning."""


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
"""A file is read by the first that recognises it. A text file that is named after an image is YOLO's, or captions."""


def format_of_file(path: Path) -> LabelFormat | None:
    return next((each for each in FORMATS if each.recognises(path)), None)
