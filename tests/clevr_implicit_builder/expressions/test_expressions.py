from collections import Counter
from itertools import combinations, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clevr_implicit_builder.checks.row_checks import implicit_problems
from clevr_implicit_builder.checks.solver import Unsolvable, is_dead_end, solve_explicit
from clevr_implicit_builder.expressions.annotation import Annotator, referents
from clevr_implicit_builder.expressions.comparisons import TABLE_2, Comparison, clearly_beyond, unique_comparisons
from clevr_implicit_builder.expressions.explicit import template_expressions
from clevr_implicit_builder.expressions.negatives import dead_ends
from clevr_implicit_builder.expressions.wording import texts
from clevr_implicit_builder.scenes.scene import SceneObject
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES, VALUES
from clevr_implicit_builder.sources import selection
from vl_common.seeds import Stream

coordinate = st.floats(-3, 3).map(lambda value: round(value, 2))
thing = st.builds(SceneObject, *map(st.sampled_from, VALUES.values()), st.tuples(coordinate, coordinate, st.just(0.35)))
box = st.tuples(st.integers(0, 400), st.integers(0, 250), st.integers(1, 70), st.integers(1, 70)).map(list)
scenes = st.lists(st.tuples(thing, box), min_size=3, max_size=8)


def objects(*descriptions):
    return [SceneObject(*description.split()) for description in descriptions]


def annotate(scene):
    things, boxes = zip(*scene, strict=True)
    nameable = [c for c in unique_comparisons(things) if referents(things, boxes, c.pair, 480)]
    return Annotator(Stream(0)).annotate("scene", things, boxes, nameable, 480)


def test_a_comparison_names_every_attribute_that_the_pair_shares():
    found = set(unique_comparisons(objects("red cube metal small", "red cube rubber large", "blue cube metal large")))
    assert Comparison("same", (0, 1), ("color", "shape")) in found
    assert Comparison("same", (0, 1), ("color",)) not in found


def test_a_comparison_that_two_pairs_meet_is_dropped():
    found = unique_comparisons(objects("red cube metal small", "red sphere rubber large", "red cylinder metal large"))
    assert ("color",) not in {comparison.attributes for comparison in found}


def test_the_wording_is_the_designs():
    assert texts("different", "behind", ["shape", "size"], ["cube", "sphere", "large", "small"]) == (
        "The rear one of the only two objects with different shape and size",
        "The rear one of the only two objects with different [MASK] [MASK] shape and [MASK] [MASK] size",
        "The rear one of the only two objects with different cube sphere shape and large small size",
    )


def test_no_side_is_named_when_the_picture_disagrees_with_the_world():
    things = [SceneObject("red", "cube", "metal", "small", (x, x, 0.35)) for x in (-1, 1)]
    assert clearly_beyond(things, [[10, 0, 9, 9], [90, 0, 9, 9]], 0, 1, "left", 480)
    assert not clearly_beyond(things, [[88, 0, 9, 9], [90, 0, 9, 9]], 0, 1, "left", 480)


@given(scenes)
def test_any_scene_yields_only_valid_expressions(scene):
    assert [problem for row in annotate(scene).rows() for problem in implicit_problems(row)] == []


@given(scenes)
def test_no_valid_comparison_is_missed(scene):
    things, expected = [thing for thing, _ in scene], set()
    pairs = list(combinations(range(len(things)), 2))
    for kind in ("same", "different"):
        held = {
            (i, j): {
                name
                for name in ATTRIBUTES
                if (getattr(things[i], name) == getattr(things[j], name)) == (kind == "same")
            }
            for i, j in pairs
        }
        expected |= {
            (kind, pair, frozenset(names))
            for pair, names in held.items()
            if names and sum(names <= other for other in held.values()) == 1
        }
    assert {(c.kind, c.pair, frozenset(c.attributes)) for c in unique_comparisons(things)} == expected


@given(scenes, st.randoms(use_true_random=False))
def test_reordering_objects_changes_no_referent(scene, random):
    def answers(ordered):
        things, boxes = zip(*ordered, strict=True)
        return {
            (c.kind, c.attributes, side): ordered[target]
            for c in unique_comparisons(things)
            for side, (target, _) in referents(things, boxes, c.pair, 480).items()
        }

    assert answers(random.sample(scene, len(scene))) == answers(scene)


@given(scenes)
def test_explicit_expressions_have_one_referent(scene):
    annotated = annotate(scene)
    rows = list(template_expressions(annotated, 0, 480))
    assert [solve_explicit(row["expression"], annotated.objects) for row in rows] == [row["target"] for row in rows]


@given(scenes)
def test_negatives_are_dead_ends_and_answers_are_not(scene):
    annotated = annotate(scene)
    for row in annotated.expressions:
        options = dead_ends([thing for thing, _ in scene], row["kind"], row["attributes"])
        verdicts = [
            is_dead_end(row["kind"], row["attributes"], v, annotated.objects) for v in [row["values"], *options]
        ]
        assert verdicts == [False] + [True] * len(options)


def test_the_papers_negative():
    things = objects(
        "red cube rubber small", "red sphere rubber large", "blue cube metal small", "blue cube rubber large"
    )
    assert dead_ends(things, "same", ["color", "material"]) == [["blue", "[NONE]"]]


def test_the_solver_refuses_an_ambiguous_description():
    things = [{"color": "red", "shape": shape, "material": "metal", "size": "small"} for shape in ("cube", "sphere")]
    with pytest.raises(Unsolvable, match="found 2"):
        solve_explicit("The red object", things)


def test_the_default_build_is_table_2_with_every_cell_split_60_20_20():
    queue = selection._queue()
    assert Counter(queue) == TABLE_2
    assert selection.rows_before(10_000) == 19_458
    for numbers in selection.split_ranges(10_000).values():
        cells = Counter(queue[selection.rows_before(numbers.start) : selection.rows_before(numbers.stop)])
        assert all(abs(cells[cell] - count * len(numbers) / 10_000) <= 2 for cell, count in TABLE_2.items())


def test_neighbours_in_the_queue_can_share_a_scene():
    queue = selection._queue()
    assert not [(a, b) for a, b in pairwise(queue + queue[:1]) if a[0] == b[0] and 4 in (a[1], b[1])]


@pytest.mark.parametrize("numbers", [range(1), range(1, 2), range(7, 10), range(2850, 2900), range(9990, 10_020)])
def test_a_block_fills_its_stretch_exactly(numbers):
    chosen = selection.choose_objects(numbers, Stream(0))
    rows = range(selection.rows_before(numbers.start), selection.rows_before(numbers.stop))
    assert len(chosen) == len(numbers)
    assert all(comparisons for _, comparisons in chosen)
    assert Counter(c.cell for _, cs in chosen for c in cs) == Counter(selection._queue()[row % 19_458] for row in rows)
