"""An adapter as `tie finetune` stored it, beside its tiny base model. Never regenerate it."""

from pathlib import Path

from hub_cards import push
from vl_common.models.naming import open_model

from tiny_models import noise

FOLDER = Path(__file__).parent / "v1/adapter"


def test_a_version_1_adapter_brings_its_question_and_changes_its_bases_reply(capsys):
    base, taught = (open_model(str(FOLDER / name), max_new_tokens=8) for name in ("base", "taught"))
    assert (taught.family.box_prompt, taught.family.box_format) == ("Find: {text}", "xy-100")
    assert taught.replies([noise()], ["Find: it"])[0].text != base.replies([noise()], ["Find: it"])[0].text
    push(FOLDER / "taught", "owner/name", dry_run=True)
    assert "adapter_model.safetensors" in capsys.readouterr().out
