import pytest

from tie_models.predictor.photographs.nouns import labels_named, learnt_labels
from tie_models.predictor.photographs.reader import value_in
from tie_models.predictor.photographs.sentences import NotAComparison, Sentence, read_sentence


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
    ],
)
def test_a_sentence_gives_its_noun_attributes_and_side(text, noun, kind, attributes, side):
    assert read_sentence(text) == Sentence(noun, kind, tuple(attributes.split(",")), side)


def test_words_that_play_no_part_are_listed():
    sentence = read_sentence("The left one of two people with the same hat near the door")
    assert (sentence.attributes, sentence.left_out) == (("hat",), ("near", "door"))


@pytest.mark.parametrize(
    ("text", "lack"),
    [
        ("How many people are there?", "no two things"),
        ("The left one of the two people with hats", "compares nothing"),
        ("The two people with the same hat", "one side"),
        ("The left or right one of two people with the same hat", "one side"),
        ("The left one of two cars with the same color and different size", "others to differ"),
        ("The left one of two cars that are the same", "from 1 to 4 attributes"),
    ],
)
def test_anything_else_is_refused_with_what_it_lacks(text, lack):
    with pytest.raises(NotAComparison, match=lack):
        read_sentence(text)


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
    assert labels_named(noun, ["person", "bicycle", "bus", "knife", "skis", "hot dog"]) == labels


def test_categories_that_coco_never_labelled_are_not_known():
    unlabelled = ["street sign", "hat", "shoe", "eye glasses", "plate", "mirror", "window", "desk", "door", "blender"]
    assert learnt_labels(["N/A", "person", *unlabelled]) == ["person"]
    assert learnt_labels(["hat", "shoe"]) == ["hat", "shoe"]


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
