import zlib

import numpy as np
import pytest

from masking_bench import Grid, compare, summarize
from masking_bench.masks import Placement
from masking_bench.measures.clevr import named_but_absent
from masking_bench.measures.positions import coverage, heat_map, heat_map_groups
from masking_bench.measures.steadiness import curve_points, effects_of, paired_effect, resilience_by_image
from masking_bench.measures.summary import mean_score, score_difference
from masking_bench.records import Result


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
    assert resilience_by_image([*curves(0.2, values), in_a_region], 0.2) == pytest.approx(
        {"a": expected, "b": expected}
    )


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
    assert (effect.images, tuple(effect.difference)) == (12, pytest.approx((0.1, 0.1, 0.1)))


def test_absent_colours_and_shapes_are_found_through_plurals_and_synonyms():
    caption = "Red cubes, two blue balls and a grey cylinder, with no yellow or brown things."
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


def test_colours_do_not_count_as_placements():
    assert not heat_map_groups(result("a", 0.4, 1, repeat=n, color=color) for n in range(49) for color in "ab")


def test_a_few_odd_captions_do_not_earn_a_constant_captioner_a_resilience(zoo, run):
    def nearly_constant(image):
        number = int(np.asarray(image)[..., 2].max()) - 200
        return f"odd{number}" if number < 3 else "A nice photo."

    (summary,) = summarize(run(zoo, Grid([0.5], [8]), captioners=[nearly_constant]))
    assert summary.floor < 0.6
    assert summary.resilience is None
    assert "55% of pairs of them get the same words" in summary.why_no_resilience


def compared(is_share, one, other):
    """`one` and `other` hold each image's values."""
    scores = (
        mean_score(
            [value for each in by_image for value in each], [str(n) for n, each in enumerate(by_image) for _ in each]
        )
        for by_image in (one, other)
    )
    return score_difference(*scores, is_share)[:2]


def test_pairing_finds_a_small_steady_gap_between_captioners_on_very_different_images():
    difference, p = compared(False, [[n + 0.1 + n % 2 / 50] for n in range(20)], [[n] for n in range(20)])
    assert tuple(difference) == pytest.approx((0.11, 0.105, 0.115), abs=0.001)
    assert p < 0.01


def test_a_difference_by_mention_is_that_of_the_two_shares_however_many_objects_each_names():
    difference, p = compared(True, [[1, 1, 1, 0]] * 10 + [[1]] * 10, [[0]] * 15 + [[]] * 5)
    assert difference.mean == pytest.approx(0.8)
    assert p < 0.01


@pytest.mark.usefixtures("real_figures")
def test_coverage_shows_that_squares_favour_the_centre_and_uniform_masks_do_not():
    squares, uniform = (
        coverage((640, 480), 128, 0.5, Grid(placement=name, exact=False)) for name in ("squares", "uniform")
    )
    full_size = np.mean([Placement((640, 480), 128, "d", 0, n).mask(640 * 240) for n in range(60)], axis=0)
    border = (full_size.sum() - full_size[32:-32, 32:-32].sum()) / (640 * 480 - 576 * 416)
    assert (squares.centre, squares.border) == pytest.approx((full_size[120:360, 160:480].mean(), border), abs=0.03)
    assert squares.centre > 5 * squares.border
    assert uniform.centre == pytest.approx(uniform.border, abs=0.04)


def test_a_captioner_that_is_silent_on_some_images_earns_nothing_there_and_is_not_the_steadier(zoo, run, monkeypatch):
    def sound(image):
        blue = np.asarray(image)[..., 2]
        return f"a pen{blue.max()}" + " blurred" * bool((blue == 127).any())

    def failing(image):
        return "" if np.asarray(image)[..., 2].max() < 206 else sound(image)

    whole, half = summaries = summarize(run(zoo, Grid([0.5], [8]), captioners=[sound, failing]))
    assert half.floor == whole.floor == 0.5
    assert half.resilience.mean == pytest.approx(whole.resilience.mean / 2)
    assert {(row.similarity, row.reference_similarity) for row in half.results if row.empty} == {(0, 0)}
    assert (compare(summaries)[0].measure, compare(summaries)[0].better) == ("resilience", "sound")
    monkeypatch.setattr("vl_common.bootstrap.SIGNIFICANCE", compare(summaries)[0].p_holm)
    assert compare(summaries)[0].better is None


def test_a_captioner_that_cannot_see_block_size_shows_no_effect_of_it(photo, run, tmp_path):
    def reads_the_centre(image):
        blue = np.asarray(image)[18:30, 24:40, 2]
        return " ".join(["seen"] * int((blue != 127).sum() // 12) + ["hidden"] * int((blue == 127).sum() // 12))

    (tmp_path / "many").mkdir()
    for number in range(30):
        photo(number).save(tmp_path / "many" / f"{number}.png")
    effects = {}
    for name, grid in (
        ("default", Grid([0.5], [2, 8], repeats=4)),
        ("squares", Grid([0.5], [2, 24], placement="squares")),
    ):
        (summary,) = summarize(run(tmp_path / "many", grid, captioners=[reads_the_centre]))
        effects[name] = summary.effects
    assert effects["default"][0].difference.low < 0 < effects["default"][0].difference.high
    assert effects["squares"] == []


def test_a_share_of_the_grid_recovers_the_whole_grids_resilience_and_effects():
    grid = Grid(np.arange(1, 10) / 10, [4, 8], ["black", "gray", "white"], masks_per_image=6)
    rows = [
        result(
            str(n),
            similarity=n % 5 / 50 + 0.8 - mask.ratio**2 / 2 + mask.block_size / 100 - (mask.color == "black") / 5,
            **mask._asdict(),
        )
        for n in range(18)
        for mask in grid.masks((9, 9), False, n)
    ]
    truth = (
        np.mean([n % 5 / 50 for n in range(18)])
        + 0.8
        - np.trapezoid(np.square(grid.ratios), grid.ratios) / 1.6
        + 0.06
        - 0.2 / 3
    )
    assert np.mean([*resilience_by_image(rows, 0).values()]) == pytest.approx(truth, abs=0.002)
    assert [effect.difference.mean for effect in effects_of(rows, grid)] == pytest.approx(
        [-0.2, -0.2, 0, 0.04], abs=1e-6
    )
