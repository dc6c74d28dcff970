"""A small summary of a photograph and its labels, by which its copies are recognised."""

from __future__ import annotations

import hashlib
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from clevr_implicit_builder.scenes.rows import ObjectRecord
from vl_common.images import image_size, load_thumbnail

_GRID, _LAYOUT_BINS = 6, 256


@dataclass(frozen=True, slots=True)
class Sketch:
    """As much of a photograph as it takes to recognise its copies: about 2 kB."""

    digest: bytes
    colors: np.ndarray  # (8, 8, 3)
    grays: np.ndarray  # (32, 32)
    classes: np.ndarray  # (objects,), a checksum of each one's values
    boxes: np.ndarray  # (objects, 4), as fractions of the image
    original: str
    """The name that Roboflow's `NAME.rf.HASH` was made from, or ""."""

    @classmethod
    def of(cls, encoded: bytes, objects: Sequence[ObjectRecord], stem: str, *, name: str | None = None) -> Sketch:
        """Sketch a stored image and its `objects`. `stem` is its id, and `name` is for messages."""
        thumbnail = load_thumbnail(encoded, 32, name=name)
        values = (json.dumps({**thing, "bbox": None}, sort_keys=True) for thing in objects)
        return cls(
            hashlib.sha256(encoded).digest()[:16],
            np.asarray(thumbnail.resize((8, 8), Image.Resampling.BOX)),
            np.asarray(thumbnail.convert("L")),
            np.array([zlib.crc32(text.encode()) for text in values], np.int64),
            np.reshape([thing["bbox"] for thing in objects], (-1, 4)) / np.tile(image_size(encoded, name=name), 2),
            stem.partition(".rf.")[0] if ".rf." in stem else "",
        )

    def mirrored(self) -> Sketch:
        boxes = self.boxes.copy()
        boxes[:, 0] = 1 - boxes[:, 0] - boxes[:, 2]
        return Sketch(self.digest, self.colors[:, ::-1], self.grays[:, ::-1], self.classes, boxes, self.original)

    def look(self) -> np.ndarray:
        """Return the colours at a standard brightness. A dark picture is at most doubled, since its noise grows too."""
        return self.colors.ravel() * np.float32(128 / max(self.colors.mean(), 64))

    def layout(self) -> np.ndarray:
        """Return the number of objects of each class in each square of a grid, hashed into a vector of length 1."""
        column, row = ((self.boxes[:, :2] + self.boxes[:, 2:] / 2) * _GRID).astype(int).T
        counts = np.bincount((self.classes + row * _GRID + column) % _LAYOUT_BINS, minlength=_LAYOUT_BINS)
        return (counts / max(float(np.linalg.norm(counts)), 1)).astype(np.float32)


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the IoU of each of one array's `[x, y, width, height]` boxes with each of another's."""
    one, other = first[:, None], second[None]  # (first, 1, 4) and (1, second, 4)
    ends = np.minimum(one[..., :2] + one[..., 2:], other[..., :2] + other[..., 2:])
    shared = (ends - np.maximum(one[..., :2], other[..., :2])).clip(min=0).prod(-1)
    return np.asarray(shared / (one[..., 2:].prod(-1) + other[..., 2:].prod(-1) - shared).clip(min=1e-12))
