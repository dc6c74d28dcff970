import pytest

from tie_models.predictor.language.reader import read_sentence
from tie_models.predictor.language.words import Vocabulary
from tie_models.predictor.photographs.detectors import labels_by_noun
from tie_models.predictor.photographs.pipeline import EVERYDAY_VALUES
from tie_models.predictor.photographs.readers import value_in

LABELS = ["person", "car", "bus", "dog", "cup", "horse", "teddy bear", "chair", "orange", "tie"]
WORDS = Vocabulary(EVERYDAY_VALUES, list(labels_by_noun(LABELS)), is_open=True)


@pytest.mark.parametrize(
    ("text", "noun", "kind", "attributes", "side"),
    [
        ("The left one of the only two people with the same shirt color", "people", "same", "shirt color", "left"),
        ("The left one of two persons with the same posture and gender", "persons", "same", "posture,gender", "left"),
        (
            "the RIGHT one of two cars with different colours, size and age.",
            "cars",
            "different",
            "color,size,age",
            "right",
        ),
        ("Of the only two teddy bears that share their colour, the rear one", "teddy bears", "same", "color", "behind"),
        ("Two people are wearing the same color shirt. Which is on the left?", "people", "same", "shirt color", "left"),
        ("Find the rightmost of the pair of dogs of the same breed", "dogs", "same", "breed", "right"),
        ("Two cups don't have the same pattern; pick the nearer one", "cups", "different", "pattern", "front"),
        ("The right one of two people with the same left hand gesture", "people", "same", "left hand gesture", "right"),
        (
            "The left one of two pieces of furniture that differ in type",
            "pieces of furniture",
            "different",
            "type",
            "left",
        ),
        ("The left one of two people with the same color of hair", "people", "same", "hair color", "left"),
        ("Of the two buses in the picture with matching color, the right one", "buses", "same", "color", "right"),
        ("Two people have the same tie. Not the left one.", "people", "same", "tie", "right"),
        ("The left one of the two garden gnomes whose hats match", "garden gnomes", "same", "hats", "left"),
    ],
)
def test_a_sentence_gives_its_noun_attributes_and_side(text, noun, kind, attributes, side):
    assert read_sentence(text, WORDS).meaning.as_row() == (kind, side, tuple(attributes.split(",")), noun)


@pytest.mark.parametrize(
    ("text", "wording"),
    [
        ("the left one of the two horses", "The left one of the two horses"),
        ("the flag on the left", "The leftmost flag"),
        ("the left horse", "The leftmost horse"),
        ("the bigger of the two men", "The larger one of the two male people"),
        ("the orange car behind the bus", "The orange car behind the bus"),
        ("the orange left of the gnome", "The orange left of the gnome"),
    ],
)
def test_a_photographs_sentence_need_not_compare(text, wording):
    assert read_sentence(text, WORDS).meaning.wording() == wording


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("How many people are there?", '"how", "many"'),
        ("the cup on the table", '"on the table"'),
        ("the tall horse", '"tall"'),
        ("the standing man on the left", '"standing"'),
        ("The left one of the two people with hats", '"hats"'),
        ("The left or right one of two people with the same hat", "left or right"),
        ("The left one of two cars that are the same", "does not say in which attributes"),
    ],
)
def test_anything_else_is_refused_with_its_words(text, named):
    reading = read_sentence(text, WORDS)
    assert (reading.meaning, named in reading.warnings[0]) == (None, True)


@pytest.mark.parametrize(
    ("noun", "labels"),
    [
        ("people", ["person"]),
        ("persons", ["person"]),
        ("buses", ["bus"]),
        ("knives", ["knife"]),
        ("pairs of skis", ["skis"]),
        ("bikes", ["bicycle"]),
        ("vehicles", ["bicycle", "bus"]),
        ("kitchen items", ["knife"]),
        ("hot dogs", ["hot dog"]),
        ("dogs", []),
    ],
)
def test_a_noun_names_its_label_or_its_group(noun, labels):
    assert labels_by_noun(["person", "bicycle", "bus", "knife", "skis", "hot dog"]).get(noun, []) == labels


def test_categories_that_coco_never_labelled_are_not_known():
    unlabelled = ["street sign", "hat", "shoe", "eye glasses", "plate", "mirror", "window", "desk", "door", "blender"]
    assert "hats" not in labels_by_noun(["N/A", "person", *unlabelled])
    assert labels_by_noun(["hat", "shoe"])["hats"] == ["hat"]


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        (" Red.", "red"),
        ("The shirt is Grey. It has stripes.", "gray"),
        ("<think>It is not red.</think>**Light-blue**", "light blue"),
        ("<think>It might be red", None),
        ("I cannot tell.", None),
        ("A person who walks along the beach", None),
    ],
)
def test_a_reply_gives_one_comparable_value_or_none(reply, value):
    assert value_in(reply) == value
