import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from clevr_implicit_builder.storage.dataset import load_split
from tie_models import evaluate, read_evaluation
from tie_models.cli import main
from tie_models.presets import SMOKE
from tie_models.runs import DETECTOR, STAGES, Stage, TrainingRun
from tie_models.scoreboard.measures.scoring import score
from tie_models.training import loop
from tie_models.training.jobs import Report, Train, jobs_for, make_plan
from tie_models.training.run import train_tie
from vl_common.errors import UserError
from vl_common.files.kinds import SCOREBOARD

pytestmark = pytest.mark.slow


def predictions(folder):
    return {row.id: row.predicted for row in read_evaluation(folder).rows}


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def test_every_stage_saves_safetensors_and_a_curve(smoke_run):
    for stage in STAGES:
        assert loop.CURVE.read(smoke_run / stage / "curve.json")["points"][-1]["step"] == 6
        assert load_file(smoke_run / stage / "model.safetensors")
    assert (smoke_run / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_scores_follow_from_the_saved_predictions(smoke_run, tiny_dataset):
    records = read_evaluation(smoke_run).rows
    assert [record.id for record in records] == list(load_split(tiny_dataset, "test")["id"])
    assert score(records) == SCOREBOARD.read(smoke_run / "results/test/results.json")["scores"]
    for number, record in enumerate(records):
        record.answers["mdetr/tie"].hit = number < 3
    assert score(records)["grounding/mdetr/tie"]["all"]["mean"] == pytest.approx(300 / len(records))


def test_a_report_from_the_caches_equals_a_fresh_evaluation(smoke_run, tiny_dataset, tmp_path):
    evaluate(tiny_dataset, smoke_run, out=tmp_path / "fresh")
    assert predictions(tmp_path / "fresh") == predictions(smoke_run / "results/test")


def test_scoring_on_training_scenes_gets_a_warning(smoke_run, tiny_dataset, command):
    assert SCOREBOARD.read(smoke_run / "results/test/results.json")["rows_trained_on"] == 0
    _, output, _ = command(main, "evaluate", tiny_dataset, "--model", smoke_run, "--split", "train", "--limit", 3)
    assert "Warning: 3 of these rows" in output


def test_a_finished_run_only_reports(smoke_run, tiny_dataset, tmp_path, command):
    shutil.copytree(smoke_run, tmp_path / "run")
    status, output, errors = command(
        main, "train", "--preset", "smoke", "--data", tiny_dataset, "--out", tmp_path / "run"
    )
    assert (status, errors.count("already trained")) == (0, len(STAGES))
    assert all(text in output for text in ("Preset: smoke", "a tiny random T5", "91.50", "92.19", "Outermost object"))


@pytest.mark.parametrize("bundled", [False, True])
def test_blanking_the_labels_changes_no_prediction(smoke_run, tiny_dataset, tmp_path, bundled):
    nothing = {
        "color": "red",
        "shape": "cube",
        "material": "metal",
        "size": "small",
        "bbox": [0, 0, 0, 0],
        "position": [0.0] * 3,
    }
    blank = {"prompt": "", "explicit": "", "kind": "same", "attributes": [""], "values": [""], "side": "left"}
    blank |= {"bbox": [0, 0, 0, 0], "target": 0, "partner": 0, "objects": [nothing]}
    load_split(tiny_dataset, "test").map(lambda row: blank).to_parquet(tmp_path / "blank/test.parquet")
    for name, data in (("blanked", tmp_path / "blank"), ("original", tiny_dataset)):
        evaluate(data, None if bundled else smoke_run, out=tmp_path / name)
    blanked, original = predictions(tmp_path / "blanked"), predictions(tmp_path / "original")
    for answers in (*blanked.values(), *original.values()):
        for boxes in answers.boxes.values():
            boxes.pop("explicit", None)  # the ceiling arm reads the true text by definition
    assert blanked == original


@pytest.mark.parametrize("stage", ["detector", "prompt", "cloze", "mdetr-tie", "vltvg-tie"])
def test_a_killed_stage_resumes_to_the_same_weights(smoke_run, tiny_dataset, tmp_path, monkeypatch, stage):
    shutil.copytree(smoke_run, tmp_path / "run")
    shutil.rmtree(tmp_path / "run" / stage)
    steps = []

    def dies_once(seed, step, *rest):
        steps.append(step)  # a data worker would append in its own process
        if steps == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return batch_numbers(seed, step, *rest)

    batch_numbers = loop.batch_numbers
    monkeypatch.setattr(loop, "batch_numbers", dies_once)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(KeyboardInterrupt):
        train_tie(tiny_dataset, tmp_path / "run", preset="smoke", stage=stage, data_workers=0)
    assert not (tmp_path / "run" / stage).exists()
    train_tie(tiny_dataset, tmp_path / "run", preset="smoke", stage=stage, data_workers=0)
    assert steps == [0, 1, 2, 3, 3, 4, 5]
    assert weights(tmp_path / "run" / stage) == weights(smoke_run / stage)


def test_stages_trained_side_by_side_learn_as_those_trained_in_turn(smoke_run, tiny_dataset, tmp_path):
    shutil.copytree(smoke_run, tmp_path / "run", ignore=shutil.ignore_patterns("vltvg-*", "results"))
    train_tie(tiny_dataset, tmp_path / "run", preset="smoke", workers=2)
    for stage in ("vltvg-implicit", "vltvg-tie", "vltvg-explicit"):
        ours, theirs = (load_file(run / stage / "model.safetensors") for run in (tmp_path / "run", smoke_run))
        torch.testing.assert_close(
            ours["query_embeddings.weight"], theirs["query_embeddings.weight"], atol=1e-3, rtol=0
        )
    assert predictions(tmp_path / "run/results/test").keys() == predictions(smoke_run / "results/test").keys()


@pytest.mark.parametrize(("stage", "workers"), [("mdetr-tie", 1), ("vltvg", 2)])
def test_a_disk_with_no_room_gets_a_message_and_the_run_resumes(
    smoke_run, tiny_dataset, tmp_path, command, stage, workers
):
    resource = pytest.importorskip("resource")
    run = shutil.copytree(smoke_run, tmp_path / "run", ignore=shutil.ignore_patterns(f"{stage}*"))
    options = "train", "--preset", "smoke", "--data", tiny_dataset, "--out", run, "--stage", stage
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, usual[1]))
    try:
        status, _, errors = command(main, *options, "--workers", workers)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert (status, f"cannot write to {run / stage}" in errors) == (2, True)
    assert command(main, *options)[0] == 0
    trained = stage.partition("-")[0] + "-tie"
    assert weights(run / trained) == weights(smoke_run / trained)


def test_options_with_nothing_to_act_on_get_a_warning(smoke_run, tiny_dataset, tmp_path, command):
    run = shutil.copytree(smoke_run, tmp_path / "run")
    options = "--preset", "smoke", "--stage", "cloze", "--data", tiny_dataset, "--out", run
    status, _, errors = command(main, "train", *options, "--workers", 3, "--data-workers", 2)
    assert (status, "warning: --workers is 3" in errors, "nothing is left to train" in errors) == (0, True, True)


def test_a_subset_trains_and_scores_alone(tiny_dataset, tmp_path):
    results = train_tie(tiny_dataset, tmp_path / "run", preset="smoke", config="same", budget=0.2)
    assert results["rows"] == len(load_split(tiny_dataset, "test", "same"))
    assert "different" not in results["scores"]["cloze/base"]


def test_a_missing_dataset_is_built(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train_tie(out="run", preset="smoke", stage="detector")
    assert len(set(load_split("run-data", "all")["image_id"])) == 20
    assert [stage for stage in STAGES if (tmp_path / "run" / stage).exists()] == [DETECTOR]


def test_a_stage_names_what_it_needs(tiny_dataset, tmp_path):
    with pytest.raises(UserError, match="--stage detector"):
        train_tie(tiny_dataset, tmp_path / "run", preset="smoke", stage="cloze")


def test_an_unreachable_model_fails_before_any_training(tiny_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="cannot load the model nobody/no-t5"):
        train_tie(tiny_dataset, tmp_path / "run", preset=replace(SMOKE, prompt_model="nobody/no-t5"))
    assert not (tmp_path / "run").exists()


def test_an_unknown_attribute_value_names_its_row(smoke_run, tiny_dataset, tmp_path, command):
    rows = load_split(tiny_dataset, "test")
    pink = rows.map(lambda row: {"objects": [{**thing, "color": "pink"} for thing in row["objects"]]})
    pink.to_parquet(tmp_path / "test.parquet")
    status, _, errors = command(main, "evaluate", tmp_path, "--model", smoke_run)
    assert (status, f"row {rows[0]['id']} of the dataset: unknown color 'pink'" in errors) == (2, True)


def newer(path):
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 99}))


def without_a_tensor(path):
    save_file(dict(list(load_file(path).items())[1:]), path)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("manifest.json", newer, "format version 99"),
        ("cloze/config.json", newer, "format version 99"),
        ("detector/model.safetensors", lambda path: path.write_bytes(b"half"), "cannot load the model"),
        ("mdetr-tie/model.safetensors", without_a_tensor, "tensors are missing"),
    ],
)
def test_a_newer_or_damaged_run_exits_2(smoke_run, tiny_dataset, tmp_path, command, name, damage, message):
    shutil.copytree(smoke_run, tmp_path / "run")
    damage(tmp_path / "run" / name)
    status, _, errors = command(main, "evaluate", tiny_dataset, "--model", tmp_path / "run")
    assert (status, message in errors) == (2, True)


@pytest.mark.parametrize("stage", ["prompt", "cloze"])
def test_a_report_waits_for_a_stage_that_trains_again(smoke_run, tmp_path, stage):
    run = TrainingRun.open(shutil.copytree(smoke_run, tmp_path / "run", ignore=shutil.ignore_patterns(stage)))
    plan = make_plan(run, SMOKE, jobs_for(None, SMOKE))
    assert all(Train(Stage(stage)) in plan[Report(split)] for split in ("validation", "test"))


def test_training_can_push_its_run(hub, smoke_run, tiny_dataset, tmp_path, command):
    run = shutil.copytree(smoke_run, tmp_path / "run")
    options = "--preset", "smoke", "--stage", "cloze", "--data", tiny_dataset, "--out", run
    assert command(main, "train", *options, "--push-to-hub", "owner/name")[0] == 0
    assert hub.repos["model", "owner/name"].files["cloze/model.safetensors"] == weights(run / "cloze")
