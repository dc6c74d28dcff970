"""The paper preset's code, on tiny models. benchmarks/paper_steps.py runs it at full size."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from saved_models import check_answers_as_its_stages

from clevr_implicit_builder.storage.dataset import load_split
from tie_models import TiePipeline
from tie_models.data.examples import Examples, SplitWithDetections
from tie_models.loading.checkpoints import load_t5
from tie_models.loading.detr import full_size_grounder
from tie_models.modeling.mdetr import Mdetr
from tie_models.modeling.vltvg import Vltvg
from tie_models.presets import PAPER, SMOKE, FullSizeModels
from tie_models.training.optimizer import make_optimizer
from tie_models.training.run import train_tie
from tie_models.training.tasks.grounder import grounder_task
from vl_common.errors import UserError

from tiny_models import bert, detr, save, vilt

pytestmark = pytest.mark.slow


@pytest.fixture
def pretrained(tmp_path):
    text = save(bert, tmp_path / "bert")
    return FullSizeModels(save(vilt, tmp_path / "vilt"), save(detr, tmp_path / "detr"), text, text)


def test_models_that_read_pixels_train_score_and_predict(pretrained, tiny_dataset, tmp_path):
    preset = replace(SMOKE, small=None, full_size=pretrained)
    results = train_tie(tiny_dataset, tmp_path / "run", preset=preset, budget=0.2)
    assert {"cloze/path-select", "grounding/mdetr/tie", "grounding/vltvg/tie"} <= set(results["scores"])
    assert "detector" not in results["scores"]
    row = load_split(tiny_dataset, "test")[0]
    result = TiePipeline.from_pretrained(tmp_path / "run", designer="rules")(row["image"], row["expression"])
    assert (result.prompt, "[MASK]" in result.explicit, len(result.bbox)) == (row["prompt"], False, 4)
    check_answers_as_its_stages(tmp_path / "run", [row])
    files = [path for path in (tmp_path / "run").rglob("[!.]*") if path.is_file()]
    assert [path for path in files if str(tmp_path).encode() in path.read_bytes()] == []


def dinov2():
    config = hf.Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, image_size=64, patch_size=32)
    return hf.Dinov2Model(config), [hf.BitImageProcessorPil(image_mean=[0.5] * 3, image_std=[0.25] * 3)]


def convnext():
    return hf.ConvNextForImageClassification(hf.ConvNextConfig(hidden_sizes=[4, 4, 4, 8], depths=[1] * 4)), []


def test_another_vision_backbone_is_a_setting(pretrained, tiny_dataset, tmp_path):
    settings = {"full_size.vision_backbone": save(dinov2, tmp_path / "dinov2"), "steps": 1}
    preset = replace(SMOKE, small=None, full_size=pretrained)
    train_tie(tiny_dataset, tmp_path / "run", preset=preset, stage="vltvg-implicit", settings=settings)
    config = json.loads((tmp_path / "run" / "vltvg-implicit" / "config.json").read_text())
    assert (config["backbone"]["model_type"], config["pixel_std"]) == ("dinov2", [0.25] * 3)
    check_answers_as_its_stages(tmp_path / "run", [load_split(tiny_dataset, "test")[0]])


@pytest.mark.parametrize("make", [dinov2, convnext])
def test_another_vision_backbone_starts_from_its_own_weights(pretrained, tmp_path, make):
    folder = save(make, tmp_path / "vision", spread=0.5)
    ours = full_size_grounder(Mdetr, pretrained.detr, pretrained.mdetr_text, folder).model.inputs.backbone.state_dict()
    theirs = hf.AutoModel.from_pretrained(folder).state_dict()
    shared = {name: theirs[name] for name in ours if "hidden_states_norms" not in name}
    assert shared and all(torch.equal(ours[name], tensor) for name, tensor in shared.items())


def test_a_model_that_is_no_vision_backbone_is_refused(pretrained):
    with pytest.raises(UserError, match="a bert model, which AutoBackbone cannot use"):
        full_size_grounder(Mdetr, pretrained.detr, pretrained.mdetr_text, pretrained.mdetr_text)


def with_config(folder, **changes):
    path = Path(folder) / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))
    return folder


@pytest.mark.parametrize(("name", "blocks"), [("resnet50", 6), ("resnet101", 23)])
def test_a_published_detr_gets_the_resnet_that_its_config_names(pretrained, monkeypatch, name, blocks):
    monkeypatch.setattr("tie_models.loading.detr._take_parts", lambda *_: None)  # its weights are a tiny ResNet's
    monkeypatch.setattr("tie_models.loading.detr.ResNetConfig", partial(hf.ResNetConfig, hidden_sizes=[8] * 4))
    published = with_config(pretrained.detr, backbone_config=None, backbone=name)
    backbone = full_size_grounder(Mdetr, published, pretrained.mdetr_text).model.inputs.backbone
    assert len(backbone.encoder.stages[2].layers) == blocks


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"decoder_layers": 1}, r"such as decoder\.1\..*have no place"),
        ({"backbone_config": None, "backbone": "resnet50", "dilation": True}, "only timm has its dilated resnet50"),
        ({"backbone_config": None, "backbone": "resnet50d"}, "only timm has its resnet50d"),
        ({"activation_function": "gelu"}, "its activation_function is gelu"),
        ({"position_embedding_type": "learned"}, "its position_embedding_type is learned"),
        ({"decoder_attention_heads": 2}, "its decoder_attention_heads is 2"),
    ],
)
def test_a_detr_of_another_architecture_is_refused(pretrained, changes, message):
    with pytest.raises(UserError, match=message):
        full_size_grounder(Mdetr, with_config(pretrained.detr, **changes), pretrained.mdetr_text)


def test_a_relative_of_t5_is_not_loaded_as_t5(tmp_path):
    config = hf.UMT5Config(vocab_size=8, d_model=8, d_kv=4, d_ff=8, num_layers=2, num_heads=1)
    with pytest.raises(UserError, match="is a umt5 model"):
        load_t5(save(lambda: (hf.UMT5ForConditionalGeneration(config), []), tmp_path))


@pytest.mark.parametrize(("family", "text_rate", "encoder_rate"), [("mdetr", 5e-5, 1e-4), ("vltvg", 1e-5, 1e-5)])
def test_pretrained_parts_take_the_official_rates(pretrained, tiny_dataset, family, text_rate, encoder_rate):
    rates = {name: getattr(PAPER.full_size, name) for name in ("mdetr_rates", "vltvg_rates")}
    split = SplitWithDetections(Examples(load_split(tiny_dataset, "test")), None)
    texts = split.examples.column("expression")
    task = grounder_task(replace(PAPER, full_size=replace(pretrained, **rates)), family, split, split, texts, texts)
    groups = make_optimizer(task.model, task.schedule, task.part_rates).param_groups
    found = {id(weight): group["lr"] * group["share"] for group in groups for weight in group["params"]}
    parts = "inputs.backbone", "inputs.text_encoder", "encoder", "boxes"
    weights = [next(task.model.get_submodule(part).parameters()) for part in parts]
    assert [found[id(weight)] for weight in weights] == pytest.approx([1e-5, text_rate, encoder_rate, 1e-4])


def test_without_its_text_mdetr_starts_out_as_detr(pretrained):
    ours = full_size_grounder(Mdetr, pretrained.detr, pretrained.mdetr_text).model.eval()
    theirs, pixels = hf.DetrForObjectDetection.from_pretrained(pretrained.detr), torch.rand(1, 3, 64, 96)
    mean, std = (torch.tensor(values)[:, None, None] for values in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    features = ours.inputs(torch.tensor([[2]]), pixels)
    _, queries = ours.decode(features._replace(text_mask=~features.text_mask))
    torch.testing.assert_close(queries[-1], theirs((pixels - mean) / std).last_hidden_state, atol=1e-4, rtol=1e-3)


def test_what_vltvg_first_decodes_depends_on_the_image_and_not_on_a_random_query(pretrained):
    torch.manual_seed(0)
    model = full_size_grounder(Vltvg, pretrained.detr, pretrained.vltvg_text).model.eval()
    features = model.inputs(torch.tensor([[2, 7, 3]] * 16), torch.zeros(16, 3, 64, 96))
    image = torch.randn_like(features.image)
    queries = model._decode(features.text, image, image, features)[0, :, 0]
    assert queries.std(0).mean() > 0.6 * queries.std()


def test_a_detr_without_one_of_its_tensors_is_refused(pretrained):
    weights = load_file(path := Path(pretrained.detr) / "model.safetensors")
    save_file({name: tensor for name, tensor in weights.items() if "input_projection.bias" not in name}, path)
    with pytest.raises(UserError, match="1 tensors are missing"):
        full_size_grounder(Mdetr, pretrained.detr, pretrained.mdetr_text)


def test_results_say_when_another_vilt_ran():
    assert PAPER.with_cloze_model("mine").name == "paper with another ViLT"
    with pytest.raises(UserError, match="for the paper preset"):
        SMOKE.with_cloze_model("mine")
