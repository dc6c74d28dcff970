"""Tiny random chat models that can write any text, a letter at a time."""

import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tiny_models import SMALL, VISION, clip_images

MARKS = ["<pad>", "<start>", "<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>"]
LETTERS = sorted(pre_tokenizers.ByteLevel.alphabet())
IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEXT = {**SMALL, **IDS, "vocab_size": len(MARKS) + len(LETTERS), "num_hidden_layers": 2}
TEMPLATE = (
    "<start>{% for message in messages %}{{ message.role[0] }}:"
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}{{ part.text or '<image>' }}{% endfor %}{% endif %}"
    "<end_of_utterance>{% endfor %}{{ 'a:' if add_generation_prompt }}"
)


def tokenizer():
    core = Tokenizer(models.BPE({token: number for number, token in enumerate([*MARKS, *LETTERS])}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(MARKS)
    ends = {"pad_token": "<pad>", "bos_token": "<start>", "eos_token": "<end_of_utterance>"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, extra_special_tokens={"image_token": "<image>"}, **ends)


def smolvlm(layers=2):
    vision, text = {**VISION, "patch_size": 8, "image_size": 64}, {**TEXT, "num_hidden_layers": layers}
    config = hf.Idefics3Config(vision_config=vision, text_config=hf.LlamaConfig(**text), image_token_id=3, **IDS)
    images = hf.Idefics3ImageProcessorPil(size={"longest_edge": 128}, max_image_size={"longest_edge": 64})
    processor = hf.Idefics3Processor(images, tokenizer(), image_seq_len=16, chat_template=TEMPLATE)
    return hf.Idefics3ForConditionalGeneration(config), [processor]


def llava():
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(**VISION), text_config=hf.LlamaConfig(**TEXT), image_token_index=3
    )
    patches = {"patch_size": 16, "num_additional_image_tokens": 1, "vision_feature_select_strategy": "default"}
    processor = hf.LlavaProcessor(clip_images(), tokenizer(), chat_template=TEMPLATE, **patches)
    return hf.LlavaForConditionalGeneration(config), [processor]
