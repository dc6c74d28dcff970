"""How many cropped copies of real photographs are found, and how many unrelated photographs are joined by mistake.

python benchmarks/cropped_copies.py FOLDER...

Each photograph gets one copy of each kind in turn, with its labels cut to the crop. A copy counts as found if it is in
its original's family. A mistake is a join of two families that the photographs formed without the copies.
"""

import argparse
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from clevr_implicit_builder.sources.photographs.near_copies import find_families
from clevr_implicit_builder.sources.photographs.sketches import Sketch
from vl_common.images import load_image
from vl_common.labels import Label, read_labelled_folder


class CropKind(NamedTuple):
    most_cut: float
    """The largest share that is cut from each side."""
    is_mirrored: bool = False
    jitter: float = 0.0
    """The error of each edge of a box, as a share of its size, as if the copy were labelled afresh."""


KINDS = {
    "up to a tenth from each side": CropKind(0.1),
    "up to a quarter from each side": CropKind(0.25),
    "up to a tenth, mirrored and labelled afresh": CropKind(0.1, True, 0.03),
}
COPY_SIZE = 416, 416


def sketch_of(picture: Image.Image, names: Sequence[str], boxes: np.ndarray) -> Sketch:
    picture.save(file := io.BytesIO(), "JPEG", quality=70)
    objects = [{"type": name, "bbox": box} for name, box in zip(names, boxes.round().tolist(), strict=True)]
    return Sketch.of(file.getvalue(), objects, "")


def cropped(picture: Image.Image, labels: Sequence[Label], kind: CropKind, draw: np.random.Generator) -> Sketch:
    """Crop a photograph and stretch it to a square. A label stays if half of its box does."""
    cuts = draw.uniform(0, kind.most_cut, (2, 2)) * picture.size
    start, end = cuts[0], picture.size - cuts[1]
    copy = picture.resize(COPY_SIZE, Image.Resampling.BILINEAR, (*start, *end))
    boxes = np.reshape([label.box for label in labels], (-1, 4))
    corners = np.stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])  # (2, labels, 2)
    corners = (corners + draw.normal(0, kind.jitter, corners.shape) * boxes[:, 2:]).clip(start, end)
    stays = (corners[1] - corners[0]).prod(1) >= boxes[:, 2:].prod(1) / 2
    low, high = (corners[:, stays] - start) / (end - start) * COPY_SIZE
    boxes = np.hstack([low, (high - low).clip(min=1)])
    if kind.is_mirrored:
        copy, boxes[:, 0] = ImageOps.mirror(copy), COPY_SIZE[0] - high[:, 0]
    return sketch_of(copy, [label.name for label, kept in zip(labels, stays, strict=True) if kept], boxes)


def sketches_of(folder: Path) -> tuple[list[Sketch], dict[str, list[Sketch]]]:
    """Return the sketches of a folder's photographs, and of their copies of each kind."""
    draw, originals, copies = np.random.default_rng(0), [], {name: list[Sketch]() for name in KINDS}
    for image in read_labelled_folder(folder).images:
        picture, labels = load_image(image.path), [label for label in image.labels or () if label.box]
        boxes = np.reshape([label.box for label in labels], (-1, 4))
        originals.append(sketch_of(picture, [label.name for label in labels], boxes))
        for name, kind in KINDS.items():
            copies[name].append(cropped(picture, labels, kind, draw))
    return originals, copies


def report(originals: list[Sketch], copies: dict[str, list[Sketch]]) -> None:
    count, families = len(originals), len(find_families(originals))
    print(f"  {count} photographs in {families} families")
    # Only a photograph with three objects can give a row.
    useful = [index for index, sketch in enumerate(originals) if len(sketch.boxes) >= 3]
    for name, sketches in copies.items():
        family_of = {index: family[0] for family in find_families(originals + sketches) for index in family}
        found = sum(family_of[index] == family_of[count + index] for index in useful)
        mistakes = families - len({family_of[index] for index in range(count)})
        print(f"  {name}: {found} of {len(useful)} copies with three objects or more found, {mistakes} more joins")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    for folder in parser.parse_args().folders:
        print(folder.name)
        report(*sketches_of(folder))


if __name__ == "__main__":
    main()
