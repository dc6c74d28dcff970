import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from labelled_folders import write_picture
from pycocotools import mask as coco_masks

from vl_common.errors import UserError
from vl_common.labels import read_labelled_folder
from vl_common.labels.formats import coco
from vl_common.labels.formats.coco import is_coco, read_coco
from vl_common.labels.names import split_named

TRIANGLE = [1.5, 2, 11.5, 2, 11.5, 22]


def written(path, annotation=(), name="1.jpg", encoding="utf-8", **parts):
    stored = {
        "licenses": [{"id": 4, "name": "Attribution", "url": "https://example.org/by"}],
        "images": [{"id": 7, "file_name": name, "width": 64, "height": 48, "license": 4}],
        "categories": [{"id": 1, "name": "dog", "supercategory": "animal"}],
        "annotations": [{"image_id": 7, "category_id": 1, "bbox": [1, 2, 3, 4], **dict(annotation)}],
        **parts,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(stored), encoding)
    return path


def label_in(path):
    ((label,),) = (entry.labels for entry in read_coco(path).entries)
    return label


def test_cocos_own_files_are_read_whole(shared_data):
    captions, instances = map(read_coco, sorted((shared_data / "coco/annotations").iterdir()))
    assert [(len(entry.captions), entry.labels) for entry in captions.entries] == [(5, None)] * 79
    labels = [label for entry in instances.entries for label in entry.labels]
    assert (len(labels), len(instances.classes)) == (624, 80)
    assert all(isinstance(label.outline, dict if label.crowd else list) for label in labels)
    assert all("://" in entry.licence for entry in instances.entries)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_object_keeps_its_category_crowd_and_attributes(tmp_path, encoding):
    annotation = {"image_id": "7", "category_id": 1.0, "iscrowd": 1, "attributes": {"color": "red"}}
    path = written(tmp_path / "a.json", annotation, encoding=encoding)
    assert is_coco(path)
    (entry,), label = read_coco(path).entries, label_in(path)
    assert (entry.licence, entry.size, read_coco(path).classes) == (
        "https://example.org/by",
        (64, 48),
        {"dog": "animal"},
    )
    assert (label.name, label.box, label.crowd, label.attributes) == ("dog", [1, 2, 3, 4], True, {"color": "red"})


@pytest.mark.parametrize("segmentation", [[TRIANGLE], TRIANGLE, [TRIANGLE[:2], TRIANGLE[2:4], TRIANGLE[4:]]])
def test_an_object_without_a_box_gets_its_polygons(tmp_path, segmentation):
    label = label_in(written(tmp_path / "a.json", {"bbox": [], "segmentation": segmentation}))
    assert (label.box, list(map(list, label.outline))) == ([1.5, 2, 10, 20], [TRIANGLE])


def test_a_box_may_name_its_numbers(tmp_path):
    assert label_in(written(tmp_path / "a.json", {"bbox": {"x": 8, "y": 2, "width": 3, "height": 4}})).box == [
        8,
        2,
        3,
        4,
    ]


def test_cvats_mask_is_no_crowd(tmp_path):
    mask = {"iscrowd": 1, "segmentation": {"size": [2, 2], "counts": [1, 3]}}
    assert label_in(written(tmp_path / "a.json", mask)).crowd
    assert not label_in(written(tmp_path / "a.json", {**mask, "attributes": {"occluded": False}})).crowd


@given(arrays(np.uint8, st.tuples(st.integers(1, 40), st.integers(1, 40)), elements=st.integers(0, 1)))
def test_compressed_run_lengths_give_back_the_mask(tmp_path_factory, mask):
    packed = coco_masks.encode(np.asfortranarray(mask))
    segmentation = {"size": packed["size"], "counts": packed["counts"].decode()}
    path = written(tmp_path_factory.getbasetemp() / "runs.json", {"segmentation": segmentation})
    runs = label_in(path).outline["counts"]
    assert (np.repeat(np.arange(len(runs)) % 2, runs) == mask.ravel("F")).all()


def test_roboflows_project_is_neither_a_class_nor_a_supercategory(tmp_path):
    categories = [
        {"id": 0, "name": "pets", "supercategory": "none"},
        {"id": 1, "name": "dog", "supercategory": "pets"},
        {"id": 2, "name": "cat", "supercategory": "pets"},
    ]
    for listed, name in ((categories, "1.jpg"), (categories[1:], "1_jpg.rf.0a.jpg")):
        assert read_coco(written(tmp_path / "a.json", name=name, categories=listed)).classes == {"dog": "", "cat": ""}


@pytest.mark.parametrize(
    ("annotations", "images"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),
        ("annotations/instances_{}2017.json", "images/{}2017"),
        ("{}/_annotations.coco.json", "{}"),
        ("annotations/instances_{}.json", "images/{}"),
        ("{}/labels.json", "{}/data"),
    ],
)
def test_each_split_finds_its_own_images_though_names_repeat(tmp_path, annotations, images):
    files = {split: tmp_path / images.format(split) / "1.jpg" for split in ("train", "val")}
    for split, file in files.items():
        written(tmp_path / annotations.format(split))
        write_picture(file, (64, 48))

    def labelled():
        return {split_named(each.split): each.path for each in read_labelled_folder(tmp_path).images if each.labels}

    assert labelled() == {"train": files["train"], "validation": files["val"]}
    files["val"].rename(files["val"].with_name("2.jpg"))
    assert labelled() == {"train": files["train"]}


def test_other_json_and_other_tasks_are_passed_over(tmp_path):
    instances = written(tmp_path / "instances_val.json")
    written(tmp_path / "person_keypoints_val.json")
    (tmp_path / "karpathy.json").write_text('{"images": [{"filename": "a.jpg", "sentences": []}]}')
    (tmp_path / "metadata.json").write_text('{"file_name": "a.jpg", "image_id": 1}')
    assert list(filter(is_coco, tmp_path.iterdir())) == [instances]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"annotation": {"category_id": 9}}, "annotation 1: its category_id 9 is not in the list"),
        ({"annotation": {"bbox": [1, 2, -3, 4]}}, "annotation 1's bbox"),
        ({"annotation": {"segmentation": {"size": [2, 2], "counts": [1, 1]}}}, "do not add up"),
        ({"images": [{"id": 7}]}, "image 1 lacks the key 'file_name'"),
        ({"images": [{"id": 7, "file_name": name} for name in "ab"]}, "a and b share the id 7"),
        ({"images": None}, "no list of images"),
    ],
)
def test_a_damaged_file_is_named_with_the_place(tmp_path, changes, message):
    with pytest.raises(UserError, match=rf"a\.json.*{message}"):
        read_coco(written(tmp_path / "a.json", **changes))


@given(
    st.sampled_from(["image_id", "category_id", "bbox", "segmentation", "caption", "iscrowd", "segments_info"]),
    st.recursive(
        st.none() | st.integers() | st.floats() | st.text(max_size=3),
        lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.sampled_from(["size", "counts"]), inner),
    ),
)
def test_any_value_in_an_annotation_is_read_or_refused_by_name(tmp_path_factory, key, value):
    path = written(tmp_path_factory.getbasetemp() / "any.json", {key: value})
    try:
        assert all(label.box is None or len(label.box) == 4 for label in read_coco(path).entries[0].labels or ())
    except UserError as error:
        assert "any.json" in str(error)


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "a.json").open("wb") as file:
        file.truncate(coco.MAX_COCO_BYTES + 1)
    with pytest.raises(UserError, match="the limit is 1,024 MiB"):
        read_coco(tmp_path / "a.json")
