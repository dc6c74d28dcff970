import json

import evaluate
import pytest
import torch
from PIL import Image

from tie_models import evaluate_modules
from tie_models.cli import main
from tie_models.measures.scoring import read_predictions, score
from tie_models.modeling.zero_shot import ZeroShotDetector
from tie_models.scoreboard import evaluate_model
from tie_models.scoreboard.evaluation import ANSWER, outcomes
from tie_models.scoreboard.files import read_answers
from vl_common.errors import UserError
from vl_common.replies import BoxFormat, four_numbers

from tiny_models import grounding_dino, llava, owlv2, save


def accuracy(results):
    return results["scores"]["accuracy"]["all"]["mean"]


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("xywh", [48, 64, 96, 32]),
        ("XYXY", [48, 64, 144, 96]),
        ("xyxy-1", [0.1, 0.2, 0.3, 0.3]),
        ("yxyx-1000", [200, 100, 300, 300]),
        ("cxcywh-100", [20, 25, 20, 10]),
        ("xyxy-resized", [47.6, 61.6, 142.8, 92.4]),
    ],
)
def test_every_format_names_the_same_box(name, numbers):
    assert BoxFormat.named(name).to_pixels(numbers, (480, 320)) == pytest.approx([48, 64, 96, 32])


@pytest.mark.parametrize(
    "reply",
    [
        "Object 2 is at [1, 2.5, 3, 4].",
        '```json\n[{"bbox_2d": [1, 2.5, 3, 4], "label": "cube"}]\n```',
        "<box>(1,2.5),(3,4)</box>",
        "x1=1px, y1=2.5px, x2=3px, y2=4px.",
        torch.tensor([[1, 2.5, 3, 4]]),
    ],
)
def test_a_box_is_found_in_an_answer(reply):
    assert four_numbers(reply) == [1, 2.5, 3, 4]


@pytest.mark.parametrize("reply", ["The red cube.", "1 2 3", "Of 2 cubes: 1, 2, 3, 4", [1, 2, 3, None], 7])
def test_no_box_is_guessed(reply):
    assert four_numbers(reply) is None


def test_missing_and_unreadable_predictions_are_misses(tiny_dataset, rows, tmp_path):
    lines = [{"id": row["id"], "bbox": row["bbox"]} for row in rows[1:]]
    lines[0]["bbox"], lines[1]["bbox"] = "no idea", [0, 0, float("nan"), 1]
    results = evaluate_model(
        tiny_dataset, write_lines(tmp_path / "p.jsonl", lines), box_format="xywh", out=tmp_path / "o"
    )
    assert (results["missing"], results["parse_failures"]) == (1, 2)
    assert accuracy(results) == pytest.approx(100 * (len(rows) - 3) / len(rows))
    assert score(read_predictions(tmp_path / "o/predictions.jsonl", ANSWER), outcomes) == results["scores"]


@pytest.mark.parametrize(
    ("encoding", "mark", "point"), [("utf-8-sig", ",", "."), ("utf-16", "\t", "."), ("utf-8", ";", ",")]
)
def test_a_spreadsheets_csv_scores_as_a_clean_one(tiny_dataset, rows, tmp_path, command, encoding, mark, point):
    lines = [["ID", "X", "Y", "Width", "Height"]]
    lines += [[row["id"], *(f"{value:.1f}".replace(".", point) for value in row["bbox"])] for row in rows]
    (tmp_path / "p.csv").write_bytes("\r\n".join(map(mark.join, lines)).encode(encoding))
    status, output, _ = command(main, "evaluate", tiny_dataset, "--model", tmp_path / "p.csv", "--box-format", "xywh")
    assert (status, f"| all | {len(rows)} | 100.0" in " ".join(output.split())) == (0, True)


def test_grouped_thousands_are_read(tmp_path):
    (tmp_path / "p.csv").write_text("id;x;y;w;h\na;1,200.5;1.200,5;1 200,5;0,125\n")
    assert four_numbers(read_answers(tmp_path / "p.csv", ["a"], "xywh")["a"]) == [1200.5, 1200.5, 1200.5, 0.125]


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([0, 0], ["--box-format", "xywh"], "line 2 repeats the id"),
        ([0, None], ["--box-format", "xywh"], "'other' is not in this split"),
        ([], ["--box-format", "xywh"], "holds no predictions"),
        ([0], [], "needs --box-format"),
        ([0], ["--box-format", "corners"], "--box-format must be"),
        ([0], ["--box-format", "xywh", "--text", "plain"], "--text must be"),
    ],
)
def test_a_faulty_file_or_flag_exits_2(tiny_dataset, rows, tmp_path, command, ids, options, message):
    lines = [{"id": "other" if number is None else rows[number]["id"], "bbox": [0, 0, 1, 1]} for number in ids]
    status, _, errors = command(
        main, "evaluate", tiny_dataset, "--model", write_lines(tmp_path / "p.jsonl", lines), *options
    )
    assert (status, message in " ".join(errors.split())) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("text", ["implicit", "explicit", "tie"])
def test_a_function_reads_the_chosen_text(tiny_dataset, smoke_run, rows, text):
    asked = []
    tie = smoke_run if text == "tie" else None
    results = evaluate_model(tiny_dataset, lambda image, words: asked.append((image.size, words)), text=text, tie=tie)
    written = [line["predicted"]["explicit"] for line in read_predictions(smoke_run / "results/test/predictions.jsonl")]
    texts = {"implicit": [row["expression"] for row in rows], "explicit": [row["explicit"] for row in rows]}
    assert asked == [((480, 320), words) for words in texts.get(text, written)]
    assert (results["missing"], accuracy(results)) == (len(rows), 0)


def test_a_function_is_named_on_the_command_line(tiny_dataset, rows, tmp_path, command):
    (tmp_path / "mine.py").write_text(f"def find(image, text):\n    return {rows[0]['bbox']}\n")
    status, *_ = command(main, "evaluate", tiny_dataset, "--model", f"{tmp_path}/mine.py:find", "--out", tmp_path / "o")
    results = json.loads((tmp_path / "o/results.json").read_text())
    assert (status, results["model"]) == (0, "mine.py:find")
    assert 0 < accuracy(results) < 100


@pytest.mark.parametrize(("make", "cut_short"), [(owlv2, 2), (grounding_dino, 0)])
def test_a_zero_shot_detector_answers_every_row(tiny_dataset, tmp_path, make, cut_short):
    results = evaluate_model(tiny_dataset, save(make, tmp_path / "model"), limit=2)
    assert (results["kind"], results["rows"], results["texts_cut_short"]) == ("zero-shot detector", 2, cut_short)
    assert (results["missing"], results["parse_failures"]) == (0, 0)


def test_owlv2s_boxes_allow_for_its_square_padding(tmp_path, monkeypatch):
    detector = ZeroShotDetector.from_pretrained(save(owlv2, tmp_path), torch.device("cpu"), False)
    monkeypatch.setattr(
        detector.model, "box_predictor", lambda *_: torch.tensor([0.5, 0.25, 0.5, 0.25]).expand(1, 4, 4)
    )
    assert detector(Image.new("RGB", (480, 320)), "the red cube") == [120, 60, 360, 180]


def test_a_chat_models_replies_are_kept_and_its_parse_failures_counted(tiny_dataset, tmp_path):
    model = save(llava, tmp_path / "model")
    with pytest.raises(UserError, match="needs --box-format"):
        evaluate_model(tiny_dataset, model)
    results = evaluate_model(tiny_dataset, model, box_format="xyxy-1", limit=2, out=tmp_path / "out")
    assert (results["kind"], results["parse_failures"]) == ("chat model", 2)
    assert all(line["reply"].startswith("w") for line in read_predictions(tmp_path / "out/predictions.jsonl", ANSWER))


def test_the_metrics_load_offline_as_evaluate_modules(monkeypatch, tmp_path):
    monkeypatch.setattr(evaluate.config, "HF_EVALUATE_OFFLINE", True)
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("a connection was opened"))
    cloze, boxes = (evaluate.load(evaluate_modules.path(name), cache_dir=tmp_path) for name in evaluate_modules.NAMES)
    words = {"predictions": [["red", "blue"]] * 2, "references": [["blue", "red"]] * 2}
    assert cloze.compute(**words, kinds=["same", "different"]) == {"accuracy": 0.5}
    scores = boxes.compute(predictions=[[0, 0, 10, 5], []], references=[[0, 0, 10, 10]] * 2)
    assert scores == {"accuracy": 0.5, "mean_iou": 0.25}
