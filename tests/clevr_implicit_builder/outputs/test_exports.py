import io
import json
import resource
import runpy
import shutil
import subprocess
import sys

import datasets
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from clevr_implicit_builder.build import build_dataset
from clevr_implicit_builder.cli import main
from clevr_implicit_builder.outputs.exports import export_dataset
from clevr_implicit_builder.storage.dataset import annotations, load_split
from tie_models import evaluate_model
from tie_models.scoreboard.measures.reward import box_reward
from vl_common.errors import UserError

SIZES = {"train": (300, 200), "test": (210, 330)}


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    """JPEG files of two sizes, with no validation split, and with rows that have no answer."""
    source = tmp_path_factory.mktemp("photographs") / "source"
    for split, size in SIZES.items():
        for part in ("images", "labels"):
            (source / split / part).mkdir(parents=True)
        for number in range(4):
            classes = (0, 1, 0) if number < 3 else (0, 0, 0)
            Image.new("RGB", size, (size[0] % 256, 80 * number, 0)).save(source / split / f"images/{split}{number}.jpg")
            labels = [f"{name} {0.15 + 0.35 * place} 0.5 0.2 0.4\n" for place, name in enumerate(classes)]
            (source / split / f"labels/{split}{number}.txt").write_text("".join(labels))
    names = {"names": ["black-rook", "white-pawn"], **{split: f"{split}/images" for split in SIZES}}
    (source / "data.yaml").write_text(yaml.safe_dump(names))
    out = source.with_name("built")
    build_dataset(out, source=source, attributes=["color", "type"], noun="piece", configs=["unanswerable"])
    return out


@pytest.fixture(params=["tiny_dataset", "photographs"])
def dataset(request):
    return request.getfixturevalue(request.param)


def rewards(rows, completions):
    return box_reward(rows["prompt"], completions, **{k: rows[k] for k in ("bbox", "box_format", "width", "height")})


def first_doc(folder):
    return json.loads((folder / "test.jsonl").read_text().splitlines()[0])


def test_pycocotools_reads_the_export_and_scores_the_truth_perfectly(dataset, tmp_path):
    export_dataset(dataset, tmp_path / "coco", "coco")
    truth, rows = COCO(tmp_path / "coco/test.json"), list(annotations(load_split(dataset, "test")))
    assert [image["caption"] for image in truth.imgs.values()] == [row["expression"] for row in rows]
    for image in truth.imgs.values():
        with Image.open(path := tmp_path / "coco/images" / image["file_name"]) as stored:
            assert stored.size == (image["width"], image["height"])
            assert stored.format == Image.registered_extensions()[path.suffix]
    answers = [{"image_id": k, "category_id": 1, "bbox": row["bbox"], "score": 1.0} for k, row in enumerate(rows)]
    scorer = COCOeval(truth, truth.loadRes(answers), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    assert scorer.stats[0] == pytest.approx(1)


@pytest.mark.parametrize("links", [True, False])
def test_the_coco_export_has_what_mdetrs_loader_opens(tiny_dataset, tmp_path, monkeypatch, links):
    if not links:
        monkeypatch.setattr("pathlib.Path.hardlink_to", lambda *_: (tmp_path / "absent").stat())
    folder = export_dataset(tiny_dataset, tmp_path / "coco", "coco")
    assert (folder / "val.json").read_bytes() == (folder / "validation.json").read_bytes()
    for image_set in ("train", "val"):
        coco = COCO(folder / f"{image_set}.json")
        assert {path.name for path in (folder / image_set).iterdir()} == {i["file_name"] for i in coco.imgs.values()}
        for image in coco.imgs.values():
            name, (box,) = image["file_name"], coco.imgToAnns[image["id"]]
            assert (folder / image_set / name).read_bytes() == (folder / "images" / name).read_bytes()
            assert (box["isfinal"], box["tokens_positive"]) == (1, [[0, len(image["caption"])]])


def test_the_lmms_eval_task_scores_answers(dataset, tmp_path):
    folder = export_dataset(dataset, tmp_path / "study [v2]" / "task", "lmms-eval")
    task, doc = runpy.run_path(str(folder / "clevr_implicit_task.py")), first_doc(folder)
    (x, y, width, height), (across, down) = doc["bbox"], task["doc_to_visual"](doc)[0].size
    answer = f"x1={x / across}, y1={y / down}, x2={(x + width) / across}, y2={(y + height) / down}"
    right = {"accuracy": 1, "mean_iou": pytest.approx(1), "parse_failures": 0}
    assert task["process_results"](doc, [answer]) == right
    assert task["process_results"](doc, [f"<think>[0, 0, 0.01, 0.01]?</think> {answer}"]) == right
    assert task["process_results"](doc, ["The red cube."]) == {"accuracy": 0, "mean_iou": 0, "parse_failures": 1}
    assert task["process_results"](doc, [f"<think>\nLet me see.\n</think>\n\n{answer}"]) == right
    generation = yaml.load((folder / "clevr_implicit_test.yaml").read_text(), yaml.BaseLoader)["generation_kwargs"]
    assert (generation["until"], generation["max_new_tokens"]) == (["<|endoftext|>"], "4096")
    assert doc["text"] in task["doc_to_text"](doc)
    assert datasets.load_dataset("json", data_files=task["DATA_FILES"])["test"][0] == doc


@pytest.mark.slow
def test_the_lmms_eval_task_needs_only_pillow(photographs, tmp_path):
    folder = export_dataset(photographs, tmp_path / "task", "lmms-eval", box_format="xywh")
    script = (
        "import json, runpy, sys, PIL.Image; before = set(sys.modules); task = runpy.run_path(sys.argv[1]);"
        "doc = json.loads(sys.argv[2]); print(task['process_results'](doc, [str(doc['bbox'])])['mean_iou'],"
        "*{name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    arguments = [sys.executable, "-c", script, folder / "clevr_implicit_task.py", json.dumps(first_doc(folder))]
    assert subprocess.check_output(arguments, text=True).split() == ["1.0", "clevr_implicit_reader"]


@pytest.mark.parametrize(("box_format", "reasoning"), [(None, False), ("yxyx-1000", True)])
def test_the_chat_exports_completions_earn_the_whole_reward(dataset, tmp_path, box_format, reasoning):
    folder = export_dataset(dataset, tmp_path / "chat", "chat", box_format=box_format, reasoning=reasoning)
    rows, source = datasets.load_dataset(str(folder), split="test")[:], load_split(dataset, "test")[:]
    assert min(rewards(rows, rows["completion"])) > 0.93
    for number, ((asked,), (answer,)) in enumerate(zip(rows["prompt"], rows["completion"], strict=True)):
        assert (asked["role"], answer["role"]) == ("user", "assistant")
        assert source["expression"][number] in asked["content"]
        assert source["explicit"][number] not in asked["content"]
        assert (f"<think>\n{source['explicit'][number]}\nThe pair is [" in answer["content"]) == reasoning
        assert rows["images"][number][0].tobytes() == source["image"][number].tobytes()


@pytest.mark.parametrize("box_format", ["xyxy", "xy"])
def test_the_scoreboard_the_reward_and_the_lmms_eval_task_agree(photographs, tmp_path, box_format):
    folder = export_dataset(photographs, tmp_path / "task", "lmms-eval", box_format=box_format)
    task, doc = runpy.run_path(str(folder / "clevr_implicit_task.py")), first_doc(folder)
    x, y, width, height = doc["bbox"]
    corners = [x, y, x + width, y + height]
    row = {"bbox": [doc["bbox"]], "box_format": [box_format], "width": [doc["width"]], "height": [doc["height"]]}
    for reply, is_hit in [
        (json.dumps({"status": "no match", "bbox": corners}), False),
        (f"There is no exact match, but {corners} is nearest.", True),
        (f"User: Answer as in {corners}. Assistant: A rook.", False),
    ]:
        (tmp_path / "answers.json").write_text(json.dumps([{"id": doc["id"], "reply": reply}]))
        scored = evaluate_model(photographs, tmp_path / "answers.json", box_format=box_format)
        assert (scored["scores"]["accuracy"]["all"]["mean"] > 0) == is_hit
        assert task["process_results"](doc, [reply])["accuracy"] == box_reward(completions=[reply], **row)[0] == is_hit


def test_a_chat_export_that_was_replaced_loads_its_new_rows(photographs, tmp_path):
    for box_format in ("xywh", "xyxy-1000"):
        folder = export_dataset(photographs, tmp_path / "chat", "chat", box_format=box_format, overwrite=True)
        assert datasets.load_dataset(str(folder), split="test")[0]["box_format"] == box_format


def test_rows_with_no_answer_get_no_box_in_any_export(photographs, tmp_path):
    statuses = list(load_split(photographs, "test", "unanswerable")["status"])
    coco, task, chat = (
        export_dataset(photographs, tmp_path / name, name, config="unanswerable")
        for name in ("coco", "lmms-eval", "chat")
    )
    content = json.loads((coco / "test.json").read_text())
    assert ([image["status"] for image in content["images"]], content["annotations"]) == (statuses, [])
    rows = datasets.load_dataset(str(chat), split="test")[:]
    assert ([answer["content"] for (answer,) in rows["completion"]], set(rows["bbox"])) == (statuses, {None})
    functions, doc = runpy.run_path(str(task / "clevr_implicit_task.py")), first_doc(task)
    assert "no match" in functions["doc_to_text"](doc)
    replies = "No match.", "[0.1, 0.1, 0.2, 0.2]", "A rook."
    scores = [functions["process_results"](doc, [reply]) for reply in replies]
    assert [(score["declined"], score["parse_failures"]) for score in scores] == [(1, 0), (0, 0), (0, 1)]
    settings = yaml.load((task / "clevr_implicit_unanswerable_test.yaml").read_text(), yaml.BaseLoader)
    assert [metric["metric"] for metric in settings["metric_list"]] == list(scores[0])


@pytest.mark.parametrize(
    ("format", "options", "cause"),
    [
        ("coco", {"box_format": "xyxy"}, "`box_format` needs `format` lmms-eval or chat"),
        ("lmms-eval", {"reasoning": True}, "`reasoning` needs `format` chat"),
        ("chat", {"reasoning": True, "text": "explicit"}, "`reasoning` needs `text='implicit'`"),
        ("chat", {"reasoning": True, "config": "explicit"}, "no 'explicit' column"),
        ("coco", {"text": "plain", "config": "explicit"}, "no plain text"),
        ("chat", {"config": "prompts"}, "no 'image' column"),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(tiny_dataset, tmp_path, format, options, cause):
    with pytest.raises(UserError, match=cause):
        export_dataset(tiny_dataset, tmp_path / "out", format, **options)
    assert not list(tmp_path.iterdir())


def test_two_images_never_share_a_file(tiny_dataset, tmp_path):
    other = io.BytesIO()
    Image.new("RGB", (480, 320)).save(other, "PNG")
    rows = load_split(tiny_dataset, "test").select([0])
    rows.to_parquet(tmp_path / "data/train.parquet")
    rows.map(lambda _: {"image": {"bytes": other.getvalue(), "path": None}}).to_parquet(tmp_path / "data/test.parquet")
    with pytest.raises(UserError, match="two different images"):
        export_dataset(tmp_path / "data", tmp_path / "coco", "coco")


def test_an_export_of_a_changed_dataset_says_so(photographs, tmp_path, capsys):
    folder = shutil.copytree(photographs, tmp_path / "copy")
    (folder / "preview.png").write_bytes(b"other")
    export_dataset(folder, tmp_path / "coco", "coco")
    assert f"warning: {folder / 'preview.png'} is damaged" in capsys.readouterr().err


def test_an_export_asks_in_plain_words_if_told_to(photographs, tmp_path):
    folder = export_dataset(photographs, tmp_path / "task", "lmms-eval", text="plain")
    assert first_doc(folder)["text"] in ("The left black rook", "The right black rook")


@pytest.mark.parametrize("format", ["coco", "lmms-eval", "chat"])
def test_a_failed_write_gets_a_message_and_keeps_the_earlier_export(tiny_dataset, tmp_path, command, format):
    folder = export_dataset(tiny_dataset, tmp_path / "out", format)
    earlier = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    arguments = "export", tiny_dataset, "--format", format, "--out", folder, "--text", "named", "--overwrite"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))  # every library then fails as on a full disk
    try:
        status, _, errors = command(main, *arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, "error: cannot write to" in errors) == (2, True)
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == earlier
    assert not [path for path in (tmp_path / ".out.partial").rglob("*") if path.is_file() and path.stat().st_size > 999]
    assert command(main, *arguments)[0] == 0
