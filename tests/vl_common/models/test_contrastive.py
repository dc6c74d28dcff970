import numpy as np
import pytest
import torch
from PIL import Image
from transformers import (
    AutoModel,
    AutoProcessor,
)

from vl_common.errors import UserError
from vl_common.models.contrastive import DEFAULT_CONTRASTIVE, ContrastiveModel, crop, is_contrastive
from vl_common.models.options import ModelOptions

from tiny_contrastive import save_contrastive

RED, BLUE = Image.new("RGB", (40, 20), "red"), Image.new("RGB", (40, 20), "blue")


@pytest.fixture(scope="module", params=["siglip", "clip"])
def folder(request, tmp_path_factory):
    return str(save_contrastive(tmp_path_factory.mktemp(request.param), request.param))


def test_the_logits_are_the_models_own_up_to_its_bias(folder):
    texts = ["red cube", "the left blue sphere"]
    inputs = AutoProcessor.from_pretrained(folder)(
        text=texts, images=[RED, BLUE], padding="max_length", return_attention_mask=False, return_tensors="pt"
    )
    with torch.no_grad():
        expected = AutoModel.from_pretrained(folder)(**inputs).logits_per_image.numpy()
    model = ContrastiveModel(folder)
    found = model.logits(model.embed_images([RED, BLUE]), model.embed_texts(texts))
    assert found - found[0, 0] == pytest.approx(expected - expected[0, 0], abs=1e-4)
    assert np.ptp(expected) > 0.01


def test_each_image_and_text_is_embedded_once_and_kept(folder):
    first, second = ContrastiveModel(folder), ContrastiveModel(folder)
    vectors = first.embed_images([RED, BLUE, RED.copy()] * 5)
    first.embed_texts(["red", "red", "blue"])
    assert first.computed == 4
    assert (second.embed_images([BLUE, RED]) == vectors[[1, 0]]).all()
    assert second.computed == 0
    apart = ContrastiveModel(folder, ModelOptions(no_cache=True))
    apart.embed_images([RED])
    apart.embed_images([RED])
    assert apart.computed == 1


def test_new_weights_in_the_same_folder_get_new_vectors(tmp_path):
    before, after = (
        ContrastiveModel(str(save_contrastive(tmp_path, seed=seed))).embed_images([RED]) for seed in (0, 1)
    )
    assert not np.allclose(before, after, atol=0.01)


def test_the_edges_of_a_wide_image_are_seen(folder):
    marked = RED.copy()
    marked.paste("blue", (0, 0, 6, 20))
    assert not np.allclose(*ContrastiveModel(folder).embed_images([RED, marked]), atol=1e-5)


def test_a_long_text_is_cut_and_can_be_counted(folder):
    model = ContrastiveModel(folder)
    assert model.is_too_long("red " * 99) and not model.is_too_long("red")
    assert np.linalg.norm(model.embed_texts(["red " * 99])) == pytest.approx(1)


def test_only_a_contrastive_model_is_taken_for_one(folder, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llava"}')
    assert is_contrastive(folder)
    assert not any(map(is_contrastive, [str(tmp_path), "answers.jsonl", "file.py:function"]))
    with pytest.raises(UserError, match="not a contrastive model"):
        ContrastiveModel(str(tmp_path))


def test_a_crop_has_a_margin_and_is_never_empty():
    assert crop(RED, [10, 5, 20, 10]).size == (24, 12)
    assert crop(RED, [90, -9, 0, 0]).size == (1, 1)


@pytest.mark.network
@pytest.mark.slow
def test_siglip_tells_colours_apart():
    model = ContrastiveModel(DEFAULT_CONTRASTIVE)
    fits = model.embed_images([RED, BLUE]) @ model.embed_texts(["a red square", "a blue square"]).T
    assert list(fits.argmax(axis=1)) == [0, 1]
