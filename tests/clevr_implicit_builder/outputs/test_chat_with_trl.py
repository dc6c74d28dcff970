"""The example script and trl's real trainers, on a tiny model whose words are whole boxes."""

import re
import runpy
from pathlib import Path

import datasets
import pytest

from clevr_implicit_builder.outputs.exports import export_dataset
from clevr_implicit_builder.scenes.schema import CLEVR

pytestmark = pytest.mark.slow
SCRIPT = Path(__file__).parents[3] / "scripts" / "finetune_chat.py"
MANUAL = Path(__file__).parents[3] / "docs" / "rewards.md"
TEMPLATE = (
    "{% for message in messages %}{{ message.role }} {% for part in message.content %}"
    "{{ part.text or '<image>' }} {% endfor %}[SEP] {% endfor %}{{ 'assistant ' if add_generation_prompt }}"
)
# Every true box overlaps each of these a little, and by another amount, so completions differ in their reward.
BOXES = [f"[0,0,1,1.{tenths}]" for tenths in range(10)]
SAID = [*BOXES, *(f"{value}s" for name in ("color", "shape") for value in CLEVR.values[name])]


@pytest.fixture
def model(tmp_path, monkeypatch):
    pytest.importorskip("trl")
    import tiny_models

    words = tiny_models.VOCABULARY
    monkeypatch.setattr(tiny_models, "VOCABULARY", [*words[: -len(SAID)], *SAID])

    def chat_model():
        model, (processor,) = tiny_models.llava()
        processor.chat_template = TEMPLATE
        return model, [processor]

    return tiny_models.save(chat_model, tmp_path / "tiny")


@pytest.fixture
def finetune(model, tiny_dataset, tmp_path):
    chat = export_dataset(tiny_dataset, tmp_path / "chat", "chat", reasoning=True)
    main = runpy.run_path(str(SCRIPT))["main"]
    return lambda *more: main([str(chat), "--model", model, "--out", str(tmp_path / "out"), *more])


def logged(trainer, name):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


def test_sft_learns_from_the_completions_alone(finetune, tmp_path):
    trainer = finetune("--steps", "4", "--learning-rate", "0.01")
    row = datasets.load_dataset(str(tmp_path / "chat"), split="train")[0]
    words = len(row["completion"][0]["content"].split())
    assert (trainer.data_collator([row])["labels"] != -100).sum() == words + 1  # and the end of the turn
    assert logged(trainer, "eval_loss")[-1] < logged(trainer, "loss")[0]


def test_grpo_steps_on_the_box_reward(finetune, tmp_path):
    trainer = finetune("--method", "grpo", "--steps", "3", "--batch-size", "4")
    rewards = logged(trainer, "rewards/box_reward/mean")
    assert len(rewards) == 3
    assert 0 < max(rewards) < 0.5
    assert max(logged(trainer, "grad_norm")) > 0
    assert (tmp_path / "out/model.safetensors").is_file()


def test_the_manuals_ten_lines_step_on_the_stream_with_both_rewards(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"^```py\n(.*?)^```", MANUAL.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    assert len(list(filter(None, code.splitlines()))) <= 10
    small = "max_steps=3, max_completion_length=6, per_device_train_batch_size=16, logging_steps=1, use_cpu=True"
    code = code.replace("HuggingFaceTB/SmolVLM-256M-Instruct", model).replace("max_steps=1000", small)
    names = {}
    exec(code, names)
    trainer = names["trainer"]
    for reward in ("box_reward", "cloze_reward"):
        means = logged(trainer, f"rewards/{reward}/mean")
        assert (len(means), 0 < max(means) < 1) == (3, True), reward
    assert max(logged(trainer, "grad_norm")) > 0
