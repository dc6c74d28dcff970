"""Object tokens: all that the small language models see of an image.

A token holds each attribute's probabilities, in the schema's order, then a box and a score. Its parts are counted
from the end, so they are the same for every schema.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from clevr_implicit_builder.scenes.schema import CLEVR, Schema
from clevr_implicit_builder.scenes.vocabulary import VALUES
from tie_models.modeling.box_ops import to_pixels
from tie_models.modeling.words import value_ids

GEOMETRY = 5
PROBABILITIES = slice(0, -GEOMETRY)
BOX = slice(-GEOMETRY, -1)
"""Centre x, centre y, width and height, as shares of the image."""
SCORE = -1
CLASSES = [len(values) for values in VALUES.values()]
"""How the probabilities split into CLEVR's attributes."""
FEATURES = sum(CLASSES) + GEOMETRY
"""A token's length for CLEVR."""


def by_attribute(objects: torch.Tensor, schema: Schema = CLEVR) -> dict[str, torch.Tensor]:
    """Each attribute's probabilities."""
    parts = objects[..., PROBABILITIES].split([len(values) for values in schema.values.values()], -1)
    return dict(zip(schema.attributes, parts, strict=True))


def pad_objects(scenes: Sequence[torch.Tensor]) -> torch.Tensor:
    """(scenes, objects, features). A padding row is all zeros, and a real one has a positive score.

    Scenes of pixels all have one shape, and are just stacked.
    """
    return pad_sequence(list(scenes), batch_first=True)


def is_object(objects: torch.Tensor) -> torch.Tensor:
    return objects[..., SCORE] > 0


def appearance(objects: torch.Tensor, words: torch.Tensor) -> torch.Tensor:
    """The embeddings of each object's value words, weighted by their probabilities.

    Sharing `words` with the text aligns the two from the first step, as pre-training would.
    """
    probabilities = objects[..., PROBABILITIES]
    return probabilities @ words[value_ids(probabilities.shape[-1])]


def geometry(objects: torch.Tensor) -> torch.Tensor:
    """The box and the score as GEOMETRY features. They are small, so that at first they do not drown the appearance."""
    box = objects[..., BOX]
    return torch.cat([3 * (box[..., :2] - 0.5), box[..., 2:], 0.3 * objects[..., SCORE:]], -1)


def describe(objects: torch.Tensor, size: tuple[int, int], schema: Schema = CLEVR) -> list[dict[str, Any]]:
    """One image's tokens as words and pixel boxes, like the dataset's `objects` column."""
    described = []
    for token in objects:
        words = {name: schema.values[name][int(part.argmax())] for name, part in by_attribute(token, schema).items()}
        described.append({**words, "bbox": to_pixels(token[BOX], size)})
    return described
