from types import SimpleNamespace

import pytest
from PIL import Image, ImageDraw

from tie_models.predictor.photographs import PhotographPipeline
from tie_models.predictor.photographs.detectors import Proposal
from tie_models.predictor.photographs.reader import Reader
from vl_common.boxes import iou
from vl_common.errors import UserError
from vl_common.models.naming import open_model

from endpoint_stand_in import Endpoint, error

TEXT = "The {} one of the only two people with the same shirt color"
COLORS = {(255, 0, 0): "Red.", (0, 0, 255): "blue", (0, 128, 0): "It is green", (0, 0, 0): "I cannot tell"}


class FixedDetector(SimpleNamespace):
    threshold = 0.5

    def covers_several_labels(self, noun):
        return noun == "vehicles"

    def __call__(self, image, noun):
        return self.proposals


def box(place):
    return [10 + 100 * place, 20, 80, 60]


def name_the_centre(request):
    return COLORS[request.image.getpixel((request.image.width // 2, request.image.height // 2))]


def answer(colors, text, labels=None, reply=name_the_centre):
    picture = Image.new("RGB", (100 * len(colors), 100), "white")
    for place, color in enumerate(colors):
        ImageDraw.Draw(picture).rectangle((10 + 100 * place, 20, 90 + 100 * place, 80), color)
    proposals = [Proposal(label, box(place), 0.9) for place, label in enumerate(labels or ["person"] * len(colors))]
    detector = FixedDetector(proposals=[*proposals[::-1], Proposal("person", [0, 0, 5, 5], 0.1)])
    with Endpoint(reply) as server:
        return PhotographPipeline(detector, Reader(open_model("reader", endpoint=server.url)))(picture, text)


@pytest.mark.parametrize(("side", "places"), [("left", (1, 3)), ("right", (3, 1))])
def test_the_values_that_pair_up_fill_the_masks(side, places):
    result = answer(["blue", "red", "green", "red"], TEXT.format(side))
    assert (result.status, result.warnings, result.bbox) == ("ok", [], box(places[0]))
    assert result.pair == [box(place) for place in places]
    assert result.prompt.endswith("the same [MASK] shirt color")
    assert result.explicit == f"The {side} one of the only two people with the same red shirt color"
    assert [each.values["shirt color"] for each in result.candidates] == ["blue", "red", "green", "red"]


@pytest.mark.parametrize(
    ("colors", "status"),
    [
        (["red", "blue", "green"], "no match"),
        (["red"], "no match"),
        (["black", "black", "red"], "no match"),
        (["red", "red", "red"], "ambiguous"),
    ],
)
def test_without_exactly_one_pair_the_box_is_only_a_guess(colors, status):
    result = answer(colors, TEXT.format("left"))
    assert (result.status, result.confidence, result.bbox) == (status, 0, box(0))
    assert result.warnings


def test_within_a_group_the_detectors_label_is_the_type():
    text = "The right one of the only two vehicles with the same type"
    result = answer(["red"] * 3, text, ["bus", "bus", "car"], lambda _: error(400))
    assert (result.status, result.bbox, result.explicit.split()[-2]) == ("ok", box(1), "bus")


def test_a_failed_request_is_an_error_and_no_value():
    def reply(request):
        return "red" if request.number else error(400, "too large")

    with pytest.raises(UserError, match="too large"):
        answer(["red", "blue"], TEXT.format("left"), reply=reply)


def test_other_text_is_not_understood():
    assert answer(["red", "red"], "How many people are there?").status == "not understood"


@pytest.mark.network
def test_the_published_detr_finds_a_person_and_says_which_nouns_it_lacks():
    from skimage.data import astronaut

    picture = Image.fromarray(astronaut())
    pipeline = PhotographPipeline.from_pretrained(reader="unused", endpoint="http://127.0.0.1:1/v1")
    pipeline.detector.processor.size = {"shortest_edge": 320, "longest_edge": 320}
    (person,) = pipeline(picture, TEXT.format("left")).candidates
    assert iou(person.bbox, [20, 15, 345, 495]) > 0.7
    lacking = pipeline(picture, "The left one of two hats with the same color")
    assert (lacking.status, 'does not know "hats"' in lacking.warnings[0]) == ("not understood", True)
