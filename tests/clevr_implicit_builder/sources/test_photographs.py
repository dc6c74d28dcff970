import io
import shutil

import numpy as np
import pytest
from labelled_folders import CHESS, NAMES, ROOK_BOXES, ROOKS, write_coco, write_picture, write_yolo
from PIL import Image, ImageOps

from clevr_implicit_builder.build import build_dataset, merge_shards
from clevr_implicit_builder.checks.audit import audit_dataset
from clevr_implicit_builder.checks.verify import verify_dataset
from clevr_implicit_builder.cli import main
from clevr_implicit_builder.expressions.descriptions import plural
from clevr_implicit_builder.outputs.gallery import write_gallery
from clevr_implicit_builder.sources.layouts import prepare_source
from clevr_implicit_builder.sources.photographs.class_names import name_parts
from clevr_implicit_builder.sources.plans import Request
from clevr_implicit_builder.storage.dataset import StoredImages, load_split
from vl_common.errors import UserError

TRAFFIC = {"car": "vehicle", "bus": "vehicle", "cow": "animal", "dog": "animal"}
CROWDED = "".join(f"0 {x / 40} {y / 40} 0.02 0.02\n" for x in range(1, 40) for y in range(1, 40))
VEHICLES = list(zip(["car", "bus", "car"], ROOK_BOXES, strict=True))


def read(source, **options):
    """Each photograph's split, annotations and stored file, by id."""
    plan = prepare_source(source, Request(**options)).plan
    return {each.image_id: (split, each, file) for split, jobs in plan.items() for job in jobs for each, file in job()}


def boxes(annotated):
    return [thing["bbox"] for thing in annotated.objects]


def nouns(annotated):
    return {row["noun"] for row in annotated.expressions}


def test_a_yolo_folder_becomes_a_verified_dataset_that_credits_its_source(tmp_path, command):
    source = write_yolo(tmp_path / "my <set>", {"train/a": ROOKS, "train/empty": "", "valid/b": ROOKS})
    with (source / "data.yaml").open("a") as file:
        file.write("roboflow: {project: rooks, url: example.org/rooks, license: CC BY 4.0}\n")
    out, options = tmp_path / "out", ["--attributes", "color,type", "--noun", "piece", "--configs", "all,hard"]
    status, output, errors = command(main, "build", "--source", source, "--out", out, *options)
    assert status == 0
    assert "2 of 3 photographs (YOLO) give a row.\nNo row: 1 with fewer than 3 objects." in output
    assert "--configs hard has no effect" in errors
    assert "--configs paraphrased has no effect" in errors
    pieces, rooks = load_split(out, "validation")
    assert rooks["explicit"] == f"The {rooks['side']} one of the only two rooks with the same black color"
    assert (rooks["bbox"], rooks["candidates"]) == (ROOK_BOXES[0 if rooks["side"] == "left" else 2], [0, 1, 2])
    assert pieces["objects"][1] == {"color": "white", "type": "rook", "bbox": ROOK_BOXES[1]}
    photographs = load_split(out, "train", "photographs")
    assert list(photographs["image_id"]) == ["a", "empty"]
    assert StoredImages(photographs).encoded(0) == (source / "train/images/a.jpg").read_bytes()
    assert verify_dataset(out).problems == []
    assert audit_dataset(out)["baselines"]["default"]["split"] == "validation"
    assert "data:image/jpeg" in write_gallery(out, config="photographs").read_text("utf-8")
    header, card = (out / "README.md").read_text("utf-8").split("\n---\n", 1)
    assert ("license" in header, "<set>" in card, "example.org/rooks" in card) == (False, False, True)


def test_merged_shards_of_photographs_equal_one_build(tmp_path):
    source = write_yolo(tmp_path / "source")
    shards = [tmp_path / "0", tmp_path / "1"]
    for index, folder in enumerate(shards):
        build_dataset(folder, source=source, shard=f"{index}/2", **CHESS)
    merged, whole = merge_shards(shards, tmp_path / "merged"), build_dataset(tmp_path / "whole", source=source, **CHESS)
    assert [key for key in ("fingerprint", "schema", "imported") if merged[key] != whole[key]] == []


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + ROOKS.replace("\n", " \r\n\r\n"),
        ROOKS.replace(" ", "\t").replace(".", ","),
        ROOKS.replace(" ", ","),
        ROOKS.replace("\n", " 17\n"),
        ROOKS + ROOKS,
        "0 0.05 0.3 0.15 0.4 0.1 0.7\n" + ROOKS.split("\n", 1)[1],
    ],
)
def test_label_files_as_people_save_them_give_the_same_boxes(tmp_path, text):
    assert boxes(read(write_yolo(tmp_path, {"valid/a": text}), **CHESS)["a"][1]) == ROOK_BOXES


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "train/labels/b.txt").write_text("0 0.5 0.5"), "b.txt, line 1: expected"),
        (lambda root: (root / "train/labels/b.txt").write_text("\n9 0.5 0.5 0.1 0.1"), "b.txt, line 2: the class 9"),
        (lambda root: (root / "train/labels/b.txt").write_text("0 50 50 10 10"), "b.txt, line 1: its numbers"),
        (lambda root: (root / "train/labels/b.txt").write_text(CROWDED), "more than 1,000 labels"),
        (lambda root: (root / "train/labels/b.txt").unlink(), "with no labels are left out: train/images/b.jpg"),
        (lambda root: (root / "train/images/b.jpg").unlink(), "have no image: train/labels/b.txt"),
        (lambda root: (root / "train/images/b.jpg").write_bytes(b"\xff\xd8"), "b.jpg"),
        (lambda root: shutil.copy(root / "test/images/c.jpg", root / "train/images/b.jpg"), "b.jpg is a copy of"),
    ],
)
def test_a_photograph_that_cannot_be_used_is_named_and_costs_no_other(tmp_path, capsys, spoil, message):
    spoil(write_yolo(tmp_path))
    assert {name: split for name, (split, _, _) in read(tmp_path, **CHESS).items()} == {"a": "train", "c": "test"}
    assert message in capsys.readouterr().err


def test_a_stray_class_rules_out_only_the_groups_that_may_hold_it(tmp_path):
    pawns = "2 0.1 0.1 0.1 0.1\n3 0.3 0.1 0.1 0.1\n3 0.5 0.1 0.1 0.1\n"
    _, annotated, _ = read(write_yolo(tmp_path, {"valid/a": ROOKS + pawns + "4 0.98 0.5 0.1 0.4"}), **CHESS)["a"]
    assert nouns(annotated) == {"pawns"}
    assert annotated.objects[-1] == {"color": None, "type": "rook", "bbox": [186, 30, 14, 40]}


def test_splits_that_reuse_names_get_distinct_ids(tmp_path):
    assert set(read(write_yolo(tmp_path, dict.fromkeys(["train/a", "test/a"], ROOKS)), **CHESS)) == {
        "train-a",
        "test-a",
    }


def test_a_single_split_is_divided_into_three(tmp_path):
    found = read(write_yolo(tmp_path, {f"valid/{number}": ROOKS for number in range(10)}), **CHESS)
    assert sorted(split for split, _, _ in found.values()) == ["test"] * 2 + ["train"] * 6 + ["validation"] * 2
    assert len(read(tmp_path, images=3, **CHESS)) == 3
    for number in range(1, 5):
        shutil.copy(tmp_path / "valid/images/0.jpg", tmp_path / f"valid/images/{number}.jpg")
    found = read(tmp_path, **CHESS)
    assert len({found[str(number)][0] for number in range(5)}) == 1


def test_darknets_lists_give_the_splits(tmp_path):
    for name in "abc":
        write_picture(tmp_path / f"obj_train_data/{name}.png")
        (tmp_path / f"obj_train_data/{name}.txt").write_text(ROOKS)
    (tmp_path / "obj.names").write_text("\n".join(NAMES))
    (tmp_path / "train.txt").write_text("data/obj_train_data/a.png\ndata/obj_train_data/b.png\n")
    (tmp_path / "valid.txt").write_text("C:\\data\\obj_train_data\\c.png\n")
    assert [split for split, _, _ in read(tmp_path, **CHESS).values()] == ["train", "train", "validation"]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("labelled_upright", [True, False])
def test_boxes_follow_an_exif_rotation(tmp_path, orientation, labelled_upright):
    picture, exif = Image.new("RGB", (200, 100)), Image.Exif()
    picture.paste("white", (10, 20, 30, 60))
    exif[274] = orientation
    picture.save(tmp_path / "raw.png", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(tmp_path / "raw.png"))
    left, top, right, bottom = expected.getbbox()
    upright_box = [left, top, right - left, bottom - top]
    objects = [("car", upright_box if labelled_upright else [10, 20, 20, 40]), ("car", [45, 45, 9, 9])]
    objects.append(("bus", [70, 70, 9, 9]))
    write_coco(tmp_path / "coco", objects, TRAFFIC, expected.size if labelled_upright else picture.size)
    picture.save(tmp_path / "coco/val2017/a.jpg", exif=exif)
    _, annotated, file = read(tmp_path / "coco")["a"]
    stored = Image.open(io.BytesIO(file))
    assert boxes(annotated)[0] == upright_box
    assert (stored.format, dict(stored.getexif())) == ("JPEG", {})
    assert np.abs(np.asarray(stored, float) - np.asarray(expected)).mean() < 1


def test_damaged_exif_data_counts_as_upright(tmp_path):
    write_yolo(tmp_path, {"valid/a": ROOKS})
    write_picture(tmp_path / "valid/images/a.jpg", format="PNG", exif=b"Exif\0\0not a TIFF header")
    assert boxes(read(tmp_path, **CHESS)["a"][1]) == ROOK_BOXES


def test_labels_for_a_larger_image_are_scaled_and_for_another_shape_refused(tmp_path, capsys):
    doubled = [(name, [2 * number for number in box]) for name, box in VEHICLES]
    assert boxes(read(write_coco(tmp_path, doubled, TRAFFIC, (400, 200)))["a"][1]) == ROOK_BOXES
    with pytest.raises(UserError, match="1 with labels for another shape"):
        read(write_coco(tmp_path, VEHICLES, TRAFFIC, (200, 200)))
    assert "a.jpg is 200×100, and annotations/instances_val2017.json says 200×200" in capsys.readouterr().err


def test_supercategories_are_groups_and_a_crowd_rules_its_own_out(tmp_path):
    animals = list(zip(["cow", "cow", "dog"], ROOK_BOXES, strict=True))
    write_coco(tmp_path, VEHICLES + animals, TRAFFIC)
    assert nouns(read(tmp_path)["a"][1]) == {"vehicles", "animals"}
    assert nouns(read(tmp_path, noun="animal")["a"][1]) == {"animals"}
    write_coco(tmp_path, [*VEHICLES, *animals, ("dog", [0, 0, 50, 50], {"iscrowd": 1})], TRAFFIC)
    _, annotated, _ = read(tmp_path)["a"]
    assert (nouns(annotated), annotated.ruled_out, len(annotated.objects)) == ({"vehicles"}, ["animals"], 6)


def test_a_damaged_annotation_file_is_not_passed_over(tmp_path):
    (write_coco(tmp_path, VEHICLES, TRAFFIC) / "annotations/instances_train2017.json").write_text('{"info": ')
    with pytest.raises(UserError, match=r"instances_train2017\.json is not valid JSON"):
        read(tmp_path)


def test_cvats_attributes_are_compared_within_each_category(tmp_path):
    def painted(name, *colors):
        extras = [{"attributes": {"Body_Color": color, "occluded": False, "rotation": 0.0}} for color in colors]
        return [(name, [40 * place, 0, 20, 20], extra) for place, extra in enumerate(extras)]

    objects = painted("cow", "Dark_Brown", "white", "dark brown") + painted("car", "red", "red", "blue", "unknown")
    write_coco(tmp_path, [*objects, ("dog", [0, 0, 9, 9])], TRAFFIC)
    (row,) = read(tmp_path)["a"][1].expressions
    assert row["explicit"].endswith("two cows with the same dark brown body color")
    with pytest.raises(UserError, match="has 'colour'; they have 'body color'"):
        read(tmp_path, attributes=["colour"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "noun='piece'.*'black-rook'"),
        ({"attributes": ["color", "type", "size"]}, "do not have 3 part"),
        ({"attributes": ["color", "bbox"]}, "'bbox' is repeated, or cannot be"),
        ({"attributes": ["color"], "noun": "piece"}, "have several parts"),
        ({"noun": "<b>"}, "`noun` must be"),
    ],
)
def test_options_that_do_not_fit_the_source_are_explained(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        read(write_yolo(tmp_path, {"valid/a": ROOKS + "2 0.9 0.5 0.1 0.1"}), **options)


@pytest.mark.parametrize(
    ("names", "parts"),
    [
        (["Black Rook", "White Pawn"], [("black", "rook"), ("white", "pawn")]),
        (["BlackRook", "WhitePawn"], [("black", "rook"), ("white", "pawn")]),
        (["dark_blue-fire truck", "red-car"], [("dark blue", "fire truck"), ("red", "car")]),
        (["red-car", "blue-van", "light-blue-car"], [("red", "car"), ("blue", "van"), (None, None)]),
        (["red-car", "unknown-car", "red"], [("red", "car"), (None, "car"), ("red", None)]),
    ],
)
def test_class_names_are_cut_into_values(names, parts):
    assert list(name_parts(names, 2).values()) == parts


def test_plurals():
    plurals = {"cow": "cows", "person": "people", "pieces": "pieces", "oak leaf": "oak leaves", "food": "food items"}
    assert {noun: plural(noun) for noun in plurals} == plurals


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options", "rows"), [("chess", CHESS, 110), ("coco", {}, 5)])
def test_other_peoples_folders_give_verified_rows(shared_data, tmp_path, name, options, rows):
    manifest = build_dataset(tmp_path / "out", source=shared_data / name, **options)
    assert sum(manifest["rows"].values()) == rows
    assert verify_dataset(tmp_path / "out").problems == []
