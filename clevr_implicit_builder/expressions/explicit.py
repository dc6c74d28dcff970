"""Single-referent expressions in the manner of CLEVR-Ref+, from this project's own templates."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from clevr_implicit_builder.expressions.annotation import Annotated, scene_objects
from clevr_implicit_builder.expressions.comparisons import clearly_beyond
from clevr_implicit_builder.expressions.descriptions import WORD_ORDER
from clevr_implicit_builder.expressions.recipe import NO_LIMITS, Recipe
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.scene import SceneObject
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES, SIDES
from vl_common.seeds import Stream

RELATIONS = {"left": "left of", "right": "right of", "front": "in front of", "behind": "behind"}
PER_IMAGE = 2


def _describe(
    objects: Sequence[SceneObject], index: int, among: Sequence[int], names: Sequence[str], stream: Stream
) -> str | None:
    """Choose words for one object that fit no other of `among`, with at most one attribute more than it takes."""
    rivals = [objects[other] for other in among if other != index]
    enough = [
        chosen
        for count in range(len(names) + 1)
        for chosen in combinations(names, count)
        if all(any(getattr(rival, name) != getattr(objects[index], name) for name in chosen) for rival in rivals)
    ]
    if not enough:
        return None
    chosen = stream.choice([option for option in enough if len(option) <= len(enough[0]) + 1])
    words = [getattr(objects[index], name) for name in WORD_ORDER if name in chosen]
    return " ".join(words if "shape" in chosen else [*words, "object"])


def _attempt(annotated: Annotated, kind: str, width: int, recipe: Recipe, stream: Stream) -> DatasetRow | None:
    objects, boxes = scene_objects(annotated.objects), [thing["bbox"] for thing in annotated.objects]
    everyone = range(len(objects))
    target, anchor, *_ = stream.shuffled(everyone)
    if kind == "attributes":
        subject = _describe(objects, target, everyone, ATTRIBUTES, stream)
        return {"expression": f"The {subject}", "kind": kind, "target": target} if subject else None
    if kind == "relation":
        side = stream.choice(SIDES)
        if not clearly_beyond(objects, boxes, target, anchor, side, width):
            return None
        # Whatever is not clearly on the other side is a rival, so no close call decides the answer.
        opposite = [other for other in everyone if clearly_beyond(objects, boxes, anchor, other, side, width)]
        rivals = [other for other in everyone if other != anchor and other not in opposite]
        link, names = RELATIONS[side], list(ATTRIBUTES)
    else:
        shared = stream.choice(ATTRIBUTES)
        if not recipe.allows([shared]):
            return None
        rivals = [
            i for i in everyone if i != anchor and getattr(objects[i], shared) == getattr(objects[anchor], shared)
        ]
        link, names = f"with the same {shared} as", [name for name in ATTRIBUTES if name != shared]
    if target not in rivals:
        return None
    subject, landmark = (
        _describe(objects, target, rivals, names, stream),
        _describe(objects, anchor, everyone, names, stream),
    )
    if not subject or not landmark:
        return None
    return {"expression": f"The {subject} {link} the {landmark}", "kind": kind, "target": target}


def template_expressions(
    annotated: Annotated, seed: int, width: int, recipe: Recipe = NO_LIMITS
) -> Iterator[DatasetRow]:
    """Yield up to two expressions of different kinds: `attributes`, `relation` or `same`."""
    stream = Stream("explicit", seed, annotated.image_id)
    for kind in stream.shuffled(("attributes", "relation", "same"))[:PER_IMAGE]:
        attempts = (_attempt(annotated, kind, width, recipe, stream) for _ in range(30))
        if found := next(filter(None, attempts), None):
            yield found
