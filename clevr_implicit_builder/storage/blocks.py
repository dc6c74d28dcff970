"""Blocks of finished images. They are the unit of parallel work, of resuming and of sharding."""

import hashlib
import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from clevr_implicit_builder.expressions.annotation import Annotated
from vl_common.errors import UserError, writing_to

BLOCK_IMAGES = 50
"""Each block has its own random stream, so this number is part of what a seed means."""


class Fingerprint:
    """A hash of annotations, which are added one image at a time."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()

    def add(self, split: str, rows: Sequence[object]) -> None:
        """Add the rows of one image, or its objects if it has no row."""
        self._digest.update(json.dumps([split, rows], sort_keys=True).encode())

    def __str__(self) -> str:
        return self._digest.hexdigest()[:16]


def block_name(part: str, number: int) -> str:
    """Name a block of a part, which is a split or a config that has scenes of its own."""
    return f"{part}-{number:06d}.zip"


def block_ranges(numbers: range) -> list[range]:
    """Cut a range of images into blocks."""
    return [numbers[start : start + BLOCK_IMAGES] for start in range(0, len(numbers), BLOCK_IMAGES)]


def write_block(path: Path, images: Iterable[tuple[Annotated, bytes]]) -> None:
    """Write a block whole or not at all, with one image in memory at a time. A JPEG too is stored as `NUMBER.png`."""
    unfinished, annotations = path.with_suffix(".unfinished"), []
    with writing_to(path):
        with zipfile.ZipFile(unfinished, "w") as archive:
            for number, (annotated, image) in enumerate(images):
                archive.writestr(f"{number}.png", image)
                annotations.append(vars(annotated))
            archive.writestr("annotations.json", json.dumps(annotations))
        unfinished.replace(path)


def read_blocks(paths: Iterable[Path], with_images: bool = False) -> Iterator[tuple[Annotated, bytes]]:
    """Yield each image's annotations, and its file if asked."""
    for path in paths:
        try:
            with zipfile.ZipFile(path) as archive:
                for number, fields in enumerate(json.loads(archive.read("annotations.json"))):
                    yield Annotated(**fields), archive.read(f"{number}.png") if with_images else b""
        except (FileNotFoundError, KeyError, zipfile.BadZipFile) as error:
            raise UserError(f"{path} is missing or damaged ({error}): delete it and build again") from error
