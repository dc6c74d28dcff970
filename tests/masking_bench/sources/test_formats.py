"""Each layout of annotations, as its makers and other tools write it."""

import csv
import io
import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from masking_bench import Selection
from masking_bench.sources.folders import list_folder
from masking_bench.sources.listing import Listing
from vl_common.errors import UserError
from vl_common.files.textfiles import DEFAULT_MAX_BYTES

BOX = [10, 20, 30, 25]
TWO = ['"Café", open', "A cat's nap"]


def coco(annotations, size=(64, 48), name="a.jpg"):
    return {
        "images": [{"id": 1, "file_name": name, "width": size[0], "height": size[1]}, {"id": 2, "file_name": "b.jpg"}],
        "categories": [{"id": 5, "name": "cat"}, {"id": 6, "name": "dog"}],
        "annotations": [{"image_id": 1, **annotation} for annotation in annotations],
    }


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_parquet(captions):
    stream = io.BytesIO()
    image = {"bytes": b"pixels", "path": "a.jpg"}
    pq.write_table(pa.Table.from_pylist([{"image": image, "sentences": [{"raw": text} for text in captions]}]), stream)
    return stream.getvalue()


def karpathy(captions):
    sentences = [{"tokens": text.split(), "raw": text} for text in captions]
    return {"images": [{"filepath": "Images", "filename": "a.jpg", "split": "test", "sentences": sentences}]}


WRITERS = {
    "annotations/captions_val2017.json": lambda texts: coco({"caption": text} for text in texts),
    "dataset_flickr8k.json": karpathy,
    "text/Flickr8k.token.txt": lambda texts: "".join(f"a.jpg#{n}\t{text}\r\n" for n, text in enumerate(texts)),
    "results.csv": lambda texts: "image_name| comment_number| comment\n" + "".join(f"a.jpg| 0| {t}\n" for t in texts),
    "Images/results.csv": lambda texts: as_csv(
        [["image_name", "comment_number", "comment"], *(["a.jpg", 0, text] for text in texts)], delimiter=";"
    ),
    "captions.txt": lambda texts: as_csv([["My photos"], ["Image", "Caption"], *(["a.jpg", text] for text in texts)]),
    "my_captions.txt": lambda texts: "".join(f"a.jpg\t{text}\n" for text in texts),
    "metadata.tsv": lambda texts: "file_name\tcaption\n" + "".join(f"a.jpg\t{text}\n" for text in texts),
    "Metadata.parquet": as_parquet,
    "metadata.json": lambda texts: {"data": [{"file_name": "a.jpg", "text": text} for text in texts]},
    "captions.json": lambda texts: {"a.jpg": texts},
    "metadata_columns.json": lambda texts: {"file_name": {"0": "a.jpg"}, "captions": {"0": texts}},
    "Images/a.txt": "\n\n".join,
    "Images/A.JPG.TXT": lambda texts: "\r\n".join(texts).encode("utf-16"),
    "captions/a.caption": "\n".join,
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_layout_gives_its_references(folder, found, capsys, name):
    images = found(folder(["Images/a.jpg", "Images/b.jpg"], {name: WRITERS[name](TWO)}))
    assert images["Images/a.jpg"].references == TWO
    assert not images["Images/b.jpg"].references
    said = capsys.readouterr().err
    assert f"Read {name}" in said
    assert "Found 2 image(s): 1 with references (2 an image), 0 with boxes." in said
    assert "warning" not in said


def references_in(root, name, content):
    (root / "Images").mkdir()
    Image.new("RGB", (8, 8)).save(root / "Images" / "a.jpg")
    (root / name).parent.mkdir(exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    listing = Listing(root)
    list_folder(listing, root, Selection(), 0)
    return listing.files[0].annotations.references


@pytest.mark.slow
@given(
    st.sampled_from(list(WRITERS)),
    st.lists(st.from_regex(r"A [a-zé猫][a-zé猫,;|#'\"]{0,9} cat", fullmatch=True), min_size=1, max_size=5, unique=True),
)
def test_any_captions_survive_any_layout(tmp_path_factory, name, captions):
    assert references_in(tmp_path_factory.mktemp("any"), name, WRITERS[name](captions)) == captions


@given(st.sampled_from(list(WRITERS)), st.integers(0, 200), st.binary(max_size=3))
def test_a_damaged_file_is_read_or_named_and_never_crashes(tmp_path_factory, name, place, noise):
    content = WRITERS[name](TWO)
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    data = text if isinstance(text, bytes) else text.encode()
    place %= len(data)
    try:
        references = references_in(tmp_path_factory.mktemp("any"), name, data[:place] + noise + data[place + 2 :])
        assert all(isinstance(text, str) and text for text in references)
    except UserError as error:
        assert name in str(error)


@pytest.mark.parametrize(
    ("cases", "references", "boxes", "message"),
    [
        ("metadata-parquet metadata-json flickr8k-captions-txt flickr-token karpathy", 2, [], ""),
        ("metadata-other-name numpy-captions", 2, [], ""),
        ("sidecar-txt tsv", 1, [], ""),
        ("prompt-column", 0, [], "column(s) not read: prompt"),
        ("numpy-objects box-columns", 0, [[10, 20, 30, 40]], ""),
        ("two-files", 1, [[10, 20, 30, 40]], ""),
        ("normalised-boxes", 0, [], "look like fractions"),
        ("mixed-encoding", 2, [], "metadata.csv seems to mix text encodings"),
    ],
)
def test_the_shared_cases_give_their_right_results(shared_data, found, capsys, cases, references, boxes, message):
    for case in cases.split():
        for image in found(shared_data / "cases" / "annotations" / case).values():
            assert (len(image.references), list(image.boxes)) == (references, boxes)
        assert message in capsys.readouterr().err


def test_cocos_own_folder_reports_references_boxes_and_absent_photographs(shared_data, found, capsys):
    images = found(shared_data / "coco")
    said = capsys.readouterr().err
    assert "75 with references (5 an image), 75 with boxes" in said
    assert "4 image(s) named in" in said
    assert "000000165518.jpg" in said
    for image in images.values():
        assert len(image.boxes) == len(image.categories) == len(image.outlines) > 0
        assert len(image.source_categories) == 80
    assert found(shared_data / "coco" / "val2017")["000000000139.jpg"] == images["val2017/000000000139.jpg"]


def test_coco_tells_an_image_without_objects_from_one_without_labels(folder, found):
    cat = {"category_id": 5, "bbox": BOX, "segmentation": [[10, 20, 40, 20, 40, 45]]}
    images = found(folder(["a.jpg", "b.jpg", "c.jpg"], {"_annotations.coco.json": coco([cat])}))
    assert (images["a.jpg"].categories, images["a.jpg"].outlines) == (["cat"], [cat["segmentation"]])
    assert (images["b.jpg"].categories, images["b.jpg"].source_categories) == ([], ("cat", "dog"))
    assert not images["c.jpg"].source_categories


@pytest.mark.parametrize(
    ("size", "boxes", "message"),
    [((128, 96), [[5, 10, 15, 12]], "resized"), ((48, 64), [], "labels for another shape")],
)
def test_boxes_for_another_size_are_scaled_or_left_out(folder, found, capsys, size, boxes, message):
    root = folder(["a.jpg"], {"instances.json": coco([{"category_id": 5, "bbox": BOX}], size)})
    assert list(found(root)["a.jpg"].boxes) == boxes
    assert message in capsys.readouterr().err


def test_flickrs_quirks_lose_no_caption_and_add_none(folder, found, capsys):
    files = {
        "results.csv": "image_name| comment_number| comment|\na.jpg| 0| One|\na.jpg| 4   A dog runs .,,\n",
        "Flickr8k.token.txt": "a.jpg#0\tTwo dogs\ngone.jpg.1#0\tLost\n",
        "Flickr8k.lemma.token.txt": "a.jpg#0\tTwo dog\n",
        "ExpertAnnotations.txt": "a.jpg\ta.jpg#0\t1\t1\t2\n",
    }
    assert found(folder(["a.jpg"], files))["a.jpg"].references == ["Two dogs", "One", "A dog runs ."]
    said = capsys.readouterr().err
    assert all(name in said.partition("warning")[2] for name in ("gone.jpg.1", "ExpertAnnotations", "lemma"))


@pytest.mark.parametrize(("image", "labels"), [("a.jpg", "a.txt"), ("train/images/a.jpg", "train/labels/a.txt")])
def test_yolo_labels_are_boxes_and_never_captions(folder, found, image, labels):
    root = folder([image], {labels: "1 0.5 0.5 0.5 0.25\n"})
    unnamed = found(root)[image]
    assert (unnamed.references, unnamed.boxes, unnamed.source_categories) == ([], [[16, 18, 32, 12]], ())
    named = found(folder([], {"data.yaml": "names: [cat, dog]"}))[image]
    assert (named.categories, named.source_categories) == (["dog"], ("cat", "dog"))


@pytest.mark.parametrize("line", ["Car 0.00 0 -1.58 587.01 173.33 614.12 200.12", "0 100 120 30 40"])
def test_other_coordinates_beside_an_image_are_named_and_not_read(folder, found, capsys, line):
    image = found(folder(["a.jpg"], {"a.txt": line}))["a.jpg"]
    assert not image.references
    assert not image.boxes
    said = capsys.readouterr().err
    assert "not read" in said or "labels are not used" in said
    assert "a.txt" in said


def test_lists_arrive_whole_as_datasets_writes_them(folder, found):
    root = folder(["a.jpg"])
    captions = [f'It\'s "caption" number {number}, which is long enough to wrap a line.' for number in range(5)]
    boxes = [[number, 2.25, 1e-5 + 3, 4] for number in range(12)]
    whole = [[number, 2, 3, 4] for number in range(12)]
    for objects in ({"bbox": boxes, "category": ["cat"] * 12}, [{"bbox": box, "category": "cat"} for box in boxes]):
        row = {"image": {"bytes": None, "path": "/elsewhere/a.jpg"}, "captions": captions, "objects": objects}
        datasets.Dataset.from_list([row]).to_csv(root / "metadata.csv")
        image = found(root)["a.jpg"]
        assert (image.references, image.boxes, image.categories) == (captions, whole, ["cat"] * 12)


@pytest.mark.parametrize(
    "table",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,64,48,cat,10,20,40,45",
        "label;bbox_x;bbox_y;bbox_width;bbox_height;image_name\ncat;10,0;20;30;25;a.jpg",
        'file_name,bbox,category\na.jpg,"(10, 20, 30, 25)",cat',
        "file_name,bbox,category\na.jpg,10 20 30 25,cat",
        "file_name,boxes,labels\na.jpg,\"[[10. 20.\n 30. 25.]]\",['cat']",
        "file_name,objects\na.jpg,\"[{'name': 'cat', 'box': {'x1': 10, 'y1': 20, 'x2': 40, 'y2': 45}}]\"",
    ],
)
def test_a_box_reads_the_same_in_any_columns(folder, found, table):
    image = found(folder(["a.jpg"], {"metadata.csv": table}))["a.jpg"]
    assert (image.boxes, image.categories, image.source_categories) == ([BOX], ["cat"], ("cat",))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("file_name,captions\na.jpg,['One' 'Two' ... 'Last']", "line 2: a list was shortened"),
        ("file_name,captions\na.jpg,\"['One', 'Tw...\"", "line 2: the list .* is damaged or cut short"),
        ('file_name,x,y,w,h\na.jpg,"1,200",2,3,4', "line 2: '1,200' could be 1200 or 1.2"),
        ("file_name;x;y;w;h\na.jpg;1.200;2;3;4", "line 2: '1.200' could be 1200 or 1.2"),
    ],
)
def test_a_cell_that_could_be_misread_is_refused(folder, found, table, message):
    with pytest.raises(UserError, match=message):
        found(folder(["a.jpg"], {"metadata.csv": table}))


@pytest.mark.parametrize(
    ("name", "start", "limit"),
    [
        ("Flickr8k.token.txt", "a.jpg#0\tA cat\n", DEFAULT_MAX_BYTES),
        ("dataset_coco.json", '{"images": [{"sentences": ', DEFAULT_MAX_BYTES),
        ("metadata.tsv", "file_name\n", DEFAULT_MAX_BYTES),
    ],
)
def test_an_oversized_file_is_refused(folder, found, name, start, limit):
    root = folder(["a.jpg"], {name: start})
    with (root / name).open("ab") as file:
        file.truncate(limit + 1)
    with pytest.raises(UserError, match=rf"{name} holds .* the limit is"):
        found(root)
