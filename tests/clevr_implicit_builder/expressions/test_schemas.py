import json
from collections import Counter
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clevr_implicit_builder.checks import solver
from clevr_implicit_builder.checks.row_checks import implicit_problems, unanswerable_problems
from clevr_implicit_builder.expressions.annotation import Annotator, rows_for
from clevr_implicit_builder.expressions.recipe import NO_LIMITS
from clevr_implicit_builder.expressions.unanswerable import borrowed_rows
from clevr_implicit_builder.expressions.wording import paraphrases, texts
from clevr_implicit_builder.scenes.schema import CLEVR, Group, Schema
from vl_common.seeds import Stream

# Its words are those that a careless solver would take for a side, a cue or an attribute.
DOORS = Schema(
    {"color": ("dark blue", "red"), "front color": ("gray", "red"), "type": ("left door", "gate")},
    (
        Group("front doors", ("color", "front color", "type")),
        Group("left doors", ("color", "front color"), {"type": ("left door",)}),
        Group("matching color doors", ("front color", "type"), {"color": ("red",)}),
    ),
)
box = st.tuples(st.integers(0, 400), st.integers(0, 250), st.integers(1, 70), st.integers(1, 70)).map(list)
values = {name: st.sampled_from([*words * 8, None]) for name, words in DOORS.values.items()}
scenes = st.lists(st.fixed_dictionaries({**values, "bbox": box}), min_size=3, max_size=7)


def doors(*colors, width=30):
    return [
        {"color": color, "front color": "gray", "type": "left door", "bbox": [100 * place, 0, width, 30]}
        for place, color in enumerate(colors)
    ]


@pytest.mark.parametrize("schema", [CLEVR, DOORS])
def test_a_schema_comes_back_from_json_unchanged(schema):
    assert Schema.from_stored(json.loads(json.dumps(schema.stored()))) == schema


def test_the_solvers_own_words_are_clevrs():
    assert {name: set(words) for name, words in CLEVR.values.items()} == solver.WORDS


@given(scenes)
def test_any_objects_yield_only_rows_that_the_solver_confirms_in_every_wording(objects):
    for row in rows_for(objects, DOORS, 480, Stream(0)):
        for template in [None, *paraphrases(row["kind"], row["noun"])]:
            worded = texts(row["kind"], row["side"], row["attributes"], row["values"], template, row["noun"])
            assert list(implicit_problems({**row, **worded._asdict()}, DOORS)) == []


@given(scenes)
def test_unanswerable_rows_have_no_pair_or_several(objects):
    annotator = Annotator(Stream(0), DOORS)
    images = [
        annotator.annotate_all(name, things, 480)
        for name, things in (("a", objects), ("b", doors("red", "red", "dark blue")), ("c", doors(*["red"] * 3)))
    ]
    borrowed = borrowed_rows(images, dict.fromkeys("abc", 480), DOORS, 0, NO_LIMITS)
    assert any(borrowed.values())
    for row in (row for rows in borrowed.values() for row in rows):
        assert list(unanswerable_problems(row, DOORS)) == []
        agreements = Counter(
            frozenset(row["objects"][i][name] == row["objects"][j][name] for name in row["attributes"])
            for i, j in combinations(row["candidates"], 2)
        )
        assert agreements[frozenset([row["kind"] == "same"])] == row["pairs"] != 1


def test_a_row_that_has_an_answer_is_not_unanswerable():
    row, *_ = rows_for(doors("red", "red", "dark blue"), DOORS, 480, Stream(0))
    problems = unanswerable_problems({**row, "status": "no match", "pairs": 0}, DOORS)
    assert list(problems) == ["exactly one pair fits, so it has an answer"]


def test_a_small_candidate_counts_against_uniqueness_and_is_no_referent():
    objects = doors("red", "red", "dark blue")
    objects[0]["bbox"][2:] = 2, 2
    rows = rows_for(objects, DOORS, 480, Stream(0))
    assert {(row["target"], row["side"], tuple(row["candidates"])) for row in rows} == {(1, "right", (0, 1, 2))}
    objects[2]["color"] = "red"
    assert rows_for(objects, DOORS, 480, Stream(0)) == []


def test_verify_notices_a_missing_candidate_and_an_unknown_value():
    row, *_ = rows_for(doors("red", "red", "dark blue"), DOORS, 480, Stream(0))
    assert "'candidates'" in next(implicit_problems({**row, "candidates": [0, 1]}, DOORS))
    with pytest.raises(solver.Unsolvable, match="unknown value"):
        list(implicit_problems({**row, "objects": doors("red", "red", "dark blue", None)}, DOORS))
