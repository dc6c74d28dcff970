"""Referring sets of other origins."""

import csv
import io
import json

import datasets
import pytest
from PIL import Image

from clevr_implicit_builder import export_dataset
from tie_models import evaluate, read_evaluation, results_markdown
from tie_models.cli import main
from tie_models.scoreboard.options import RowOptions
from tie_models.scoreboard.rows import open_rows
from vl_common.errors import UserError

BOXES = {"red": [10, 20, 30, 20], "blue": [60, 10, 20, 40]}
SIZE = {"width": 100, "height": 60}


def picture():
    image = Image.new("RGB", (100, 60), "white")
    for color, (x, y, width, height) in BOXES.items():
        image.paste(color, (x, y, x + width, y + height))
    return image


def finder(image, text):
    """Looks at the pixels, so a score of 100 shows that the right image arrived."""
    x, y, width, height = box = BOXES.get(text.split()[-1], [0, 0, 0, 0])
    return box if image.getpixel((x + width // 2, y + height // 2)) != (255, 255, 255) else None


def accuracy(results):
    return results["scores"]["accuracy"]["all"]["mean"]


def as_lmms_eval_has_it():
    encoded = io.BytesIO()
    picture().save(encoded, "PNG")
    rows = [
        {"question_id": color, "image": {"bytes": encoded.getvalue(), "path": None}, "question": "Describe the region."}
        | {"answer": [f"the {color}", f"what is {color}"], "bbox": box, "file_name": f"{color}.jpg"}
        for color, box in BOXES.items()
    ]
    return datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())


@pytest.mark.parametrize("name", ["set[1].parquet", "shards", "saved"])
def test_a_list_of_sentences_gives_a_row_each(tmp_path, name):
    table = as_lmms_eval_has_it()
    table.to_parquet(tmp_path / "set[1].parquet")
    table.save_to_disk(tmp_path / "saved")
    for split in ("train", "test"):
        table.take(2 if split == "test" else 1).to_parquet(tmp_path / f"shards/data/{split}-00000.parquet")
    results = evaluate(tmp_path / name, finder, truth_format="xywh", out=tmp_path / "out")
    rows = read_evaluation(tmp_path / "out").rows
    assert (accuracy(results), [row.id for row in rows]) == (100, ["red-0", "red-1", "blue-0", "blue-1"])
    assert len({row.image_id for row in rows}) == 1
    report = results_markdown(results) + (tmp_path / "out/README.md").read_text().partition("## Citation")[0]
    assert [word for word in ("Outermost", "same-", "implicit referring", "the paper") if word in report] == []


def test_a_dataset_on_the_hub_is_scored_by_its_name(hub, tmp_path, monkeypatch):
    from huggingface_hub import HfApi

    monkeypatch.setattr("datasets.config.HF_ENDPOINT", hub.url)
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr("datasets.config.USE_PARQUET_EXPORT", False)
    as_lmms_eval_has_it().to_parquet(tmp_path / "repo/data/test-00000-of-00001.parquet")
    HfApi().create_repo("owner/refs", repo_type="dataset")
    HfApi().upload_folder(repo_id="owner/refs", repo_type="dataset", folder_path=tmp_path / "repo")
    results = evaluate("owner/refs", finder, truth_format="xywh")
    assert (results["data"], results["rows"], accuracy(results)) == ("owner/refs", 4, 100)


def test_a_spreadsheet_with_named_corners_paths_and_a_row_with_no_referent(tmp_path):
    picture().save(tmp_path / "a.png")
    with (tmp_path / "set.csv").open("w", newline="", encoding="utf-8-sig") as file:
        lines = [["a.png", f"the {color}", x, y, x + w, y + h] for color, (x, y, w, h) in BOXES.items()]
        header = ["File Name", "Phrase", "xmin", "ymin", "xmax", "ymax"]
        csv.writer(file, delimiter=";").writerows([header, *lines, ["a.png", "the green", "", "", "", ""]])
    results = evaluate(tmp_path / "set.csv", finder)
    assert (accuracy(results), results["scores"]["declined/rightly"]["all"]["mean"]) == (100, 100)
    assert (results["rows"], results["unanswerable_rows"], results["columns"]["truth_format"]) == (3, 1, "xyxy")


def test_named_columns_and_a_column_of_splits(tmp_path, lines_file):
    picture().save(tmp_path / "a.png")
    rows = [{"pic": "a.png", "says": color, "where": box, "split": color} for color, box in BOXES.items()]
    options = {"image_column": "pic", "text_column": "says", "box_column": "where", "truth_format": "xywh"}
    assert evaluate(lines_file(rows), finder, split="blue", **options)["rows"] == 1
    with pytest.raises(UserError, match="choose one of red, blue or all"):
        evaluate(lines_file(rows), finder, **options)


@pytest.mark.parametrize("order", [1, -1])
def test_a_width_beside_a_w_is_the_images(lines_file, order):
    cells = {"text": "red", **dict(zip("xywh", BOXES["red"], strict=True)), **SIZE}
    (row,) = open_rows(lines_file([dict(list(cells.items())[::order])]), RowOptions(truth_format="xywh")).rows
    assert (row.label.bbox, row.size) == (BOXES["red"], (100, 60))


def test_load_dataset_reads_a_large_folder_whose_last_row_is_unlike_the_others(tmp_path, lines_file):
    data = lines_file(({"id": k, "text": "red " * 5000, "bbox": BOXES["red"], **SIZE} for k in range(300)), "set.jsonl")
    answers = lines_file({"id": k, "answer": BOXES["red"]} for k in range(299))
    evaluate(data, answers, truth_format="xywh", box_format="xywh", out=tmp_path / "out")
    assert datasets.load_dataset(str(tmp_path / "out"), split="test")[-1]["cause"] == "no readable answer"


def test_one_file_may_hold_both_the_truth_and_the_answers(tmp_path):
    rows = [{"query": color, "gt_bbox": box, "bbox": BOXES["red"], **SIZE} for color, box in BOXES.items()]
    (path := tmp_path / "run.json").write_text(json.dumps({"model": "mine", "results": rows}))
    assert accuracy(evaluate(path, path, truth_format="xywh", box_format="xywh")) == 50


def test_a_column_of_candidates_allows_a_choice(tmp_path, lines_file):
    picture().save(tmp_path / "a.png")
    rows = [
        {"image": "a.png", "text": color, "bbox": box, "candidates": list(BOXES.values())}
        for color, box in BOXES.items()
    ]
    results = evaluate(lines_file(rows), lambda image, text, candidates: 0, truth_format="xywh")
    assert (accuracy(results), results["causes"]) == (50, {"another object": 1})


ROW = {"id": 1, "sentence": "the red", "bbox": BOXES["red"], **SIZE}
XYWH = ["--truth-format", "xywh"]


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([ROW], [], "format is never guessed. Pass --truth-format. They would fit"),
        ([{**ROW, "bbox": [60, 40, 90, 55]}], XYWH, "Check --truth-format. They would fit their images as xyxy."),
        ([{**ROW, "bbox": [0.1, 0.1, 0.2, 0.2]}], XYWH, "may be fractions"),
        ([{**ROW, "bbox": [1, 2, 3]}], XYWH, "line 1: the box [1, 2, 3] is not a list of four numbers"),
        ([ROW], [*XYWH, "--text-column", "words"], "--text-column: DATA has no column 'words'; it has id, sentence"),
        ([{"sentence": "the red", **SIZE}], XYWH, "no usual column for --box-column"),
        ([{"sentence": "the red", "bbox": [0, 0, 1, 1]}], ["--truth-format", "xywh-1"], "need each image's size"),
        ([{**ROW, "bbox": list(BOXES.values())}], XYWH, "line 1 has 2 true boxes"),
        ([ROW], [*XYWH, "--images", "nowhere"], "--images: nowhere is not a folder"),
        ([ROW], [*XYWH, "--id-column", "token"], "has no column 'token'"),
        ([{**ROW, "sentence": " "}], XYWH, "neither a sentence nor a list"),
        ([ROW, ROW], XYWH, "repeats the id '1'"),
        ([{**ROW, "id": 2}], XYWH, "the id '1' is not in this split, whose first id is '2'"),
        ([ROW], [*XYWH, "--text", "plain"], "--text must be implicit"),
        ([ROW], [*XYWH, "--answer", "choice"], "Add a column 'candidates'"),
    ],
)
def test_a_faulty_table_gets_a_message_that_names_the_cause(lines_file, command, rows, flags, message):
    data, answers = lines_file(rows, "set.jsonl"), lines_file([{"id": 1, "answer": [1, 2, 3, 4]}])
    status, _, errors = command(main, "evaluate", data, "--model", answers, "--box-format", "xywh", *flags)
    assert (status, message.replace("DATA", str(data)) in errors) == (2, True), errors


def test_a_model_that_looks_needs_images_of_the_stated_size(tmp_path, lines_file):
    picture().resize((50, 30)).save(tmp_path / "a.png")
    for row, message in ((ROW, "has no image"), ({**ROW, "image": "a.png"}, "100×60, but its image is 50×30")):
        with pytest.raises(UserError, match=message):
            evaluate(lines_file([row]), finder, truth_format="xywh")


@pytest.mark.parametrize(
    ("model", "options", "published"),
    [
        ("internvl2.5-8b", {"box_format": "xyxy"}, 89.4),
        ("llava-1.5-7b", {"box_format": "xyxy"}, 48.9),
        ("molmo-7b", {"box_format": "xy-100", "answer": "point"}, 91.5),
    ],
)
def test_stored_answers_to_refcoco_get_their_published_scores(shared_data, model, options, published):
    folder = shared_data / "refcoco"
    results = evaluate(folder / "testA.jsonl", folder / f"answers/{model}.jsonl", truth_format="xywh", **options)
    assert (results["rows"], accuracy(results)) == (1975, pytest.approx(published, abs=0.1))


def test_refcocos_is_read_in_its_own_layout(shared_data):
    rows = json.loads((shared_data / "refcocos/refcocos_test.json").read_text())
    truth = {row["normal_caption"]: row["solution"] for row in rows}
    results = evaluate(
        shared_data / "refcocos", lambda image, text: truth[text], truth_format="xyxy", box_format="xyxy"
    )
    assert (results["rows"], accuracy(results), results["causes"]) == (43, 100, {})


def opened(path, **options):
    return open_rows(path, RowOptions(truth_format="xywh", **options)).rows


def test_a_split_is_matched_in_any_letter_case_and_rows_with_none_are_named(lines_file, capsys):
    path = lines_file({**ROW, "id": k, "split": name} for k, name in enumerate(["test", "Test ", "", "train", "TEST."]))
    assert [row.id for row in opened(path)] == [row.id for row in opened(path, split="tEst")] == ["0", "1", "4"]
    assert "have no split, and are left out: line 3." in " ".join(capsys.readouterr().err.split())
    assert len(opened(path, split="All")) == 5


def test_refcocos_splits_are_never_chosen_for_the_user(lines_file):
    path = lines_file({**ROW, "id": name, "split": name} for name in ("val", "test", "testA", "testB"))
    with pytest.raises(UserError, match="choose one of val, test, testA, testB or all with `split`"):
        opened(path)
    assert [row.id for row in opened(path, split="testa")] == ["testA"]


def test_refcocos_splits_may_be_the_files_of_a_folder(lines_file, tmp_path):
    for name in ("val", "test", "testA", "test_B"):
        lines_file([{**ROW, "id": name}], f"refcoco_{name}.jsonl")
    with pytest.raises(UserError, match="has the splits of RefCOCO"):
        opened(tmp_path)
    ids = [[row.id for row in opened(tmp_path, split=split)] for split in ("test", "testb", "validation")]
    assert (ids, len(opened(tmp_path, split="all"))) == ([["test"], ["test_B"], ["val"]], 4)


def test_no_stored_file_holds_the_folders_of_a_tables_absolute_paths(lines_file, tmp_path):
    paths = ["/home/secret/a/1.png", "C:\\Users\\secret\\1.png", "1.png", "https://host/secret/2.png?key=secret"]
    data = lines_file(({**ROW, "id": path, "image": path} for path in paths), "set.jsonl")
    answers = lines_file({"id": path, "answer": {"image": paths[0], "bbox": BOXES["red"]}} for path in reversed(paths))
    assert accuracy(evaluate(data, answers, truth_format="xywh", box_format="xywh", out=tmp_path / "out")) == 100
    assert [row.image_id for row in read_evaluation(tmp_path / "out").rows] == ["1.png~2", "1.png~3", "1.png", "2.png"]
    assert not any(b"secret" in file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file())


@pytest.mark.parametrize("cells", [{"image": "a.png"}, {"img_filename": "/elsewhere/val/a.png"}, {"image_id": "a"}])
def test_images_may_lie_in_a_folder_of_their_own(lines_file, tmp_path, cells):
    (tmp_path / "apart").mkdir()
    picture().save(tmp_path / "apart/a.png")
    data = lines_file([{"instruction": "the red", "bbox": BOXES["red"], **cells}])
    results = evaluate(data, finder, truth_format="xywh", images=tmp_path / "apart")
    assert (accuracy(results), "apart" in json.dumps(results["columns"])) == (100, False)
    with pytest.raises(UserError, match=r"has no image|`images` names the folder"):
        evaluate(data, finder, truth_format="xywh")


def test_two_paths_never_lead_to_one_file(lines_file, tmp_path):
    picture().save(tmp_path / "a.png")
    with pytest.raises(UserError, match=r"both one/a\.png and two/a\.png"):
        opened(lines_file({**ROW, "id": name, "image": f"{name}/a.png"} for name in ("one", "two")), images=tmp_path)


def test_pixels_against_pixels_need_no_size(lines_file):
    data = lines_file([{"image": "absent.png", "text": "red", "bbox": BOXES["red"]}], "set.jsonl")
    answers = lines_file([{"pred": [20, 30]}])
    assert accuracy(evaluate(data, answers, truth_format="xywh", box_format="xy")) == 100
    with pytest.raises(UserError, match="xy-100 need each image's size"):
        evaluate(data, answers, truth_format="xywh", box_format="xy-100")


def test_a_size_may_be_one_list(lines_file):
    assert opened(lines_file([{"text": "red", "bbox": BOXES["red"], "img_size": [100, 60]}]))[0].size == (100, 60)


def turns(*texts, names=("from", "value"), roles=("human", "gpt")):
    return [dict(zip(names, (roles[number % 2], text), strict=True)) for number, text in enumerate(texts)]


RED, BLUE = (("the " + color, box) for color, box in BOXES.items())
ASKED = ["<image>\nthe red", f"It is at {RED[1]}.", "Find <ref>the blue</ref>", json.dumps([{"bbox_2d": BLUE[1]}])]
LAYOUTS = {
    "conversations": [{"id": 7, "conversations": turns(*ASKED, "the green", "There is none.")}],
    "messages": [
        {
            "messages": turns(
                [{"type": "image"}, {"text": text}], str(box), names=("role", "content"), roles=("user", "assistant")
            )
        }
        for text, box in (RED, BLUE, ("the green", "no match"))
    ],
    "MDETR": {
        "images": [{"id": k, "caption": text} for k, text in enumerate(["the red", "the blue", "the green"])],
        "annotations": [
            {"image_id": 1, "bbox": BLUE[1], "isfinal": 1},
            {"image_id": 0, "bbox": BLUE[1], "isfinal": 0},
            {"image_id": 0, "bbox": RED[1]},
        ],
        "categories": [{"id": 1}, {"id": 2}, {"id": 3}, {"id": 4}],
    },
    "texts in annotations": {
        "images": [{"id": 5, **SIZE}],
        "annotations": [{"image_id": 5, "phrase": text, "bbox": box} for text, box in (RED, BLUE, ("the green", None))],
    },
    "by split": {
        "test": [{"text": text, "box": box} for text, box in (RED, BLUE, ("the green", None))],
        "train": [{"text": "another", "box": [1, 2, 3, 4]}] * 4,
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_set_is_read_in_each_common_layout(tmp_path, layout):
    (tmp_path / "set.json").write_text(json.dumps(LAYOUTS[layout], indent=1))
    rows = opened(tmp_path / "set.json")
    assert [(row.expression, row.label.bbox) for row in rows] == [RED, BLUE, ("the green", None)]


def test_our_own_coco_export_is_a_referring_set(tiny_dataset, rows, tmp_path):
    folder = export_dataset(tiny_dataset, tmp_path / "coco", "coco")
    again = opened(folder / "test.json", id_column="original_id")
    assert [(row.id, row.expression, row.label.bbox) for row in again] == [
        (row["id"], row["expression"], row["bbox"]) for row in rows
    ]
    assert again[0].image().size == again[0].size
