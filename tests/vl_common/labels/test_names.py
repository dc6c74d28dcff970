from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vl_common.labels.names import ImageNames

ROOT = Path("/nowhere/set")


def matched(images, names, label_file="metadata.csv"):
    matches = ImageNames(ROOT / image for image in images).match(names, ROOT / label_file)
    return {name: path.relative_to(ROOT).as_posix() for name, path in matches.paths.items()}, matches


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("A.JPG", "Images/a.jpg"),
        ("C:\\Users\\me\\old name\\a.jpg", "Images/a.jpg"),
        ("/home/me/set/Images/a.jpg", "Images/a.jpg"),
        ("a", "Images/a.jpg"),
        ("a.PNG", "Images/a.jpg"),
        ("two%20words.jpg", "Images/two words.jpg"),
        ("139", "val2017/000000000139.jpg"),
        ("139.0", "val2014/COCO_val2014_000000000139.jpg"),
    ],
)
def test_a_name_from_another_machine_finds_its_image(name, image):
    assert matched([image, "other/b.jpg", "other/1390.jpg"], [name])[0] == {name: image}


@pytest.mark.parametrize(
    ("images", "name", "label_file"),
    [
        (["cats/2.jpg", "dogs/1.jpg"], "cats/1.jpg", "metadata.csv"),
        (["cats/2.jpg", "dogs/1.jpg"], "1.jpg", "cats/metadata.csv"),
        (["a/images/1.jpg", "b/images/2.jpg"], "images/1.jpg", "b/metadata.csv"),
        (["train/1.jpg"], "1.jpg", "valid/_annotations.coco.json"),
        (["train/1.jpg"], "test/1.jpg", "metadata.csv"),
        (["images/2.jpg", "masks/1.png"], "1.jpg", "metadata.csv"),
        (["001.png"], "1.jpg", "metadata.csv"),
    ],
)
def test_an_absent_image_never_borrows_a_namesake(images, name, label_file):
    paths, matches = matched(images, [name], label_file)
    assert (paths, matches.absent) == ({}, [name])


def test_a_name_that_fits_two_images_or_loses_to_a_better_one_is_reported():
    assert matched(["cats/1.jpg", "dogs/1.jpg"], ["1.jpg"])[1].ambiguous == ["1.jpg"]
    assert matched(["dogs/1.jpg"], ["cats/1.jpg", "dogs/1.jpg"])[1].absent == ["cats/1.jpg"]


def test_masks_among_the_annotations_do_not_hide_the_photographs():
    images = ["annotations/panoptic_val2017/1.png", "val2017/1.jpg"]
    assert matched(images, ["1.jpg"], "annotations/captions_val2017.json")[0] == {"1.jpg": "val2017/1.jpg"}


@given(st.sets(st.from_regex(r"((train|val|a|A)/){0,3}0?[1aA]\.jpg", fullmatch=True), min_size=1))
def test_a_path_from_the_files_own_folder_is_always_itself(images):
    assert matched(images, images)[0] == {image: image for image in images}
