"""Sentences in the wording of CLEVR-Ref+'s templates, with their true answers from the scene graph."""

import random
from collections.abc import Iterator, Sequence

from cases import Case
from constructions import CloseCall, Draw

from clevr_implicit_builder.scenes.rows import DatasetRow

ORDINALS = "first", "second", "third"
TRIES = 3
"""The sentences that are tried for each row. Those with no one referent, or with a close call, are left out."""


def _sentence(scene: Draw, draw: random.Random) -> tuple[str, list[int]]:
    """Return a description, an ordinal, a relation or a comparison, and the objects that fit it."""
    shape, color, rank = scene.value["shape"], scene.value["color"], draw.randint(1, len(ORDINALS))
    side = draw.choice(["left", "right", "front"])
    ordinal = f"The {ORDINALS[rank - 1]} one of the {shape}(s) from {side}"
    related = f"that are {scene.slots['rel']} {scene.name}(s)"
    match draw.choice(["description", "ordinal", "relation", "ordinal in a relation", "comparison"]):
        case "description":
            return f"The {color} {shape}(s)", scene.having("color", scene.having("shape"))
        case "ordinal":
            return ordinal, scene.ranked(scene.having("shape"), rank, side)
        case "relation":
            return f"The {color} thing(s) {related}", scene.related(scene.having("color"))
        case "ordinal in a relation":
            return f"{ordinal} {related}", scene.ranked(scene.related(scene.having("shape")), rank, side)
    alike = [index for index in scene.others(scene.all) if scene.agree(index, scene.landmark)]
    return f"Any other thing(s) that have the same {scene.attribute} as {scene.name}(s)", alike


def in_refplus_wording(rows: Sequence[DatasetRow], draw: random.Random) -> Iterator[Case]:
    """Yield sentences that each have one referent."""
    for row in (row for row in rows for _ in range(TRIES)):
        try:
            text, found = _sentence(Draw(row, draw, two_directions=False), draw)
        except CloseCall:
            continue
        if len(found) == 1:
            yield Case(row["image"], text, row["objects"][found[0]]["bbox"])
