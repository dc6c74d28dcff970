"""TIE as one model that plain transformers loads."""

import ast
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from saved_models import check_answers_as_its_stages, plain_pipeline

from clevr_implicit_builder.scenes import scene, vocabulary
from clevr_implicit_builder.storage.dataset import load_split
from hub_cards import push
from tie_models import modeling, train_tie
from tie_models.loading.saving import save_tie
from tie_models.loading.stages import load_stage, load_tie
from tie_models.modeling import detector, tokens, words
from tie_models.runs import BUNDLED, TrainingRun
from vl_common.boxes import HIT_IOU, iou
from vl_common.errors import UserError

STORED_RUN = Path(__file__).parents[2] / "stored" / "v1" / "tie-run"
CODE = Path(modeling.__file__).parent
EXAMPLE = {"image": BUNDLED / "example.png", "text": "The left one of the only two objects with the same color"}
EXAMPLE_BOX = [156, 123, 35, 44]
VISITOR = """
import json, re, sys
ours = "tie_models vl_common hub_cards clevr_implicit_builder masking_bench vl_demo"
sys.modules.update(dict.fromkeys([*ours.split(), "accelerate", "datasets", "peft", "scipy", "sklearn", "torchvision"]))
from huggingface_hub import hf_hub_download

results = []
for repository, card in json.loads(sys.argv[1]):
    made, text = {}, open(hf_hub_download(repository, card), encoding="utf-8").read()
    exec(re.search(r"```\\w*\\n(.*?)```", text, re.S)[1], made)
    results.append(made["result"])
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    save_tie(TrainingRun.open(None), folder := tmp_path_factory.mktemp("saved") / "tie")
    return folder


@pytest.fixture(scope="module")
def find(saved):
    return plain_pipeline(saved)


@pytest.fixture(scope="module")
def rows(tiny_dataset):
    return list(load_split(tiny_dataset, "test"))[:3]


def overlap(prediction, box, scale=(1, 1)):
    left, top, right, bottom = prediction["box"].values()
    return iou([left, top, right - left, bottom - top], [value * scale[k % 2] for k, value in enumerate(box)])


def test_the_models_code_imports_only_what_transformers_brings():
    imported = set()
    for node in (node for path in CODE.glob("*.py") for node in ast.walk(ast.parse(path.read_text("utf-8")))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names == {"torch", "transformers", "numpy", "PIL"}


def test_the_constants_that_the_models_keep_for_themselves_are_the_datasets():
    assert (words.MASK, words.NONE, tokens.HIT_IOU) == (vocabulary.MASK, vocabulary.NONE, HIT_IOU)
    assert (detector.WIDTH, detector.HEIGHT) == (scene.WIDTH, scene.HEIGHT)


def test_a_saved_model_carries_the_packages_own_code(saved):
    copies = {path.name: path.read_bytes() for path in saved.glob("*.py")}
    assert "tie_model.py" in copies
    assert copies == {name: (CODE / name).read_bytes() for name in copies}


@pytest.mark.slow
def test_each_cards_first_block_runs_from_the_hub_without_our_packages(hub, saved, smoke_run, tmp_path):
    push(saved, "owner/saved")
    push(smoke_run, "owner/run")
    cards = [("owner/saved", "README.md"), ("owner/run", "README.md"), ("owner/run", "cloze/README.md")]
    visit = [sys.executable, "-c", VISITOR, json.dumps(cards)]
    done = subprocess.run(visit, capture_output=True, text=True, cwd=tmp_path, stdin=subprocess.DEVNULL, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    bundled, smoke, stage = json.loads(done.stdout.splitlines()[-1])
    assert overlap(bundled, EXAMPLE_BOX) > 0.8
    assert bundled["explicit"] == EXAMPLE["text"].replace("color", "yellow color")
    assert smoke == stage == plain_pipeline(smoke_run)(EXAMPLE)


@pytest.mark.parametrize(("size", "mode"), [((960, 640), "RGB"), ((400, 400), "RGBA"), ((240, 160), "RGB")])
def test_the_box_is_in_the_pixels_of_an_image_of_any_size(find, size, mode):
    image = Image.open(EXAMPLE["image"]).resize(size).convert(mode)
    assert overlap(find({**EXAMPLE, "image": image}), EXAMPLE_BOX, (size[0] / 480, size[1] / 320)) > 0.7


@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_list_gets_the_answers_of_its_requests(find, rows, batch_size):
    requests = [{"image": row["image"], "text": row["expression"]} for row in rows]
    assert find(requests, batch_size=batch_size) == [find(request) for request in requests]
    assert (find([]), find([EXAMPLE])) == ([], [find(EXAMPLE)])


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("scene.png", "give the pipeline"),
        ({**EXAMPLE, "text": " "}, "a sentence"),
        ({**EXAMPLE, "text": "red " * 300}, "up to 1,000 characters"),
    ],
)
def test_a_bad_request_is_explained(find, asked, message):
    with pytest.raises(ValueError, match=message):
        find(asked)


def test_a_visitor_can_save_the_pipeline_again(find, tmp_path):
    find.save_pretrained(tmp_path / "again")
    assert plain_pipeline(tmp_path / "again")(EXAMPLE) == find(EXAMPLE)


def test_a_finished_run_answers_at_its_root_as_its_stages_do(smoke_run, rows):
    check_answers_as_its_stages(smoke_run, rows)


def test_a_grounder_alone_is_a_model_that_reads_the_text_as_it_is(smoke_run, tiny_dataset, rows, tmp_path):
    run = shutil.copytree(smoke_run, tmp_path / "run", ignore=shutil.ignore_patterns("*-tie", "cloze", "results"))
    train_tie(tiny_dataset, run, preset="smoke", stage="mdetr-implicit")
    predictions = check_answers_as_its_stages(run, rows)
    assert [one["explicit"] for one in predictions] == [row["expression"] for row in rows]
    assert not list(run.glob("*_tokenizer/*"))
    assert "alone: it reads the sentence as it is" in (run / "README.md").read_text("utf-8")


@pytest.mark.parametrize("target", ["stored", "new"])
def test_a_stored_run_can_be_saved_in_the_new_form(rows, tmp_path, target):
    run = shutil.copytree(STORED_RUN, tmp_path / "stored")
    (run / "tokens.py").write_text("mine")
    save_tie(TrainingRun.open(run), tmp_path / target, grounder="vltvg")
    check_answers_as_its_stages(tmp_path / target, rows)
    assert "mine" in [path.read_text("utf-8") for path in run.glob("tokens.py*")]


def test_each_stage_of_a_stored_run_loads_as_its_class():
    stages = "detector", "prompt", "cloze", "mdetr-tie", "vltvg-tie"
    classes = [type(load_stage(STORED_RUN, stage)).__name__ for stage in stages]
    assert classes == ["Detector", "T5ForConditionalGeneration", "ObjectVilt", "Mdetr", "Vltvg"]


def test_our_own_loading_never_runs_a_checkpoints_code(saved, tmp_path):
    copy = shutil.copytree(saved, tmp_path / "copy")
    for path in copy.glob("*.py"):
        path.write_text("raise SystemExit(9)")
    tie = load_tie(TrainingRun.open(copy), torch.device("cpu"))
    (answer,) = tie([EXAMPLE["text"]], [tie.scene(Image.open(EXAMPLE["image"]))])
    assert iou(tokens.to_pixels(answer.box, (480, 320)), EXAMPLE_BOX) > 0.8


def test_the_papers_stages_refuse_a_text_that_they_would_have_to_cut():
    tie = load_tie(TrainingRun.open(None), torch.device("cpu"), designer="rules")
    with pytest.raises(UserError, match="the limit is 64"):
        tie(["red " * 70], [tie.scene(Image.open(EXAMPLE["image"]))])


def test_saving_replaces_an_earlier_save_and_never_a_training_run(saved, tmp_path):
    save_tie(TrainingRun.open(None), copy := shutil.copytree(saved, tmp_path / "copy"), grounder="mdetr-implicit")
    assert [stage.name for stage in TrainingRun.open(copy).stages()] == ["detector", "mdetr-implicit"]
    with pytest.raises(UserError, match="holds another training run"):
        save_tie(TrainingRun.open(None), shutil.copytree(STORED_RUN, tmp_path / "stored"))


def test_the_card_says_that_the_model_answers_every_sentence(saved):
    assert re.search(r"no parser, so it answers every sentence", (saved / "README.md").read_text("utf-8"))
