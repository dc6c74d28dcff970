"""Checkpoints in the layouts that their owners publish."""

import json
import os
from pathlib import Path

import pytest
import torch
import transformers as hf
from huggingface_hub import constants
from PIL import Image
from safetensors.torch import load_file

from masking_bench.report.projection import image_features
from tie_models.loading.checkpoints import load_model, save_model
from tie_models.loading.detr import full_size_grounder
from tie_models.modeling.cloze import PatchVilt
from tie_models.modeling.mdetr import Mdetr
from vl_common.errors import UserError
from vl_common.models.captioners import open_captioner
from vl_common.models.local.weights import load_checkpoint, read_tensors
from vl_common.models.options import ModelOptions
from vl_common.models.revisions import find_model

from hub_stand_in import Repo
from tiny_models import VISION, bert, blip, detr, git, pickled, save, vilt, vit_gpt2

IMAGES = [Image.new("RGB", (40, 30), color) for color in ("red", "navy")]


def captions(name):
    captioner = open_captioner(name, ModelOptions(max_new_tokens=5))
    return [reply.text for reply in captioner.model.replies(IMAGES, [captioner.prompt] * len(IMAGES))]


def as_in_2022(folder):
    """No generation_config.json, whose tokens are in config.json; and a feature extractor with a bare size."""
    generation = json.loads((folder / "generation_config.json").read_text())
    (folder / "generation_config.json").unlink()
    config = json.loads((folder / "config.json").read_text())
    config |= {key: value for key, value in generation.items() if key.endswith("_token_id")}
    (folder / "config.json").write_text(json.dumps(config))
    if config["model_type"] == "vision-encoder-decoder":
        extractor = {"feature_extractor_type": "ViTFeatureExtractor", "size": 32}
        (folder / "preprocessor_config.json").write_text(json.dumps(extractor))


@pytest.mark.parametrize("make", [blip, git, vit_gpt2])
def test_a_pickled_captioner_gives_the_captions_of_its_safetensors(make, tmp_path):
    expected = captions(save(make, tmp_path, spread=0.5))
    as_in_2022(tmp_path)
    assert captions(pickled(tmp_path)) == expected
    assert all(expected)


def test_a_pickle_loads_from_the_hub_a_pinned_revision_and_the_cache_with_no_conversion(hub, tmp_path, monkeypatch):
    expected, conversions = captions(save(blip, tmp_path, spread=0.5)), []
    files = {path.name: path.read_bytes() for path in Path(pickled(tmp_path)).iterdir()}
    repo = hub.repos["model", "owner/blip"] = Repo(files=files)
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", lambda *name, **_: conversions.append(name))
    assert captions("owner/blip") == captions(f"owner/blip@{repo.sha}") == expected
    assert "text_decoder.cls.predictions.bias" in read_tensors("owner/blip")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.repos.clear()
    assert captions("owner/blip") == captions(f"owner/blip@{repo.sha}") == expected
    assert not conversions
    assert "DISABLE_SAFETENSORS_CONVERSION" not in os.environ


def test_a_folders_revision_covers_the_weights_that_load_and_no_others(tmp_path):
    before = find_model(save(git, tmp_path)).revision
    for unread in ("pytorch_model.bin", "training_args.bin"):
        (tmp_path / unread).write_bytes(b"unread")
    assert find_model(str(tmp_path)).revision == before
    before = find_model(pickled(tmp_path)).revision
    (tmp_path / "pytorch_model.bin").write_bytes(b"other weights")
    assert find_model(str(tmp_path)).revision != before


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("load", [read_tensors, lambda name: load_checkpoint(hf.AutoModel, name)])
def test_a_pickle_that_holds_code_or_is_damaged_is_refused(load, tmp_path):
    folder = pickled(save(bert, tmp_path), lambda weights: {**weights, "more": MakesAFolder(tmp_path / "ran")})
    file = tmp_path / "pytorch_model.bin"
    for content in (file.read_bytes(), file.read_bytes()[:2000], b"", b"version https://git-lfs.github.com/spec/v1"):
        file.write_bytes(content)
        with pytest.raises(UserError, match="damaged, or holds more than tensors"):
            load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("names", [["mlm_score.bias"], ["mlm_score.bias", "mlm_score.decoder.bias"], []])
def test_vilts_output_bias_is_found_under_its_published_name_or_else_missed(names, tmp_path):
    bias = torch.arange(64.0)

    def published(weights):
        del weights["mlm_score.decoder.bias"]
        return weights | dict.fromkeys(names, bias)

    folder = pickled(save(vilt, tmp_path / "published"), published)
    if not names:
        with pytest.raises(UserError, match=r"missing or misshapen, such as mlm_score\.decoder\.bias"):
            load_model(PatchVilt, folder)
        return
    save_model(load_model(PatchVilt, folder), tmp_path / "ours")
    assert not list((tmp_path / "ours").glob("*.bin"))
    assert torch.equal(load_model(PatchVilt, tmp_path / "ours").mlm_score.decoder.bias, bias)
    assert "mlm_score.decoder.bias" in load_file(tmp_path / "ours" / "model.safetensors")


def test_a_grounder_starts_from_pickled_checkpoints_as_from_safetensors(tmp_path):
    def initial_weights(sources):
        torch.manual_seed(0)
        return full_size_grounder(Mdetr, *sources).model.state_dict()

    sources = save(detr, tmp_path / "detr"), save(bert, tmp_path / "bert")
    expected = initial_weights(sources)
    torch.testing.assert_close(initial_weights(map(pickled, sources)), expected, rtol=0, atol=0)


def test_a_pickled_feature_model_gives_the_same_features(tmp_path):
    folder = save(lambda: (hf.ViTModel(hf.ViTConfig(**VISION)), [hf.ViTImageProcessorPil(size=32)]), tmp_path)
    expected = image_features(IMAGES, folder)
    assert image_features(IMAGES, pickled(folder)) == pytest.approx(expected, abs=1e-5)


def test_a_model_is_given_no_compiled_code_from_the_hub(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(hf.PreTrainedModel, "set_use_kernels", lambda _, wanted, *__: asked.append(wanted))
    load_checkpoint(hf.AutoModel, save(bert, tmp_path))
    assert asked == [False]
