import numpy as np
import pytest
from pycocotools import mask as coco_masks

from masking_bench import Grid, summarize
from masking_bench.measures.hidden import MaskedObject, category_pixels, object_map, recall_bands
from masking_bench.records import Original
from vl_common.labels.formats.coco import read_coco

BOX = [0, 0, 4, 3]


def test_run_lengths_go_down_the_columns_and_start_with_the_background():
    found = object_map((4, 3), BOX, {"size": [3, 4], "counts": [1, 3, 8]})
    assert np.argwhere(found).tolist() == [[0, 1], [1, 0], [2, 0]]


@pytest.mark.parametrize(
    "outline", [None, [], [[1, 1, 2, 2]], {"size": [9, 9], "counts": [1, 80]}, {"size": [3, 4], "counts": [12]}]
)
def test_the_box_stands_in_for_an_outline_that_is_missing_or_does_not_fit(outline):
    assert object_map((4, 3), [0, 0, 2, 2], outline).sum() == 4


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_polygons_are_filled_as_cocos_own_code_fills_them(shared_data):
    for image in read_coco(shared_data / "coco/annotations/instances_val2017.json").entries[:10]:
        for each in (each for each in image.labels if not each.crowd and min(each.box[2:]) > 60):
            theirs = coco_masks.decode(coco_masks.frPyObjects(list(map(list, each.outline)), *image.size[::-1])).any(
                axis=2
            )
            ours = object_map(image.size, each.box, each.outline)
            assert (ours & theirs).sum() / (ours | theirs).sum() > 0.85


def test_a_category_is_the_union_of_its_objects_outlines():
    triangle = [[0, 0, 39, 0, 0, 39]]
    annotations = {"boxes": [[0, 0, 40, 40], [50, 0, 10, 10], [0, 0, 5, 5]], "outlines": [triangle, None, None]}
    original = Original(
        image_id="a", source="s", width=64, height=48, digest="d", categories=["dog", "dog", ""], **annotations
    )
    assert {name: len(pixels) for name, pixels in category_pixels(original).items()} == {"dog": 820 + 100}


def test_still_named_counts_only_what_the_unmasked_caption_named():
    seen = [MaskedObject("a", 0.8, True, True), MaskedObject("b", 1, False, True), MaskedObject("c", 0.9, False, False)]
    (band,) = recall_bands(seen)
    assert (band.hidden_from, band.objects, band.still_named.mean) == (0.8, 3, 0.5)
    assert (band.recall.mean, band.recall_unmasked) == pytest.approx((1 / 3, 2 / 3))


@pytest.mark.slow
def test_recall_falls_where_the_captioner_loses_sight_of_the_object(zoo, keepers, run):
    (summary,) = summarize(run(zoo, Grid([0.1, 0.3, 0.7, 0.9], [8], placement="grid"), captioners=keepers[:1]))
    recall = {band.hidden_from: band.still_named.mean for band in summary.recall}
    assert [recall[start] for start in (0, 0.2, 0.6, 0.8)] == [1, 1, 0, 0]
    assert sum(band.objects for band in summary.recall) == 12 * 4 * 3
