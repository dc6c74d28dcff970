"""The rows on which the published model's cloze model and grounder train, beyond those of the paper's arms.

Both get crowded scenes, where they make most of their mistakes. The grounder also gets every form of text that the word
tagger writes: explicit comparisons, and descriptions of one object.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch.nn import functional

from clevr_implicit_builder.expressions.annotation import expression_row, object_records, referents
from clevr_implicit_builder.expressions.comparisons import Comparison, clearly_beyond
from clevr_implicit_builder.expressions.kinds import comparison_kind
from clevr_implicit_builder.expressions.recipe import NO_LIMITS
from clevr_implicit_builder.scenes.rows import DatasetRow, ObjectRecord
from clevr_implicit_builder.scenes.scene import HEIGHT, WIDTH, SceneObject
from clevr_implicit_builder.scenes.schema import CLEVR
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES, SIDE_WORDS, SIDES, VALUES
from clevr_implicit_builder.sources.construction import Case, possible_cases, single_objects
from tie_models.data.examples import SplitWithDetections
from tie_models.modeling.rewriter import Meaning, WordTaggerConfig, restated
from tie_models.modeling.tokens import from_pixels
from vl_common.seeds import Stream, derive_seed

FEWEST_OBJECTS = 6
"""The fewest objects that make a crowd."""
LOOSE_SHARE = 0.3
"""The share of pairs whose other attributes are random. The dataset names every attribute on which its pair passes the
test, where a person may name only one."""
LEAD, SHARPNESS = 6.0, 1.5
"""A true value's lead in standard deviations, and the logits' scale: a detector's doubts, without its misreadings."""


def _crowd(case: Case, draws: Stream) -> tuple[list[SceneObject], Comparison]:
    """Choose the objects of a scene as the stream does, and give the comparison that singles out two of them."""
    ((objects, target, partner),) = single_objects(case, draws)
    if draws.random() < LOOSE_SHARE:
        for name in (name for name in ATTRIBUTES if name not in case.attributes):
            objects[partner] = objects[partner].changed(name, draws.choice(VALUES[name]))
    return objects, Comparison(case.kind, (target, partner), tuple(draws.shuffled(case.attributes)))


def _tokens(scenes: Sequence[Sequence[ObjectRecord]], seed: int) -> Sequence[torch.Tensor]:
    """Make each scene's object tokens from its true values."""
    things, noise = [thing for scene in scenes for thing in scene], torch.Generator().manual_seed(seed)
    parts = []
    for name, values in CLEVR.values.items():
        truth = functional.one_hot(torch.tensor([values.index(thing[name]) for thing in things]), len(values))
        parts.append((SHARPNESS * (LEAD * truth + torch.randn(truth.shape, generator=noise))).softmax(1))
    boxes = from_pixels([thing["bbox"] for thing in things], (WIDTH, HEIGHT))
    return torch.cat([*parts, boxes, torch.ones(len(things), 1)], 1).split([len(scene) for scene in scenes])


def with_crowds(scenes: SplitWithDetections, count: int, split: str, seed: int) -> SplitWithDetections:
    """Add `count` rows about crowded scenes to a split, or none if it has no crowded scene.

    Each puts new objects in the places of one of the split's scenes. Nothing is rendered, since the models read only
    object tokens, and that makes a scene a hundred times cheaper.
    """
    draws, groups, layouts = Stream("crowds", split, seed), defaultdict(list), defaultdict(list)
    for row in scenes.rows:
        layouts[len(row["objects"])].append(row["objects"])
    for case in possible_cases(NO_LIMITS, "train"):
        if case.objects >= FEWEST_OBJECTS and layouts[case.objects]:
            groups[case.kind, case.objects].append(case)
    rows: list[DatasetRow] = []
    while groups and len(rows) < count:
        objects, comparison = _crowd(draws.choice(draws.choice(list(groups.values()))), draws)
        layout = draws.shuffled(draws.choice(layouts[len(objects)]))
        boxes = [thing["bbox"] for thing in layout]
        records = object_records(objects, boxes)
        for record, thing in zip(records, layout, strict=True):
            record["position"] = thing["position"]
        if sides := referents(records, boxes, comparison.pair, WIDTH):
            side = draws.choice(list(sides))
            row = expression_row(objects, boxes, replace(comparison, pair=sides[side]), side)
            rows.append({**row, "image_id": f"crowd-{len(rows)}", "objects": records})
    if not rows:
        return scenes
    made = _tokens([row["objects"] for row in rows], derive_seed("crowds", split, seed))
    tokens = {row["image_id"]: scene for row, scene in zip(rows, made, strict=True)}
    examples = scenes.examples.with_rows([*scenes.rows, *rows])
    examples.sizes = scenes.examples.sizes | dict.fromkeys(tokens, (WIDTH, HEIGHT))
    return SplitWithDetections(examples, {**(scenes.objects or {}), **tokens})


def _values(thing: ObjectRecord, names: Sequence[str]) -> dict[str, str]:
    return {name: thing[name] for name in names}


def _fitting(objects: Sequence[ObjectRecord], values: dict[str, str]) -> list[int]:
    return [index for index, thing in enumerate(objects) if _values(thing, list(values)) == values]


def _own_comparison(row: DatasetRow, draws: Stream) -> tuple[Meaning, int]:
    """Give a row's explicit text. Either object's values may come first, as they do from the cloze model."""
    first, second = (
        _values(row["objects"][index], row["attributes"]) for index in draws.shuffled([row["target"], row["partner"]])
    )
    if comparison_kind(row["kind"]).masks == 1:
        second = {}
    return Meaning(SIDE_WORDS[row["side"]], row["kind"], row["attributes"], first, second), row["target"]


def _description(objects: Sequence[ObjectRecord], width: int, draws: Stream) -> tuple[Meaning, int] | None:
    """Describe a random object by some values, and by a side if others have them too. None if no side will do."""
    target, names = draws.below(len(objects)), draws.shuffled(ATTRIBUTES)[: draws.choice([0, 1, 1, 2, 2, 3, 4, 4])]
    values, boxes = _values(objects[target], names), [thing["bbox"] for thing in objects]
    rivals = [index for index in _fitting(objects, values) if index != target]
    if not rivals and draws.random() < 0.7:
        return Meaning(first=values), target
    for side in draws.shuffled(SIDES):
        if all(clearly_beyond(objects, boxes, target, rival, side, width) for rival in rivals):
            return Meaning(SIDE_WORDS[side], first=values), target
    return None


def _choice(objects: Sequence[ObjectRecord], width: int, draws: Stream) -> tuple[Meaning, int] | None:
    """Ask for one of two random objects, as in "the left one of the red cube and the red sphere", if that is clear."""
    one, other = draws.shuffled(range(len(objects)))[:2]
    names = draws.shuffled(ATTRIBUTES)[: 1 + draws.below(len(ATTRIBUTES))]
    first, second = _values(objects[one], names), _values(objects[other], names)
    sides = referents(objects, [thing["bbox"] for thing in objects], (one, other), width)
    if not sides or _fitting(objects, first) != [one] or _fitting(objects, second) != [other]:
        return None
    side = draws.choice(list(sides))
    return Meaning(SIDE_WORDS[side], first=first, second=second), sides[side][0]


def with_descriptions(scenes: SplitWithDetections, wording: WordTaggerConfig, seed: int) -> SplitWithDetections:
    """Make several rows from each of a split's, whose `explicit` texts take every form that the word tagger writes."""
    draws = Stream("descriptions", seed)
    rows: list[DatasetRow] = []
    for number, row in enumerate(scenes.rows):
        objects, (width, _) = row["objects"], scenes.size(number)
        asked = [_own_comparison(row, draws), *(ask(objects, width, draws) for ask in (_description,) * 2 + (_choice,))]
        for meaning, target in filter(None, asked):
            text = restated(meaning, wording)
            rows.append({**row, "prompt": text, "explicit": text, "bbox": objects[target]["bbox"]})
    return replace(scenes, examples=scenes.examples.with_rows(draws.shuffled(rows)))
