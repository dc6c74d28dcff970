"""Loads `transformers` image-to-text models and asks them about images. Imports torch only when called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from vl_common.errors import UserError
from vl_common.models.local.generation import generate_replies
from vl_common.models.local.weights import load_checkpoint, load_part
from vl_common.models.processes import best_device


def default_dtype(device: str) -> str:
    """The checkpoint's own precision on a GPU; float32 on a CPU, where half precision is slow."""
    return "float32" if device == "cpu" else "auto"


def load_weights(name: str, *, device: str, revision: str = "main", trust_remote_code: bool = False) -> Any:
    """Load an image-to-text model, refusing a checkpoint that leaves any weight random."""
    from transformers import AutoModelForImageTextToText

    options = {"revision": revision, "dtype": default_dtype(device), "trust_remote_code": trust_remote_code}
    return load_checkpoint(AutoModelForImageTextToText, name, **options).to(device)


@dataclass
class ChatModel:
    """A vision-language model that answers one prompt about one image, a batch at a time."""

    model: Any
    processor: Any
    image_options: Mapping[str, Any] = field(default_factory=dict)
    """Passed to the processor, such as `{"do_image_splitting": False}`."""

    @classmethod
    def from_pretrained(
        cls,
        name: str,
        *,
        device: str | None = None,
        revision: str = "main",
        trust_remote_code: bool = False,
        image_options: Mapping[str, Any] | None = None,
    ) -> ChatModel:
        """Load a model that has a chat template, by Hub name or folder."""
        from transformers import AutoProcessor

        processor = load_part(AutoProcessor, name, revision=revision, trust_remote_code=trust_remote_code)
        if not getattr(processor, "chat_template", None):
            raise UserError(f"{name} has no chat template, so it cannot be asked questions.")
        device = device or best_device()
        model = load_weights(name, device=device, revision=revision, trust_remote_code=trust_remote_code)
        return cls(model, processor, image_options or {})

    def encode(self, images: Sequence[Image.Image], prompts: Sequence[str]) -> Any:
        """The model's inputs, padded on the left so that every reply starts in the same column."""
        turns = [[{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}] for text in prompts]
        texts = [self.processor.apply_chat_template(turn, add_generation_prompt=True) for turn in turns]
        tokenizer = self.processor.tokenizer
        tokenizer.padding_side = "left"
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token
        template_has_start = bool(tokenizer.bos_token) and texts[0].startswith(tokenizer.bos_token)
        inputs = self.processor(
            text=texts,
            images=[[image] for image in images],
            padding=True,
            add_special_tokens=not template_has_start,
            return_tensors="pt",
            **self.image_options,
        )
        return inputs.to(self.model.device, self.model.dtype)

    def reply(self, images: Sequence[Image.Image], prompts: Sequence[str], **decoding: Any) -> list[str]:
        """Answer `prompts[i]` about `images[i]`. Decoding is greedy; keywords go to `generate`."""
        inputs, decoding = self.encode(images, prompts), {"do_sample": False, "max_new_tokens": 64, **decoding}
        return [reply.text for reply in generate_replies(self.model, self.processor.tokenizer, inputs, decoding, False)]
