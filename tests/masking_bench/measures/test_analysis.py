import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from masking_bench import Grid, summarize
from masking_bench.masks import Placement
from masking_bench.measures.analysis import curve_points, extreme_examples, paired_effect, resilience
from masking_bench.measures.coverage import coverage
from masking_bench.measures.heatmap import heat_map, heat_map_groups
from masking_bench.measures.scores import compare_scores, mean_score
from masking_bench.measures.words import mark_absent, named_but_absent
from masking_bench.records import Result
from vl_common.errors import UserError


def result(image_id, ratio, similarity, **fields):
    fields = {"caption": "", "achieved_ratio": ratio, **fields}
    return Result(image_id=image_id, source="s", captioner="m", ratio=ratio, similarity=similarity, **fields)


def curves(floor, values):
    originals = [result(image_id, 0, 1, unrelated_similarity=floor) for image_id in "ab"]
    return originals + [result(image_id, *point) for image_id in "ab" for point in values.items()]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({0.25: 1, 0.75: 1}, 1),
        ({0.25: 0.2, 0.75: 0.2}, 0),
        ({0.5: 0.6}, 0.5),
        ({0.1: 1, 0.2: 0.6, 0.9: 0.2}, (0.1 * 0.75 + 0.7 * 0.25) / 0.8),
    ],
)
def test_resilience_is_the_trapezoid_mean_above_the_floor(values, expected):
    in_a_region = result("a", 0.5, -1, region="objects")
    assert resilience([*curves(0.2, values), in_a_region]).mean == pytest.approx(expected)


@pytest.mark.parametrize("floor", [1, 0.95, None])
def test_a_constant_captioner_or_a_single_image_has_no_score(floor):
    assert resilience(curves(floor, {0.5: 1})) is None


def test_repeats_of_one_image_do_not_narrow_the_interval():
    once, often = (
        curve_points(result(str(image), 0.5, image / 10, repeat=n) for image in range(10) for n in range(repeats))[0]
        for repeats in (1, 30)
    )
    assert once.similarity.high - once.similarity.low > 0.3
    assert often.similarity == pytest.approx(once.similarity)


def test_pairing_removes_the_differences_between_images():
    rows = [
        result(str(n), 0.5, n / 10 + gain, color=color) for n in range(12) for color, gain in (("a", 0), ("b", 0.1))
    ]
    effect = paired_effect([*rows, result("unpaired", 0.5, -1, color="b")], "color", "b", "a")
    assert (effect.pairs, tuple(effect.difference)) == (12, pytest.approx((0.1, 0.1, 0.1)))


def test_the_best_survive_heavy_masks_and_the_worst_fail_under_light_ones():
    rows = [result("a", 0.1, 1), result("a", 0.9, 0), result("b", 0.1, 0.3), result("b", 0.9, 0.8)]
    assert extreme_examples(rows, 1) == ([rows[3]], [rows[2]])


@given(*[st.lists(st.sampled_from("aAb ß猫'<.\n")).map("".join)] * 2)
def test_marking_keeps_every_character(caption, other):
    assert "".join(text for text, _ in mark_absent(caption, other)) == caption


def test_only_new_words_are_marked():
    assert [text for text, new in mark_absent("Two dogs, in grass.", "two cats in Grass") if new] == ["dogs"]


def test_absent_colours_and_shapes_are_found_through_plurals_and_synonyms():
    caption = "Red cubes, two blue balls and a grey cylinder, scattered."
    assert named_but_absent(caption, [("red", "cube"), ("green", "cylinder")]) == {"blue", "sphere"}


def map_of(run, photo, tmp_path, captioner, **grid):
    photo(size=(128, 96)).save(tmp_path / "one.png")
    finished = run(tmp_path / "one.png", Grid([0.4], [24], **grid), captioners=[captioner])
    return heat_map([row for row in finished.results if row.ratio], finished.originals["one.png"], finished.grid)


def test_the_heat_map_finds_the_patch_that_a_scripted_captioner_reads(run, photo, tmp_path):
    def reads_one_patch(image):
        return "nothing" if (np.asarray(image)[24:36, 84:96, 2] == 127).mean() > 0.5 else "a bird"

    heat = map_of(run, photo, tmp_path, reads_one_patch, repeats=50)
    row, column = np.unravel_index(np.nanargmax(heat.drop), heat.drop.shape)  # a cell is two pixels
    assert 12 <= row < 18
    assert 42 <= column < 48
    assert heat.p_value <= 0.01
    assert heat.significant[15, 45]
    assert not heat.significant[:, :30].any()


@pytest.mark.parametrize("captioner", [lambda image: "same", lambda image: f"w{zlib.crc32(image.tobytes()) % 2}"])
def test_a_captioner_that_ignores_position_has_no_hot_spot(run, photo, tmp_path, captioner):
    heat = map_of(run, photo, tmp_path, captioner, repeats=50)
    assert heat.p_value > 0.05
    assert not heat.significant.any()


def test_colours_do_not_count_as_placements(run, photo, tmp_path):
    with pytest.raises(UserError, match="needs 50 placements, not 49"):
        map_of(run, photo, tmp_path, lambda image: "same", repeats=49, colors=["black", "white"])
    assert not heat_map_groups(result("a", 0.4, 1, repeat=n, color=color) for n in range(49) for color in "ab")


def test_a_few_odd_captions_do_not_earn_a_constant_captioner_a_resilience(zoo, run):
    def nearly_constant(image):
        number = int(np.asarray(image)[..., 2].max()) - 200
        return f"odd{number}" if number < 3 else "A nice photo."

    (summary,) = summarize(run(zoo, Grid([0.5], [8]), captioners=[nearly_constant]))
    assert summary.floor < 0.6
    assert summary.resilience is None
    assert "55% of pairs of them get the same words" in summary.why_no_resilience


def compared(measure, one, other):
    """`one` and `other` hold each image's values."""
    scores = (
        mean_score(
            [value for each in by_image for value in each], [str(n) for n, each in enumerate(by_image) for _ in each]
        )
        for by_image in (one, other)
    )
    (comparison,) = compare_scores("a", "b", *({(measure, "masked"): score} for score in scores))
    return comparison


def test_pairing_finds_a_small_steady_gap_between_captioners_on_very_different_images():
    comparison = compared("cider", [[n + 0.1 + n % 2 / 50] for n in range(20)], [[n] for n in range(20)])
    assert tuple(comparison.difference) == pytest.approx((0.11, 0.105, 0.115), abs=0.001)
    assert (comparison.better, comparison.p < 0.01) == ("a", True)


def test_a_difference_by_mention_is_that_of_the_two_shares_however_many_objects_each_names():
    comparison = compared("chair_mention", [[1, 1, 1, 0]] * 10 + [[1]] * 10, [[0]] * 15 + [[]] * 5)
    assert comparison.difference.mean == pytest.approx(0.8)
    assert (comparison.better, comparison.images) == ("b", 20)


def test_coverage_shows_that_squares_favour_the_centre_and_uniform_masks_do_not():
    squares, uniform = (coverage((640, 480), 128, 0.5, Grid(placement=name)) for name in ("squares", "uniform"))
    full_size = np.mean([Placement((640, 480), 128, "d", 0, n).mask(640 * 240) for n in range(60)], axis=0)
    border = (full_size.sum() - full_size[32:-32, 32:-32].sum()) / (640 * 480 - 576 * 416)
    assert (squares.centre, squares.border) == pytest.approx((full_size[120:360, 160:480].mean(), border), abs=0.03)
    assert squares.centre > 5 * squares.border
    assert uniform.centre == pytest.approx(uniform.border, abs=0.04)
