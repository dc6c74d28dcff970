"""CVAT's own XML, which its export "CVAT for images" writes."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from vl_common.errors import UserError
from vl_common.files.textfiles import read_xml
from vl_common.labels.formats.captions import tidy_texts
from vl_common.labels.records import (
    Entry,
    Label,
    LabelFile,
    box_around,
    class_name,
    confidence,
    joined_parts,
    reading,
    stated_size,
    turned,
)
from vl_common.labels.walk import start_of

MAX_CVAT_BYTES = 256 * 2**20


def is_cvat(path: Path) -> bool:
    return path.suffix.lower() == ".xml" and bool(re.search(r"<annotations[\s>]", start_of(path)))


def read_cvat(path: Path) -> LabelFile:
    root, entries = read_xml(path, MAX_CVAT_BYTES), []
    if root.find("track") is not None:
        raise UserError(f"{path} is in the format 'CVAT for video', which is not read: export 'CVAT for images'")
    declared = [each for each in root.findall("meta/*/labels/label") if each.find("parent") is None]
    categories = tuple(dict.fromkeys(tidy_texts(each.findtext("name") for each in declared)))
    for number, image in enumerate(root.findall("image"), 1):
        with reading(path, f"image {number}"):
            labels = joined_parts((shape.get("group_id"), _label(shape)) for shape in image if shape.tag != "tag")
            size, subset = stated_size(image.get("width"), image.get("height")), image.get("subset", "default")
            entry = Entry(image.attrib["name"], labels, size, categories=categories or None, key=number)
            if subset != "default":  # each subset has a folder, and they may reuse names
                entry.name, entry.split = f"{subset}/{entry.name}", subset.lower()
            entries.append(entry)
    return LabelFile(entries)


def _label(shape: Element) -> Label:
    """Read a box, polygon, ellipse or mask. Points, lines, skeletons and cuboids have no box."""

    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    corners, degrees = list[float](), float(shape.get("rotation") or 0)
    match shape.tag:
        case "box":
            corners = numbers("xtl", "ytl", "xbr", "ybr")
        case "polygon":
            corners = [float(number) for number in re.split("[,;]", shape.attrib["points"].strip("; "))]
        case "ellipse":
            x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
            cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
            across, down = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
            corners = [x - across, y - down, x + across, y + down]
        case "mask":
            x, y, width, height = numbers("left", "top", "width", "height")
            corners = [x, y, x + width, y + height]
    label = Label(
        class_name(shape.attrib["label"]),
        box_around(corners) if corners else None,
        [corners] if len(corners) >= 6 else None,
        attributes={each.attrib["name"]: (each.text or "").strip() for each in shape.findall("attribute")} or None,
        score=confidence(shape.get("score")),
    )
    return turned(label, degrees) if shape.tag == "box" else label
