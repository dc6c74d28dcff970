"""An exact solver over the detector's attribute probabilities. It shows what perception allows, and is not TIE."""

import re

import torch

from clevr_implicit_builder.scenes.schema import CLEVR, Group, Schema
from tie_models.modeling.tokens import BOX, SCORE, by_attribute

_AXES = {"left": (0, -1), "right": (0, 1), "front": (1, 1), "rear": (1, -1)}
_DIFFERENT = {"different", "differ", "unlike", "dissimilar"}


def _take(phrase: str, text: str) -> tuple[bool, str]:
    """Whether the text has this phrase, and the text without it."""
    rest, count = re.subn(rf"(?<!\w){re.escape(phrase)}(?!\w)", " ", text)
    return count > 0, rest


def _named_group(text: str, schema: Schema) -> tuple[Group, str]:
    """The group whose noun the text has, or else all objects, and the text without that noun."""
    for group in sorted(schema.groups, key=lambda group: -len(group.noun)):
        found, rest = _take(group.noun, text)
        if found:
            return group, rest
    return Group("", schema.attributes), text


def solve(expression: str, objects: torch.Tensor, schema: Schema = CLEVR) -> torch.Tensor:
    """Return the box on the named side of the likeliest pair. It reads the wordings of the dataset's configs."""
    objects = objects.double()
    probabilities = by_attribute(objects, schema)
    group, text = _named_group(expression.lower(), schema)
    compared = []
    for name in sorted(group.attributes, key=len, reverse=True):
        found, text = _take(name, text)
        if found:
            compared.append(name)
    words = set(re.findall(r"\w+", text))

    is_member = objects[:, SCORE]
    for name, values in group.where.items():
        columns = [schema.values[name].index(value) for value in values]
        is_member = is_member * probabilities[name][:, columns].sum(1)
    likelihood = is_member[:, None] * is_member
    for name in compared:
        agree = probabilities[name] @ probabilities[name].T
        likelihood = likelihood * (1 - agree if words & _DIFFERENT else agree)

    first, second = divmod(int(likelihood.fill_diagonal_(-1).argmax()), len(objects))
    pair = objects[[first, second], BOX]
    axis, sign = next((_AXES[side] for side in _AXES if side in words), (0, 0))
    return pair[(sign * pair[:, axis]).argmax()]
