import pytest

from tie_models.modeling.tokens import from_pixels, overlaps, to_pixels
from tie_models.modeling.words import InputError, encode
from tie_models.training.vocabulary import build_tokenizer


def test_boxes_round_trip_and_overlap():
    boxes = from_pixels([[0, 0, 40, 40], [80, 0, 40, 40]], (480, 320))
    assert to_pixels(boxes[1], (960, 640)) == [160, 0, 80, 80]
    assert [float(value) for value in overlaps(*boxes)] == pytest.approx([0, -1 / 3], abs=1e-5)


def test_a_long_prompt_is_refused_and_never_cut():
    with pytest.raises(InputError, match="the limit is 64"):
        encode(build_tokenizer(), ["red " * 70 + "[MASK]"])
