import json
import re
import shutil
from importlib.metadata import version
from importlib.util import find_spec

import pytest
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file

from vl_common.errors import UserError
from vl_common.images import load_image
from vl_common.models.asking import Question, ask
from vl_common.models.cache import open_cache
from vl_common.models.captioners import caption_in, open_captioner
from vl_common.models.local.weights import choose_precision
from vl_common.models.local.whole_image import keep_whole_image
from vl_common.models.naming import open_model
from vl_common.models.options import ModelOptions
from vl_common.models.protocol import Failure, Reply
from vl_common.replies import read_reply

import tiny_models
from tiny_models import encoded, noise, save

HAS_EXTRA = bool(find_spec("torchvision") and find_spec("num2words"))
needs_extra = pytest.mark.skipif(not HAS_EXTRA, reason="the torchvision extra is not installed")
ASKABLE = [
    *("llava", "smolvlm", "paligemma", "florence2"),
    *(pytest.param(name, marks=needs_extra) for name in ("qwen2_5_vl", "internvl", "smolvlm2")),
]
CAPTIONERS = ["blip", "git", "vit_gpt2", "llava"]
IMAGES = [noise(size=size) for size in [(40, 30), (60, 90), (32, 32)]]
PROMPTS = ["w1", "w2 w3 w4 w5", "w6 w7"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")

    def folder(name):
        return str(root / name) if (root / name).exists() else save(getattr(tiny_models, name), root / name, 0.5)

    return folder


def captions(name, images=IMAGES, **options):
    captioner = open_captioner(name, ModelOptions(**options))
    return [
        caption_in(reply) for reply in ask(captioner.model, [Question(image, captioner.prompt) for image in images])
    ]


def scripted(model, text):
    """Make `model` write `text`, and then end. Returns the list that will hold each prompt that it reads."""
    network, tokenizer, prompts = model.network, model.encoder.tokenizer, []
    script = iter([*tokenizer.convert_tokens_to_ids(text.split()), tokenizer.eos_token_id])

    def write(module, inputs, logits):
        return torch.zeros_like(logits).index_fill(-1, torch.tensor(next(script)), 9)

    def read(module, inputs):
        prompts.append(inputs[0][0].tolist())

    network = getattr(network, "text_decoder", network)  # BLIP's
    network.get_output_embeddings().register_forward_hook(write)
    network.get_input_embeddings().register_forward_pre_hook(read)
    return prompts


@pytest.mark.parametrize("family", ASKABLE)
def test_a_batch_of_different_images_and_prompts_gives_the_replies_of_one_at_a_time(saved, family):
    model = open_model(saved(family), max_new_tokens=6, keep_special_tokens=True)
    alone = [model.replies([image], [prompt])[0] for image, prompt in zip(IMAGES, PROMPTS, strict=True)]
    assert model.replies(IMAGES, PROMPTS) == alone
    assert any(reply.text for reply in alone)
    assert len(captions(saved(family), max_new_tokens=2)) == len(IMAGES)


@pytest.mark.parametrize("family", ["llava", "smolvlm", "paligemma", "florence2", "blip", "git", "vit_gpt2"])
@pytest.mark.parametrize(("limit", "expected"), [(2, True), (6, False)])
def test_a_reply_knows_whether_it_was_cut_short(saved, family, limit, expected):
    model = open_model(saved(family), max_new_tokens=limit)
    scripted(model, "w1 w2 w3")
    (reply,) = model.replies(IMAGES[:1], [None if family in ("blip", "git", "vit_gpt2") else "w9"])
    assert reply.cut_short is expected
    assert reply.text.startswith("w1") if expected else reply.text == "w1 w2 w3"


@pytest.mark.parametrize(
    ("family", "answer"),
    [
        ("paligemma", "<loc0512> <loc0102> <loc0768> <loc0358> w1"),
        ("florence2", "w1 <loc_100> <loc_500> <loc_350> <loc_750>"),
    ],
)
def test_a_model_without_a_chat_template_answers_its_own_prompt_in_location_tokens(saved, family, answer):
    model = open_model(saved(family), keep_special_tokens=True)
    prompts = scripted(model, answer)
    (reply,) = model.replies(IMAGES[:1], [model.family.box_prompt.format(text="w7 w8")])
    assert read_reply(reply.text, model.family.box_format, (480, 320)).box == pytest.approx([48, 160, 120, 80], abs=0.5)
    words = model.encoder.tokenizer.convert_ids_to_tokens(prompts[0])
    instruction = 1 if family == "paligemma" else len(["Locate", "the", "phrases", "in", "the", "caption:"])
    assert words[words.index("[CLS]") + 1 :][: instruction + 2] == ["[UNK]"] * instruction + ["w7", "w8"]


@pytest.mark.parametrize(
    ("template_ending", "written", "text"),
    [("", "<think> w1 </think> w2", "<think> w1 </think> w2"), (" <think>", "w1", "<think>w1")],
)
def test_the_marks_around_thinking_reach_the_reply_and_not_the_caption(tmp_path, template_ending, written, text):
    model = thinker(tmp_path, template_ending)
    scripted(model, written)
    (reply,) = model.replies(IMAGES[:1], ["w9"])
    assert (reply, caption_in(reply)) == (Reply(text), "" if template_ending else "w2")


def thinker(folder, template_ending="", **options):
    def make():
        model, (processor,) = tiny_models.llava()
        processor.tokenizer = tiny_models.tokenizer("<think>", "</think>")
        processor.chat_template += template_ending
        return model, [processor]

    return open_model(save(make, folder), **options)


@pytest.mark.parametrize("for_captions", [False, True])
def test_a_local_model_has_room_to_think_by_default(tmp_path, for_captions):
    model, written = thinker(tmp_path, for_captions=for_captions), ["<think>", *["w1"] * 100, "</think>", "w2"]
    scripted(model, " ".join(written[:48] * for_captions + written))  # a caption's short limit is tried first
    (reply,) = ask(model, [Question(IMAGES[0], "w9")])
    assert (caption_in(reply), reply.cut_short) == ("w2", False)


def test_a_reply_that_only_repeats_itself_is_ended_and_is_a_failure_only_while_it_thinks(tmp_path):
    model = thinker(tmp_path, batch_size=1)
    scripted(model, "w1 w2 " * 128 + "<think> " + "w1 " * 256)
    babble, thought = ask(model, [Question(image, "w9") for image in IMAGES[:2]])
    assert (len(babble.text.split()), babble.cut_short) == (256, False)
    assert isinstance(thought, Failure)


def test_cached_replies_need_no_weights_and_another_setting_is_asked_afresh(saved, tmp_path, capsys):
    questions = [Question(image, prompt) for image, prompt in zip(IMAGES, PROMPTS, strict=True)]
    with open_cache(tmp_path) as cache:
        first = ask(open_model(saved("llava"), max_new_tokens=3), questions, cache)
        again = open_model(saved("llava"), max_new_tokens=3, batch_size=2, precision="float32")
        assert ask(again, questions, cache) == first
        assert "network" not in vars(again)
        for change in (
            {"max_new_tokens": 2},
            {"precision": "bfloat16"},
            {"keep_special_tokens": True},
            {"max_side": 20},
        ):
            capsys.readouterr()
            ask(open_model(saved("llava"), **{"max_new_tokens": 3, **change}), questions, cache)
            assert "3 to ask, 0 reused" in capsys.readouterr().err


@pytest.mark.parametrize("has_them", [True, False])
def test_bfloat16_on_a_cpu_without_its_instructions_gets_a_warning(saved, monkeypatch, capsys, has_them):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True, "avx512_bf16": has_them})
    model = open_model(saved("smolvlm"), device="cpu", precision="bfloat16")
    assert model.settings["dtype"] == "bfloat16"
    assert ("slower" in capsys.readouterr().err) != has_them


@pytest.mark.parametrize(
    ("checkpoint", "is_native", "runs"),
    [("bfloat16", True, "bfloat16"), ("bfloat16", False, "float16"), ("float32", False, "float32")],
)
def test_a_gpu_runs_the_checkpoints_precision_only_if_it_really_has_it(monkeypatch, checkpoint, is_native, runs):
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: is_native or including_emulation
    )
    assert choose_precision(None, "cuda", {"torch_dtype": checkpoint}) == runs


def test_float16_runs_and_its_overflow_is_an_error(saved):
    model = open_model(saved("smolvlm"), precision="float16", max_new_tokens=2)
    assert len(model.replies(IMAGES, PROMPTS)) == 3
    assert model.settings["dtype"] == "float16"
    model.network.get_input_embeddings().weight.data *= 1e5
    with pytest.raises(UserError, match="overflows in float16"):
        model.replies(IMAGES, PROMPTS)


def test_llava_sees_the_whole_image_where_its_box_format_puts_it(saved):
    model, image = open_model(saved("llava")), Image.new("RGB", (480, 320), "blue")
    image.paste("red", (0, 40, 60, 160))  # which a central crop would cut off
    red, _, blue = encoded(model, [image], ["w1"])["pixel_values"][0]
    rows, columns = (red > 1).nonzero().T
    seen = [edge.item() / 32 for edge in (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)]
    assert read_reply(str(seen), model.family.box_format, image.size).box == pytest.approx([0, 40, 60, 120], abs=1)
    assert blue[0].abs().max() < 0.02  # the padding has the mean colour
    assert model.settings["square"] == "padded"


@pytest.mark.parametrize("family", ["git", "blip", "vit_gpt2", "llava", "smolvlm", "paligemma", "florence2"])
def test_no_processor_crops_away_the_edge_of_an_image(saved, family, capsys):
    model, images = open_model(saved(family)), [Image.new("RGB", (90, 30)) for _ in range(2)]
    images[1].paste("white", (0, 0, 4, 30))
    plain, marked = encoded(model, images, [model.family.caption_prompt] * 2)["pixel_values"]
    assert not torch.equal(plain, marked)
    assert (model.settings.get("square") == "stretched") == (family == "git")
    assert "crops" not in capsys.readouterr().err


def test_a_processor_that_cannot_be_stopped_from_cropping_gets_a_warning(capsys):
    assert not keep_whole_image(hf.ConvNextImageProcessorPil(size={"shortest_edge": 32}))
    assert "does not see its edges" in capsys.readouterr().err


def test_a_qwen_processor_tells_its_pixel_limits(saved):
    assert open_model(saved("qwen2_5_vl")).pixel_limits() == (3136, 12544)
    assert open_model(saved("llava")).pixel_limits() is None


@pytest.mark.skipif(bool(find_spec("torchvision")), reason="torchvision is installed")
def test_a_model_that_needs_torchvision_names_the_extra(saved):
    with pytest.raises(UserError, match=re.escape(f"""clevr-implicit[torchvision]" "torch=={version("torch")}""")):
        open_model(saved("qwen2_5_vl")).replies(IMAGES, PROMPTS)


def test_each_family_has_its_own_caption_prompt_and_decoding(saved):
    opened = [open_captioner(saved(family), ModelOptions(prompt="w1")) for family in CAPTIONERS]
    assert [(each.prompt, each.settings["decoding"]["num_beams"]) for each in opened] == [
        (None, 1),
        (None, 1),
        (None, 4),
        ("w1", 1),
    ]


def test_llava_without_a_chat_template_gets_its_usual_one(saved, tmp_path):
    folder = shutil.copytree(saved("llava"), tmp_path / "llava", ignore=shutil.ignore_patterns("chat_template*"))
    assert all(0 < len(caption.split()) <= 4 for caption in captions(folder, max_new_tokens=4))


@pytest.mark.parametrize("family", CAPTIONERS)
def test_tiny_and_thin_images_are_captioned_in_a_batch_as_they_are_alone(saved, family):
    images = [noise(size=size) for size in [(1, 1), (40, 3), (3, 40)]]
    batched = captions(saved(family), images, max_new_tokens=4)
    assert all(0 < len(caption.split()) <= 4 for caption in batched)
    assert captions(saved(family), images, max_new_tokens=4, batch_size=1) == batched


def test_changed_weights_are_a_new_revision_and_missing_ones_an_error(saved, tmp_path):
    folder = shutil.copytree(saved("git"), tmp_path / "git")
    assert open_model(str(folder)).settings == open_model(saved("git")).settings
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file({name: tensor for name, tensor in weights.items() if "query" not in name}, folder / "model.safetensors")
    assert open_model(str(folder)).settings != open_model(saved("git")).settings
    with pytest.raises(UserError, match="tensors are missing"):
        captions(folder)


def test_a_models_own_code_is_refused(saved, tmp_path):
    folder = shutil.copytree(saved("git"), tmp_path / "git")
    (folder / "config.json").write_text(json.dumps({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}))
    (folder / "mine.py").write_text("raise SystemExit('ran')")
    with pytest.raises(UserError, match="custom code"):
        captions(folder)


def test_a_text_model_is_not_a_captioner(saved):
    with pytest.raises(UserError, match="cannot load the model"):
        captions(saved("bert"))


@pytest.mark.network
def test_smolvlm_captions_a_cat_with_its_real_weights():
    from skimage import data

    (caption,) = captions("smolvlm", [load_image(f"{data.data_dir}/chelsea.png")])
    assert "cat" in caption.split()
    assert "caption" not in caption


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_the_decoding_that_a_checkpoint_brings_is_recorded_where_it_applies(saved, tmp_path, file):
    folder = shutil.copytree(saved("llava"), tmp_path / "llava")
    brought = {"repetition_penalty": 9.0, "no_repeat_ngram_size": 0, "top_k": 3, "do_sample": True, "length_penalty": 2}
    stored = json.loads((folder / file).read_text())
    (folder / "generation_config.json").unlink()
    (folder / file).write_text(json.dumps(stored | brought))
    model = open_model(str(folder), max_new_tokens=12)
    ours = {"do_sample": False, "num_beams": 1, "max_new_tokens": 12}
    assert model.settings["decoding"] == {**ours, "repetition_penalty": 9.0}
    assert model.network.generation_config.repetition_penalty == 9


@pytest.mark.parametrize("shows_bars", [True, False])
def test_asking_a_model_leaves_the_librarys_own_verbosity_as_it_was(saved, capsys, shows_bars):
    folder, before = saved("llava"), hf.logging.get_verbosity()
    (hf.logging.enable_progress_bar if shows_bars else hf.logging.disable_progress_bar)()
    hf.logging.set_verbosity_info()
    capsys.readouterr()
    try:
        open_model(folder, max_new_tokens=1).replies(IMAGES[:1], ["w1"])
        assert (hf.logging.get_verbosity(), hf.logging.is_progress_bar_enabled()) == (hf.logging.INFO, shows_bars)
    finally:
        hf.logging.set_verbosity(before)
        hf.logging.enable_progress_bar()
    assert "Loading weights" not in capsys.readouterr().err
