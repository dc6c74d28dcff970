import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageOps

from clevr_implicit_builder.sources.unanswerable_twins import unanswerable_twins
from tie_models import TiePipeline
from vl_common.boxes import iou
from vl_common.errors import UserError


def is_hit(result, bbox):
    return result.status == "ok" and iou(result.bbox, bbox) >= 0.5


def test_a_result_shows_what_was_understood_and_the_pair(pipeline, rows):
    row = rows[0]
    result = pipeline(row["image"], row["expression"].replace("The", "Please find the").replace("only ", ""))
    assert is_hit(result, row["bbox"]) and result.confidence > 0.8
    assert sorted(result.understood.replace(",", "").split()) == sorted(row["expression"].replace(",", "").split())
    assert iou(result.pair[1], row["objects"][row["partner"]]["bbox"]) >= 0.5


def test_not_one_side_is_the_other_object_and_a_guess_lowers_the_confidence(pipeline, rows):
    row = rows[0]
    denied = pipeline(row["image"], row["expression"].replace("The", "Not the") + ", but the other")
    assert is_hit(denied, row["objects"][row["partner"]]["bbox"])
    exact, mended = (
        pipeline(row["image"], row["expression"].replace("objects", each)) for each in ("objects", "objcets")
    )
    assert mended.bbox == exact.bbox and mended.confidence < 0.9 * exact.confidence
    assert mended.warnings == ['"objcets" was read as "objects".']


def test_a_plain_description_finds_its_object(pipeline, rows):
    for row in rows:
        names = [f"the {thing['color']} {thing['shape']}" for thing in row["objects"]]
        for name, thing in zip(names, row["objects"], strict=True):
            if names.count(name) == 1:
                assert is_hit(pipeline(row["image"], name), thing["bbox"])
                break


def test_no_pair_and_several_pairs_are_told_apart(pipeline, scenes):
    asked = [(Image.fromarray(picture.pixels()), twin.rows()[0]) for twin, picture in unanswerable_twins(scenes[:4], 0)]
    results = [pipeline(image, row["expression"]) for image, row in asked]
    assert {row["status"] for _, row in asked} == {"no match", "ambiguous"}
    right = [result for result, (_, row) in zip(results, asked, strict=True) if result.status == row["status"]]
    assert len(right) >= len(asked) - 1  # the detector may misread one object
    assert all(result.warnings and result.confidence < 0.5 and len(result.bbox) == 4 for result in right)


@pytest.mark.parametrize("colour", ["white", "black", "gray"])
def test_a_box_in_a_framed_picture_is_in_that_pictures_pixels(pipeline, rows, colour):
    for row in rows[:3]:
        x, y, width, height = row["bbox"]
        framed = ImageOps.expand(row["image"], (300, 40, 20, 200), colour)
        assert is_hit(pipeline(framed, row["expression"]), [x + 300, y + 40, width, height])


def test_most_tight_crops_are_answered(pipeline, rows):
    hits = []
    for row in rows:
        boxes = np.array([thing["bbox"] for thing in row["objects"]])
        (left, top), high = (boxes[:, :2].min(0) - 5).clip(0).astype(int), (boxes[:, :2] + boxes[:, 2:]).max(0) + 5
        crop = row["image"].crop((int(left), int(top), *map(int, np.minimum(high, row["image"].size))))
        hits.append(is_hit(pipeline(crop, row["expression"]), np.subtract(row["bbox"], [left, top, 0, 0]).tolist()))
    assert np.mean(hits) >= 0.8, hits


@pytest.mark.parametrize("name", ["blank", "coffee", "text", "microaneurysms"])
def test_a_picture_that_is_no_scene_is_not_ok(pipeline, name):
    image = Image.new("RGB", (480, 320), "gray") if name == "blank" else Image.fromarray(getattr(skimage.data, name)())
    result = pipeline(image, "the leftmost object")
    assert (result.status, result.confidence) == ("no match", 0)
    assert "CLEVR scene" in result.warnings[0]


def test_a_device_that_is_not_there_is_named():
    with pytest.raises(UserError, match="cuda:99"):
        TiePipeline.from_pretrained(device="cuda:99")
