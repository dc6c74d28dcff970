import json
from collections import defaultdict

import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clevr_implicit_builder.storage.dataset import load_split
from masking_bench import Grid, Selection, build_benchmark
from masking_bench.regions import REFERRING_REGIONS, ReferringBoxes, box_map, referring_regions
from vl_common.errors import UserError


def inverted(image, mask):
    """Changes every masked pixel, so that a test can count them."""
    return image.point(lambda value: 255 - value)


GRID = Grid([0.5, 1], [16], [inverted], regions=REFERRING_REGIONS)


def built(source, out, grid=GRID, **selection):
    folder = build_benchmark(source, out / "masked", grid, selection=Selection(**selection))
    return list(datasets.load_dataset(str(folder), split="test")), json.loads((folder / "manifest.json").read_text())


def changed_pixels(rows):
    """Each masked row, with the map of the pixels in which it differs from its unmasked row."""
    unmasked = {row["id"]: np.asarray(row["image"]) for row in rows if not row["ratio"]}
    return [(row, (np.asarray(row["image"]) != unmasked[row["source_id"]]).any(axis=2)) for row in rows if row["ratio"]]


@pytest.fixture(scope="module")
def twins(tiny_dataset, tmp_path_factory):
    return built(tiny_dataset, tmp_path_factory.mktemp("twins"), config="diagnostic", sample=4)


def test_a_masked_row_keeps_its_text_its_box_and_its_other_columns(twins, tiny_dataset):
    rows, manifest = twins
    source = {row["id"]: row for row in load_split(tiny_dataset, "test", "diagnostic").remove_columns("image")}
    assert len({row["id"] for row in rows}) == len({row["mask_id"] for row in rows}) == len(rows) == 4 * 7
    for row in rows:
        kept = {name: cell for name, cell in source[row["source_id"]].items() if name not in ("id", "twin")}
        assert {name: row[name] for name in kept} == kept
    assert (manifest["referring"]["config"], manifest["referring"]["left_out"]) == ("diagnostic", {})


def test_twins_are_adjacent_and_under_the_same_mask(twins):
    rows, _ = twins
    for one, other in zip(rows[::2], rows[1::2], strict=True):
        assert (one["twin"], other["twin"]) == (other["id"], one["id"])
        assert (one["region"], one["ratio"]) == (other["region"], other["ratio"])


def test_the_three_regions_lose_exactly_as_many_pixels_each_from_its_own_boxes(twins):
    counts = defaultdict(dict)
    for row, changed in changed_pixels(twins[0]):
        boxes = [thing["bbox"] for thing in row["objects"]]
        referent, partner = (box_map((480, 320), [boxes[row[role]]]) for role in ("target", "partner"))
        allowed = {
            "referent": referent & ~partner,
            "partner": partner & ~referent,
            "others": box_map((480, 320), boxes) & ~referent & ~partner,
        }
        assert not (changed & ~allowed[row["region"]]).any()
        assert changed.sum() == row["masked_pixels"] >= row["ratio"] * min(each.sum() for each in allowed.values())
        counts[row["source_id"], row["ratio"]][row["region"]] = changed.sum()
    assert {(len(by_region), len(set(by_region.values()))) for by_region in counts.values()} == {(3, 1)}


boxes = st.tuples(*[st.integers(-3, 12)] * 2, *[st.integers(0, 12)] * 2)


@given(boxes, boxes, st.lists(boxes, max_size=3))
def test_however_boxes_overlap_no_other_region_touches_the_referent_or_the_partner(referent, partner, others):
    maps = referring_regions((16, 12), ReferringBoxes([referent], [partner], others), REFERRING_REGIONS).maps
    assert not ((maps["partner"] | maps["others"]) & box_map((16, 12), [referent])).any()
    assert not ((maps["referent"] | maps["others"]) & box_map((16, 12), [partner])).any()


@pytest.mark.parametrize(
    ("config", "regions"), [("explicit", {"referent", "others"}), ("paraphrased", set(REFERRING_REGIONS))]
)
def test_a_config_gets_the_regions_that_its_columns_allow(tiny_dataset, tmp_path, capsys, config, regions):
    rows, manifest = built(tiny_dataset, tmp_path, Grid([1], regions=REFERRING_REGIONS), config=config, sample=1)
    assert {row["region"] for row in rows if row["ratio"]} == set(manifest["grid"]["regions"]) == regions
    assert ("there is no region partner" in capsys.readouterr().err) == ("partner" not in regions)


def test_rows_without_a_referent_can_be_masked_anywhere_and_keep_an_empty_box(tiny_dataset, tmp_path):
    rows, _ = built(tiny_dataset, tmp_path, Grid([0.5], regions=["anywhere"]), config="unanswerable", sample=1)
    assert None in [row["bbox"] for row in rows if row["ratio"]]


def test_a_captioner_gets_each_picture_of_a_masked_referring_set_once(tiny_dataset, tmp_path, run):
    sample = Selection(sample=2, config="explicit")
    folder = build_benchmark(
        tiny_dataset, tmp_path / "masked", Grid([0.5], regions=["anywhere", "referent"]), selection=sample
    )
    assert len(datasets.load_dataset(str(folder), split="test")) > 2 * 3
    live = run(tiny_dataset, Grid([0.5], regions=["anywhere"]), out="live", selection=sample)
    assert run(folder).results == live.results
    with pytest.raises(UserError, match="partner is for grounding"):
        run(tiny_dataset, Grid([0.5], regions=["anywhere", "partner"]))


def test_a_share_of_the_grid_must_divide_among_the_referring_regions():
    with pytest.raises(UserError, match="`masks_per_image` must be a multiple of 3"):
        Grid(regions=REFERRING_REGIONS, masks_per_image=4)
    masks = Grid(regions=REFERRING_REGIONS, masks_per_image=6).masks((480, 320), True, 5)
    assert len({frozenset(each.ratio for each in masks if each.region == name) for name in REFERRING_REGIONS}) == 1


@pytest.fixture
def table(tmp_path, photo):
    """Writes rows as a referring set of another origin, whose images lie in a folder of their own."""
    (tmp_path / "pictures").mkdir()
    for name in ("a", "b"):
        photo(ord(name)).save(tmp_path / "pictures" / f"{name}.png")

    def build(*rows, grid=GRID, **selection):
        (tmp_path / "refs.jsonl").write_text("\n".join(map(json.dumps, rows)))
        selection = {"box_format": "xyxy", "images": tmp_path / "pictures", **selection}
        return built(tmp_path / "refs.jsonl", tmp_path, grid, **selection)

    return build


CUP = {"id": "cup", "file_name": "a.png", "sentence": "the cup", "bbox": [0, 0, 10, 10], "split": "TestA"}
PLATE = {**CUP, "id": "plate", "sentence": "the plate", "bbox": [5, 0, 35, 20]}


def test_a_tables_other_rows_give_the_region_others_and_its_boxes_become_xywh(table, capsys, tmp_path):
    alone = {**CUP, "id": "alone", "file_name": "b.png"}
    rows, manifest = table(CUP, PLATE, alone, split="testa")
    assert {(row["expression"], *row["bbox"]) for row in rows} == {
        ("the cup", 0, 0, 10, 10),
        ("the plate", 5, 0, 30, 20),
    }
    lost = {
        (row["source_id"], row["region"]): changed.sum() for row, changed in changed_pixels(rows) if row["ratio"] == 1
    }
    assert lost == {
        ("cup", "referent"): 100,
        ("cup", "others"): 100,
        ("plate", "referent"): 50,
        ("plate", "others"): 50,
    }
    assert manifest["referring"]["left_out"] == {"alone": "the region others has no box"}
    assert "there is no region partner" in capsys.readouterr().err
    assert str(tmp_path) not in json.dumps(manifest)


def test_a_row_whose_partner_is_nearly_covered_by_its_referent_is_left_out(table, capsys):
    pair = {**CUP, "partner_bbox": [20, 0, 26, 6], "candidates": [CUP["bbox"], [20, 0, 26, 6], [40, 20, 60, 40]]}
    rows, _ = table(pair, {**pair, "id": "covered", "partner_bbox": [1, 0, 11, 10]})
    assert {(row["source_id"], row["ratio"], changed.sum()) for row, changed in changed_pixels(rows)} == {
        ("cup", 0.5, 18),
        ("cup", 1, 36),
    }
    assert "In the row covered, the region referent has 10 pixels outside the other boxes" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"box_format": None}, "Pass `box_format`"),
        ({"grid": Grid(block_sizes=[8], regions=["partner"])}, "no row names a partner"),
    ],
)
def test_a_table_that_cannot_give_the_regions_is_refused_with_the_cause(table, options, message):
    with pytest.raises(UserError, match=message):
        table(CUP, PLATE, **options)


def test_naming_the_column_of_texts_keeps_them_under_masks_anywhere(table):
    rows, _ = table(CUP, grid=Grid([0.5], [8], regions=["anywhere"]), text_column="sentence")
    assert [(row["id"], row["expression"]) for row in rows] == [
        ("cup", "the cup"),
        ("cup~anywhere-0.5-8-gray-0", "the cup"),
    ]


def test_plain_images_are_refused_for_a_referring_region(photos, tmp_path):
    for source in (None, photos):
        with pytest.raises(UserError, match="referring set"):
            build_benchmark(source, tmp_path / "masked", GRID)
