"""Finds what is wrong with a row. Each function yields sentences, and takes its answers from the independent solver."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import cast

import numpy as np

from clevr_implicit_builder.checks.solver import (
    WORDS,
    Reading,
    StoredSchema,
    Unsolvable,
    is_dead_end,
    one_change_suffices,
    read_expression,
    solve_described,
    solve_explicit,
    solve_implicit,
)
from clevr_implicit_builder.expressions.descriptions import row_text
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.schema import CLEVR, Schema
from clevr_implicit_builder.scenes.segmentation import mask_box
from vl_common.boxes import HIT_IOU, iou
from vl_common.images import load_image

MIN_EQUAL_PIXELS = 0.3
"""Shadows and reflections spread a change, yet twins share half their pixels or more. Other lamps leave a fifth."""


@cache
def _for_solver(schema: Schema) -> StoredSchema:
    """Give a schema as the plain JSON that the solver reads."""
    return cast(StoredSchema, schema.stored())


def _filled(prompt: str, values: list[str]) -> str:
    for value in values:
        prompt = prompt.replace("[MASK]", value, 1)
    return prompt


def _differences(row: Mapping[str, object], expected: Mapping[str, object]) -> Iterator[str]:
    return (f"'{name}' is {row[name]!r}, not {value!r}" for name, value in expected.items() if row[name] != value)


def _box_problems(row: DatasetRow) -> Iterator[str]:
    if not 0 <= row["target"] < len(row["objects"]) or row["bbox"] != row["objects"][row["target"]]["bbox"]:
        yield "'bbox' is not the target's box"


def value_problems(row: DatasetRow, schema: Schema) -> Iterator[str]:
    """Check each value against the schema. Only a photograph's object may have one that is unknown."""
    allowed = [None] if schema.photographs else []
    for name, words in schema.values.items():
        if any(thing[name] not in words and thing[name] not in allowed for thing in row["objects"]):
            yield "an object has an unknown attribute value"
            return


def _reading_problems(row: DatasetRow, reading: Reading, schema: Schema) -> Iterator[str]:
    if len(reading.candidates) < 3:
        yield (
            "the scene has fewer than three objects" if reading.noun == "objects" else "the group has fewer than three"
        )
    names = ["kind", "attributes", "side", "prompt"]
    if schema.photographs:
        names += ["noun", "candidates"]
    yield from _differences(row, {name: getattr(reading, name) for name in names})


def implicit_problems(row: DatasetRow, schema: Schema = CLEVR) -> Iterator[str]:
    """Check the columns of an implicit expression against what its text and its scene alone imply."""
    things = row["objects"]
    yield from value_problems(row, schema)
    reading = read_expression(row["expression"], things, _for_solver(schema))
    yield from _reading_problems(row, reading, schema)
    solution = solve_implicit(row["expression"], things, _for_solver(schema))
    values = solution.values
    expected = {"target": solution.target, "partner": solution.partner, "values": values}
    yield from _differences(row, {**expected, "explicit": _filled(reading.prompt, values)})
    yield from _box_problems(row)
    yield from _description_problems(row, schema)


def _description_problems(row: DatasetRow, schema: Schema) -> Iterator[str]:
    """Check that the row's plain and named texts each single out its referent."""
    for kind in ("plain", "named"):
        text = row_text(row, kind, schema)
        try:
            if (found := solve_described(text, row["objects"], _for_solver(schema))) != row["target"]:
                yield f"its {kind} text, {text!r}, means object {found}"
        except Unsolvable as error:
            yield f"its {kind} text, {text!r}, has no single referent: {error}"


def unanswerable_problems(row: DatasetRow, schema: Schema = CLEVR) -> Iterator[str]:
    """Check that a row has no referent, for the reason that its `status` gives."""
    yield from value_problems(row, schema)
    reading = read_expression(row["expression"], row["objects"], _for_solver(schema))
    yield from _reading_problems(row, reading, schema)
    if len(reading.pairs) == 1:
        yield "exactly one pair fits, so it has an answer"
    else:
        status = "ambiguous" if reading.pairs else "no match"
        yield from _differences(row, {"status": status, "pairs": len(reading.pairs)})


def explicit_problems(row: DatasetRow) -> Iterator[str]:
    """Check a row of the `explicit` config. CLEVR-Ref+'s own wording gets only its box checked."""
    if row["kind"] != "clevr-ref+":
        yield from _differences(row, {"target": solve_explicit(row["expression"], row["objects"])})
    yield from _box_problems(row)


def derived_problems(row: DatasetRow, default: Mapping[str, DatasetRow]) -> Iterator[str]:
    """Check that `prompts` and `cloze` repeat the default config, apart from the values of a negative."""
    negative = row.get("negative", False)
    parent = default.get(row["id"].removesuffix("-negative") if negative else row["id"])
    if parent is None:
        yield "the default config has no such row in this split"
        return
    own = {"id", "values", "explicit"} if negative else set()
    for name, value in row.items():
        if name in parent and name not in own and value != parent.get(name):
            yield f"'{name}' differs from the default config"
    if negative:
        candidates = [parent["objects"][index] for index in parent.get("candidates", range(len(parent["objects"])))]
        if not is_dead_end(row["kind"], row["attributes"], row["values"], candidates):
            yield "the negative is not a dead end"
    if "explicit" in row and row["explicit"] != _filled(row["prompt"], row["values"]):
        yield "'explicit' is not the prompt with its values"


def placement_problems(row: DatasetRow, width: int, height: int) -> Iterator[str]:
    """Check that each object's box lies in an image of this size."""
    boxes = (thing["bbox"] for thing in row["objects"])
    if not all(0 <= x < x + across <= width and 0 <= y < y + down <= height for x, y, across, down in boxes):
        yield "a box is empty or outside the image"


def mask_problems(row: DatasetRow, width: int, height: int) -> Iterator[str]:
    """Check that each object's mask has the image's size and fills the object's box from edge to edge."""
    for index, thing in enumerate(row["objects"]):
        if thing["segmentation"]["size"] != [height, width] or mask_box(thing["segmentation"]) != thing["bbox"]:
            yield f"the mask of object {index} does not fit its box"
    if row.get("target") is not None and row["segmentation"] != row["objects"][row["target"]]["segmentation"]:
        yield "'segmentation' is not the target's mask"


def unanswerable_twin_problems(row: DatasetRow, twin: DatasetRow | None) -> Iterator[str]:
    """Check that a row with no referent has its answerable twin's sentence.

    Where the two have one layout, they must also differ in exactly one value, of an attribute that they compare.
    """
    if twin is None:
        yield "its twin is not among the answerable rows of its split"
        return
    yield from _differences(row, {"expression": twin["expression"]})
    if "noun" not in row and _places(row) == _places(twin):
        changed = [name for name, *_ in _changes(row, twin)]
        if len(changed) != 1 or changed[0] not in row["attributes"]:
            yield f"it must differ from its twin in one compared value, not in: {', '.join(changed) or 'none'}"


def _places(row: DatasetRow) -> list[list[float]]:
    return [thing["position"][:2] for thing in row["objects"]]


def _changes(row: DatasetRow, twin: DatasetRow) -> list[tuple[str, list[int]]]:
    """List the values in which two scenes of one layout differ: each one's attribute, and its object's box in `row`."""
    both = zip(row["objects"], twin["objects"], strict=True)
    return [(name, mine["bbox"]) for mine, theirs in both for name in WORDS if mine[name] != theirs[name]]


def twin_problems(row: DatasetRow, twin: DatasetRow) -> Iterator[str]:
    """Check that two rows have different referents, and differ in the fewest values and in nothing else."""
    yield from _differences(row, {"twin": twin["id"], "expression": twin["expression"]})
    if _places(row) != _places(twin):
        yield "its objects do not stand where its twin's do"
        return
    if row["target"] == twin["target"] or iou(row["bbox"], twin["bbox"]) >= HIT_IOU:
        yield "its twin has the same referent"
    changes = _changes(row, twin)
    # Two changes suffice in every twin that the builder makes.
    if len(changes) > 2 or any(name not in row["attributes"] for name, *_ in changes):
        yield f"it differs from its twin in more than it must: {', '.join(name for name, *_ in changes)}"
    elif len(changes) == 2 and any(one_change_suffices(each["expression"], each["objects"]) for each in (row, twin)):
        yield "it differs from its twin in two values, where one would give another referent"
    first, second = (np.asarray(load_image(each["image"]["bytes"])) for each in (row, twin))
    if first.shape != second.shape or (equal := (first == second).all(axis=2)).mean() < MIN_EQUAL_PIXELS:
        yield "its image has another camera or other lamps than its twin's"
        return
    for name, (x, y, width, height) in changes:
        if equal[y : y + height, x : x + width].all():
            yield f"the change of {name} does not show in its image"
