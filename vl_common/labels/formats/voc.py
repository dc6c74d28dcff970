"""Pascal VOC's XML file for each image, also as LabelImg, roLabelImg, Roboflow, CVAT and the web LabelMe write it."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from vl_common.files.cells import read_number
from vl_common.files.textfiles import read_xml
from vl_common.labels.records import (
    Entry,
    Label,
    LabelFile,
    box_around,
    class_name,
    confidence,
    reading,
    stated_size,
    turned,
)
from vl_common.labels.walk import start_of

MAX_VOC_BYTES = 16 * 2**20


def is_voc(path: Path) -> bool:
    return path.suffix.lower() == ".xml" and bool(re.search(r"<annotation[\s>]", start_of(path)))


def read_voc(path: Path) -> LabelFile:
    """Read the objects, and not their parts. One that is marked `difficult` is an object too."""
    root, labels = read_xml(path, MAX_VOC_BYTES), []
    for number, item in enumerate(root.findall("object"), 1):
        with reading(path, f"object {number}"):
            if _text(item, "deleted") != "1":
                labels.append(_label(item, f"{path}: object {number}"))
    with reading(path, "its size"):
        width = _text(root, "size/width") or _text(root, "imagesize/ncols")
        size = stated_size(width, _text(root, "size/height") or _text(root, "imagesize/nrows"))
    return LabelFile([Entry(_text(root, "filename"), labels, size)])


def _text(element: Element, child: str) -> str:
    return element.findtext(child, "").strip()


def _label(item: Element, place: str) -> Label:
    def numbers(shape: str, *names: str) -> list[float]:
        return [read_number(_text(item, f"{shape}/{name}"), f"{place}, {name}", ".") for name in names]

    attributes = {_text(each, "name"): _text(each, "value") for each in item.findall("attributes/attribute")}
    coordinates = (each.text for each in item.findall("polygon//*") if re.fullmatch(r"[xy]\d*", each.tag))
    polygon = [read_number(text, place, ".") for text in coordinates]
    degrees = float(attributes.get("rotation") or 0)
    if item.find("robndbox") is not None:
        x, y, width, height, radians = numbers("robndbox", "cx", "cy", "w", "h", "angle")
        corners, degrees = [x - width / 2, y - height / 2, x + width / 2, y + height / 2], math.degrees(radians)
    else:
        corners = numbers("bndbox", "xmin", "ymin", "xmax", "ymax") if item.find("bndbox") is not None else polygon
    label = Label(
        class_name(item.findtext("name")),
        box_around(corners) if corners else None,
        [polygon] if len(polygon) >= 6 and len(polygon) % 2 == 0 else None,
        attributes=attributes or None,
        score=confidence(_text(item, "score") or _text(item, "confidence")),
    )
    return turned(label, degrees)
