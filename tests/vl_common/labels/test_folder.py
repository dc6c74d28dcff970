"""Which files are the truth, which image a label belongs to, and what a label is."""

import json
import shutil
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from labelled_folders import ROOK_BOXES, SIZE, WRITERS, as_coco, as_csv, as_voc, as_yolo, scene, write_files

from vl_common.errors import UserError
from vl_common.files.textfiles import DEFAULT_MAX_BYTES
from vl_common.labels import read_labelled_folder
from vl_common.labels.formats import cvat, labelme, voc, yolo

FRUIT = list(zip(["apple", "pear", "apple"], ROOK_BOXES, strict=True))
ONE = {"a.png": FRUIT}


def objects_in(source):
    """The names and boxes of each labelled image, by its file's name."""
    images = read_labelled_folder(source).images
    return {each.path.name: [(x.name, x.box) for x in each.labels] for each in images if each.labels is not None}


def inside(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


BOXES = st.tuples(st.integers(0, 150), st.integers(0, 60), st.integers(2, 50), st.integers(2, 40))
OBJECTS = st.lists(
    st.tuples(st.sampled_from(["pêche", "a_b", "red car", "猫"]), BOXES), min_size=1, max_size=5, unique=True
)


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=15)
@given(st.dictionaries(st.sampled_from(["a.png", "b c.jpg", "007.png"]), OBJECTS, min_size=1))
def test_any_objects_come_back_from_any_format(tmp_path_factory, name, images):
    images = {file: [(name, list(box)) for name, box in objects] for file, objects in images.items()}
    root = write_files(tmp_path_factory.mktemp("any"), WRITERS[name](images), images)
    assert (objects_in(root), read_labelled_folder(root).formats) == (images, [name])


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=40)
@given(st.integers(0, 600), st.text('<>/"{}[],-.09e \n', max_size=3))
def test_a_damaged_file_is_read_or_named_and_never_crashes(tmp_path_factory, name, place, noise):
    file, text = WRITERS[name](ONE).popitem()
    place %= len(text)
    files = {**WRITERS[name](ONE), file: text[:place] + noise + text[place + 2 :]}
    try:
        for objects in objects_in(write_files(tmp_path_factory.mktemp("any"), files, ONE)).values():
            assert all(x >= 0 and 0 < w <= SIZE[0] - x for _, box in objects if box for x, _, w, _ in [box])
    except UserError as error:
        assert file in str(error)


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("YOLO", yolo.MAX_TEXT_BYTES),
        ("Pascal VOC", voc.MAX_VOC_BYTES),
        ("CVAT", cvat.MAX_CVAT_BYTES),
        ("LabelMe", labelme.MAX_LABELME_BYTES),
        ("a table", DEFAULT_MAX_BYTES),
    ],
)
def test_an_oversized_file_is_refused_unread(tmp_path, capsys, name, limit):
    files = WRITERS[name](ONE)
    with (write_files(tmp_path, files, ONE) / list(files)[-1]).open("ab") as file:
        file.truncate(limit + 1)
    try:
        assert objects_in(tmp_path) == {}
        message = capsys.readouterr().err
    except UserError as error:
        message = str(error)
    assert f"the limit is {limit // 2**20} MiB" in message


def test_xml_entities_are_never_expanded(tmp_path, capsys):
    ((name, text),) = as_voc(ONE).items()
    write_files(tmp_path, {name: '<!DOCTYPE a [<!ENTITY x "plum">]>' + text.replace("pear", "&x;")}, ONE)
    assert objects_in(tmp_path) == {}
    assert "a.xml declares XML entities" in capsys.readouterr().err


# Which files are the truth.


@pytest.mark.parametrize("name", WRITERS)
def test_scored_detections_are_named_and_never_labels(tmp_path, capsys, name):
    truth = as_csv(ONE) if name == "COCO" else as_coco(ONE)
    detections = {"a.png": [("pear", [52, 31, 20, 40])], "b.png": FRUIT}
    assert objects_in(write_files(tmp_path, truth | WRITERS[name](detections, scores=0.62), detections)) == ONE
    assert "scored detections" in capsys.readouterr().err


def test_a_score_of_one_on_every_label_is_no_detectors(tmp_path):
    assert objects_in(write_files(tmp_path, as_coco(ONE, scores=1.0), ONE)) == ONE


@pytest.mark.parametrize(("box", "exhaustive"), [([52, 31, 20, 40], None), ([170, 0, 20, 20], {"apple"})])
def test_a_detection_among_peoples_labels_is_dropped_and_may_be_an_object_that_they_missed(tmp_path, box, exhaustive):
    stored = json.loads(as_coco(ONE)["instances.json"])
    stored["annotations"].append({"image_id": 0, "category_id": 1, "bbox": box, "score": 0.8})
    (image,) = read_labelled_folder(write_files(tmp_path, {"all.json": json.dumps(stored)}, ONE)).images
    assert (len(image.labels), image.exhaustive) == (3, exhaustive)


@pytest.mark.parametrize(("first", "second"), list(combinations(WRITERS, 2)))
def test_two_files_must_label_an_image_alike(tmp_path, first, second):
    rounded = {"a.png": [(name, [x + 1, y, width, height]) for name, (x, y, width, height) in FRUIT[::-1]]}
    assert len(objects_in(write_files(tmp_path, WRITERS[first](ONE) | WRITERS[second](rounded), ONE))["a.png"]) == 3
    for other in (FRUIT[:2], [("pear", FRUIT[0][1]), *FRUIT[1:]]):
        files = WRITERS[second]({"a.png": other})
        with pytest.raises(UserError, match=r"label images/a\.png differently") as raised:
            objects_in(write_files(tmp_path, files))
        assert all(list(each)[-1] in str(raised.value) for each in (files, WRITERS[first](ONE)))


def test_one_file_as_the_source_is_the_only_truth(tmp_path):
    write_files(tmp_path, as_coco(ONE) | as_csv({"a.png": FRUIT[:1]}), ONE)
    assert objects_in(tmp_path / "instances.json") == ONE


def test_each_export_keeps_its_own_format_and_classes(tmp_path):
    tools, cars = {"b.png": [("hammer", [1, 2, 30, 40])]}, {"c.png": [("car", [1, 2, 30, 40])]}
    files = inside("fruit", as_yolo(ONE)) | inside("tools", as_yolo(tools)) | inside("cars", as_coco(cars))
    write_files(tmp_path, files, ["fruit/images/a.png", "tools/images/b.png", "cars/c.png"])
    assert objects_in(tmp_path) == ONE | tools | cars


@pytest.mark.parametrize(
    ("yaml_file", "places"),
    [
        ("cars.yaml", "path: cars\ntrain: images/train"),
        ("cars.yaml", "path: /home/someone/datasets/cars\ntrain: images/train\nval: images/val"),
        ("cars.yaml", "path: cars"),
        ("data.yaml", "train: cars/images/train"),
        ("data.yaml", "train: cars/list.txt"),
        ("configs/cars.yaml", "path: ../cars\ntrain: images/train"),
        ("configs/cars.yaml", "train: ../cars/images/train"),
    ],
)
def test_a_yaml_file_names_the_classes_of_its_own_images_only(tmp_path, yaml_file, places):
    line = "0 0.5 0.5 0.1 0.2\n"
    files = {"cars/labels/train/a.txt": line, "birds/labels/train/b.txt": line, "cars/list.txt": "./images/train/a.png"}
    write_files(
        tmp_path,
        {**files, yaml_file: f"{places}\nnames: [red-car]"},
        ["cars/images/train/a.png", "birds/images/train/b.png"],
    )
    car = {"a.png": [("red-car", [90, 40, 20, 20])]}
    assert objects_in(tmp_path / yaml_file) == car
    assert objects_in(tmp_path) == car | {"b.png": [("", [90, 40, 20, 20])]}


def test_two_lists_with_an_equal_claim_are_an_error(tmp_path):
    write_files(tmp_path, as_yolo(ONE) | {"obj.names": "cat\ndog"}, ONE)
    with pytest.raises(UserError, match=r"classes\.txt and .*obj\.names both name the classes"):
        objects_in(tmp_path)


# Which image a label belongs to.


@pytest.mark.parametrize("name", ["COCO", "CVAT"])
def test_two_entries_with_one_file_name_are_never_merged(tmp_path, capsys, name):
    files = WRITERS[name]({"a.png": FRUIT[:2], "b.png": FRUIT, "twin.png": FRUIT[2:]})
    write_files(tmp_path, {file: text.replace("twin", "a") for file, text in files.items()}, ["a.png", "b.png"])
    assert objects_in(tmp_path) == {"b.png": FRUIT}
    assert "two entries in one file, so their labels are not used: images/a.png" in capsys.readouterr().err


def test_two_rows_that_each_list_all_objects_are_never_merged(tmp_path):
    rows = (json.dumps({"file_name": "a.png", "boxes": [box], "labels": [name]}) for name, box in FRUIT)
    assert objects_in(write_files(tmp_path, {"metadata.jsonl": "\n".join(rows)}, ONE)) == {}


def test_a_tables_rows_add_up_unless_they_state_different_sizes(tmp_path):
    ((name, text),) = as_csv(ONE).items()
    assert objects_in(write_files(tmp_path, {name: text.replace("200,100", ",", 1)}, ONE)) == ONE
    assert objects_in(write_files(tmp_path, {name: text.replace("200,100", "400,200", 1)})) == {}


def test_another_suffix_an_encoded_name_or_an_identical_copy_is_no_absence(tmp_path, capsys):
    written = dict.fromkeys(["frame.PNG", "two%20words.png", "spare.png"], FRUIT)
    write_files(tmp_path, inside("annotations", as_coco(written)), ["frame.jpg", "two words.png", "spare.png"])
    shutil.copy(tmp_path / "images/spare.png", tmp_path)
    assert [len(image.labels) for image in read_labelled_folder(tmp_path).images] == [3, 3, 3]
    assert "warning" not in capsys.readouterr().err
    scene(0).save(tmp_path / "spare.png")
    assert "spare.png" not in objects_in(tmp_path)
    assert "fit several images" in capsys.readouterr().err


def test_pascal_vocs_own_layout_gives_splits_and_passes_over_parts_and_masks(tmp_path):
    head = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
    files = as_voc(dict.fromkeys(["a.jpg", "b.jpg"], FRUIT))
    files = {name: text.replace("<bndbox>", head + "<bndbox>") for name, text in files.items()}
    lists = {"Main/train.txt": "a", "Main/val.txt": "b", "Main/trainval.txt": "a\nb", "Segmentation/val.txt": "a"}
    write_files(
        tmp_path,
        files | inside("ImageSets", lists),
        ["JPEGImages/a.jpg", "JPEGImages/b.jpg", "SegmentationClass/a.png"],
    )
    assert objects_in(tmp_path) == {"a.jpg": FRUIT, "b.jpg": FRUIT}
    assert [image.split for image in read_labelled_folder(tmp_path).images] == ["train", "validation", ""]


# What a label is.


@pytest.mark.parametrize(
    ("extra", "settings"),
    [
        ("0.45 0.5 2 0.55 0.5 1 0 0 0 0.5 0.45 2", ""),
        ("0.46 0.5 0.54 0.5 0 0", ""),
        ("0.9 0.9 0.1 0.1", "kpt_shape: [2, 2]"),
    ],
)
def test_keypoints_are_no_polygon(tmp_path, extra, settings):
    write_files(tmp_path, {"labels/a.txt": f"0 0.5 0.5 0.1 0.2 {extra}", "data.yaml": f"names: [cat]\n{settings}"}, ONE)
    assert objects_in(tmp_path) == {"a.png": [("cat", [90, 40, 20, 20])]}


@pytest.mark.parametrize("corners", ["0.5 0.6 0.6 0.6 0.6 0.8 0.5 0.8", "0.5 0.6 0.55 0.6 0.6 0.7 0.6 0.8 0.5 0.8"])
def test_a_polygon_is_no_box_with_keypoints(tmp_path, corners):
    write_files(tmp_path, {"labels/a.txt": f"0 {corners}", "classes.txt": "cat"}, ONE)
    assert objects_in(tmp_path) == {"a.png": [("cat", [100, 60, 20, 20])]}


def cvat_with(shapes):
    return {
        "annotations.xml": f'<annotations><image name="a.png" width="200" height="100">{shapes}</image></annotations>'
    }


def voc_with(shape):
    return {"images/a.xml": f"<annotation><object><name>pen</name>{shape}</object></annotation>"}


def labelme_with(*shapes):
    records = [{"label": "pen", "shape_type": kind, "points": points, "group_id": 1} for kind, points in shapes]
    return {"images/a.json": json.dumps({"shapes": records, "imagePath": "a.png"})}


TURNED = {"image_id": 0, "category_id": 0, "bbox": [10, 43, 60, 10], "attributes": {"rotation": 90.0}}
UNTURNED = "<bndbox><xmin>10</xmin><ymin>43</ymin><xmax>70</xmax><ymax>53</ymax></bndbox>"


@pytest.mark.parametrize(
    "files",
    [
        as_coco({"a.png": [("pen", None)]}, annotations=[TURNED]),
        cvat_with('<box label="pen" xtl="10" ytl="43" xbr="70" ybr="53" rotation="90.00"/><tag label="desk"/>'),
        cvat_with('<ellipse label="pen" cx="40" cy="48" rx="30" ry="5" rotation="270"/>'),
        cvat_with('<mask label="pen" rle="0, 600" left="35" top="18" width="10" height="60"/>'),
        cvat_with(
            '<polygon label="pen" points="35,18;45,18;40,30" group_id="1"/>'
            '<polygon label="pen" points="35,60;45,60;40,78" group_id="1"/>'
        ),
        voc_with(f"{UNTURNED}<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"),
        voc_with("<robndbox><cx>40</cx><cy>48</cy><w>60</w><h>10</h><angle>1.570796</angle></robndbox>"),
        voc_with(
            "<polygon><pt><x>35</x><y>18</y></pt><pt><x>45</x><y>18</y></pt><pt><x>40</x><y>78</y></pt></polygon>"
        ),
        labelme_with(
            ("circle", [[40, 23], [43, 27]]), ("polygon", [[36, 60], [44, 60], [40, 78]]), ("point", [[0, 0]])
        ),
    ],
)
def test_any_shape_gives_the_box_around_what_is_seen(tmp_path, files):
    assert objects_in(write_files(tmp_path, files, ONE)) == {"a.png": [("pen", [35, 18, 10, 60])]}


def test_cvats_subsets_are_splits_and_its_video_format_is_named(tmp_path):
    box = '<box label="pen" xtl="1" ytl="1" xbr="9" ybr="9"><attribute name="color">red</attribute></box>'
    images = "".join(f'<image name="a.png" subset="{subset}">{box}</image>' for subset in ("Train", "Test"))
    write_files(
        tmp_path,
        {"annotations.xml": f"<annotations>{images}</annotations>"},
        ["images/Train/a.png", "images/Test/a.png"],
    )
    found = [(image.split, image.labels[0].attributes) for image in read_labelled_folder(tmp_path).images]
    assert found == [("test", {"color": "red"}), ("train", {"color": "red"})]
    with pytest.raises(UserError, match="CVAT for video"):
        objects_in(write_files(tmp_path, {"annotations.xml": "<annotations><track/></annotations>"}))


def test_a_number_among_class_names_is_a_name(tmp_path, capsys):
    coins = {"a.png": [("coin", [1, 1, 9, 9]), ("20", [21, 1, 9, 9])]}
    assert objects_in(write_files(tmp_path, as_csv(coins), coins)) == coins
    assert "warning" not in capsys.readouterr().err
    assert objects_in(write_files(tmp_path, as_csv({"a.png": coins["a.png"][1:]}))) == {"a.png": [("", [21, 1, 9, 9])]}
    assert "only numbers, such as 20" in capsys.readouterr().err
