"""The sentence reader, by the wording that it gives back. test_matching.py follows sentences through to objects."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clevr_implicit_builder.expressions.kinds import PAPER_KINDS, comparison_kind
from clevr_implicit_builder.expressions.wording import listed, texts
from clevr_implicit_builder.scenes.schema import CLEVR, Group, Schema
from tie_models.predictor.language.reader import read_sentence
from tie_models.predictor.language.words import Vocabulary

PAIR = "one of the only two objects with"
ALL = "color, shape, material and size"


@pytest.mark.parametrize(
    ("text", "wording"),
    [
        ("Two things match in colour and form. Which is nearer?", f"The front {PAIR} the same color and shape"),
        ("of the two objects with nothing in common, the one at the back", f"The rear {PAIR} different {ALL}"),
        ("the left twin", f"The left {PAIR} the same {ALL}"),
        ("the right of the two with no size or color in common", f"The right {PAIR} different size and color"),
        (
            "the left of two with the same size but not the same hue",
            f"The left {PAIR} the same size but different color",
        ),
        ("the left of the two that share color or shape", f"The left {PAIR} the same color or shape"),
        ("Two things match in colour. Not the left one.", f"The right {PAIR} the same color"),
        ("Two things match in colour. Which is not nearer?", f"The rear {PAIR} the same color"),
        ("Two things match in size; the left one, not its partner", f"The left {PAIR} the same size"),
        ("The partner of the left one of the two objects with the same color", f"The right {PAIR} the same color"),
        (
            "The left one of the only two objects with the same red color",
            f"The left {PAIR.replace('objects', 'red objects')} the same color",
        ),
        ("where is the big shiny ball?", "The large metal sphere"),
        ("the shinier cube", "The metal cube"),
        ("the red cubee", "The red cube"),
        ("the cube on the sphere's left", "The cube left of the sphere"),
        ("Find the red ball. Now the cube to its left.", "The cube left of the red sphere"),
        ("the one on the left of the two cubes", "The left one of the two cubes"),
        ("the ball on the left of the two cubes", "The sphere left of the two cubes"),
        ("the last cube from the left", "The rightmost cube"),
        ("the cube which has a cylinder behind it", "The cube in front of any cylinder"),
        ("Apart from the red cube, which is the leftmost object?", "The leftmost object (other than the red cubes)"),
        ("the item that matches the green cube in shape", "The object with the same shape as the green cube"),
        ("Two things match in colour. Which is left?", f"The left {PAIR} the same color"),
        ("The purple cylinder(s)", "The purple cylinder"),
        ("The second one of the sphere(s) from left", "The second leftmost sphere"),
        ("The first one of the cyan balls from right", "The rightmost cyan sphere"),
        ("The nineth one of the thing(s) from front", "The 9th frontmost object"),
        (
            "The first one of the box(es) from left that are behind the second one of the red thing(s) from front",
            "The leftmost cube behind the second frontmost red object",
        ),
        ("Any other thing(s) that have the same size as the cube(s)", "The object with the same size as the cube"),
        ("Ignore the cubes. Which of the remaining objects is leftmost?", "The leftmost non-cube object"),
    ],
)
def test_a_sentence_is_read_into_its_meaning(text, wording):
    assert read_sentence(text).meaning.wording() == wording


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("the pink cube", '"pink"'),
        ("the cute ball", '"cute"'),
        ("the left one of the two objects with the same weight", '"weight"'),
        ("the cube under the sphere", '"under"'),
        ("the thing after the cube", '"after"'),
        ("the object on the cube", '"on the cube"'),
        ("the red object between the two cubes", '"between the two cubes"'),
        ("the left or right cube", "left or right"),
        ("the second cube", '"second"'),
        ("the red blue cube", '"red blue"'),
        ("the red cube, the blue ball", '"the blue ball"'),
        ("the other one", '"the other one"'),
        ("the left cube, not", '"not"'),
        ("the cube that no sphere is behind", '"no sphere"'),
        ("the cube without a ball behind it", '"behind it"'),
        ("the ball behind the cube, not in front of it", '"in front of it"'),
        ("There is a red cube. Which of the other cubes is behind it?", '"behind it"'),
        ("the left of the two objects that are not completely different", "not completely different"),
        ("the left of the three objects with the same color", '"the three objects"'),
        ("that's right", '"right", which describes nothing'),
        ("the cube, right?", '"right", which describes nothing'),
        ("the cube right there", '"right", which describes nothing'),
        ("Two things match in colour. That's right.", '"right", which describes nothing'),
        ("what is left?", '"left", which describes nothing'),
        ("that is the right answer", '"right answer"'),
        ("what's left behind", '"left behind"'),
        ("go back", '"back", which describes nothing'),
        ("The first one of the fully visible cube(s) from left", '"fully visible"'),
        ("How many cubes are there?", '"how", "many"'),
        ("Is the cube red?", "a yes or a no"),
        ("What color is the left one of the two objects with the same size?", '"what color"'),
    ],
)
def test_a_refusal_names_the_words_that_were_not_understood(text, named):
    reading = read_sentence(text)
    assert (reading.meaning, reading.certainty) == (None, 0)
    assert named in reading.warnings[0]


def test_an_unknown_description_is_followed_by_the_values_that_are_known():
    _, colors = read_sentence("the pink cube").warnings
    assert colors == f"The known colors are {listed(CLEVR.values['color'])}."
    assert f"The known shapes are {listed(CLEVR.values['shape'])}." in read_sentence("the red cone").warnings
    assert len(read_sentence("the cube under the sphere").warnings) == 1


@pytest.mark.parametrize("word", ["almost", "unless", "former", "hidden", "zzqx"])
def test_an_unknown_word_stops_the_reading_wherever_it_stands(word):
    words = ["the", "left", "one", "of", "the", "two", "objects", "with", "the", "same", "color"]
    for place in range(len(words) + 1):
        assert read_sentence(" ".join([*words[:place], word, *words[place:]])).meaning is None


@pytest.mark.parametrize("kind", PAPER_KINDS)
def test_a_datasets_wordings_are_read_in_its_own_words(kind):
    rooks = Group("white rooks", ("front pattern", "type"), {"color": ("white",)})
    board = Schema({"color": ("black", "white"), "front pattern": ("left", "plain"), "type": ("a", "b")}, (rooks,))
    for schema, group in ((CLEVR, CLEVR.groups[0]), (board, rooks)):
        for template in (comparison_kind(kind).template, *comparison_kind(kind).paraphrases[group is rooks :]):
            names = group.attributes[::-1]
            blanks = [""] * len(names) * (1 + (kind == "different"))
            text = texts(kind, "right", names, blanks, template, group.noun).expression
            noun = group.noun if group.noun in text else "objects"
            assert read_sentence(text, Vocabulary.of(schema)).meaning.as_row() == (kind, "right", names, noun)


def test_the_shared_phrasings_mean_what_the_datasets_wording_does(shared_data):
    for line in (shared_data / "cases" / "phrasings.jsonl").read_text().splitlines():
        case = json.loads(line)
        names = case["attributes"] or ["color", "size"]
        for side, word in case["sides"].items():
            row = read_sentence(case["template"].format(side=word, attributes=listed(names))).meaning.as_row()
            assert (*row[:2], set(row[2])) == (case["kind"], side, set(names))


def test_peoples_questions_are_hardly_ever_taken_for_references(shared_data):
    """About one in a hundred is a reference, such as "Which object is behind the red box?"."""
    questions = (shared_data / "clevr-humans-questions.txt").read_text().splitlines()
    meanings = [read_sentence(text).meaning for text in questions]
    assert sum(bool(meaning and meaning.quantifier == "the") for meaning in meanings) < 0.02 * len(questions)


@given(
    st.text(max_size=100) | st.lists(st.sampled_from(sorted(Vocabulary.of(CLEVR).phrases)), max_size=8).map(" ".join)
)
def test_any_text_gets_a_meaning_or_a_reason(text):
    reading = read_sentence(f"a {text}")
    assert reading.meaning.wording() if reading.meaning else reading.warnings
