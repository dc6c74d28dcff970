"""The faster ways give what the usual ones give."""

import weakref
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf

from vl_common.errors import UserError
from vl_common.models.local import cpu_attention
from vl_common.models.local.cpu_kernels import InPlaceGelu, Int8Linear, lower_vision_tower, speed_up
from vl_common.models.local.model import LocalModel
from vl_common.models.local.smolvlm import can_resize_ahead, greedy_tokens, is_plainly_greedy, resized_ahead
from vl_common.models.naming import open_model
from vl_common.models.options import ModelOptions

from tiny_models import VISION, encoded, llava, noise, save, smolvlm


def test_the_cpu_kernels_keep_a_vision_towers_output():
    torch.manual_seed(0)
    tower = hf.Idefics3VisionTransformer(hf.Idefics3VisionConfig(**VISION, initializer_range=0.3)).eval()
    pixels, visible = torch.randn(3, 3, 32, 32), torch.ones(3, 2, 2, dtype=torch.bool)
    visible[1, 1] = False
    with torch.inference_mode():
        expected = [tower(pixels, mask).last_hidden_state for mask in (None, visible)]
        speed_up(tower)
        found = [tower(pixels, mask).last_hidden_state for mask in (None, visible)]
    assert any(isinstance(module, InPlaceGelu) for module in tower.modules())
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch cannot pack weights")
@pytest.mark.parametrize("is_tied", [False, True])
def test_a_packed_smolvlm_keeps_one_copy_of_its_weights_and_gives_the_same_logits(tmp_path, is_tied):
    local = open_model(save(smolvlm, tmp_path, spread=0.5))
    inputs, model = encoded(local, [noise()], ["w1 w2"]), hf.AutoModelForImageTextToText.from_pretrained(tmp_path)
    if is_tied:
        model.get_output_embeddings().weight = model.get_input_embeddings().weight
    unpacked = weakref.ref(model.model.text_model.layers[0].mlp.up_proj.weight)
    with torch.no_grad():
        expected = model(**inputs).logits
        speed_up(model)
        torch.testing.assert_close(model(**inputs).logits, expected, atol=1e-3, rtol=1e-3)
    assert unpacked() is None


def test_the_cpu_kernels_keep_bfloat16_as_near_to_float32_as_it_was():
    torch.manual_seed(0)
    tower = hf.Idefics3VisionTransformer(hf.Idefics3VisionConfig(**VISION, initializer_range=0.3)).eval()
    pixels = torch.randn(8, 3, 32, 32)
    with torch.no_grad():
        exact = tower(pixels).last_hidden_state
        plain = tower.bfloat16()(pixels.bfloat16()).last_hidden_state
        speed_up(tower)
        ours = tower(pixels.bfloat16()).last_hidden_state
    assert ours.dtype == torch.bfloat16
    assert not torch.backends.mkldnn.is_available() or not any(
        type(each) is torch.nn.Linear for each in tower.modules()
    )
    assert (ours - exact).abs().mean() < 1.1 * (plain - exact).abs().mean()


def test_a_mixed_tower_is_nearer_to_float32_than_bfloat16_is_and_ignores_its_batch():
    torch.manual_seed(0)
    tower = hf.Idefics3VisionTransformer(hf.Idefics3VisionConfig(**VISION, initializer_range=0.1)).eval()
    pixels, visible = torch.randn(8, 3, 32, 32), torch.ones(8, 2, 2, dtype=torch.bool)
    visible[1, 1] = False
    with torch.no_grad():
        exact = tower(pixels, visible).last_hidden_state
        whole = deepcopy(tower).bfloat16()(pixels.bfloat16(), visible).last_hidden_state
        lower_vision_tower(tower, "mixed")
        speed_up(tower)
        ours, few = (tower(pixels[:count], visible[:count]).last_hidden_state for count in (8, 2))
    assert ours.dtype == torch.float32
    assert 1e-5 < (ours - exact).abs().mean() < (whole - exact).abs().mean()
    torch.testing.assert_close(few, ours[:2])


@pytest.mark.parametrize(
    ("make", "saved", "has_instructions", "for_captions", "runs"),
    [
        (smolvlm, "bfloat16", True, True, "mixed"),
        (smolvlm, "bfloat16", False, True, "float32"),
        (smolvlm, "bfloat16", True, False, "float32"),
        (smolvlm, "float32", True, True, "float32"),
        (llava, "bfloat16", True, True, "float32"),
    ],
)
def test_a_cpu_lowers_by_default_only_the_captions_of_a_smolvlm_that_was_published_so(
    monkeypatch, tmp_path, make, saved, has_instructions, for_captions, runs
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_instructions})
    config = Path(save(make, tmp_path, spread=0.5), "config.json")
    config.write_text(config.read_text().replace('"float32"', f'"{saved}"'))
    model = LocalModel(str(tmp_path), ModelOptions(device="cpu", max_new_tokens=2), for_captions=for_captions)
    assert model.settings["dtype"] == runs
    assert model.replies([noise()], ["w1"])[0].text
    lowered = [name for name, weight in model.network.named_parameters() if weight.dtype != torch.float32]
    assert bool(lowered) == (runs == "mixed") and all("vision_model" in name for name in lowered)


def test_int8_keeps_a_product_to_a_few_percent_despite_large_features_and_tokens():
    torch.manual_seed(0)
    linear, inputs = torch.nn.Linear(96, 40), torch.randn(2, 9, 96)
    inputs[:, :, 5] *= 100
    linear.weight.data[:, 5] /= 10
    inputs[0, 0] *= 1000
    inputs[1, 1] = 0
    with torch.no_grad():
        exact, found = linear(inputs), Int8Linear(linear)(inputs)
    assert ((found - exact).norm(dim=2) / exact.norm(dim=2)).median() < 0.06
    torch.testing.assert_close(found[1, 1], linear.bias.detach())


def test_int8_is_recorded_and_is_refused_where_it_would_not_run(tmp_path):
    model = open_model(save(smolvlm, tmp_path / "smolvlm", spread=0.5), precision="int8", max_new_tokens=2)
    assert model.replies([noise()], ["w1"])[0].text
    assert model.settings["dtype"] == "int8"
    assert sum(isinstance(module, Int8Linear) for module in model.network.modules()) == 6
    with pytest.raises(UserError, match="only for SmolVLM"):
        open_model(save(llava, tmp_path / "llava"), precision="int8")


@pytest.mark.parametrize("prompts", [["w1 w2"] * 3, ["w1", "w2 w3 w4", "w5 w6"]], ids=["even", "padded"])
def test_our_attention_gives_the_fused_attentions_logits_at_every_step(tmp_path, prompts):
    local = open_model(save(smolvlm, tmp_path, spread=0.5))
    inputs, model = (
        encoded(local, [noise(20 + number, (20 + number, 30)) for number in range(3)], prompts),
        local.network,
    )
    options = {"max_new_tokens": 4, "min_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(**inputs, **options).logits
    cpu_attention.use_in(model)
    parts = model.config.vision_config, model.config.text_config
    assert [part._attn_implementation for part in parts] == [cpu_attention.NAME] * 2
    torch.testing.assert_close(model.generate(**inputs, **options).logits, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("size", [(1, 1), (40, 3), (3, 40), (32, 32), (33, 21), (64, 48), (150, 201)])
def test_resizing_ahead_gives_the_processors_own_pixels(size):
    processor = hf.Idefics3ImageProcessorPil(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    options, image = {"do_image_splitting": False}, noise(size=size)
    assert can_resize_ahead(processor, options)
    assert not can_resize_ahead(processor, {})
    found = processor(resized_ahead(processor, [image]), do_resize=False, **options)
    np.testing.assert_array_equal(found["pixel_values"], processor([image], **options)["pixel_values"])


def test_rows_that_leave_the_batch_get_the_tokens_that_generate_gives(tmp_path):
    local = open_model(save(smolvlm, tmp_path, spread=0.5))
    inputs = encoded(
        local, [noise(20 + number, (20 + number, 30)) for number in range(6)], ["w1", "w2 w3 w4", "w5 w6"] * 2
    )
    model, ends = local.network, list(range(5, 15))
    model.generation_config.eos_token_id = ends
    with torch.inference_mode():
        found = greedy_tokens(model, inputs, 12, lambda tokens: False)
        padded = model.generate(**inputs, max_new_tokens=12)[:, inputs["input_ids"].shape[1] :].tolist()
    assert [row + [0] * (len(padded[0]) - len(row)) for row in found] == padded
    assert len({len(row) for row in found}) > 2
    assert is_plainly_greedy(model, local.decoding)
    assert not is_plainly_greedy(model, {**local.decoding, "num_beams": 2})
    model.generation_config.repetition_penalty = 1.2
    assert not is_plainly_greedy(model, local.decoding)
