from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from masking_bench.benchmark import Masker
from masking_bench.grid import PRESETS, Grid
from masking_bench.masks import PLACEMENTS, Placement, paint, pixels_for
from masking_bench.records import Original
from masking_bench.regions import box_map
from vl_common.errors import UserError
from vl_common.seeds import derive_seed

ratios = st.integers(1, 100).map(lambda percent: percent / 100)
shapes = st.tuples(st.integers(1, 40), st.integers(1, 40)).flatmap(
    lambda size: st.tuples(st.just(size), st.integers(1, min(size)))
)


@given(shapes, ratios, st.integers(0, 5))
def test_a_mask_equals_dropping_blocks_one_by_one(shape, ratio, seed):
    (width, height), block = shape
    bits = np.random.PCG64(derive_seed("placement", seed, "digest", block, 0))
    expected, pixels = np.zeros((height, width), bool), pixels_for(ratio, width * height)
    while expected.sum() < pixels:
        y, x = divmod(int(bits.random_raw()) % ((width - block + 1) * (height - block + 1)), width - block + 1)
        expected[y : y + block, x : x + block] = True
    assert (Placement((width, height), block, "digest", seed).mask(pixels) == expected).all()


@given(shapes, ratios, ratios, st.booleans(), st.sampled_from([*PLACEMENTS.values()]))
def test_ratios_are_nested_in_whatever_order_they_are_asked_for(shape, one, other, exact, kind):
    size, block = shape
    low, high = (pixels_for(ratio, size[0] * size[1]) for ratio in sorted([one, other]))
    placement = kind(size, block, "digest")
    heavy, light = placement.mask(high, exact=exact), placement.mask(low, exact=exact)
    assert not (light & ~heavy).any()
    assert (light == kind(size, block, "digest").mask(low, exact=exact)).all()
    assert light.sum() == low if exact else low <= light.sum() < low + block**2


@given(shapes, ratios, st.integers(0, 5))
def test_a_uniform_mask_equals_dropping_blocks_that_wrap_around(shape, ratio, seed):
    (width, height), block = shape
    bits = np.random.PCG64(derive_seed("uniform placement", seed, "digest", block, 0))
    square = box_map((width, height), [[0, 0, block, block]])
    expected, pixels = np.zeros((height, width), bool), pixels_for(ratio, width * height)
    while expected.sum() < pixels:
        expected |= np.roll(square, divmod(int(bits.random_raw()) % (width * height), width), axis=(0, 1))
    assert (PLACEMENTS["uniform"]((width, height), block, "digest", seed).mask(pixels) == expected).all()


@pytest.mark.parametrize("exact", [False, True])
def test_uniform_masks_favour_no_pixel_where_squares_favour_the_centre(exact):
    def spread(name):
        masks = [PLACEMENTS[name]((16, 12), 8, "digest", 0, repeat).mask(72, exact=exact) for repeat in range(600)]
        return np.ptp(np.mean(masks, axis=0))

    assert spread("uniform") < 0.13  # six standard errors
    assert spread("squares") > 0.6


@given(shapes, ratios)
def test_a_grid_mask_hides_whole_cells(shape, ratio):
    (width, height), block = shape
    mask = PLACEMENTS["grid"]((width, height), block, "digest").mask(pixels_for(ratio, width * height))
    corners = mask[::block, ::block]
    assert (mask == np.kron(corners, np.ones((block, block), bool))[:height, :width]).all()


def test_masks_are_uniform_and_exact_unless_the_paper_or_an_old_manifest_says_otherwise():
    assert Grid().flags().endswith("--exact --placement uniform")
    assert PRESETS["paper"].grid.flags().endswith("--no-exact --placement squares")
    assert Grid.from_stored(Grid(placement="Grid").stored()).placement == "grid"
    assert Grid.from_stored({"exact": False}).placement == "squares"


def test_the_placement_is_the_same_in_every_release():
    assert np.flatnonzero(Placement((6, 4), 2, "digest").mask(6)).tolist() == [0, 1, 6, 7, 8, 9, 14, 15]


@pytest.mark.parametrize("change", [{"digest": "other"}, {"seed": 1}, {"repeat": 1}])
def test_content_seed_and_repeat_each_move_the_blocks(change):
    first, second = (Placement((64, 48), 4, **{"digest": "d", **extra}).mask(900) for extra in ({}, change))
    assert (first != second).any()


def test_an_exact_ratio_is_not_lost_to_rounding():
    assert [pixels_for(percent / 100, 100) for percent in range(101)] == list(range(101))


@pytest.mark.parametrize(("color", "level"), [("black", 0), ("gray", 127), ("white", 255)])
def test_painting_sets_only_the_masked_pixels(photo, color, level):
    image, mask = photo(), Placement((64, 48), 8, "digest").mask(700)
    painted = np.asarray(paint(image, mask, color))
    assert (painted[mask] == level).all()
    assert (painted[~mask] == np.asarray(photo())[~mask]).all()


@given(ratios, st.integers(1, 48), st.sampled_from([[[5, 5, 10, 12], [10, 10, 9, 9]], [[-4, 2, 66, 60]]]))
def test_objects_and_background_lose_equal_area(ratio, block, boxes):
    original = Original(image_id="a", source="s", width=64, height=48, digest="d", boxes=boxes)
    masker, inside = Masker(original, block, 0, Grid()), box_map((64, 48), boxes)
    objects, background = masker.mask(ratio, "objects"), masker.mask(ratio, "background")
    assert objects.sum() == background.sum() == pixels_for(ratio, min(inside.sum(), (~inside).sum()))
    assert not (objects & ~inside).any()
    assert not (background & inside).any()


def test_the_paper_preset_is_the_full_grid():
    grid = PRESETS["paper"].grid
    assert (len(grid.ratios), grid.ratios[0], grid.ratios[2], grid.ratios[-1]) == (19, 0.05, 0.15, 0.95)
    assert (grid.block_sizes, grid.colors) == ((4, 8, 16, 64, 128, 256), ("black", "gray", "white"))


def test_a_grid_ignores_order_spelling_and_duplicates():
    assert Grid([0.5, 0.25, 0.5], [8, 4], ["Grey", "black"]) == Grid([0.25, 0.5], [4, 8], ["black", "gray"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ratios": [25]}, "write 25% as 0.25"),
        ({"ratios": [float("nan")]}, "`ratios`"),
        ({"block_sizes": [0]}, "`block_sizes`"),
        ({"colors": ["pink"]}, "`colors`: 'pink'"),
        ({"placement": "round"}, "`placement`: 'round'"),
        ({"repeats": 0}, "`repeats`"),
        ({"repeats": 10**9}, "the limit is 100,000"),
    ],
)
def test_a_bad_grid_names_its_argument(options, message):
    with pytest.raises(UserError, match=message):
        Grid(**options)


@given(
    st.integers(1, 7), st.integers(1, 4), st.integers(1, 3), st.integers(1, 3), st.integers(1, 30), st.integers(0, 3)
)
def test_images_share_the_grid_evenly(ratios, blocks, colors, repeats, count, seed):
    whole = Grid(
        np.arange(1, ratios + 1) / 10, range(1, blocks + 1), ["black", "blur", "noise"][:colors], repeats, seed=seed
    )
    grid, size = replace(whole, masks_per_image=count), whole.masks_per_region
    shares = [grid.masks((9, 9), False, position) for position in range(size)]
    assert {len(set(share)) for share in shares} == {min(count, size)}
    assert Counter(mask for share in shares for mask in share) == dict.fromkeys(
        whole.masks((9, 9), False, 0), min(count, size)
    )


def test_nineteen_of_the_papers_masks_hold_every_ratio_and_every_block_in_every_colour():
    grid = replace(PRESETS["paper"].grid, masks_per_image=19)
    for position in range(20):
        share = grid.masks((640, 480), False, position)
        assert len({mask.ratio for mask in share}) == 19
        assert len({(mask.block_size, mask.color) for mask in share}) == 18
    assert share != replace(grid, seed=1).masks((640, 480), False, position)
    by_region = Counter(mask.region for mask in grid.masks((640, 480), True, 0))
    assert by_region == {"anywhere": 7, "objects": 6, "background": 6}
