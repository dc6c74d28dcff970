"""Turns images and prompts into a model's inputs, in the way that its family needs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from PIL import Image
from transformers import AutoImageProcessor, AutoProcessor, AutoTokenizer

from vl_common.errors import UserError
from vl_common.models.families import Family
from vl_common.models.local.smolvlm import can_resize_ahead, resized_ahead
from vl_common.models.local.weights import load_part
from vl_common.models.local.whole_image import keep_whole_image, padded_to_square
from vl_common.models.options import ModelOptions
from vl_common.models.revisions import find_model


class Encoder:
    """A model's processor, set up to show it the whole image. It needs none of the weights."""

    def __init__(self, name: str, family: Family, options: ModelOptions) -> None:
        self._name, self._family, self._options = name, family, options
        source = find_model(name).processor_source
        load = partial(load_part, name=source, trust_remote_code=options.trust_remote_code)
        self.processor = load(AutoProcessor)
        self._is_joint = hasattr(self.processor, "tokenizer")  # ViT-GPT2 has no processor for both
        self.images = getattr(self.processor, "image_processor", None) or load(AutoImageProcessor)
        self.tokenizer = self.processor.tokenizer if self._is_joint else load(AutoTokenizer)
        self.processor.chat_template = getattr(self.processor, "chat_template", None) or family.chat_template
        self.is_chat = self._is_joint and bool(self.processor.chat_template)
        self.tokenizer.padding_side = "left"  # so that every reply starts in the same column
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        stretched = "stretched" if keep_whole_image(self.images, **family.image_options) else None
        self.square = "padded" if family.pads_images else stretched
        """How an image is made square, where the processor would have cropped it."""

    def full_text(self, prompt: str) -> str:
        """Put a prompt into the chat template, or after the image's marker."""
        if not self.is_chat:
            return self._family.image_marker + prompt.removeprefix(self._family.image_marker)
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}
        return str(self.processor.apply_chat_template([turn], add_generation_prompt=True))

    def inputs(self, images: Sequence[Image.Image], texts: Sequence[str]) -> Any:
        """Encode each image with its `full_text`. A model that captions unprompted gets no texts."""
        images, options = [self._options.shown(image) for image in images], dict(self._family.image_options)
        if self._family.pads_images:
            images = [padded_to_square(image, self.images.image_mean) for image in images]
        if can_resize_ahead(self.images, options):
            images, options["do_resize"] = resized_ahead(self.images, images), False
        if not texts:
            return self.images(images=images, return_tensors="pt", **options)
        if not self._is_joint:
            raise UserError(f"{self._name} has no processor for images and text, so it cannot be asked questions")
        if len(texts) > 1:  # with one prompt too, since images of two sizes may take different numbers of tokens
            options["padding"] = True
        if self.is_chat:  # its template may have written the start token already
            options["add_special_tokens"] = not (
                self.tokenizer.bos_token and texts[0].startswith(self.tokenizer.bos_token)
            )
        by_row = [[image] for image in images] if self.is_chat else images
        inputs = self.processor(images=by_row, text=list(texts), return_tensors="pt", **options)
        inputs.pop("labels", None)  # PaliGemma's processor adds them, for training
        return inputs
