"""A tiny random SigLIP or CLIP, saved as a real one is."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = ["<pad>", "<unk>", "the", "left", "right", "red", "blue", "cube", "sphere", "</s>"]


def save_contrastive(folder, kind="siglip", seed=0):
    prefix = {"siglip": "Siglip", "clip": "CLIP"}[kind]
    end = len(WORDS) - 1
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", end)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", unk_token="<unk>", eos_token="</s>", model_max_length=32
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    tokens = {"vocab_size": len(WORDS), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": end}
    config = getattr(transformers, f"{prefix}Config")(
        text_config={**sizes, **tokens, "max_position_embeddings": 32},
        vision_config={**sizes, "image_size": 16, "patch_size": 8},
    )
    square = {"height": 16, "width": 16}
    resizing = {"size": square} if kind == "siglip" else {"size": {"shortest_edge": 16}, "crop_size": square}
    image_processor = getattr(transformers, f"{prefix}ImageProcessorPil")(**resizing)
    torch.manual_seed(seed)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    getattr(transformers, f"{prefix}Processor")(image_processor, tokenizer).save_pretrained(folder)
    return folder
