"""Changes to a batch that keep its labels true. There are no crops, which can lose the partner, and no hue jitter."""

import re
from collections import defaultdict
from functools import cache

import torch
from PIL import Image, ImageOps

from clevr_implicit_builder.scenes.schema import CLEVR, Schema
from clevr_implicit_builder.scenes.vocabulary import SIZES
from tie_models.modeling.tokens import BOX, PROBABILITIES, is_object
from tie_models.modeling.words import value_ids
from tie_models.training.vocabulary import noun_values

MAX_SHIFT = 0.08
"""How far an image may be shifted, as a share of its sides."""


@cache
def _interchangeable(schema: Schema) -> list[list[int]]:
    """List the sets of value numbers that may swap names: those of one attribute that the same nouns cover.

    A noun that stands for one value is renamed with it. CLEVR's sizes stay, as the boxes show them.
    """
    fixed_groups = [group for group in schema.groups if not noun_values(group)]
    sets: dict[tuple[str, ...], list[int]] = defaultdict(list)
    named = [(name, value) for name, values in schema.values.items() for value in values]
    for number, (name, value) in enumerate(named):
        if schema.values[name] != SIZES:
            nouns = [group.noun for group in fixed_groups if value in group.where.get(name, ())]
            sets[name, *nouns].append(number)
    return list(sets.values())


def renamed(objects: torch.Tensor, schema: Schema = CLEVR) -> tuple[torch.Tensor, torch.Tensor]:
    """Shuffle each attribute's values, so that scenes cannot be memorised.

    Returns the new tokens, and for each of the schema's values the number of the word that the text must now use.
    """
    count = objects[..., PROBABILITIES].shape[-1]
    names = torch.arange(count)
    for numbers in _interchangeable(schema):
        names[numbers] = torch.tensor(numbers)[torch.randperm(len(numbers))]
    return torch.cat([objects[..., names.argsort()], objects[..., count:]], -1), names


def renamed_ids(ids: torch.Tensor, names: torch.Tensor, vocabulary_size: int) -> torch.Tensor:
    """Give a text's `ids` the `names` that `renamed` chose."""
    table, values = torch.arange(vocabulary_size), value_ids(len(names))
    table[values] = values.start + names
    return table[ids]


def moved(image: Image.Image, boxes: torch.Tensor) -> tuple[Image.Image, torch.Tensor]:
    """Shift the image by whole pixels, keeping every box's centre inside, and mirror it half of the time."""
    size, centres = torch.tensor(image.size), boxes[:, :2]
    shift = (MAX_SHIFT * (2 * torch.rand(2) - 1)).clamp(-centres.amin(0), 1 - centres.amax(0))
    right, down = (shift * size).long().tolist()
    image = image.crop((-right, -down, image.width - right, image.height - down))
    boxes = torch.cat([centres + torch.tensor([right, down]) / size, boxes[:, 2:]], 1)
    if torch.rand(()) < 0.5:
        image, boxes[:, 0] = ImageOps.mirror(image), 1 - boxes[:, 0]
    return image, boxes


def mirrored_text(text: str) -> str:
    """Swap "left" and "right"."""
    return re.sub(r"\b(left|right)\b", lambda word: "right" if word[0] == "left" else "left", text)


def mirrored(scenes: torch.Tensor, boxes: torch.Tensor, flip: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Flip the rows marked in `flip`, whether their scenes are pixels or object tokens."""
    scenes, boxes = scenes.clone(), boxes.clone()
    boxes[flip, 0] = 1 - boxes[flip, 0]
    if scenes.ndim == 4:
        scenes[flip] = scenes[flip].flip(-1)
    else:
        scenes[flip, :, BOX.start] = (1 - scenes[flip, :, BOX.start]) * is_object(scenes[flip])
    return scenes, boxes
