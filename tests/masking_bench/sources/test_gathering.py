"""Joining annotations to images, the options on a folder, and what the user is told."""

import json
import re

import pytest

from vl_common.errors import UserError


def rows(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_rows_and_files_add_up_and_repeats_count_once(folder, found):
    files = {
        "metadata.csv": "file_name,caption,x,y,w,h\na.png,One,1,2,3,4\na.png,Two,5,6,7,8",
        "metadata.jsonl": rows(
            {"file_name": "a.png", "caption": "Two", "boxes": [[1, 2, 3, 4], [5, 6, 7, 8]], "labels": ["cat", "dog"]}
        ),
        "a.txt": "Three",
    }
    image = found(folder(["a.png"], files))["a.png"]
    assert image.references == ["One", "Two", "Three"]
    assert (image.boxes, image.categories) == ([[1, 2, 3, 4], [5, 6, 7, 8]], ["cat", "dog"])


def test_a_single_image_finds_what_is_beside_it_and_only_its_own(folder, found, capsys):
    table = "file_name,caption\npets/a.png,Not this\nb.png,Nor this\ngone.png,Lost"
    root = folder(["a.png", "b.png", "pets/a.png"], {"metadata.csv": table, "a.txt": "Mine", "taxes.csv": "1,2"})
    assert found(root / "a.png")["a.png"].references == ["Mine"]
    assert found(root / "b.png")["b.png"].references == ["Nor this"]
    assert "warning" not in capsys.readouterr().err


def test_a_file_above_the_source_is_read_only_where_it_must_mean_these_images(folder, found, capsys):
    root = folder(["Images/a.png", "edited/a.png"], {"captions.txt": "image,caption\na.png,A cat"})
    assert found(root / "Images")["a.png"].references == ["A cat"]
    assert not found(root / "edited")["a.png"].references
    assert "captions.txt was not read" in capsys.readouterr().err


def test_likely_files_that_were_not_read_are_named(folder, found, capsys):
    likely = ["predictions.jsonl", "generated_captions.csv", "voc/a.xml", "sheet.xlsx", "labels.txt", "metadata.json"]
    files = {
        **dict.fromkeys([*likely, "README.txt", "notes.txt"], "file_name,caption\na,A guess"),
        "metadata.json": {"v": 1},
    }
    assert not found(folder(["a.png"], files))["a.png"].references
    said = capsys.readouterr().err
    assert all(name in said for name in likely)
    assert "README" not in said
    assert "notes" not in said


def test_likely_columns_that_were_not_read_are_named_and_can_be_chosen(folder, found, capsys):
    row = {
        "file_name": "a.png",
        "id": 1,
        "width": 64,
        "légende": "Un chat qui dort",
        "polygon": [1, 2],
        "caption_id": 4,
    }
    root = folder(["a.png"], {"metadata.jsonl": rows(row)})
    found(root)
    named = [line.split("not read: ")[1].split(".")[0] for line in capsys.readouterr().err.splitlines()[:2]]
    assert named == ["légende", "polygon"]
    assert found(root, caption_column="Légende")["a.png"].references == ["Un chat qui dort"]


ENGLISH = "".join(f"a.png,A cat sits on mat number {number} by the open window.\n" for number in range(40)).encode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", b"file_name,caption\n" + "a.png,Un café\n".encode() + "a.png,Thé\n".encode("cp1252")),
        ("metadata.csv", b"file_name,caption\n" + ENGLISH + "a.png,Кот спит\n".encode("cp1251")),
        ("metadata.csv", b"file_name,caption\n" + ENGLISH + "a.png,一只猫在睡觉\n".encode("gbk")),
        ("metadata.csv", b"file_name,caption\n" + ENGLISH + "a.png,猫が窓にいる\n".encode("shift_jis")),
        ("metadata.jsonl", rows({"file_name": "a.png", "text": "Itâ€™s a cat"}).encode()),
        ("a.txt", "Un café\n".encode() + "Thé\n".encode("cp1252")),
        ("a.txt", "Un café\n".encode() + "Thé.\n".encode("cp1252")),
    ],
)
def test_text_in_mixed_encodings_gets_a_message_that_names_the_file(folder, found, capsys, name, content):
    try:
        found(folder(["a.png"], {name: content}))
        assert re.search(f"{name} (seems to mix text encodings|is not text in UTF-8)", capsys.readouterr().err)
    except UserError as error:
        assert f"{name} is not text in UTF-8" in str(error)


def test_ordinary_accents_are_not_taken_for_garbling(folder, found, capsys):
    captions = ["«\xa0Un café\xa0»", "„Gruß“ aus Köln", "Hääyö à São João", "NÃO É 3×½", "Það er því", "Кот спит"]
    found(folder(["a.png"], {"metadata.jsonl": rows({"file_name": "a.png", "captions": captions})}))
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("box_format", "box"),
    [("xywh-1", [0.25, 0.5, 0.5, 0.25]), ("xyxy-1", [0.25, 0.5, 0.75, 0.75]), ("cxcywh-1", [0.5, 0.625, 0.5, 0.25])],
)
def test_fractions_get_a_message_until_they_are_declared(folder, found, capsys, box_format, box):
    root = folder(["a.png"], {"metadata.jsonl": rows({"file_name": "a.png", "bbox": box})})
    assert not found(root)["a.png"].boxes
    assert "1 image(s) with boxes that look like fractions" in capsys.readouterr().err
    assert found(root, box_format=box_format)["a.png"].boxes == [[16, 24, 32, 12]]
    assert "warning" not in capsys.readouterr().err


def test_corners_taken_for_sizes_are_noticed(folder, found, capsys):
    found(folder(["a.png"], {"metadata.jsonl": rows({"file_name": "a.png", "bbox": [40, 20, 60, 40]})}))
    assert "reach far outside the image" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("images", "files"),
    [
        (["train/a.png", "valid/b.png"], {}),
        (["images/train2017/a.png", "images/val2017/b.png"], {}),
        (["val/a.png", "val/b.png"], {"metadata.csv": "file_name,split\na.png,train\nb.png,Val"}),
        (["a.png", "b.png"], {"Flickr_8k.trainImages.txt": "a.png\n", "Flickr_8k.devImages.txt": "b.png\n"}),
        (["a.png", "b.png"], {"metadata_train.csv": "file_name\na.png", "metadata_val.csv": "file_name\nb.png"}),
    ],
)
def test_split_takes_one_split_of_a_folder(folder, found, images, files):
    root = folder(images, files)
    assert [*found(root, split="train"), *found(root, split="validation")] == images == list(found(root, split="all"))
    with pytest.raises(UserError, match="no split 'test'; it has"):
        found(root, split="test")


def test_image_column_chooses_among_a_tables_images(folder, found):
    root = folder(["a.png", "edges.png"], {"metadata.csv": "file_name,edge_file_name,text\na.png,edges.png,A cat"})
    assert {name: image.references for name, image in found(root, image_column="edge").items()} == {
        "edges.png": ["A cat"]
    }


@pytest.mark.parametrize("source", [".", "a.png"])
def test_an_option_that_cannot_apply_warns_and_changes_nothing(folder, found, capsys, source):
    root = folder(["a.png"], {"metadata.csv": "file_name,x,y,w,h\na.png,1,2,30,40"})
    options = {"split": "test", "config": "big", "image_column": "photo", "box_format": "xyxy", "caption_column": "alt"}
    assert found(root / source, **options) == found(root / source)
    said = capsys.readouterr().err
    assert all(f"`{option}` has no effect" in said for option in options)


def test_a_label_file_as_the_source_gives_the_images_that_it_names(folder, found):
    assert list(found(folder(["a.png", "b.png"], {"metadata.csv": "file_name\na.png"}) / "metadata.csv")) == ["a.png"]
