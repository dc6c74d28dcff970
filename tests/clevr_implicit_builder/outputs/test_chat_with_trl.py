"""trl's real trainers, on a tiny model whose words are whole boxes."""

import re
from pathlib import Path

import datasets
import pytest

from clevr_implicit_builder.outputs.exports import export_dataset
from clevr_implicit_builder.scenes.schema import CLEVR

pytestmark = pytest.mark.slow
MANUAL = Path(__file__).parents[3] / "docs/guides/rewards.md"
TEMPLATE = (
    "{% for message in messages %}{{ message.role }} {% for part in message.content %}"
    "{{ part.text or '<image>' }} {% endfor %}[SEP] {% endfor %}{{ 'assistant ' if add_generation_prompt }}"
)
# Every true box overlaps each of these a little, and by another amount, so completions differ in their reward.
BOXES = [f"[0,0,1,1.{tenths}]" for tenths in range(10)]
SAID = [*BOXES, *(f"{value}s." for name in ("color", "shape") for value in CLEVR.values[name])]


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


def logged(trainer, name):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


def test_sft_learns_from_the_completions_of_the_chat_export(model, tiny_dataset, tmp_path):
    from trl import SFTConfig, SFTTrainer

    chat = export_dataset(tiny_dataset, tmp_path / "chat", "chat", reasoning=True)
    rows = datasets.load_dataset(str(chat), split="train").take(2)
    settings = {"max_steps": 4, "learning_rate": 0.01, "logging_steps": 1, "use_cpu": True, "bf16": False}
    trainer = SFTTrainer(model, SFTConfig(tmp_path / "out", save_strategy="no", **settings), train_dataset=rows)
    trainer.train()
    words = len(rows[0]["completion"][0]["content"].split())
    assert (trainer.data_collator([rows[0]])["labels"] != -100).sum() == words + 1  # and the end of the turn
    assert logged(trainer, "loss")[-1] < logged(trainer, "loss")[0]


def test_the_manuals_ten_lines_step_on_the_stream_with_both_rewards(model, tmp_path, monkeypatch):
    import tiny_models

    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"^```py\n(.*?)^```", MANUAL.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    assert len(list(filter(None, code.splitlines()))) <= 10
    small = "max_steps=3, max_completion_length=6, per_device_train_batch_size=16, logging_steps=1, use_cpu=True"
    # The model may say only boxes and values, so that it earns both rewards by chance.
    other_words = list(range(len(tiny_models.VOCABULARY) - len(SAID)))
    small += f", num_generations=4, generation_kwargs={{'suppress_tokens': {other_words}}}"
    code = code.replace("HuggingFaceTB/SmolVLM-256M-Instruct", model).replace("max_steps=1000", small)
    names = {}
    exec(code, names)
    trainer = names["trainer"]
    for reward in ("box_reward", "cloze_reward"):
        means = logged(trainer, f"rewards/{reward}/mean")
        assert (len(means), 0 < max(means) < 1) == (3, True), reward
    assert max(logged(trainer, "grad_norm")) > 0
