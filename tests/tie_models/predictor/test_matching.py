"""From a sentence to an object, in a scene whose objects are known."""

import numpy as np
import pytest

from clevr_implicit_builder.scenes.vocabulary import VALUES
from tie_models.predictor.language.reader import read_sentence
from tie_models.predictor.matching import SURE, DetectedObjects, match

# From left to right, each with how low it lies in the picture.
SCENE = [
    ("small red rubber cube", 0.7),
    ("large blue metal sphere", 0.3),
    ("large red metal cylinder", 0.5),
    ("small green rubber cube", 0.2),
    ("large yellow metal cube", 0.6),
    ("large gray metal sphere", 0.4),
]


def objects(scene=SCENE):
    boxes = np.array([[0.1 + 0.15 * place, depth, 0.1, 0.1] for place, (_, depth) in enumerate(scene)])
    values = {
        name: {value: np.array([value in words.split() for words, _ in scene], float) for value in options}
        for name, options in VALUES.items()
    }
    return DetectedObjects(boxes, np.full(len(scene), SURE), values, on_clevr_ground=True)


def found(text, among=None):
    return match(read_sentence(text).meaning, among or objects())


@pytest.mark.parametrize(
    ("text", "referent"),
    [
        ("Of the two objects with the same color, the one that isn't on the right", 0),
        ("Two things match in colour. One is a cube. Give me the other.", 2),
        ("the smaller of the two things with the same colour", 0),
        ("the left one of the two objects with the same shape, ignoring the cubes", 1),
        ("the left one of the two non-metal objects with the same shape", 0),
        ("the right one of the two non-cubes with the same color or shape", 5),
        ("the leftmost non-cube", 1),
        ("the cube that is neither red nor yellow", 3),
        ("not the blue ball, the other one", 5),
        ("the less shiny red thing", 0),
        ("the cube on the cylinder's left", 0),
        ("the cube that is not right of the cylinder", 0),
        ("the cube behind the spheres", 3),
        ("the thing left of the two spheres", 0),
        ("the leftmost object behind the cylinder", 1),
        ("the cube in front and to the right of the cylinder", 4),
        ("the ball with the cylinder to its left", 5),
        ("the object with the same color as the cylinder", 0),
        ("the closest cube to the gray ball", 4),
        ("the second cube from the left", 3),
        ("the first cube to the right of the cylinder", 3),
        ("the object with the same shape as the red cube but a different size", 4),
        ("the third closest object", 2),
        ("the middle one of the three cubes", 3),
        ("the front left cube", 0),
        ("the odd one out in shape", 2),
        ("the cube whose size differs from the other cubes", 4),
        ("the odd one out among the cubes", 4),
        ("two things are red, which is on the right?", 2),
        ("The left one of the yellow cube and the blue sphere", 1),
        ("the red cube on the left", 0),
        ("the green cube at the back", 3),
        ("the cylinder in the middle", 2),
        ("the rightmost red cube", 0),
        ("The first one of the red cube(s) from right", 0),
        ("of the things left of the blue ball, the one on the right", 0),
        ("of the two red things, the cylinder on the right", 2),
        ("the cylinder next to the yellow cube", 2),
        ("the red cube closest to the gray ball", 0),
    ],
)
def test_a_construction_finds_its_referent(text, referent):
    result = found(text)
    assert (result.status, result.referent) == ("ok", referent)


@pytest.mark.parametrize(
    ("text", "status", "reason"),
    [
        ("the cube on the right at the back", "ambiguous", "the sides lead to different ones"),
        ("the cube behind the sphere", "ambiguous", '2 objects fit "the sphere"'),
        ("the cube behind the purple things", "no match", 'No object fits "the purple objects"'),
        ("the left one of the two cubes", "ambiguous", '3 objects fit "the two cubes"'),
        ("the left one of the two cylinders", "no match", "Only 1 object fits"),
        ("the third sphere from the left", "no match", "Only 2 objects fit"),
        ("the larger of the two spheres", "ambiguous", "2 objects fit"),
        ("the left one of the two objects with the same color or shape", "ambiguous", "5 pairs fit"),
        ("the left one of the two objects with the same color, ignoring the cubes", "no match", "No pair fits"),
        ("the two objects with the same color", "ambiguous", "does not say which of the two"),
        ("the cylinders", "ambiguous", "does not say which"),
        ("the red cube on the right", "no match", 'fits "the red cube", and it is not on the right'),
        ("among the cubes, the red one on the right", "no match", "it is not on the right"),
        ("the right red cube", "no match", "it is not on the right"),
        ("the red cube to the right of the others", "no match", "it is not on the right"),
        ("the red cube on the left at the back", "no match", "it is not at the back"),
        ("the green cube in front", "no match", "it is not in front"),
        ("the gray ball in the middle", "no match", "it is not in the middle"),
        ("the cylinder behind the red cube on the right", "no match", "it is not on the right"),
        ("the red cube next to the gray ball", "no match", "near enough"),
        ("the object in the middle", "ambiguous", '6 objects fit "the object", and "middle" can pick only from three'),
    ],
)
def test_without_one_referent_the_status_says_why(text, status, reason):
    result = found(text)
    assert (result.status, reason in result.reason) == (status, True)


def test_a_doubtful_value_still_makes_the_likeliest_pair_and_lowers_the_chance():
    doubtful = objects()
    doubtful.values["color"]["red"][2], doubtful.values["color"]["brown"][2] = 0.3, 0.7
    result = found("the right one of the two objects with the same color", doubtful)
    assert (result.status, result.pair, round(result.chance, 1)) == ("ok", (2, 0), 0.3)


def test_objects_that_are_level_have_no_order():
    level = objects([("small red rubber cube", 0.5), ("small blue rubber cube", 0.501)])
    assert found("the front cube", level).status == "ambiguous"
