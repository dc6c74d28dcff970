import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
import transformers
from PIL import Image, ImageColor, ImageDraw

from clevr_implicit_builder.scenes.schema import CLEVR, Group, Schema
from clevr_implicit_builder.storage.dataset import load_split
from tie_models.cli import main
from tie_models.predictor.photographs import PhotographPipeline
from tie_models.predictor.photographs.detectors import LabelDetector, Proposal, load_detector
from tie_models.predictor.photographs.readers import ChatReader, ContrastiveReader
from vl_common.boxes import iou
from vl_common.errors import UserError
from vl_common.models.naming import open_model

from endpoint_stand_in import Endpoint, error
from tiny_contrastive import save_contrastive

TEXT = "The {} one of the only two people with the same shirt color"
COLORS = {(255, 0, 0): "Red.", (0, 0, 255): "blue", (0, 128, 0): "It is green", (0, 0, 0): "I cannot tell"}
COLORS |= {(192, 192, 192): "Silver", (128, 128, 128): "grey"}


class FixedDetector(LabelDetector):
    def __init__(self, proposals):
        names = dict(enumerate(["person", "bus", "car", "horse", "dog"]))
        super().__init__(SimpleNamespace(config=SimpleNamespace(id2label=names)), None, 0.5)
        self.proposals = proposals

    def __call__(self, image, labels):
        return [each for each in self.proposals if each.label in labels]


def box(place):
    return [10 + 100 * place, 20, 80, 60]


def name_the_centre(request):
    return COLORS[request.image.getpixel((request.image.width // 2, request.image.height // 2))]


def answer(colors, text, labels=None, reply=name_the_centre):
    picture = Image.new("RGB", (100 * len(colors), 100), "white")
    for place, color in enumerate(colors):
        ImageDraw.Draw(picture).rectangle((10 + 100 * place, 20, 90 + 100 * place, 80), color)
    proposals = [Proposal(label, box(place), 0.9) for place, label in enumerate(labels or ["person"] * len(colors))]
    detector = FixedDetector([*proposals[::-1], Proposal("person", [0, 0, 5, 5], 0.1)])
    with Endpoint(reply) as server:
        return PhotographPipeline(detector, ChatReader(open_model("reader", endpoint=server.url)))(picture, text)


@pytest.mark.parametrize(("side", "places"), [("left", (1, 3)), ("right", (3, 1))])
def test_the_values_that_pair_up_fill_the_masks(side, places):
    result = answer(["blue", "red", "green", "red"], TEXT.format(side))
    assert (result.status, len(result.warnings), result.bbox) == ("ok", 1, box(places[0]))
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


def test_an_answer_shows_the_readers_guesses_that_it_rests_on():
    result = answer(["blue", "red", "black"], "the red person")
    assert (result.status, result.bbox) == ("ok", box(1))
    assert "guess at each candidate's color. From the left: blue, red (the answer), unknown." in result.warnings[0]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("the dog on the left", "ok"),
        ("the dog on the right", "no match"),
        ("the dog next to the horse", "ok"),
        ("the dog next to the bus", "no match"),
    ],
)
def test_a_place_must_hold_in_a_photograph(text, status):
    assert answer(["red"] * 4, text, ["dog", "horse", "car", "bus"], lambda _: error(400)).status == status


def test_within_a_group_the_detectors_label_is_the_type():
    text = "The right one of the only two vehicles with the same type"
    result = answer(["red"] * 3, text, ["bus", "bus", "car"], lambda _: error(400))
    assert (result.status, result.bbox, result.explicit.split()[-2]) == ("ok", box(1), "bus")
    assert result.warnings == []  # no reader guessed


def test_a_failed_request_is_an_error_and_no_value():
    def reply(request):
        return "red" if request.number else error(400, "too large")

    with pytest.raises(UserError, match="too large"):
        answer(["red", "blue"], TEXT.format("left"), reply=reply)


def test_words_for_one_color_are_one_value():
    assert answer(["silver", "red", "gray"], TEXT.format("right")).bbox == box(2)


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("the left horse", 1),
        ("the right one of the two horses", 3),
        ("There are two horses. Not the left one.", 3),
        ("the horse left of the dog", 1),
        ("the leftmost animal that is not a horse", 2),
    ],
)
def test_nouns_and_places_need_no_reader(text, place):
    result = answer(["red"] * 4, text, ["car", "horse", "dog", "horse"], lambda _: error(400))
    assert (result.status, result.bbox) == ("ok", box(place))


def test_men_are_the_people_whom_the_reader_takes_for_men():
    def reply(request):
        return "A woman" if name_the_centre(request) == "Red." else "Male."

    result = answer(["red", "blue", "green"], "the left one of the two men", reply=reply)
    assert (result.status, result.bbox) == ("ok", box(1))


class ColorMeter:
    """A contrastive model whose vectors are colors: a crop's centre, and the color that a caption names."""

    def embed_images(self, images):
        return np.array([image.getpixel((image.width // 2, image.height // 2)) for image in images], float)

    def embed_texts(self, texts):
        return np.array([ImageColor.getrgb(text.split()[4]) for text in texts], float)

    def logits(self, images, texts):
        return -np.linalg.norm(images[:, None] - texts, axis=2) / 20


def test_a_contrastive_readers_probabilities_choose_the_pair_and_set_the_confidence():
    def with_third(color):
        picture = Image.new("RGB", (300, 100), "red")
        picture.paste("blue", (100, 0, 200, 100))
        picture.paste(color, (200, 0, 300, 100))
        pipeline = PhotographPipeline(None, ContrastiveReader(ColorMeter()))
        return pipeline(picture, "the right one of the two cars with the same color", [box(k) for k in range(3)])

    sure, doubtful = with_third("red"), with_third((255, 90, 0))
    assert doubtful.candidates[2].values == {"color": "orange"}
    assert (doubtful.status, doubtful.pair) == (sure.status, sure.pair) == ("ok", [box(2), box(0)])
    assert re.search(r"orange \(the answer, \d+% sure\)", doubtful.warnings[-1])
    assert doubtful.confidence < 0.5 < 0.9 < sure.confidence
    assert with_third("green").status == "no match"


def test_a_contrastive_reader_names_an_attribute_whose_values_it_lacks():
    pipeline = PhotographPipeline(None, ContrastiveReader(ColorMeter()))
    result = pipeline(Image.new("RGB", (300, 100)), "the left of two dogs of the same breed", [box(0), box(1)])
    assert (result.status, '"breed"' in result.warnings[0]) == ("not understood", True)


def test_true_boxes_are_scored_as_a_choice_and_give_each_objects_size(tiny_dataset, tmp_path, command):
    reader = save_contrastive(tmp_path / "reader")
    options = "--detector", "truth", "--reader", reader, "--out", tmp_path / "out"
    status, _, errors = command(main, "evaluate", tiny_dataset, *options)
    assert status == 0, errors
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    assert (results["protocol"], results["settings"]["detector"]) == ("choice", {"name": "truth"})
    row = load_split(tiny_dataset, "test")[0]
    pipeline = PhotographPipeline.from_pretrained("truth", str(reader), schema=CLEVR)
    read = pipeline(row["image"], "the large object", [thing["bbox"] for thing in row["objects"]]).candidates
    assert {(*each.bbox, each.values["size"]) for each in read} == {
        (*each["bbox"], each["size"]) for each in row["objects"]
    }


def test_true_boxes_are_told_apart_by_a_schemas_values():
    groups = Group("pieces", ("color",)), Group("blue pieces", (), {"color": ("blue",)})
    pipeline = PhotographPipeline(None, ContrastiveReader(ColorMeter()), Schema({"color": ("red", "blue")}, groups))
    picture = Image.new("RGB", (300, 100), "blue")
    picture.paste("red", (0, 0, 100, 100))
    assert pipeline(picture, "the left one of the two blue pieces", [box(k) for k in range(3)]).bbox == box(1)


def test_a_detector_is_shown_all_of_the_picture(tmp_path):
    config = transformers.YolosConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=[32, 32])
    transformers.YolosForObjectDetection(config).save_pretrained(tmp_path)
    transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32).save_pretrained(tmp_path)
    marked = Image.new("RGB", (300, 100))
    marked.paste("white", (0, 0, 30, 100))
    pixels = load_detector(str(tmp_path), "cpu").processor(images=marked, return_tensors="pt").pixel_values
    assert pixels[..., 0].min() > pixels[..., -1].max()


def test_other_text_is_not_understood():
    assert answer(["red", "red"], "How many people are there?").status == "not understood"


@pytest.mark.network
def test_the_published_detr_finds_a_person_and_says_which_nouns_it_lacks():
    from skimage.data import astronaut

    picture = Image.fromarray(astronaut())
    with Endpoint(lambda request: "orange") as server:
        pipeline = PhotographPipeline.from_pretrained(reader="reader", endpoint=server.url)
        pipeline.detector.processor.size = {"shortest_edge": 320, "longest_edge": 320}
        (person,) = pipeline(picture, TEXT.format("left")).candidates
    assert iou(person.bbox, [20, 15, 345, 495]) > 0.7
    lacking = pipeline(picture, "The left one of two hats with the same color")
    assert (lacking.status, 'does not know "hats"' in lacking.warnings[0]) == ("not understood", True)
