"""What is wrong with one row, as the independent solver sees it."""

from collections.abc import Iterator, Mapping
from typing import Any

from clevr_implicit_builder.checks.solver import (
    WORDS,
    Reading,
    StoredSchema,
    Unsolvable,
    is_dead_end,
    read_expression,
    solve_described,
    solve_explicit,
    solve_implicit,
)
from clevr_implicit_builder.expressions.descriptions import row_text
from clevr_implicit_builder.scenes.schema import Schema

Row = Mapping[str, Any]


def _filled(prompt: str, values: list[str]) -> str:
    for value in values:
        prompt = prompt.replace("[MASK]", value, 1)
    return prompt


def _differences(row: Row, expected: Mapping[str, Any]) -> Iterator[str]:
    return (f"'{name}' is {row[name]!r}, not {value!r}" for name, value in expected.items() if row[name] != value)


def _box_problems(row: Row) -> Iterator[str]:
    if not 0 <= row["target"] < len(row["objects"]) or row["bbox"] != row["objects"][row["target"]]["bbox"]:
        yield "'bbox' is not the target's box"


def value_problems(row: Row, schema: StoredSchema | None) -> Iterator[str]:
    """Only a photograph's object may have a value that is unknown."""
    allowed = [None] if schema and schema["photographs"] else []
    for name, words in (schema["values"] if schema else WORDS).items():
        if any(thing[name] not in words and thing[name] not in allowed for thing in row["objects"]):
            yield "an object has an unknown attribute value"
            return


def _reading_problems(row: Row, reading: Reading, schema: StoredSchema | None) -> Iterator[str]:
    if len(reading.candidates) < 3:
        yield (
            "the scene has fewer than three objects" if reading.noun == "objects" else "the group has fewer than three"
        )
    names = ["kind", "attributes", "side", "prompt"]
    if schema and schema["photographs"]:
        names += ["noun", "candidates"]
    yield from _differences(row, {name: getattr(reading, name) for name in names})


def implicit_problems(row: Row, schema: StoredSchema | None = None) -> Iterator[str]:
    """What is wrong with a row of the default config, judged from its text and its scene alone."""
    things = row["objects"]
    yield from value_problems(row, schema)
    reading = read_expression(row["expression"], things, schema)
    yield from _reading_problems(row, reading, schema)
    solution = solve_implicit(row["expression"], things, schema)
    members = sorted([solution.target, solution.partner])[: 1 if solution.kind == "same" else 2]
    values = [things[index][name] for name in solution.attributes for index in members]
    expected = {"target": solution.target, "partner": solution.partner, "values": values}
    yield from _differences(row, {**expected, "explicit": _filled(reading.prompt, values)})
    yield from _box_problems(row)


def description_problems(row: Row, schema: Schema) -> Iterator[str]:
    """Check that the row's plain and named texts each single out its referent."""
    for kind in ("plain", "named"):
        text = row_text(row, kind, schema)
        try:
            if (found := solve_described(text, row["objects"], schema.stored())) != row["target"]:
                yield f"its {kind} text, {text!r}, means object {found}"
        except Unsolvable as error:
            yield f"its {kind} text, {text!r}, has no single referent: {error}"


def unanswerable_problems(row: Row, schema: StoredSchema | None = None) -> Iterator[str]:
    yield from value_problems(row, schema)
    reading = read_expression(row["expression"], row["objects"], schema)
    yield from _reading_problems(row, reading, schema)
    if len(reading.pairs) == 1:
        yield "exactly one pair fits, so it has an answer"
    else:
        status = "ambiguous" if reading.pairs else "no match"
        yield from _differences(row, {"status": status, "pairs": len(reading.pairs)})


def explicit_problems(row: Row) -> Iterator[str]:
    if row["kind"] != "clevr-ref+":
        yield from _differences(row, {"target": solve_explicit(row["expression"], row["objects"])})
    yield from _box_problems(row)


def derived_problems(row: Row, default: Mapping[str, Row]) -> Iterator[str]:
    """`prompts` and `cloze` must repeat the default config, apart from the values of a negative."""
    negative = row.get("negative", False)
    parent = default.get(row["id"].removesuffix("-negative") if negative else row["id"])
    if parent is None:
        yield "the default config has no such row in this split"
        return
    own = {"id", "values", "explicit"} if negative else set()
    for name in parent:
        if name in row and name not in own and row[name] != parent[name]:
            yield f"'{name}' differs from the default config"
    if negative:
        candidates = [parent["objects"][index] for index in parent.get("candidates", range(len(parent["objects"])))]
        if not is_dead_end(row["kind"], row["attributes"], row["values"], candidates):
            yield "the negative is not a dead end"
    if "explicit" in row and row["explicit"] != _filled(row["prompt"], row["values"]):
        yield "'explicit' is not the prompt with its values"


def placement_problems(row: Row, width: int, height: int) -> Iterator[str]:
    boxes = (thing["bbox"] for thing in row["objects"])
    if not all(0 <= x < x + across <= width and 0 <= y < y + down <= height for x, y, across, down in boxes):
        yield "a box is empty or outside the image"
