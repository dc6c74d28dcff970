"""Boxes and object tokens as tensors.

A box is (centre x, centre y, width, height), in shares of the image. An object token is all that the small models see
of one object: each attribute's probabilities in the schema's order, then a box and a score. Its parts are counted from
the end, so they are in the same places for every schema.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from .words import value_ids

HIT_IOU = 0.5
"""The overlap from which a box counts as the true one."""


class Attributes(Protocol):
    """A dataset's schema, as far as tokens need it."""

    @property
    def values(self) -> Mapping[str, Sequence[str]]:
        """Each attribute's values, in the order of a token's probabilities."""


def from_pixels(boxes: Sequence[Sequence[float]], size: tuple[int, int]) -> torch.Tensor:
    """Convert the dataset's `[x, y, width, height]` boxes, for an image of this size."""
    scaled = torch.tensor(boxes, dtype=torch.float32) / torch.tensor(size * 2)
    return torch.cat([scaled[:, :2] + scaled[:, 2:] / 2, scaled[:, 2:]], 1)


def corners(boxes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the top left and the bottom right corner of each box."""
    return boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2


def to_pixels(box: torch.Tensor, size: tuple[int, int]) -> list[float]:
    """Convert one box to `[x, y, width, height]` inside the image, to a hundredth of a pixel."""
    x, y, width, height = box.tolist()
    left, right = (min(max(edge, 0.0), 1.0) * size[0] for edge in (x - width / 2, x + width / 2))
    top, bottom = (min(max(edge, 0.0), 1.0) * size[1] for edge in (y - height / 2, y + height / 2))
    return [round(value, 2) for value in (left, top, right - left, bottom - top)]


def overlaps(first: torch.Tensor, second: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the IoU and the generalised IoU. The shapes broadcast."""
    (low, high), (other_low, other_high) = corners(first), corners(second)
    shared = (high.minimum(other_high) - low.maximum(other_low)).clamp(min=0).prod(-1)
    union = first[..., 2:].prod(-1) + second[..., 2:].prod(-1) - shared + 1e-9
    hull = (high.maximum(other_high) - low.minimum(other_low)).prod(-1) + 1e-9
    return shared / union, shared / union - (hull - union) / hull


GEOMETRY = 5
"""How many numbers end a token: four for its box, and one for its score."""
PROBABILITIES = slice(0, -GEOMETRY)
BOX = slice(-GEOMETRY, -1)
"""Where a token holds its box."""
SCORE = -1


def by_attribute(objects: torch.Tensor, schema: Attributes) -> dict[str, torch.Tensor]:
    """Split tokens into each attribute's probabilities."""
    parts = objects[..., PROBABILITIES].split([len(values) for values in schema.values.values()], -1)
    return dict(zip(schema.values, parts, strict=True))


def pad_objects(scenes: Sequence[torch.Tensor]) -> torch.Tensor:
    """Stack scenes as (scenes, objects, features). A padding row is all zeros, and a real one has a positive score.

    Scenes of pixels all have one shape, and are just stacked.
    """
    return pad_sequence(list(scenes), batch_first=True)


def is_object(objects: torch.Tensor) -> torch.Tensor:
    """Mark the tokens that are no padding."""
    return objects[..., SCORE] > 0


def appearance(objects: torch.Tensor, words: torch.Tensor) -> torch.Tensor:
    """Embed each object as its value words, weighted by their probabilities.

    Sharing `words` with the text aligns the two from the first step, as pre-training would.
    """
    probabilities = objects[..., PROBABILITIES]
    return probabilities @ words[value_ids(probabilities.shape[-1])]


def geometry(objects: torch.Tensor) -> torch.Tensor:
    """Scale the box and the score to small features, so that at first they do not drown the appearance."""
    box = objects[..., BOX]
    return torch.cat([3 * (box[..., :2] - 0.5), box[..., 2:], 0.3 * objects[..., SCORE:]], -1)


def describe(objects: torch.Tensor, size: tuple[int, int], schema: Attributes) -> list[Any]:
    """Turn one image's tokens into words and pixel boxes, like the dataset's `objects` column."""
    described = []
    for token in objects:
        words = {name: schema.values[name][int(part.argmax())] for name, part in by_attribute(token, schema).items()}
        described.append({**words, "bbox": to_pixels(token[BOX], size)})
    return described


PAIR_WEIGHT = 0.3


class PairHead(nn.Sequential):
    """A loss that names the two compared objects, in training only. The small cloze model and one control have it."""

    def __init__(self, width: int) -> None:
        super().__init__(nn.LayerNorm(width), nn.Linear(width, 1))

    def loss(self, objects: Tensor, in_pair: Tensor, present: Tensor) -> Tensor:
        """Return the loss on picking the pair from `objects`, (batch, objects, width). Masks are (batch, objects)."""
        logits = self(objects)[..., 0]
        losses = functional.binary_cross_entropy_with_logits(logits, in_pair.float(), reduction="none")
        return PAIR_WEIGHT * (losses * present).sum(1).mean()
