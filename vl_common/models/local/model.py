"""Any `transformers` image-to-text model, asked a batch at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from PIL import Image

from vl_common.console import warn
from vl_common.errors import UserError
from vl_common.models.chat import ChatModel, default_dtype
from vl_common.models.local.families import family_of
from vl_common.models.local.generation import generate_replies
from vl_common.models.local.weights import load_checkpoint, load_part
from vl_common.models.processes import best_device
from vl_common.models.protocol import Reply
from vl_common.models.revisions import find_model

DEFAULT_BATCH_SIZE = 8
PRECISIONS = ("float32", "bfloat16")
GREEDY = {"do_sample": False, "num_beams": 1}


@dataclass(frozen=True)
class _Loaded:
    model: Any
    processor: Any
    tokenizer: Any


class LocalModel:
    """A model by Hub name (`owner/name[@revision]`) or folder.

    The weights are loaded at the first reply, so a run that finds everything cached never loads them.

    Args:
        decoding: keywords for `generate`, laid over greedy decoding of at most 64 tokens.
        device: by default the GPU, when there is one.
        precision: float32 or bfloat16. By default float32 on a CPU, and the checkpoint's own on a GPU.
        keep_special_tokens: leaves tokens such as `<loc0512>` and `<|box_start|>` in the reply.
    """

    concurrency = 1

    def __init__(
        self,
        name: str,
        *,
        decoding: Mapping[str, Any] | None = None,
        batch_size: int = DEFAULT_BATCH_SIZE,
        device: str | None = None,
        precision: str | None = None,
        trust_remote_code: bool = False,
        keep_special_tokens: bool = False,
    ) -> None:
        if precision not in (None, *PRECISIONS):
            raise UserError(f"--precision must be {' or '.join(PRECISIONS)}, not {precision!r}")
        self.name, self.batch_size, self.version = name, batch_size, find_model(name)
        self.family = family_of(self.version.model_type)
        self.decoding = {**GREEDY, "max_new_tokens": 64, **(decoding or {})}
        self.image_options = self.family.image_options
        self.device = str(device or best_device())
        self.dtype = precision or default_dtype(self.device)
        self._trust_remote_code, self._keep_special_tokens = trust_remote_code, keep_special_tokens
        if (self.device, self.dtype) == ("cpu", "bfloat16"):
            from vl_common.models.local.cpu_kernels import has_bfloat16_instructions

            if not has_bfloat16_instructions():
                warn("this CPU has no bfloat16 instructions, so --precision bfloat16 will be slower than float32")

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "revision": self.version.revision,
            "decoding": dict(self.decoding),
            "image_options": dict(self.image_options),
            "dtype": self.dtype,
            **({"keep_special_tokens": True} if self._keep_special_tokens else {}),
        }

    def pixel_limits(self) -> tuple[int, int] | None:
        """The fewest and the most pixels that a Qwen processor resizes an image to. No weights are loaded."""
        if not self.family.has_pixel_limits:
            return None
        from transformers import AutoImageProcessor

        size = self._part(AutoImageProcessor).size
        return size["shortest_edge"], size["longest_edge"]

    def replies(self, images: Sequence[Image.Image], prompts: Sequence[str | None]) -> list[Reply]:
        """A prompt of None suits a model that captions unprompted, such as BLIP."""
        import torch

        if not images:
            return []
        if len(set(prompts)) > 1 and not (self.family.pads_prompts and all(prompts)):
            return [self.replies([image], [prompt])[0] for image, prompt in zip(images, prompts, strict=True)]
        loaded = self._loaded
        try:
            with torch.inference_mode():
                inputs = self._encode(images, [prompt for prompt in prompts if prompt])
                return generate_replies(
                    loaded.model, loaded.tokenizer, inputs, self.decoding, self._keep_special_tokens
                )
        except torch.OutOfMemoryError:
            raise UserError(f"{self.name} ran out of memory on {len(images)} images: lower --batch-size") from None
        except (ValueError, IndexError) as error:  # how transformers refuses a prompt, a length or an image's shape
            raise UserError(f"{self.name} cannot answer {prompts[0]!r} with {self.decoding}: {error}") from error

    def load(self) -> None:
        """Load the weights now."""
        _ = self._loaded

    def unload(self) -> None:
        """Free the weights, so that the next model has the memory."""
        self.__dict__.pop("_loaded", None)

    def _encode(self, images: Sequence[Image.Image], prompts: Sequence[str]) -> Mapping[str, Any]:
        from vl_common.models.local.smolvlm import can_resize_ahead, resized_ahead

        model, processor, options = self._loaded.model, self._loaded.processor, self.image_options
        image_processor = getattr(processor, "image_processor", processor)
        if prompts and getattr(processor, "chat_template", None):
            if can_resize_ahead(image_processor, options):
                images, options = resized_ahead(image_processor, images), {**options, "do_resize": False}
            return ChatModel(model, processor, options).encode(images, prompts)
        if not prompts:
            return image_processor(images=list(images), return_tensors="pt").to(model.device, model.dtype)
        if not hasattr(processor, "tokenizer"):
            raise UserError(f"{self.name} has no processor for images and text, so it cannot be asked questions")
        marker = self.family.image_marker
        texts = [prompt if marker in prompt else marker + prompt for prompt in prompts]
        processor.tokenizer.padding_side = "right" if model.config.is_encoder_decoder else "left"
        padding = {"padding": True} if len(set(texts)) > 1 else {}
        inputs = processor(images=list(images), text=texts, return_tensors="pt", **padding, **options)
        inputs.pop("labels", None)  # PaliGemma's processor adds them, for training
        return inputs.to(model.device, model.dtype)

    def _part(self, part_class: Any) -> Any:
        return load_part(part_class, self.name, trust_remote_code=self._trust_remote_code)

    @cached_property
    def _loaded(self) -> _Loaded:
        from transformers import AutoImageProcessor, AutoModelForImageTextToText, AutoProcessor, AutoTokenizer

        from vl_common.models.local.cpu_kernels import speed_up

        processor = self._part(AutoProcessor)  # first: it may need torchvision, and the weights may be gigabytes
        options = {"dtype": self.dtype, "trust_remote_code": self._trust_remote_code}
        model = load_checkpoint(AutoModelForImageTextToText, self.name, **options).to(self.device)
        speed_up(model)
        if not hasattr(processor, "tokenizer"):  # ViT-GPT2 has no joint processor
            return _Loaded(model, self._part(AutoImageProcessor), self._part(AutoTokenizer))
        processor.chat_template = getattr(processor, "chat_template", None) or self.family.chat_template
        return _Loaded(model, processor, processor.tokenizer)
