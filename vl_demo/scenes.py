"""Scenes to try, drawn afresh, and sentences about them."""

from functools import cache
from typing import NamedTuple

from PIL import Image

from clevr_implicit_builder.expressions.annotation import Annotated
from clevr_implicit_builder.expressions.kinds import comparison_kind
from clevr_implicit_builder.expressions.unanswerable import fitting_pairs
from clevr_implicit_builder.expressions.wording import listed, texts
from clevr_implicit_builder.sources.selection import select_scenes

SEED = 2024
"""The seed of the page's scenes. The bundled models were trained on others."""
EXAMPLES = ("The dataset's wording", "Everyday words", "A plain description", "Nothing fits")
_EVERYDAY_SIDES = {"left": "on the left", "right": "on the right", "front": "nearer to us", "behind": "farther back"}


class Example(NamedTuple):
    """A scene, and a sentence about it."""

    picture: Image.Image
    text: str


def _scene(number: int) -> tuple[Annotated, Image.Image]:
    annotated, rendering = next(select_scenes(SEED, range(number, number + 1)))
    return annotated, Image.fromarray(rendering.pixels())


def new_scene(number: int) -> Example:
    """Draw the scene with this number, and give it a sentence in the dataset's wording."""
    annotated, picture = _scene(number)
    return Example(picture, annotated.expressions[0]["expression"])


def _everyday(annotated: Annotated) -> str:
    row = annotated.expressions[0]
    verb = comparison_kind(row["kind"]).verb
    return f"Two things {verb} {listed(row['attributes'])}. Which is {_EVERYDAY_SIDES[row['side']]}?"


def _plain(annotated: Annotated) -> str | None:
    names = [f"the {thing['color']} {thing['shape']}" for thing in annotated.objects]
    return next((name for name in names if names.count(name) == 1), None)


def _unanswerable(annotated: Annotated) -> str | None:
    objects, attributes = annotated.objects, ["color", "shape"]
    has_pair = fitting_pairs(objects, range(len(objects)), "same", attributes)
    return None if has_pair else texts("same", "left", attributes, ["", ""]).expression


@cache
def example(name: str) -> Example:
    """Return one of EXAMPLES. Each has its own run of scenes, and takes the first that offers such a sentence."""
    kind = EXAMPLES.index(name)
    number = 10 * kind + 2
    while True:
        annotated, picture = _scene(number)
        own = annotated.expressions[0]["expression"]
        if text := (own, _everyday(annotated), _plain(annotated), _unanswerable(annotated))[kind]:
            return Example(picture, text)
        number += 1
