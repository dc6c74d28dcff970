import errno
import json
import shutil
from pathlib import Path

import datasets
import evaluate
import pytest
import torch
from PIL import Image

from clevr_implicit_builder import build_dataset
from clevr_implicit_builder.storage.dataset import load_split
from tie_models import evaluate_model, evaluate_modules, read_evaluation, results_markdown
from tie_models.cli import main
from tie_models.loading.zero_shot import ZeroShotDetector
from tie_models.runs import BUNDLED
from tie_models.scoreboard.measures.catalogue import BOX_MEASURES, BoxMeasure
from tie_models.scoreboard.measures.scoring import score
from vl_common.errors import UserError
from vl_common.files.kinds import ADAPTER

from tiny_models import grounding_dino, llava, owlv2, save


def accuracy(results):
    return results["scores"]["accuracy"]["all"]["mean"]


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def test_each_stored_row_has_its_iou_its_hit_and_its_cause(tiny_dataset, rows, tmp_path):
    def other(row):
        return next(each["bbox"] for k, each in enumerate(row["objects"]) if k not in (row["target"], row["partner"]))

    x, y, width, height = rows[0]["bbox"]
    boxes = [[x, y, width, 0.8 * height], rows[1]["objects"][rows[1]["partner"]]["bbox"], other(rows[2])]
    lines = [
        {"id": row["id"], "bbox": box} for row, box in zip(rows, [*boxes, [0, 0, 1, 1], "no match", "?"], strict=False)
    ]
    evaluate_model(tiny_dataset, write_lines(tmp_path / "p.jsonl", lines), box_format="xywh", out=tmp_path / "o")
    stored = [json.loads(line) for line in (tmp_path / "o/predictions.jsonl").read_text().splitlines()][:6]
    causes = [None, "partner", "another object", "no object", "declined", "no readable answer"]
    assert [(line["hit"], line["cause"]) for line in stored] == [(cause is None, cause) for cause in causes]
    assert stored[0]["iou"] == pytest.approx(0.8)


def test_a_folder_says_how_to_repeat_it(tiny_dataset, rows, tmp_path, command):
    path = write_lines(tmp_path / "p.jsonl", [{"id": rows[0]["id"], "bbox": [0, 0, 1, 1]}])
    command(main, "evaluate", tiny_dataset, "--model", path, "--box-format", "xywh", "--out", tmp_path / "o")
    results = read_evaluation(tmp_path / "o").results
    assert results.command == "tie evaluate tiny --model p.jsonl --box-format xywh --out o"
    assert (results.recipe["images"], results.recipe["seed"], "datasets" in results.versions) == (30, 0, True)


def test_load_dataset_gives_the_rows_of_the_model_that_was_scored_last(tiny_dataset, tmp_path):
    for box in ([1, 1, 1, 1], [2, 2, 2, 2]):
        evaluate_model(tiny_dataset, lambda image, text, box=box: box, out=tmp_path / "o", overwrite=True)
        assert datasets.load_dataset(str(tmp_path / "o"), split="test")[0]["bbox"] == box


@pytest.mark.slow
def test_held_out_comparisons_are_scored_apart(tmp_path):
    build_dataset(tmp_path / "data", images=60, hold_out=["color"], configs=["default"])
    results = evaluate_model(tmp_path / "data", lambda image, text: [0, 0, 1, 1])
    compares_color = ["color" in names for names in load_split(tmp_path / "data", "test")["attributes"]]
    counts = [results["scores"]["accuracy"][group]["rows"] for group in ("held out", "not held out")]
    assert counts == [compares_color.count(True), compares_color.count(False)]


class Counting:
    """A model that fails at one of its calls."""

    def __init__(self, fails_at=None):
        self.calls, self.fails_at = 0, fails_at

    def __call__(self, image, text):
        self.calls += 1
        if self.calls == self.fails_at:
            raise RuntimeError("out of memory")
        return torch.tensor([1, 2, 3, 4])


def test_a_function_resumes_after_an_exception_and_is_asked_afresh_once_it_has_finished(tiny_dataset, rows, tmp_path):
    model, out = Counting(fails_at=4), tmp_path / "o"
    with pytest.raises(RuntimeError, match="out of memory"):
        evaluate_model(tiny_dataset, model, out=out)
    assert (evaluate_model(tiny_dataset, model, out=out)["replies_reused"], model.calls) == (3, len(rows) + 1)
    again = evaluate_model(tiny_dataset, model, out=out, overwrite=True)
    assert (again["replies_reused"], model.calls) == (0, 2 * len(rows) + 1)


def test_a_full_disk_gets_a_message_and_loses_no_answer(tiny_dataset, rows, tmp_path, monkeypatch):
    def full(path, content):
        if model.calls == len(rows):
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    model, out, write_bytes = Counting(), tmp_path / "o", Path.write_bytes
    evaluate_model(tiny_dataset, lambda image, text: None, name="earlier", out=out)
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"cannot write|disk is full"):
        patch.setattr(Path, "write_bytes", full)
        evaluate_model(tiny_dataset, model, out=out, overwrite=True)
    assert read_evaluation(out).results.name == "earlier"
    assert evaluate_model(tiny_dataset, model, out=out, overwrite=True)["replies_reused"] == model.calls == len(rows)


def test_missing_and_unreadable_predictions_are_misses(tiny_dataset, rows, tmp_path):
    lines = [{"id": row["id"], "bbox": row["bbox"]} for row in rows[1:]]
    lines[0]["bbox"], lines[1]["bbox"] = "?", [0, 0, float("nan"), 1]
    results = evaluate_model(
        tiny_dataset, write_lines(tmp_path / "p.jsonl", lines), box_format="xywh", out=tmp_path / "o"
    )
    assert (results["missing"], results["parse_failures"]) == (1, 2)
    assert accuracy(results) == pytest.approx(100 * (len(rows) - 3) / len(rows))
    assert score(read_evaluation(tmp_path / "o").rows) == results["scores"]


@pytest.mark.parametrize(
    ("encoding", "mark", "point"), [("utf-8-sig", ",", "."), ("utf-16", "\t", "."), ("utf-8", ";", ",")]
)
def test_a_spreadsheets_csv_scores_as_a_clean_one(tiny_dataset, rows, tmp_path, command, encoding, mark, point):
    lines = [["ID", "X", "Y", "Width", "Height"]]
    lines += [[row["id"], *(f"{value:.1f}".replace(".", point) for value in row["bbox"])] for row in rows]
    (tmp_path / "p.csv").write_bytes("\r\n".join(map(mark.join, lines)).encode(encoding))
    status, output, _ = command(main, "evaluate", tiny_dataset, "--model", tmp_path / "p.csv", "--box-format", "xywh")
    assert (status, f"| all | {len(rows)} | 100.0" in " ".join(output.split())) == (0, True)


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([0, 0], ["--box-format", "xywh"], "line 2 repeats the id"),
        ([0, None], ["--box-format", "xywh"], "'other' is not in this split"),
        ([], ["--box-format", "xywh"], "holds no predictions"),
        ([0], [], "needs --box-format"),
        ([0], ["--box-format", "corners"], "--box-format must be"),
        ([0], ["--box-format", "xywh", "--text", "other"], "--text must be"),
        ([0], ["--box-format", "xy-100", "--answer", "box"], "is for points, and not for --answer box"),
        ([0], ["--answer", "mask"], "--answer must be"),
        ([0], ["--answer", "choice"], "gives its choices as boxes"),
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
    written = [row.predicted.explicit for row in read_evaluation(smoke_run).rows]
    texts = {"implicit": [row["expression"] for row in rows], "explicit": [row["explicit"] for row in rows]}
    assert set(asked) == {((480, 320), words) for words in texts.get(text, written)}
    assert (results["missing"], accuracy(results)) == (len(rows), 0)


@pytest.mark.slow
@pytest.mark.parametrize("text", ["implicit", "explicit"])
def test_one_text_of_a_run_scores_as_among_all_its_grounders(tiny_dataset, smoke_run, text):
    alone, whole = (
        evaluate_model(tiny_dataset, smoke_run, text=text, predictor=False),
        read_evaluation(smoke_run).results,
    )
    assert (alone["text"], "grounding/mdetr/tie" in alone["scores"]) == (text, False)
    assert all(alone["scores"][name] == whole.scores[name] for name in ("prompt", "cloze/base", f"iou/mdetr/{text}"))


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
    results = evaluate_model(tiny_dataset, model, max_new_tokens=4, limit=2, out=tmp_path / "out")
    assert (results["kind"], results["parse_failures"]) == ("chat model", 2)
    assert all(row.reply.startswith("w") for row in read_evaluation(tmp_path / "out").rows)
    assert (results["box_format"], results["settings"]["dtype"]) == ("xyxy-1-padded", "float32")


def test_the_metrics_load_offline_as_evaluate_modules(monkeypatch, tmp_path):
    monkeypatch.setattr(evaluate.config, "HF_EVALUATE_OFFLINE", True)
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("a connection was opened"))
    cloze, boxes = (evaluate.load(evaluate_modules.path(name), cache_dir=tmp_path) for name in evaluate_modules.NAMES)
    words = {"predictions": [["red", "blue"]] * 2, "references": [["blue", "red"]] * 2}
    assert cloze.compute(**words, kinds=["same", "different"]) == {"accuracy": 0.5}
    scores = boxes.compute(predictions=[[0, 0, 10, 5], []], references=[[0, 0, 10, 10]] * 2)
    assert scores == {"accuracy": 0.5, "mean_iou": 0.25}


def test_a_run_with_a_grounder_alone_is_scored_as_that_grounder_is_in_the_whole_run(tiny_dataset, tmp_path):
    run = shutil.copytree(BUNDLED, tmp_path / "run", ignore=shutil.ignore_patterns("cloze", "*-tie"))
    alone, whole = (evaluate_model(tiny_dataset, model, limit=3, predictor=False) for model in (run, None))
    assert (alone["text"], alone["scores"]["iou"]) == ("implicit", whole["scores"]["iou/mdetr/implicit"])
    assert "Cloze" not in results_markdown(alone)


def test_a_new_measure_of_boxes_is_one_function_and_gives_0_where_there_is_no_box(tiny_dataset, rows, monkeypatch):
    monkeypatch.setitem(BOX_MEASURES, "always", BoxMeasure("Always", "It likes any box.", lambda box, truth: 1.0))
    answers = iter([None])
    results = evaluate_model(tiny_dataset, lambda image, text: next(answers, [0, 0, 1, 1]))
    assert results["scores"]["always"]["all"]["mean"] == pytest.approx(100 - 100 / len(rows))


def test_an_adapter_that_was_taught_to_point_needs_no_flags(tiny_dataset, tmp_path):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForImageTextToText

    base = AutoModelForImageTextToText.from_pretrained(save(llava, tmp_path / "base"))
    get_peft_model(base, LoraConfig(target_modules=["q_proj"])).save_pretrained(tmp_path / "adapter")
    asking = {"prompt": "Point: {text}", "box_format": "xy-100", "reply_tokens": 2}
    (tmp_path / "adapter/manifest.json").write_text(ADAPTER.dumps({"settings": {}, "files": [], "asking": asking}))
    results = evaluate_model(tiny_dataset, tmp_path / "adapter", limit=1, max_new_tokens=2)
    assert (results["kind"], results["protocol"], results["box_format"]) == ("chat model", "point", "xy-100")
    assert results["settings"]["question"] == "Point: {text}"
