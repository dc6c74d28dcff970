"""The one table of what each family of models needs, where it is not a plain chat model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypedDict

TOKENS_TO_THINK = 4096
"""The default limit on a reply's tokens, for any model that may think before it answers."""

SHORT_NAMES = {
    "smolvlm": "HuggingFaceTB/SmolVLM-256M-Instruct",
    "llava": "llava-hf/llava-1.5-7b-hf",
    "vit-gpt2": "nlpconnect/vit-gpt2-image-captioning",
    "git": "microsoft/git-base-coco",
    "blip": "Salesforce/blip-image-captioning-base",
}


class ModelConfig(TypedDict, total=False):
    """The parts of a model's config.json that are read before the model is loaded."""

    model_type: str
    dtype: str | None
    torch_dtype: str | None
    """The older name of `dtype`."""
    text_config: ModelConfig | None
    vision_config: ModelConfig | None
    image_size: int


@dataclass(frozen=True, kw_only=True)
class Family:
    """How one family of models is prompted, shown an image and decoded. The defaults suit a plain chat model."""

    reply_tokens: int = TOKENS_TO_THINK
    """The default limit on a reply's tokens."""
    has_own_limit: bool = False
    """Whether `reply_tokens` comes from the model's own training, so that a reply which runs past it is a miss."""
    caption_prompt: str | None = "Write a short caption for this image."
    """The question that asks for a caption, or None for a model that captions unprompted."""
    caption_tokens: int = TOKENS_TO_THINK
    """The default limit for a caption. A model that turns out to think gets `reply_tokens` after all."""
    caption_beams: int = 1
    only_captions: bool = False
    """Whether it cannot be asked a question."""
    box_prompt: str | None = None
    """The one wording, with `{text}`, in which the model was taught to give a box."""
    box_format: str | None = None
    """The convention of its answer to `box_prompt`."""

    image_options: Mapping[str, bool] = field(default_factory=dict)
    """The options that are passed to its processor."""
    pads_images: bool = False
    """Whether it was trained on images that were padded to a square, which its processor does not do."""
    has_pixel_limits: bool = False
    """Whether its processor resizes an image to lie between two numbers of pixels."""
    chat_template: str | None = None
    """The chat template for checkpoints that were saved without one."""
    image_marker: str = ""
    """The token that stands for the image. It is put before a prompt that lacks it."""
    pads_prompts: bool = True
    """Whether prompts of different lengths can share a batch."""
    shares_prefix: bool = False
    """Whether questions about one image can go on from one pass over it. Set it only with a test."""
    has_tower_precisions: bool = False
    """Whether its vision tower can have a lower precision than the rest, on a CPU."""


# Splitting enlarges an image and cuts it into as many as 17, at ten times the cost.
_SMOLVLM = Family(
    image_options={"do_image_splitting": False}, caption_tokens=32, shares_prefix=True, has_tower_precisions=True
)
_QWEN = Family(has_pixel_limits=True, shares_prefix=True)
_NO_CHAT = Family(reply_tokens=64, caption_tokens=32, caption_prompt=None)
_CAPTIONER = replace(_NO_CHAT, only_captions=True)

# Keyed by the config's `model_type`, so that a fine-tuned copy in a folder is treated like its original.
MODEL_FAMILIES = {
    "idefics3": _SMOLVLM,
    "smolvlm": _SMOLVLM,
    "qwen2_vl": _QWEN,
    "qwen2_5_vl": _QWEN,
    "llava": Family(
        caption_tokens=48,
        box_prompt="Please provide the bounding box coordinate of the region this sentence describes: {text}",
        box_format="xyxy-1-padded",
        pads_images=True,
        chat_template="USER: <image>\n{{ messages[0].content[1].text }} ASSISTANT:",
        shares_prefix=True,
    ),
    "paligemma": replace(
        _NO_CHAT,
        caption_prompt="<image>caption en",
        box_prompt="detect {text}",
        box_format="yxyx-1024",
        image_marker="<image>",
    ),
    "florence2": replace(
        _NO_CHAT, caption_prompt="<CAPTION>", box_prompt="<CAPTION_TO_PHRASE_GROUNDING>{text}", box_format="xyxy-1000"
    ),
    "kosmos-2": replace(
        _NO_CHAT,
        caption_prompt="An image of",
        box_prompt="<grounding><phrase>{text}</phrase>",
        box_format="xyxy-1",
        pads_prompts=False,
    ),
    "vision-encoder-decoder": replace(_CAPTIONER, caption_tokens=15, caption_beams=4),
    "git": replace(_CAPTIONER, caption_tokens=49),
    "blip": _CAPTIONER,
    "blip-2": _NO_CHAT,
    "pix2struct": _NO_CHAT,
}


def family_of(config: ModelConfig) -> Family:
    """Find the family of the model that has this config.json."""
    model_type, vision = config.get("model_type", ""), config.get("vision_config")
    tower = vision.get("model_type") if vision else None
    if model_type == "llava" and tower not in (None, "clip_vision_model"):
        return Family()  # Pixtral and others use LLaVA's class, and were not trained as it was
    return MODEL_FAMILIES.get(model_type, Family())
