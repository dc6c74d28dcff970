"""The dataset builder and the masking benchmark read one folder alike, and neither stores a picture's metadata."""

import json

import pytest
from labelled_folders import PRIVATE, ROOK_BOXES, WRITERS, as_coco, private_pictures, write_files

from clevr_implicit_builder import build_dataset
from clevr_implicit_builder.sources.layouts import prepare_source
from clevr_implicit_builder.sources.photographs import importer
from clevr_implicit_builder.sources.plans import Request
from clevr_implicit_builder.storage.dataset import parquet_rows
from hub_cards import push
from masking_bench import Grid, Selection, build_benchmark
from masking_bench.sources.dispatch import list_source
from vl_common.errors import UserError
from vl_common.labels import read_labelled_folder

FRUIT = list(zip(["apple", "pear", "apple"], ROOK_BOXES, strict=True))


def built(source, **options):
    plan = prepare_source(source, Request(**options)).plan
    return {each.image_id: each for jobs in plan.values() for job in jobs for each, _ in job()}


def masked(source):
    return {file.path.stem: file.annotations for file in list_source(source, Selection(), 0, source).files}


def boxes(annotated):
    return [thing["bbox"] for thing in annotated.objects]


@pytest.mark.parametrize("name", WRITERS)
def test_both_tools_read_each_format(tmp_path, name):
    write_files(tmp_path, WRITERS[name]({"a.png": FRUIT}), ["a.png"])
    photograph, original = built(tmp_path, noun="fruit")["a"], masked(tmp_path)["a"]
    assert boxes(photograph) == original.boxes == ROOK_BOXES
    assert (len(photograph.expressions), original.source_categories) == (1, ("apple", "pear"))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "count"), [("coco", 75), ("chess", 231)])
def test_both_tools_find_the_same_images_and_boxes_in_other_peoples_folders(shared_data, name, count):
    photographs, originals = (
        built(
            shared_data / name,
            noun=None if name == "coco" else "piece",
            attributes=["color", "type"] * (name == "chess"),
        ),
        masked(shared_data / name),
    )
    crowds = {
        each.path.stem: [x.box for x in each.labels if x.crowd]
        for each in read_labelled_folder(shared_data / name).images
    }
    assert len(photographs) == len(originals) == count
    for stem, original in originals.items():
        assert sorted(boxes(photographs[stem]) + crowds[stem]) == sorted(original.boxes)


def test_a_class_that_is_not_fully_labelled_gives_no_row_and_is_not_absent(tmp_path):
    lists = {"whole": ([2], []), "partly": ([2], [1]), "unchecked": ([], [])}
    images = [
        {"id": number, "file_name": f"{name}.png", "neg_category_ids": absent, "not_exhaustive_category_ids": partly}
        for number, (name, (absent, partly)) in enumerate(lists.items())
    ]
    categories = [{"id": number, "name": name} for number, name in enumerate(["apple", "pear", "plum"])]
    objects = {f"{name}.png": FRUIT for name in lists}
    write_files(tmp_path, as_coco(objects, images=images, categories=categories), objects)
    assert [name for name, each in built(tmp_path, noun="fruit").items() if each.expressions] == ["whole"]
    assert [name for name, each in masked(tmp_path).items() if "plum" not in each.source_categories] == ["unchecked"]


@pytest.mark.parametrize(("second", "rows"), [([12, 32, 18, 36], 0), ([19, 30, 20, 40], 1)])
def test_two_labels_on_one_object_are_no_pair_and_two_objects_that_overlap_are(tmp_path, capsys, second, rows):
    objects = {"bowl.png": [*FRUIT[:2], ("apple", second)], "tray.png": FRUIT}
    assert len(built(write_files(tmp_path, as_coco(objects), objects), noun="fruit")["bowl"].expressions) == rows
    assert ("two labels on one object, whose groups give no row: bowl.png" in capsys.readouterr().err) == (not rows)


def test_an_image_with_two_entries_is_left_out_by_both(tmp_path):
    (text,) = as_coco({"a.png": FRUIT[:2], "b.png": FRUIT, "twin.png": FRUIT[2:]}).values()
    write_files(tmp_path, {"labels.json": text.replace("twin", "a")}, ["a.png", "b.png"])
    assert list(built(tmp_path, noun="fruit")) == list(masked(tmp_path)) == ["b"]


def test_a_format_that_is_not_read_is_named(tmp_path):
    rows = [
        {"image": "a.png", "annotations": [{"label": "cat", "coordinates": {"x": 9, "y": 9, "width": 4, "height": 4}}]}
    ]
    with pytest.raises(UserError, match="but Create ML's JSON, which is not read"):
        built(write_files(tmp_path, {"_annotations.createml.json": json.dumps(rows)}, ["a.png"]))


@pytest.fixture
def private_source(tmp_path):
    pictures = {f"{number}{name}": file for number, (name, file) in enumerate(private_pictures().items())}
    source = write_files(tmp_path / "source", as_coco(dict.fromkeys(pictures, FRUIT)))
    for name, file in pictures.items():
        (source / name).write_bytes(file)
    return source


def test_neither_tool_stores_a_pictures_metadata(tmp_path, private_source):
    build_dataset(tmp_path / "out/rows", source=private_source, noun="fruit")
    build_benchmark(private_source, tmp_path / "out/masked", Grid(ratios=[0.5], block_sizes=[16]))
    stored = [
        row["image"]["bytes"]
        for path in tmp_path.glob("out/**/*.parquet")
        for row in parquet_rows(path)
        if "image" in row
    ]
    stored += [path.read_bytes() for path in tmp_path.glob("out/**/*.*")]
    assert len(stored) > 4 * len(private_pictures())
    assert not any(PRIVATE.encode() in each for each in stored)


def test_a_dataset_whose_pictures_hold_metadata_is_not_pushed(tmp_path, private_source, monkeypatch):
    monkeypatch.setattr(importer, "without_metadata", lambda encoded, name: encoded)
    build_dataset(tmp_path / "out", source=private_source, noun="fruit")
    with pytest.raises(UserError, match="holds a picture with EXIF data or text"):
        push(tmp_path / "out", "someone/rows", dry_run=True)
