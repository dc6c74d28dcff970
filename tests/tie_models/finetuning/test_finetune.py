"""`tie finetune` from start to end, on tiny random models."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import fields, replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from clevr_implicit_builder import load_split
from hub_cards import push
from tie_models import compare_models, evaluate_model, finetune, read_evaluation
from tie_models.cli import main
from tie_models.finetuning import progress
from tie_models.finetuning.options import FinetuneKeywords, FinetuneOptions
from tie_models.training.loop import make_accelerator
from vl_common import UserError
from vl_common.models.families import MODEL_FAMILIES

import tiny_models

pytestmark = pytest.mark.slow
BRIEF = {"steps": 4, "batch_size": 2, "check_rows": 0}
WEIGHTS = "adapter_model.safetensors"


@pytest.fixture(autouse=True, scope="module")
def short_validation():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tie_models.finetuning.material.VALIDATION_SCENES", 2)
        patch.setitem(MODEL_FAMILIES, "idefics3", replace(MODEL_FAMILIES["idefics3"], reply_tokens=8))
        yield


@pytest.fixture(scope="module")
def taught(smolvlm):
    out = Path(smolvlm).with_name("taught")
    return finetune(smolvlm, out, steps=60, batch_size=2, scenes=4, learning_rate=0.03, image_size=32, check_rows=4)


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def same_weights(first, second):
    ours, theirs = load_file(first / WEIGHTS), load_file(second / WEIGHTS)
    return all(torch.allclose(ours[name], theirs[name], atol=1e-6) for name in ours)


def test_the_keywords_are_the_options():
    assert list(FinetuneKeywords.__annotations__) == [field.name for field in fields(FinetuneOptions)]


def test_a_random_model_learns_to_answer_and_compare_shows_both_scores(taught, tmp_path):
    assert taught.checks.before.parse_failures == 4
    assert taught.checks.after.parse_failures < 4
    checks = taught.folder / "checks"
    assert compare_models([checks / "before", checks / "after"], out=tmp_path / "comparison")
    assert (tmp_path / "comparison" / "comparison.json").is_file()


def test_the_cards_code_gives_the_reply_that_evaluate_gets(taught, tiny_dataset, tmp_path, monkeypatch, capsys):
    results = evaluate_model(tiny_dataset, taught.folder, limit=1, out=tmp_path / "scores")
    assert (results["protocol"], results["box_format"]) == ("point", "xy-100")
    (scored,) = read_evaluation(tmp_path / "scores").rows
    (row,) = load_split(tiny_dataset, "test").filter(lambda key: key == scored.id, input_columns="id")
    monkeypatch.chdir(taught.folder.parent)
    row["image"].save("scene.png")
    code = re.search(r"```python\n(.*?)```", (taught.folder / "README.md").read_text(), re.DOTALL)[1]
    capsys.readouterr()
    exec(re.sub(r'text="The .*?"', f"text={row['expression']!r}", code), {})
    assert capsys.readouterr().out.strip() == scored.reply


def test_a_reply_that_runs_past_an_adapters_own_limit_is_a_miss(smolvlm, tiny_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("tie_models.finetuning.student.REPLY_TOKENS", 1)
    results = evaluate_model(tiny_dataset, finetune(smolvlm, tmp_path / "adapter", **BRIEF).folder, limit=2)
    assert (results["replies_cut_short"], results["parse_failures"], results["failed_requests"]) == (2, 2, 0)


def test_a_push_publishes_the_adapter_and_its_card_without_the_checks(taught, hub):
    push(taught.folder, "owner/adapter")
    files = hub.repos["model", "owner/adapter"].files
    assert WEIGHTS in files
    assert not any(name.startswith("checks") or name.endswith((".bin", ".pt")) for name in files)
    card = files["README.md"].decode()
    assert all(words in card for words in ('"owner/adapter"', "| Both twins |", "| chelsea.png |"))


def test_a_killed_run_resumes_to_the_same_weights(deep_smolvlm, tmp_path, monkeypatch, capsys):
    finetune(deep_smolvlm, tmp_path / "whole", **BRIEF)
    on_save = progress.Progress.on_save

    def die_in_the_third_checkpoint(self, args, state, control, **others):
        if state.global_step == 3:
            raise KeyboardInterrupt
        on_save(self, args, state, control)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(progress, "SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(progress.Progress, "on_save", die_in_the_third_checkpoint)
        finetune(deep_smolvlm, tmp_path / "killed", **BRIEF)
    finetune(deep_smolvlm, tmp_path / "killed", **BRIEF)
    assert "Resuming from step 2" in capsys.readouterr().err
    assert same_weights(tmp_path / "whole", tmp_path / "killed")
    assert not list((tmp_path / "killed").glob(".*"))


@pytest.mark.parametrize(
    ("error", "message"),
    [(OSError(28, "No space left on device"), "disk .* is full"), (torch.OutOfMemoryError(), "lower `batch_size`")],
)
def test_a_finished_adapter_outlives_other_settings_and_a_failed_replacement(
    error, message, taught, smolvlm, tmp_path, monkeypatch
):
    out = shutil.copytree(taught.folder, tmp_path / "adapter")
    with pytest.raises(UserError, match=r"differs in .*plan\."):
        finetune(smolvlm, out, **BRIEF)

    def fail(*_):
        raise error

    monkeypatch.setattr("tie_models.finetuning.student.answer_logits", fail)
    with pytest.raises(UserError, match=message):
        finetune(smolvlm, out, overwrite=True, **BRIEF)
    assert same_weights(out, taught.folder)


def test_tie_can_be_trained_after_fine_tuning_in_bfloat16(deep_smolvlm, tmp_path, monkeypatch):
    monkeypatch.setattr("tie_models.finetuning.student.has_bfloat16", lambda device: True)
    weights = load_file(finetune(deep_smolvlm, tmp_path / "adapter", **BRIEF).folder / WEIGHTS)
    assert {weight.dtype for weight in weights.values()} == {torch.float32}
    assert make_accelerator().mixed_precision == "no"


def test_grpo_goes_on_from_an_adapter_and_keeps_its_image_size(taught, tmp_path, monkeypatch):
    def box_reward(completions, **columns):
        return [float(len(set(completion[0]["content"]))) for completion in completions]

    monkeypatch.setattr("tie_models.finetuning.trainers.box_reward", box_reward)  # a tiny model earns no real one
    out = finetune(taught.folder, tmp_path / "grpo", method="grpo", steps=2, check_rows=0).folder
    before, after = load_file(taught.folder / WEIGHTS), load_file(out / WEIGHTS)
    assert 0 < max((before[name] - after[name]).abs().max() for name in before) < 1e-3
    assert (out / "processor_config.json").read_text() == (taught.folder / "processor_config.json").read_text()


def test_grpo_draws_replies_from_a_model_whose_own_weights_have_16_bits(smolvlm, tmp_path, monkeypatch):
    monkeypatch.setattr("tie_models.finetuning.student.has_bfloat16", lambda device: True)
    monkeypatch.setattr("tie_models.finetuning.student.choose_precision", lambda *_: torch.bfloat16)  # as on a GPU
    out = finetune(smolvlm, tmp_path / "grpo", method="grpo", steps=1, check_rows=0).folder
    assert {weight.dtype for weight in load_file(out / WEIGHTS).values()} == {torch.float32}


def test_going_on_from_an_adapter_leaves_its_later_layers_off(deep_smolvlm, tmp_path, capsys):
    first = finetune(deep_smolvlm, tmp_path / "first", **BRIEF).folder
    second = finetune(first, tmp_path / "second", **BRIEF).folder
    norms = [weight for name, weight in load_file(second / WEIGHTS).items() if "layernorm" in name]
    assert [weight.any().item() for weight in norms] == [False, False]
    assert not same_weights(first, second)
    assert capsys.readouterr().err.count("keeps 8 layers") == 2
    assert "only the first 8 layers" in (second / "README.md").read_text()


def test_a_family_that_cannot_be_packed_learns_boxes_from_a_table(llava, tmp_path, command):
    lines = ["image,text,bbox"]
    for number in range(4):
        tiny_models.noise(number).save(tmp_path / f"{number}.png")
        lines.append(f'{number}.png,the thing,"[2, 3, 20, 10]"')
    (tmp_path / "set.csv").write_text("\n".join(lines))
    asked = ["finetune", "--model", llava, "--out", tmp_path / "out", "--data", tmp_path / "set.csv", "--steps", 2]
    asked += ["--truth-format", "xywh", "--split", "all", "--answer", "box", "--check-rows", 0]
    assert "needs rows that compare a pair" in command(main, *asked, "--reasoning", "tie")[2]
    status, _, said = command(main, *asked)
    assert status == 0, said
    assert "with no reasoning and a box as the answer" in said
    assert (manifest(tmp_path / "out")["scenes"], manifest(tmp_path / "out")["asking"]["box_format"]) == (3, "xyxy-100")
    assert str(tmp_path) not in (tmp_path / "out" / "manifest.json").read_text()


def test_two_processes_share_a_run(deep_smolvlm, tiny_dataset, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    asked = ["--model", deep_smolvlm, "--out", tmp_path / "out", "--data", tiny_dataset, "--steps", 2]
    asked += ["--check-rows", 2, "--batch-size", 3]
    done = subprocess.run(
        [*launch, "--nproc_per_node", "2", "-m", "tie_models", "finetune", *map(str, asked)],
        env={**os.environ, "ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo", "HF_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    assert manifest(tmp_path / "out")["settings"]["plan"]["batch_size"] == 4
    assert done.stdout.count("Both twins:") == 1


@pytest.mark.parametrize("make", [tiny_models.blip, tiny_models.bert, tiny_models.paligemma])
def test_a_model_that_is_no_chat_model_is_refused(make, tmp_path):
    with pytest.raises(UserError, match="is not a chat model"):
        finetune(tiny_models.save(make, tmp_path / "model"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_data_with_no_usable_row_is_refused(smolvlm, tiny_dataset, tmp_path):
    tiny_models.noise().save(tmp_path / "only.png")
    (tmp_path / "set.csv").write_text('image,text,bbox\nonly.png,the thing,"[2, 3, 20, 10]"')
    with pytest.raises(UserError, match="nothing to learn from"):
        finetune(smolvlm, tmp_path / "out", data=tmp_path / "set.csv", truth_format="xywh", split="all")


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr("tie_models.finetuning.options.find_spec", lambda name: None if name == "peft" else name)
    with pytest.raises(UserError, match=r"needs peft.*\[finetune\]"):
        finetune("owner/model", tmp_path / "out")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method dpo", "--method must be sft or grpo"),
        ("--steps 0", "--steps must be from 1"),
        ("--minutes nan", "--minutes must be a number above 0"),
        ("--steps 3 --minutes 3", "not both"),
        ("--data x --objects 3-6", "--objects has no effect with --data"),
    ],
)
def test_a_bad_option_is_refused(flags, message, command, tmp_path):
    status, _, said = command(main, "finetune", "--model", "owner/model", "--out", tmp_path, *flags.split())
    assert (status, message in said) == (2, True)
