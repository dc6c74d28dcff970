import math

import pytest
import torch
from PIL import Image

from tie_models.box_ops import from_pixels, overlaps, to_pixels
from tie_models.grounding.grounder import GROUNDERS
from tie_models.grounding.vltvg import Verification, VltvgConfig
from tie_models.metrics import scene_matches, values_match
from tie_models.perception.tokens import BOX, FEATURES, SCORE
from tie_models.perception.views import close_ups
from tie_models.presets import Schedule
from tie_models.text import normalise
from tie_models.training.augment import mirrored, mirrored_text, renamed
from tie_models.training.loop import batch_numbers
from tie_models.training.optimizer import make_optimizer
from tie_models.words import VALUE_WORDS, build_tokenizer, encode
from vl_common.errors import UserError


@pytest.mark.parametrize(
    ("predicted", "kind", "right"),
    [
        ("blue red cube sphere", "different", True),
        ("red cube blue sphere", "different", False),
        ("blue red cube sphere", "same", False),
        ("red blue", "different", False),
    ],
)
def test_order_is_free_only_within_a_different_attribute(predicted, kind, right):
    assert values_match(predicted.split(), ["red", "blue", "cube", "sphere"], kind) == right


def test_a_scene_is_wrong_with_any_extra_missing_or_misread_object():
    cube = {"color": "red", "shape": "cube", "material": "metal", "size": "small", "bbox": [0, 0, 10, 10]}
    found = [[cube], [cube, cube], [], [{**cube, "size": "large"}], [{**cube, "bbox": [8, 0, 10, 10]}]]
    assert [scene_matches(objects, [cube]) for objects in found] == [True, False, False, False, False]


def test_boxes_round_trip_and_overlap():
    boxes = from_pixels([[0, 0, 40, 40], [80, 0, 40, 40]], (480, 320))
    assert to_pixels(boxes[1], (960, 640)) == [160, 0, 80, 80]
    assert [float(value) for value in overlaps(*boxes)] == pytest.approx([0, -1 / 3], abs=1e-5)


def test_a_close_up_is_centred_on_its_box():
    image = Image.new("RGB", (480, 320))
    image.paste("white", (440, 100, 480, 140))
    (crop,) = close_ups(image, from_pixels([[440, 100, 40, 40]], image.size))
    assert crop[:, 6:26, 6:26].min() == 1
    assert crop[:, :, :3].max() == crop[:, :, -3:].max() == 0


def test_each_epoch_holds_every_example_once():
    numbers = torch.cat([batch_numbers(0, step, 4, 10) for step in range(5)]).tolist()
    assert sorted(numbers[:10]) == sorted(numbers[10:]) == list(range(10))
    assert numbers[:10] != numbers[10:]


def test_sorting_batches_by_length_loses_no_example():
    batches = [batch_numbers(0, step, 4, 16, lengths=range(16)).tolist() for step in range(4)]
    assert sorted(batches) == torch.arange(16).view(4, 4).tolist()


def test_renaming_keeps_words_and_objects_in_step():
    torch.manual_seed(0)
    objects, names = renamed(torch.eye(FEATURES)[None, : len(VALUE_WORDS)])
    assert names.tolist() == objects[0].argmax(1).tolist() != list(range(len(VALUE_WORDS)))


def test_a_flip_moves_the_boxes_and_swaps_the_words():
    objects = torch.zeros(2, 2, FEATURES)  # each scene's second token is padding
    objects[:, 0, BOX], objects[:, 0, SCORE] = torch.tensor([0.25, 0.5, 0.1, 0.1]), 1
    scenes, boxes = mirrored(objects, objects[:, 0, BOX], torch.tensor([True, False]))
    assert (scenes[..., BOX.start].tolist(), boxes[:, 0].tolist()) == ([[0.75, 0], [0.25, 0]], [0.75, 0.25])
    assert mirrored_text("The left one, right of the bright cube") == "The right one, left of the bright cube"


def test_verification_follows_its_formula():
    torch.manual_seed(0)
    module, image = Verification(VltvgConfig(width=4, heads=1)), torch.zeros(1, 1, 4)
    with torch.no_grad():
        module.said.weight.zero_()
        module.seen.bias.copy_(torch.eye(4)[0])
        for said, expected in ((0, 1.0), (1, math.exp(-2))):
            module.said.bias.copy_(torch.eye(4)[said])
            assert module(image, image, torch.ones(1, 1, dtype=torch.bool)).item() == pytest.approx(expected)


def test_a_long_prompt_is_refused_and_never_cut():
    with pytest.raises(UserError, match="the limit is 64"):
        encode(build_tokenizer(), ["red " * 70 + "[MASK]"])


@pytest.mark.parametrize("family", GROUNDERS.values())
def test_a_grounder_learns_to_follow_the_text(family):
    torch.manual_seed(1)
    model = family(family.config_class(vocab_size=20, width=16, layers=1, heads=2, feed_forward=32))
    objects = torch.zeros(2, 2, FEATURES)
    objects[..., :2], objects[..., SCORE] = torch.eye(2), 1
    objects[..., BOX] = target = torch.tensor([[0.2, 0.5, 0.1, 0.1], [0.8, 0.4, 0.1, 0.2]])
    ids, optimizer = torch.tensor([[2, 5], [2, 6]]), make_optimizer(model, Schedule(80, 2, 0.01))
    for _ in range(80):
        model(ids, objects, target)["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()
    assert overlaps(model(ids, objects)["box"], target)[0].min() > 0.7


def test_case_spelling_spaces_and_a_full_stop_change_nothing():
    assert (
        normalise("  the LEFT  one with the same Colour ,shape, and size. ")
        == "The left one with the same color, shape and size"
    )


@pytest.mark.parametrize(("text", "message"), [(" . ", "empty"), ("red " * 200, "the limit is 300"), (None, "string")])
def test_unusable_text_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        normalise(text)
