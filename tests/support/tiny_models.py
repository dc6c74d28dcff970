"""Tiny random models of real `transformers` classes. Each function returns a model and what is saved beside it."""

import json
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, pre_tokenizers

from clevr_implicit_builder.scenes.vocabulary import VALUES

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "<image>", *(f"w{number}" for number in range(59))]
IDS = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = {**SMALL, **IDS, "vocab_size": len(VOCABULARY)}
VISION = {**SMALL, "image_size": 32, "patch_size": 16}
TEMPLATE = "{% for part in messages[0].content %}{{ part.text or '<image>' }} {% endfor %}w0"


def noise(seed=0, size=(40, 30)):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(*size[::-1], 3), dtype=np.uint8))


def encoded(model, images, prompts):
    """What a `LocalModel` gives its network."""
    return model.encoder.inputs(images, [model.encoder.full_text(prompt) for prompt in prompts if prompt])


def tokenizer(*marks, **named):
    """`marks` and `named` are further special tokens, which take the places of the last words."""
    named = {"image_token": "<image>", **named}
    added = [token for token in (*named.values(), *marks) if token not in VOCABULARY]
    words = VOCABULARY[: len(VOCABULARY) - len(added)] + added
    core = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.add_special_tokens(added)
    special = {"pad_token": "[PAD]", "bos_token": "[CLS]", "eos_token": "[SEP]"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, extra_special_tokens=named, **special)


def clip_images():
    return hf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)


def blip():
    config = hf.BlipConfig(text_config={**TEXT, "sep_token_id": 3}, vision_config=VISION)
    return hf.BlipForConditionalGeneration(config), [hf.BlipProcessor(hf.BlipImageProcessorPil(size=32), tokenizer())]


def git():
    return hf.GitForCausalLM(hf.GitConfig(vision_config=VISION, **TEXT)), [hf.GitProcessor(clip_images(), tokenizer())]


def vit_gpt2():
    decoder = hf.GPT2Config(n_embd=32, n_layer=1, n_head=2, vocab_size=len(VOCABULARY), **IDS)
    config = hf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(hf.ViTConfig(**VISION), decoder)
    model = hf.VisionEncoderDecoderModel(config)
    model.generation_config.update(decoder_start_token_id=2, **IDS)
    return model, [hf.ViTImageProcessorPil(size=32), tokenizer()]


def llava():
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(**VISION), text_config=hf.LlamaConfig(**TEXT), image_token_index=4
    )
    patches = {"patch_size": 16, "num_additional_image_tokens": 1, "vision_feature_select_strategy": "default"}
    processor = hf.LlavaProcessor(clip_images(), tokenizer(), chat_template=TEMPLATE, **patches)
    return hf.LlavaForConditionalGeneration(config), [processor]


def paligemma():
    images = hf.SiglipImageProcessorPil(size={"height": 32, "width": 32}, image_seq_length=4)
    processor = hf.PaliGemmaProcessor(images, tokenizer())  # which adds the location tokens
    text = hf.GemmaConfig(**{**TEXT, "vocab_size": len(processor.tokenizer)}, num_key_value_heads=1, head_dim=16)
    vision = hf.SiglipVisionConfig(**VISION, vision_use_head=False)
    config = hf.PaliGemmaConfig(vision_config=vision, text_config=text, image_token_index=4, projection_dim=32)
    return hf.PaliGemmaForConditionalGeneration(config), [processor]


def florence2():
    sizes = {f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("attention_heads", "ffn_dim")}
    ends = {**IDS, "decoder_start_token_id": 3, "forced_eos_token_id": 3}
    text = hf.BartConfig(d_model=32, encoder_layers=1, decoder_layers=1, vocab_size=len(VOCABULARY), **sizes, **ends)
    ones = dict.fromkeys(("depths", "num_heads", "num_groups"), (1,) * 4)
    vision = hf.Florence2VisionConfig(**ones, embed_dim=[8] * 4, window_size=2, projection_dim=32)
    config = hf.Florence2Config(text_config=text, vision_config=vision, image_token_id=4)
    model = hf.Florence2ForConditionalGeneration(config)
    model.generation_config.update(**ends)
    images = hf.CLIPImageProcessorPil(size={"height": 32, "width": 32}, do_center_crop=False, image_seq_length=2)
    locations = [f"<loc_{place}>" for place in (100, 350, 500, 750)]
    return model, [hf.Florence2Processor(images, tokenizer(*locations))]


def _smol(family, images, **video):
    marks = {"fake_image_token": "<fake_token_around_image>", "global_image_token": "<global-img>"}
    words = tokenizer(**marks, end_of_utterance_token="<end_of_utterance>")
    text = hf.LlamaConfig(**{**TEXT, "num_hidden_layers": 2}, num_key_value_heads=1)
    vision = {**VISION, "patch_size": 8}
    config = getattr(hf, f"{family}Config")(vision_config=vision, text_config=text, image_token_id=4, pad_token_id=0)
    images = images(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    processor = getattr(hf, f"{family}Processor")(images, words, **video, image_seq_len=4, chat_template=TEMPLATE)
    return getattr(hf, f"{family}ForConditionalGeneration")(config), [processor]


def smolvlm():
    return _smol("Idefics3", hf.Idefics3ImageProcessorPil)


def smolvlm2():
    """Needs torchvision and num2words."""
    return _smol("SmolVLM", hf.SmolVLMImageProcessor, video_processor=hf.SmolVLMVideoProcessor())


def qwen2_5_vl():
    """In the published layout, which needs no torchvision to write: one file has every processor's settings."""
    marks = {"image_token": "<image>", "video_token": "<video>", "vision_start_token": "<start>"}
    rope = {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 1e4}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}
    config = hf.Qwen2_5_VLConfig(
        text_config={**TEXT, "num_key_value_heads": 1, "rope_parameters": rope},
        vision_config={**vision, "fullatt_block_indexes": [0]},
        image_token_id=4,
        video_token_id=62,
        vision_start_token_id=63,
    )
    words = tokenizer(**marks)
    words.chat_template = TEMPLATE.replace("<image>", "<start><image>")
    names = {"image_processor_type": "Qwen2VLImageProcessor", "processor_class": "Qwen2_5_VLProcessor"}
    images = _Settings("preprocessor_config.json", {**names, "min_pixels": 3136, "max_pixels": 12544})
    return hf.Qwen2_5_VLForConditionalGeneration(config), [words, images]


def internvl():
    """Needs torchvision."""
    marks = {"start_image_token": "<img>", "end_image_token": "</img>", "video_token": "<video>"}
    text = hf.Qwen2Config(**TEXT, num_key_value_heads=1)
    config = hf.InternVLConfig(vision_config=VISION, text_config=text, image_token_id=4, image_seq_length=1)
    images = hf.GotOcr2ImageProcessor(size={"height": 32, "width": 32})
    words, video = tokenizer(**marks, context_image_token="<image>"), hf.InternVLVideoProcessor()
    return hf.InternVLForConditionalGeneration(config), [hf.InternVLProcessor(images, words, video, 1, TEMPLATE)]


class _Settings:
    def __init__(self, name, fields):
        self.name, self.fields = name, fields

    def save_pretrained(self, folder):
        (Path(folder) / self.name).write_text(json.dumps(self.fields))


def bert_tokenizer():
    words = "the left right one of only two objects with same different and color shape size material ."
    values = [value for some in VALUES.values() for value in some if value != "cyan"]  # as BERT's own lacks it
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[unused0]", "[unused1]", *words.split(), *values]
    return hf.BertTokenizer(vocab={word: number for number, word in enumerate(names)})


def bert():
    return hf.BertModel(hf.BertConfig(**TEXT)), [bert_tokenizer()]


def vilt():
    return hf.ViltForMaskedLM(hf.ViltConfig(**TEXT, image_size=32, patch_size=16)), [bert_tokenizer()]


def _resnet(stages):
    return hf.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=stages)


_DETR = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}


def detr():
    return hf.DetrForObjectDetection(hf.DetrConfig(backbone_config=_resnet([4]), num_queries=3, **_DETR)), []


def grounding_dino():
    backbone = hf.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, window_size=2, out_indices=[2, 3, 4])
    config = hf.GroundingDinoConfig(backbone_config=backbone, text_config=hf.BertConfig(**TEXT), num_queries=3, **_DETR)
    images = hf.GroundingDinoImageProcessorPil(size={"shortest_edge": 128, "longest_edge": 192})
    return hf.GroundingDinoForObjectDetection(config), [hf.GroundingDinoProcessor(images, bert_tokenizer())]


def owlv2():
    config = hf.Owlv2Config(text_config={**TEXT, "max_position_embeddings": 8}, vision_config=VISION, projection_dim=32)
    images = hf.Owlv2ImageProcessorPil(size={"height": 32, "width": 32})
    return hf.Owlv2ForObjectDetection(config), [hf.Owlv2Processor(images, bert_tokenizer())]


def save(make, folder, spread=None):
    """A `spread` near 0.5 makes the weights large enough for a reply to depend on the image."""
    hf.set_seed(0)
    model, helpers = make()
    for weight in model.parameters():
        if spread and weight.dim() > 1:
            torch.nn.init.normal_(weight, std=spread)
    for part in (model, *helpers):
        part.save_pretrained(folder)
    return str(folder)


def pickled(folder, change=lambda weights: weights):
    """Leave a saved model with only pytorch_model.bin, as older repositories are."""
    saved = Path(folder) / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(saved).items()}
    torch.save(change(weights), saved.with_name("pytorch_model.bin"))
    saved.unlink()
    return str(folder)
