import pytest
from hypothesis import given
from hypothesis import strategies as st

from clevr_implicit_builder import row_text, rows_for
from clevr_implicit_builder.checks.row_checks import implicit_problems
from clevr_implicit_builder.checks.solver import Unsolvable, solve_described
from clevr_implicit_builder.scenes.schema import CLEVR, Group, Schema
from vl_common.errors import UserError
from vl_common.seeds import Stream

CHESS = Schema(
    {"color": ("black", "white"), "type": ("pawn", "rook", "leaf")},
    (
        Group("pieces", ("color", "type")),
        Group("white pieces", ("type",), {"color": ("white",)}),
        Group("rooks", ("color",), {"type": ("rook",)}),
    ),
)
STREET = Schema(
    {"category": ("bus", "orange"), "color": ("orange", "dark blue"), "doors": ("2", "4"), "parked": ("yes", "no")},
    (
        Group("buses", ("color", "doors", "parked"), {"category": ("bus",)}),
        Group("oranges", ("color",), {"category": ("orange",)}),
    ),
)
ANIMALS = Schema(
    {"type": ("cow", "sheep", "mouse", "tv", "salt and pepper")},
    (
        Group("animals", ("type",), {"type": ("cow", "sheep", "mouse")}),
        Group("kitchen items", ("type",), {"type": ("tv", "salt and pepper")}),
    ),
)
DOORS = Schema(
    {"color": ("dark blue", "red"), "front color": ("gray", "red"), "type": ("left door", "gate")},
    (
        Group("front doors", ("color", "front color", "type")),
        Group("left doors", ("color", "front color"), {"type": ("left door",)}),
        Group("red doors", ("front color", "type"), {"color": ("red",)}),
    ),
)


def in_a_row(schema, *descriptions):
    return [
        {
            **dict(zip(schema.attributes, description.split(","), strict=True)),
            "bbox": [90 * place, 0, 40, 40],
            **({} if schema.photographs else {"position": [0.66 * place, 0.75 * place, 0.35]}),
        }
        for place, description in enumerate(descriptions)
    ]


def texts_of(schema, objects, kind, noun="objects"):
    rows = rows_for(objects, schema, 480, Stream(0))
    row = next(row for row in rows if (row["kind"], row.get("noun", noun)) == (kind, noun))
    pair = sorted((row["target"], row["partner"]))
    row = {**row, "side": "left", "target": pair[0], "partner": pair[1]}
    return row_text(row, "plain", schema), row_text(row, "named", schema)


def test_a_plain_text_describes_the_referent_and_a_named_text_its_pair():
    objects = in_a_row(CLEVR, "red,cylinder,rubber,small", "red,cube,metal,large", "blue,sphere,metal,large")
    assert texts_of(CLEVR, objects, "same") == ("The small red rubber cylinder", "The left one of the two red objects")
    objects = in_a_row(CLEVR, "red,cube,metal,small", "blue,sphere,metal,small", "red,sphere,metal,small")
    assert texts_of(CLEVR, objects, "different")[1] == "The left one of the red cube and the blue sphere"


def test_a_plain_text_names_a_side_between_identical_objects():
    objects = in_a_row(CLEVR, "red,cube,metal,small", "red,cube,metal,small", "blue,sphere,metal,large")
    assert texts_of(CLEVR, objects, "same") == (
        "The left small red metal cube",
        "The left one of the two small red metal cubes",
    )


def test_photographs_are_described_in_their_own_words():
    pieces = in_a_row(CHESS, "white,rook", "white,rook", "white,pawn", "black,rook")
    assert texts_of(CHESS, pieces, "same", "white pieces")[1] == "The left one of the two white rooks"
    buses = in_a_row(STREET, "bus,dark blue,2,yes", "bus,dark blue,4,no", "bus,orange,4,no")
    assert texts_of(STREET, buses, "same", "buses") == (
        "The dark blue bus with 2 doors and yes parked",
        "The left one of the two dark blue buses",
    )


@pytest.mark.parametrize("schema", [CLEVR, CHESS, STREET, ANIMALS, DOORS])
@given(data=st.data())
def test_both_texts_single_out_the_referent_of_any_row(schema, data):
    unknown = [None] if schema.photographs else []
    fields = {name: st.sampled_from([*words * 8, *unknown]) for name, words in schema.values.items()}
    things = data.draw(st.lists(st.fixed_dictionaries(fields), min_size=3, max_size=7))
    places = in_a_row(schema, *["," * (len(fields) - 1)] * len(things))
    objects = [place | thing for place, thing in zip(places, things, strict=True)]
    for row in rows_for(objects, schema, 640, Stream(0)):
        assert list(implicit_problems(row, schema)) == []


@pytest.mark.parametrize(
    "text",
    [
        "The red object",
        "The green cube",
        "The left one of the two metal objects",
        "The left one of the red object and the blue object",
    ],
)
def test_the_solver_refuses_a_description_that_fits_too_many_objects_or_none(text):
    objects = in_a_row(CLEVR, "red,cube,metal,small", "red,sphere,metal,small", "blue,sphere,metal,large")
    with pytest.raises(Unsolvable):
        solve_described(text, objects)


def test_a_row_with_no_pair_has_no_plain_text():
    with pytest.raises(UserError, match="no plain text, which needs the column 'partner'"):
        row_text({"expression": "The red cube", "target": 0}, "plain")
