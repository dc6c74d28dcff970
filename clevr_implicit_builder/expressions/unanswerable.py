"""Expressions in the dataset's own wording that have no referent: no pair fits them, or several do."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from clevr_implicit_builder.expressions.annotation import Annotated, Row, referents
from clevr_implicit_builder.expressions.comparisons import Cell, whole_groups
from clevr_implicit_builder.expressions.kinds import PAPER_KINDS, comparison_kind
from clevr_implicit_builder.expressions.recipe import NO_LIMITS, Recipe
from clevr_implicit_builder.expressions.wording import texts
from clevr_implicit_builder.scenes.schema import Schema
from vl_common.seeds import Stream

NO_MATCH, AMBIGUOUS = STATUSES = ("no match", "ambiguous")
MAX_GROUP = 64
"""Larger groups are passed over: listing their pairs for every question would be slow."""


class _Question(NamedTuple):
    noun: str
    candidates: list[int]
    kind: str
    attributes: tuple[str, ...]


def _questions(annotated: Annotated, schema: Schema, recipe: Recipe) -> dict[Cell, list[_Question]]:
    """List all that can be asked. A difference in one attribute would give itself away, as no ordinary row has one."""
    questions = defaultdict(list)
    for group, members in whole_groups(annotated.objects, schema, annotated.ruled_out):
        if len(members) > MAX_GROUP:
            continue
        for kind in PAPER_KINDS:
            for count in range(comparison_kind(kind).fewest_attributes, len(group.attributes) + 1):
                for attributes in combinations(group.attributes, count):
                    if recipe.allows(attributes, len(members)):
                        questions[kind, count].append(_Question(group.noun, members, kind, attributes))
    return questions


def _pairs(objects: Sequence[Row], question: _Question) -> list[tuple[int, int]]:
    fits = comparison_kind(question.kind).fits
    return [
        (i, j) for i, j in combinations(question.candidates, 2) if fits(objects[i], objects[j], question.attributes)
    ]


def _contested_sides(objects: Sequence[Row], pairs: Sequence[tuple[int, int]], schema: Schema, width: int) -> list[str]:
    """List the sides for which the pairs give different referents, so that no box could be called right."""
    boxes, targets = [thing["bbox"] for thing in objects], defaultdict(set)
    for pair in pairs:
        for side, (target, _) in referents(objects, boxes, pair, width, schema).items():
            targets[side].add(target)
    return [side for side in schema.sides if len(targets[side]) > 1]


def _row(annotated: Annotated, question: _Question, side: str, stream: Stream) -> Row:
    attributes = stream.shuffled(question.attributes)
    blanks = [""] * (len(attributes) * comparison_kind(question.kind).masks)
    worded = texts(question.kind, side, attributes, blanks, noun=question.noun)
    return {
        **question._asdict(),
        "image_id": annotated.image_id,
        "expression": worded.expression,
        "prompt": worded.prompt,
        "attributes": attributes,
        "side": side,
        "objects": annotated.objects,
    }


def unanswerable_rows(
    annotated: Annotated, schema: Schema, seed: int, width: int, recipe: Recipe = NO_LIMITS
) -> Iterator[Row]:
    """Yield up to one row of each status. Each kind and number of attributes that offers one is equally likely."""
    stream = Stream("unanswerable", seed, annotated.image_id)
    cells = _questions(annotated, schema, recipe)
    for status in STATUSES:
        in_turn = [question for cell in stream.shuffled(cells) for question in stream.shuffled(cells[cell])]
        for question in in_turn:
            pairs = _pairs(annotated.objects, question)
            if status == NO_MATCH:
                sides = [] if pairs else list(schema.sides)
            else:
                sides = _contested_sides(annotated.objects, pairs, schema, width)
            if sides:
                row = _row(annotated, question, stream.choice(sides), stream)
                name = status.replace(" ", "-")
                yield {**row, "id": f"{annotated.image_id}-{name}", "status": status, "pairs": len(pairs)}
                break
