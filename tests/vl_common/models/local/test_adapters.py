"""A LoRA adapter is always applied, and it and its base model are both part of the model's identity."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from vl_common.errors import UserError
from vl_common.files.folders import write_manifest
from vl_common.files.kinds import ADAPTER
from vl_common.models.naming import open_model

from hub_stand_in import Repo
from tiny_models import encoded, noise, save, smolvlm

peft = pytest.importorskip("peft")
IMAGES, PROMPTS = [noise(seed) for seed in range(2)], ["w1", "w2 w3"]


def replies(name, **options):
    return [reply.text for reply in open_model(str(name), max_new_tokens=6, **options).replies(IMAGES, PROMPTS)]


def adapted(base, **settings):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=2, lora_alpha=32, init_lora_weights=False, **settings)
    model = peft.get_peft_model(hf.AutoModelForImageTextToText.from_pretrained(base), config)
    for name, weight in model.named_parameters():
        if "modules_to_save" in name:
            torch.nn.init.normal_(weight)
    model.peft_config["default"].base_model_name_or_path = "base"
    return model.eval()


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("adapters")
    base = save(smolvlm, root / "base", 0.5)
    model = adapted(base, target_modules=["q_proj", "down_proj"], modules_to_save=["connector"])
    model.save_pretrained(root / "tuned", save_embedding_layers=False)
    model.merge_and_unload().save_pretrained(shutil.copytree(base, root / "merged"))
    expected = replies(root / "merged")
    assert expected != replies(base)
    return root, expected


@pytest.fixture
def models(made, tmp_path):
    return shutil.copytree(made[0], tmp_path / "models")


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def beside_its_base(models):
    return shutil.copytree(models / "tuned", shutil.copytree(models / "base", models / "both"), dirs_exist_ok=True)


def test_an_adapters_folder_answers_as_the_merged_model_does(made, models):
    assert replies(models / "tuned") == made[1]
    assert open_model(str(models / "tuned")).settings["adapter_of"] == "base"


def test_an_adapter_beside_base_weights_is_applied_once(made, models):
    assert replies(beside_its_base(models)) == made[1]


def test_an_adapter_beside_only_a_config_finds_its_base_model(made, models):
    shutil.copy(models / "base/config.json", models / "tuned")
    assert replies(models / "tuned") == made[1]


def test_an_adapter_and_its_base_model_load_from_the_hub(made, models, hub):
    edit(models / "tuned/adapter_config.json", base_model_name_or_path="owner/base")
    for name in ("base", "tuned"):
        hub.repos["model", f"owner/{name}"] = Repo(
            files={each.name: each.read_bytes() for each in (models / name).iterdir()}
        )
    assert replies("owner/tuned") == made[1]
    commits = [hub.repos["model", f"owner/{name}"].sha for name in ("tuned", "base")]
    assert open_model("owner/tuned").settings["revision"] == "+".join(commits)


@pytest.mark.parametrize(("layers", "precision"), [(["lm_head"], "float32"), (["q_proj"], "bfloat16")])
def test_an_adapter_that_cannot_be_merged_exactly_gives_pefts_own_logits(models, layers, precision, monkeypatch):
    monkeypatch.setattr("vl_common.models.local.cpu_kernels.speed_up", lambda network: None)  # they round otherwise
    adapted(models / "base", target_modules=layers).save_pretrained(models / "other", save_embedding_layers=False)
    base = hf.AutoModelForImageTextToText.from_pretrained(models / "base", dtype=precision)
    ours, theirs = (
        open_model(str(models / "other"), precision=precision),
        peft.PeftModel.from_pretrained(base, models / "other"),
    )
    inputs = encoded(ours, IMAGES[:1], PROMPTS[:1]).to("cpu", base.dtype)
    with torch.no_grad():
        found, expected = ours.network(**inputs).logits.float(), theirs(**inputs).logits.float()
    assert (found - expected).abs().max() < 1e-4 * expected.abs().max()


@pytest.mark.parametrize("file", ["base/model.safetensors", "tuned/adapter_model.safetensors"])
def test_new_weights_in_the_adapter_or_in_its_base_are_a_new_revision(models, file):
    before = open_model(str(models / "tuned")).settings["revision"]
    save_file({name: tensor * 2 for name, tensor in load_file(models / file).items()}, models / file)
    assert open_model(str(models / "tuned")).settings["revision"] != before


@pytest.mark.parametrize(
    ("file", "lost", "message"),
    [
        ("adapter_model.safetensors", "q_proj", "does not fit its base model"),
        ("adapter_model.safetensors", "connector", "does not fit its base model"),
        ("model.safetensors", "k_proj", "tensors are missing"),
    ],
)
def test_a_tensor_that_is_missing_from_either_is_an_error(models, file, lost, message):
    both = beside_its_base(models)
    save_file({name: each.clone() for name, each in load_file(both / file).items() if lost not in name}, both / file)
    with pytest.raises(UserError, match=message):
        replies(both)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"base_model_name_or_path": "./gone"}, "no such folder. base_model_name_or_path in its adapter_config.json"),
        ({"base_model_name_or_path": None}, "it names none"),
        ({"base_model_name_or_path": "tuned"}, "is itself an adapter"),
        ({"peft_type": "PREFIX_TUNING"}, "not plain LoRA"),
    ],
)
def test_an_adapter_that_cannot_be_used_is_refused_with_the_cause(models, change, message):
    edit(models / "tuned/adapter_config.json", **change)
    with pytest.raises(UserError, match=message):
        open_model(str(models / "tuned"))


def test_without_peft_an_adapter_is_refused_and_never_left_out(models, monkeypatch):
    monkeypatch.setattr("vl_common.models.revisions.find_spec", lambda name: None)
    for folder in (beside_its_base(models), models / "tuned"):
        with pytest.raises(UserError, match=r"needs peft.*\[finetune\]"):
            open_model(str(folder))


def test_a_fine_tuned_adapter_brings_its_question_its_answer_format_and_its_image_size(models):
    processor = hf.AutoProcessor.from_pretrained(models / "base")
    processor.image_processor.max_image_size = {"longest_edge": 16}
    processor.save_pretrained(models / "tuned")
    asking = {"prompt": "Point to {text}", "box_format": "xy-100", "reply_tokens": 40}
    write_manifest(Path(models / "tuned"), ADAPTER, {"settings": {}, "asking": asking})
    model = open_model(str(models / "tuned"))
    assert (model.family.box_prompt, model.family.box_format, model.decoding["max_new_tokens"]) == tuple(
        asking.values()
    )
    assert encoded(model, IMAGES[:1], PROMPTS[:1])["pixel_values"].shape[-2:] == (16, 16)
