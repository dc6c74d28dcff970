import random

import datasets
import numpy as np
import pytest

from masking_bench import Grid, build_benchmark, mask_image
from vl_common.errors import UserError


def test_one_image_is_masked_as_a_build_masks_it(photo, tmp_path):
    photo().save(tmp_path / "a.png")
    built = build_benchmark(tmp_path / "a.png", tmp_path / "built", Grid([0.3], [8], ["gray", "noise"], seed=3))
    _, *rows = datasets.load_dataset(str(built), split="test")
    assert [row["color"] for row in rows] == ["gray", "noise"]
    for row in rows:
        assert mask_image(photo(), 0.3, 8, row["color"], seed=3).tobytes() == row["image"].tobytes()


@pytest.mark.parametrize("ratio", [0, 0.25, 1])
def test_exactly_the_ratio_is_covered_and_the_input_is_left_alone(photo, ratio):
    image = photo().convert("RGBA")
    assert (np.asarray(mask_image(image, ratio, block=8, color="Grey")) == 127).all(axis=2).mean() == ratio
    assert image == photo().convert("RGBA")


def test_without_a_seed_each_call_draws_a_new_mask_from_pythons_generator(photo):
    def epoch():
        random.seed(0)
        return [mask_image(photo(), 0.5, 8, seed=None).tobytes() for _ in range(3)]

    assert len(set(epoch())) == 3
    assert epoch() == epoch()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ratio": 25}, "write 25% as 0.25"),
        ({"block": 49}, "from 1 to 48"),
        ({"color": "pink"}, "`color`: 'pink'"),
        ({"image": np.zeros((9, 9, 3))}, "must be a Pillow image"),
    ],
)
def test_a_bad_argument_is_named(photo, options, message):
    with pytest.raises(UserError, match=message):
        mask_image(**{"image": photo(), "ratio": 0.5, "block": 8, **options})
