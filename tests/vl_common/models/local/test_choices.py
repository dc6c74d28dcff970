from dataclasses import replace

import pytest
import torch
import transformers as hf
from PIL import Image

from vl_common.errors import UserError
from vl_common.models.asking import Question, ask
from vl_common.models.local.choices import choice_probabilities
from vl_common.models.naming import open_model

import tiny_models
from tiny_models import encoded, noise, save

PROMPTS = ["w1 w2", "w1 w3 w4 w5", "w6", "w1 w2 w7"]
# The tiny tokenizer has a token a word, so these stand for 1, 2, 3, 12, 13 and 21.
CHOICES = ("w11", "w12", "w13", "w11 w12", "w11 w13", "w12 w11")


def plain_choice(model, image, prompt):
    """One whole pass for each choice."""
    chances = {}
    for choice in CHOICES:
        tokens, inputs = model.encoder.tokenizer(choice)["input_ids"], encoded(model, [image], [prompt])
        ids = torch.cat([inputs["input_ids"], torch.tensor([tokens])], 1)
        with torch.inference_mode():
            logits = model.network(**{**inputs, "input_ids": ids, "attention_mask": torch.ones_like(ids)}).logits
        chances[choice] = logits[0, -len(tokens) - 1 : -1].softmax(1)[range(len(tokens)), tokens].prod().item()
    return max(
        CHOICES,
        key=lambda choice: chances[choice] - sum(chances[other] for other in CHOICES if other.startswith(f"{choice} ")),
    )


@pytest.mark.parametrize("layout", ["image first", "image last", "no sharing"])
@pytest.mark.parametrize("family", ["smolvlm", "llava"])
def test_choices_about_one_image_are_those_of_a_pass_for_each(tmp_path, family, layout):
    model = open_model(save(getattr(tiny_models, family), tmp_path, spread=0.5), batch_size=3)
    if layout == "image last":
        model.encoder.processor.chat_template = "w8 {{ messages[0].content[1].text }} <image> w9 w0"
    if layout == "no sharing":
        model.family = replace(model.family, shares_prefix=False)
    questions = [Question(noise(number), prompt, CHOICES) for prompt in PROMPTS for number in range(2)]
    expected = [plain_choice(model, each.image, each.prompt) for each in questions]
    assert [reply.text for reply in ask(model, questions)] == expected
    assert len(set(expected)) > 1


@pytest.mark.parametrize(("prompts", "passes"), [(PROMPTS[:1], 1), (PROMPTS, 2)])
def test_each_image_is_read_once_whatever_the_order_of_the_questions(tmp_path, prompts, passes):
    model, towers, networks = open_model(save(tiny_models.smolvlm, tmp_path)), [], []
    model.network.model.vision_model.register_forward_hook(lambda *_: towers.append(1))
    model.network.register_forward_hook(lambda *_: networks.append(1))
    ask(model, [Question(noise(number), prompt, CHOICES[:5]) for prompt in prompts for number in range(3)])
    assert (len(towers), len(networks)) == (3, 3 * passes)


def test_qwens_positions_in_three_dimensions_survive_the_sharing():
    hf.set_seed(0)
    network, (tokenizer, _) = tiny_models.qwen2_5_vl()
    for weight in network.eval().parameters():
        torch.nn.init.normal_(weight, std=0.5)
    pixels = hf.Qwen2VLImageProcessorPil()(images=[noise(size=(84, 56))], return_tensors="pt")

    def encode(text):  # by hand, since Qwen's processor needs torchvision
        words = tokenizer(text.replace("<image>", "<image>" * 6), return_tensors="pt")
        return {**words, **pixels, "mm_token_type_ids": (words["input_ids"] == 4).long()}

    texts = [(f"w9 <start><image> {prompt} w0", CHOICES) for prompt in PROMPTS]
    with torch.inference_mode():
        shared, apart = (choice_probabilities(network, tokenizer, encode, texts, rows) for rows in (3, 0))
    torch.testing.assert_close(shared, apart, rtol=1e-3, atol=0)


def test_a_short_choice_gets_no_credit_for_a_longer_one_that_starts_with_it(tmp_path):
    model = open_model(save(tiny_models.smolvlm, tmp_path))
    first, second = model.encoder.tokenizer("w11 w12")["input_ids"]

    def write_first_then_second(module, inputs, logits):
        logits[0, -2, first] = logits[0, -1, second] = 20

    model.network.get_output_embeddings().register_forward_hook(write_first_then_second)
    assert ask(model, [Question(noise(), "w1", CHOICES[:5])])[0].text == "w11 w12"


def test_a_model_that_is_no_chat_model_cannot_choose(tmp_path):
    with pytest.raises(UserError, match="cannot be asked to choose"):
        ask(open_model(save(tiny_models.florence2, tmp_path)), [Question(Image.new("RGB", (9, 9)), "w1", CHOICES)])
