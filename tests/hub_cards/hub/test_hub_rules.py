"""What the Hub's own rules do to a push: rate limits, a .gitignore, and the files of evaluation results."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from hub_cards.outputs.cards import write_card
from hub_cards.outputs.evaluations import Score, eval_results, write_eval_tasks
from hub_cards.publish import push
from vl_common.errors import UserError
from vl_common.files import kinds
from vl_common.files.folders import staged_folder, write_atomic, write_manifest

from hub_stand_in import Repo

STORED = Path(__file__).parents[2] / "stored" / "v1"
NAME = "owner/name"
REPO = "dataset", NAME


@pytest.fixture
def dataset(tmp_path):
    folder = shutil.copytree(STORED / "clevr-implicit", tmp_path / "study [v2]" / "dataset")
    manifest = kinds.DATASET.read_manifest(folder)
    write_eval_tasks(folder, manifest["configs"])
    write_manifest(folder, kinds.DATASET, manifest)
    return folder


@pytest.fixture
def run(tmp_path):
    folder = shutil.copytree(STORED / "tie-run", tmp_path / "study [v2]" / "run")
    write_card(folder, "# A run\n")
    return folder


def score(dataset, config="default"):
    return Score("zero-shot-object-detection", "grounding/mdetr/tie", "Accuracy", 61.5, dataset, config, "test")


def listed(repo):
    return {*json.loads(repo.files["manifest.json"])["files"], "manifest.json", ".gitattributes"}


@pytest.mark.parametrize(
    ("status", "headers", "wait"),
    [
        (429, {"RateLimit": '"api";r=0;t=137'}, 138),
        (429, {"RateLimit": '"api";r=0;t=9', "Retry-After": "20"}, 20),
        (429, {"RateLimit": '"api";r=0;t=86400'}, 301),
        (429, {"RateLimit": "soon"}, 1),
        (503, {"RateLimit": '"api";r=400;t=137'}, 1),
    ],
)
def test_a_rate_limit_is_waited_out(hub, dataset, status, headers, wait):
    hub.fail("commit", status, times=1, headers=headers)
    push(dataset, NAME)
    assert (hub.waits, hub.repos[REPO].commits) == ([wait], 1)


@pytest.mark.parametrize(("rule", "named"), [(b"data/", "data/cloze/test-00000.parquet"), (b"*.json", "manifest.json")])
def test_a_gitignore_that_would_drop_our_files_stops_the_push(hub, dataset, rule, named):
    repo = hub.repos[REPO] = Repo(files={".gitignore": rule})
    with pytest.raises(UserError, match=rf"\.gitignore in {NAME} would make the Hub drop {named}.*push '.*v2"):
        push(dataset, NAME)
    assert repo.commits == 0
    repo.files[".gitignore"] = b"*.log"
    push(dataset, NAME)
    assert named in repo.files


def test_a_dataset_goes_up_without_tasks_that_the_hub_refuses(hub, dataset, capsys):
    hub.frameworks = ["inspect-ai"]
    push(dataset, NAME)
    assert "does not accept eval.yaml" in capsys.readouterr().err
    assert listed(hub.repos[REPO]) == hub.repos[REPO].files.keys()
    assert "eval.yaml" not in hub.repos[REPO].files


def test_only_a_score_on_a_hub_dataset_gets_an_entry():
    assert eval_results([score("clevr-implicit"), score(NAME, "explicit")], "") == ""


def test_each_entry_that_goes_up_names_a_task_of_its_dataset(hub, dataset, run, capsys):
    push(dataset, NAME)
    hub.repos["dataset", "owner/bare"] = Repo()
    scores = score(NAME), score(NAME, "hard"), score("owner/bare"), score("owner/absent")
    write_atomic(run / kinds.EVAL_RESULTS, eval_results(scores, ""))
    push(run, NAME)
    (entry,) = yaml.safe_load(hub.repos["model", NAME].files[kinds.EVAL_RESULTS])
    tasks = {task.pop("id"): task for task in yaml.safe_load(hub.repos[REPO].files["eval.yaml"])["tasks"]}
    assert (entry["dataset"]["id"], entry["value"]) == (NAME, 61.5)
    assert tasks[entry["dataset"]["task_id"]] == {"config": "default", "split": "test"}
    assert "3 score(s)" in capsys.readouterr().err
    write_atomic(run / kinds.EVAL_RESULTS, "- dataset: {id: clevr-implicit, task_id: prompt_test}\n  value: 1\n")
    push(run, NAME)
    assert kinds.EVAL_RESULTS not in hub.repos["model", NAME].files
    assert listed(hub.repos["model", NAME]) == hub.repos["model", NAME].files.keys()


def test_a_stage_with_a_manifest_sends_the_files_that_it_lists(hub, run):
    (run / "cloze/schema.json").write_text("{}")
    write_manifest(run / "cloze", kinds.TRAINED_STAGE, {})
    (run / "cloze/notes.json").write_text("{}")
    push(run, NAME)
    sent = {name for name in hub.repos["model", NAME].files if name.startswith("cloze/")}
    assert sent == {f"cloze/{path.name}" for path in (run / "cloze").iterdir()} - {"cloze/notes.json"}


@pytest.mark.parametrize("kind", [kinds.SCOREBOARD, kinds.COMPARISON])
def test_scores_and_comparisons_go_to_a_dataset_repository(hub, kind, tmp_path):
    with staged_folder(tmp_path / "out", kind, {}) as stage:
        write_atomic(stage.result / "table.md", "scores")
        write_card(stage.result, "# Scores\n")
    push(tmp_path / "out", NAME)
    assert hub.repos[REPO].files.keys() == {"README.md", "table.md", "manifest.json", ".gitattributes"}
