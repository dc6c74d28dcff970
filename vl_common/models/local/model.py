"""Any `transformers` image-to-text model, asked a batch at a time. Importing this imports no torch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from PIL import Image

from vl_common.errors import UserError
from vl_common.models.families import family_of
from vl_common.models.hub import public_name
from vl_common.models.local.weights import choose_precision, load_checkpoint, load_part
from vl_common.models.local.whole_image import keep_whole_image, padded_to_square
from vl_common.models.options import ModelOptions
from vl_common.models.processes import checked_device, process_group
from vl_common.models.protocol import Reply
from vl_common.models.revisions import find_model
from vl_common.replies.thinking import without_thinking

BATCH_SIZE, CAPTION_BATCH_SIZE = 8, 16


class LocalModel:
    """A model by Hub name (`owner/name[@revision]`) or folder, with greedy decoding. `open_model` makes one.

    The weights are loaded at the first reply, so a run that finds everything cached never loads them.
    """

    concurrency = 1

    def __init__(
        self, name: str, options: ModelOptions, *, keep_special_tokens: bool = False, for_captions: bool = False
    ) -> None:
        self.name, self.options, self.version = public_name(name), options, find_model(name)
        config = self.version.read_config()
        self.family = family = family_of(config)
        self.batch_size = options.batch_size or (CAPTION_BATCH_SIZE if for_captions else BATCH_SIZE)
        self.limit_is_default = options.max_new_tokens is None
        limit, beams = (family.caption_tokens, family.caption_beams) if for_captions else (family.reply_tokens, 1)
        self.decoding = {"do_sample": False, "num_beams": beams, "max_new_tokens": options.max_new_tokens or limit}
        self.device = checked_device(options.device or process_group().own_device())
        self.dtype = choose_precision(options.precision, self.device, config)
        self._location, self._keep_special_tokens = name, keep_special_tokens

    @property
    def settings(self) -> dict[str, Any]:
        _, is_stretched = self._fitted_processor
        where_set = {
            "keep_special_tokens": self._keep_special_tokens,
            "max_side": self.options.max_side,
            "square": "padded" if self.family.pads_images else is_stretched and "stretched",
        }
        return {
            "revision": self.version.revision,
            "decoding": dict(self.decoding),
            "image_options": dict(self.family.image_options),
            "dtype": self.dtype,
            **{key: value for key, value in where_set.items() if value},
        }

    def pixel_limits(self) -> tuple[int, int] | None:
        """Return the fewest and the most pixels that a Qwen processor resizes an image to. No weights are loaded."""
        if not self.family.has_pixel_limits:
            return None
        from transformers import AutoImageProcessor

        size = self._part(AutoImageProcessor).size
        return size["shortest_edge"], size["longest_edge"]

    def replies(self, images: Sequence[Image.Image], prompts: Sequence[str | None]) -> list[Reply]:
        """Answer `prompts[i]` about `images[i]`. A prompt of None suits a model that captions unprompted."""
        if not images:
            return []
        if len(set(prompts)) > 1 and not (self.family.pads_prompts and all(prompts)):
            return [self.replies([image], [prompt])[0] for image, prompt in zip(images, prompts, strict=True)]
        replies = self._generate(images, prompts, self.decoding)
        # A caption's short limit leaves no room for thinking, so a model that began to think is asked again.
        thinkers = [
            row for row, each in enumerate(replies) if each.cut_short and without_thinking(each.text) != each.text
        ]
        if thinkers and self.limit_is_default and self.decoding["max_new_tokens"] < self.family.reply_tokens:
            longer = {**self.decoding, "max_new_tokens": self.family.reply_tokens}
            again = self._generate([images[row] for row in thinkers], [prompts[row] for row in thinkers], longer)
            for row, reply in zip(thinkers, again, strict=True):
                replies[row] = reply
        return replies

    def choose(
        self, image: Image.Image, prompts: Sequence[str | None], choices: Sequence[Sequence[str]]
    ) -> list[Reply]:
        """Answer each prompt about one image with the likeliest of its choices."""
        from vl_common.models.local.choices import choice_probabilities

        if not self._is_chat:
            raise UserError(f"{self.name} has no chat template, so it cannot be asked to choose")
        texts = [self._templated(prompt or "") for prompt in prompts]
        rows_at_a_time = self.batch_size if self.family.shares_prefix else 0
        with self._running(prompts):
            chances = choice_probabilities(
                self.network,
                self.tokenizer,
                lambda text: self._encode_chat([image], [text]),
                texts,
                choices,
                rows_at_a_time,
            )
        return [Reply(some[each.index(max(each))]) for some, each in zip(choices, chances, strict=True)]

    def unload(self) -> None:
        """Free the weights, so that the next model has the memory."""
        vars(self).pop("network", None)

    @cached_property
    def network(self) -> Any:
        """The `transformers` model, which is loaded at the first use."""
        from transformers import AutoModelForImageTextToText

        from vl_common.models.local.cpu_kernels import quantize_vision_tower, speed_up

        _ = self.processor  # first: it may need torchvision, and the weights may be gigabytes
        dtype = "float32" if self.dtype == "int8" else self.dtype
        options = {"dtype": dtype, "trust_remote_code": self.options.trust_remote_code}
        network = load_checkpoint(AutoModelForImageTextToText, self._location, **options).to(self.device)
        if self.dtype == "int8":
            quantize_vision_tower(network)
        speed_up(network)
        if self.dtype == "float16" and (head := network.get_output_embeddings()) is not None:
            head.register_forward_hook(self._refuse_overflow)
        return network

    @property
    def processor(self) -> Any:
        return self._fitted_processor[0]

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        return getattr(self.processor, "tokenizer", None) or self._part(AutoTokenizer)

    def encode(self, images: Sequence[Image.Image], prompts: Sequence[str | None]) -> Mapping[str, Any]:
        """Make the network's inputs for a batch."""
        network, processor, texts = self.network, self.processor, [prompt for prompt in prompts if prompt]
        if texts and self._is_chat:
            return self._encode_chat(images, [self._templated(text) for text in texts])
        if not texts:
            inputs = self._image_processor(images=self._shown(images), return_tensors="pt")
            return inputs.to(network.device, network.dtype)
        if not hasattr(processor, "tokenizer"):
            raise UserError(f"{self.name} has no processor for images and text, so it cannot be asked questions")
        marker = self.family.image_marker
        texts = [text if marker in text else marker + text for text in texts]
        self.tokenizer.padding_side = "right" if network.config.is_encoder_decoder else "left"
        options = {**self.family.image_options, **({"padding": True} if len(set(texts)) > 1 else {})}
        inputs = processor(images=self._shown(images), text=texts, return_tensors="pt", **options)
        inputs.pop("labels", None)  # PaliGemma's processor adds them, for training
        return inputs.to(network.device, network.dtype)

    def _encode_chat(self, images: Sequence[Image.Image], texts: Sequence[str]) -> Mapping[str, Any]:
        """Encode templated texts, padded on the left so that every reply starts in the same column."""
        from vl_common.models.local.smolvlm import can_resize_ahead, resized_ahead

        images, options, tokenizer = self._shown(images), self.family.image_options, self.tokenizer
        if can_resize_ahead(self._image_processor, options):
            images, options = resized_ahead(self._image_processor, images), {**options, "do_resize": False}
        tokenizer.padding_side = "left"
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token
        template_has_start = bool(tokenizer.bos_token) and texts[0].startswith(tokenizer.bos_token)
        inputs = self.processor(
            text=list(texts),
            images=[[image] for image in images],
            padding=True,
            add_special_tokens=not template_has_start,
            return_tensors="pt",
            **options,
        )
        return inputs.to(self.network.device, self.network.dtype)

    def _templated(self, prompt: str) -> str:
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}
        return str(self.processor.apply_chat_template([turn], add_generation_prompt=True))

    def _shown(self, images: Sequence[Image.Image]) -> list[Image.Image]:
        shown = [self.options.shown(image) for image in images]
        if self.family.pads_images:
            return [padded_to_square(image, self._image_processor.image_mean) for image in shown]
        return shown

    def _generate(
        self, images: Sequence[Image.Image], prompts: Sequence[str | None], decoding: Mapping[str, Any]
    ) -> list[Reply]:
        from vl_common.models.local.generation import generate_replies

        with self._running(prompts):
            inputs = self.encode(images, prompts)
            return generate_replies(self.network, self.tokenizer, inputs, decoding, self._keep_special_tokens)

    @contextmanager
    def _running(self, prompts: Sequence[str | None]) -> Iterator[None]:
        """Run in inference mode, and raise what the user can put right as a `UserError`."""
        import torch

        _ = self.network
        try:
            with torch.inference_mode():
                yield
        except torch.OutOfMemoryError:
            raise UserError(f"{self.name} ran out of memory on {len(prompts)} questions: lower `batch_size`") from None
        except (ValueError, IndexError) as error:  # how transformers refuses a prompt, a length or an image's shape
            raise UserError(f"{self.name} cannot answer {prompts[0]!r} with {self.decoding}: {error}") from error

    def _refuse_overflow(self, head: Any, inputs: Any, logits: Any) -> None:
        """Stop a model that exceeds float16's range, as one trained in bfloat16 can. It would write nonsense."""
        if logits[:, -1].isnan().any():
            raise UserError(f"{self.name} overflows in float16: pass `precision='float32'`")

    @property
    def _is_chat(self) -> bool:
        return bool(getattr(self.processor, "chat_template", None))

    @property
    def _image_processor(self) -> Any:
        return getattr(self.processor, "image_processor", self.processor)

    @cached_property
    def _fitted_processor(self) -> tuple[Any, bool]:
        """The processor, and whether it had to be stopped from cropping."""
        from transformers import AutoImageProcessor, AutoProcessor

        processor = self._part(AutoProcessor)
        if hasattr(processor, "tokenizer"):
            processor.chat_template = getattr(processor, "chat_template", None) or self.family.chat_template
        else:  # ViT-GPT2 has no joint processor
            processor = self._part(AutoImageProcessor)
        return processor, keep_whole_image(
            getattr(processor, "image_processor", processor), **self.family.image_options
        )

    def _part(self, part_class: Any) -> Any:
        return load_part(part_class, self._location, trust_remote_code=self.options.trust_remote_code)
