"""Referring sets of other origins."""

import csv
import io
import json

import datasets
import pytest
from PIL import Image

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
        ([{"sentence": "the red", "bbox": BOXES["red"]}], XYWH, "no image, and no 'width' and 'height'"),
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
