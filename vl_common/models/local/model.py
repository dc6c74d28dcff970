"""Any `transformers` image-to-text model, asked a batch at a time. Importing this imports no torch."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from PIL import Image

from vl_common.errors import UserError
from vl_common.models.hub import public_name
from vl_common.models.local.batch_size import BatchSize
from vl_common.models.local.decoding import checkpoint_decoding
from vl_common.models.local.weights import choose_precision, load_checkpoint, load_part, quiet_transformers
from vl_common.models.options import AUTO, TOWER_PRECISIONS, ModelOptions
from vl_common.models.processes import checked_device, process_group
from vl_common.models.protocol import Decoding, ModelSettings, Reply
from vl_common.models.revisions import find_model
from vl_common.replies.thinking import without_thinking

if TYPE_CHECKING:
    from vl_common.models.local.encoding import Encoder

BATCH_SIZE, CAPTION_BATCH_SIZE = 8, 16


class LocalModel:
    """A model or a LoRA adapter that runs on this computer, with greedy decoding. `open_model` makes one.

    The weights are loaded at the first reply, so a run that finds everything cached never loads them.
    """

    concurrency = 1

    def __init__(
        self, name: str, options: ModelOptions, *, keep_special_tokens: bool = False, for_captions: bool = False
    ) -> None:
        self.name, self.options, self.version = public_name(name), options, find_model(name)
        self.family = family = self.version.family
        self.limit_is_default = options.max_new_tokens is None and not family.has_own_limit
        limit, beams = (family.caption_tokens, family.caption_beams) if for_captions else (family.reply_tokens, 1)
        self.decoding = Decoding(do_sample=False, num_beams=beams, max_new_tokens=options.max_new_tokens or limit)
        if options.device == AUTO and process_group().size > 1:
            raise UserError("`device=auto` spreads one process over all the cards, so start it without a launcher")
        self.device = checked_device(options.device or process_group().own_device())
        """Where the inputs go. A model that is spread over several cards passes them on from there."""
        self.dtype = choose_precision(options.precision, self.device, self.version.config, for_captions)
        self._placement = AUTO if options.device == AUTO else self.device
        usual_batch = CAPTION_BATCH_SIZE if for_captions else BATCH_SIZE
        self._batch = BatchSize(self.name, options.batch_size, usual_batch, self._placement)
        self._location, self._keep_special_tokens = name, keep_special_tokens

    @property
    def batch_size(self) -> int:
        """The number of images that it takes at a time. That follows the memory, so it may change after any batch."""
        return self._batch.size

    @cached_property
    def settings(self) -> ModelSettings:
        """All that can change a reply, apart from its image and prompt."""
        version, ours = self.version, self.decoding
        settings = ModelSettings(
            revision=version.revision,
            decoding={
                "do_sample": ours["do_sample"],
                "num_beams": ours["num_beams"],
                "max_new_tokens": ours["max_new_tokens"],
                **checkpoint_decoding(version, ours["num_beams"]),
            },
            image_options=dict(self.family.image_options),
            dtype=self.dtype,
        )
        if self._keep_special_tokens:
            settings["keep_special_tokens"] = True
        if self.options.max_side:
            settings["max_side"] = self.options.max_side
        if self.encoder.square:
            settings["square"] = self.encoder.square
        if version.has_adapter:
            settings["adapter_of"] = public_name((version.base or version).name)
        return settings

    @cached_property
    def encoder(self) -> Encoder:
        """The model's processor, which turns images and prompts into its inputs."""
        from vl_common.models.local.encoding import Encoder

        return Encoder(self._location, self.family, self.options)

    @cached_property
    def network(self) -> Any:
        """The `transformers` model, which is loaded at the first use."""
        from transformers import AutoModelForImageTextToText

        from vl_common.models.local.cpu_kernels import lower_vision_tower, speed_up

        dtype = "float32" if self.dtype in TOWER_PRECISIONS else self.dtype
        network = load_checkpoint(
            AutoModelForImageTextToText,
            self._location,
            device=self._placement,
            dtype=dtype,
            trust_remote_code=self.options.trust_remote_code,
        )
        if self.dtype in TOWER_PRECISIONS:
            lower_vision_tower(network, self.dtype)
        speed_up(network)
        if self.dtype == "float16" and (head := network.get_output_embeddings()) is not None:
            head.register_forward_hook(self._refuse_overflow)
        return network

    def unload(self) -> None:
        """Free the weights, so that the next model has the memory."""
        if vars(self).pop("network", None) is not None:
            gc.collect()  # a model's hooks can refer back to it

    def pixel_limits(self) -> tuple[int, int] | None:
        """Return the fewest and the most pixels that a Qwen processor resizes an image to."""
        if not self.family.has_pixel_limits:
            return None
        from transformers import AutoImageProcessor

        size = load_part(AutoImageProcessor, self.version.processor_source).size
        return size["shortest_edge"], size["longest_edge"]

    def replies(self, images: Sequence[Image.Image], prompts: Sequence[str | None]) -> list[Reply]:
        """Answer `prompts[i]` about `images[i]`. A prompt of None suits a model that captions unprompted."""
        if len(set(prompts)) > 1 and not (self.family.pads_prompts and all(prompts)):
            return [self.replies([image], [prompt])[0] for image, prompt in zip(images, prompts, strict=True)]
        replies = self._generate(images, prompts, self.decoding)
        if self.limit_is_default and self.decoding["max_new_tokens"] < self.family.reply_tokens:
            # A caption's short limit leaves no room for thinking, so a model that began to think is asked again.
            longer: Decoding = {**self.decoding, "max_new_tokens": self.family.reply_tokens}
            for row, reply in enumerate(replies):
                if reply.cut_short and without_thinking(reply.text) != reply.text:
                    (replies[row],) = self._generate([images[row]], [prompts[row]], longer)
        return replies

    def choose(self, image: Image.Image, questions: Sequence[tuple[str, Sequence[str]]]) -> list[Reply]:
        """Answer each prompt about one image with the likeliest of the choices beside it."""
        from vl_common.models.local.choices import choice_probabilities

        encoder = self.encoder
        if not encoder.is_chat:
            raise UserError(f"{self.name} has no chat template, so it cannot be asked to choose")
        before_prompt, _, _ = encoder.full_text("PROMPT").partition("PROMPT")
        can_share = self.family.shares_prefix and encoder.processor.image_token in before_prompt
        if len(questions) > 1 and not can_share:
            return [self.choose(image, [question])[0] for question in questions]
        texts = [(encoder.full_text(prompt), choices) for prompt, choices in questions]

        def probabilities(rows_at_a_time: int) -> list[list[float]]:
            return choice_probabilities(
                self.network,
                encoder.tokenizer,
                lambda text: encoder.inputs([image], [text]).to(self.device, self.network.dtype),
                texts,
                rows_at_a_time if can_share else 0,
            )

        with self._running():
            chances = self._batch.retrying(probabilities, None if can_share else 1)
        return [Reply(choices[each.index(max(each))]) for (_, choices), each in zip(questions, chances, strict=True)]

    def _generate(
        self, images: Sequence[Image.Image], prompts: Sequence[str | None], decoding: Decoding
    ) -> list[Reply]:
        from vl_common.models.local.generation import generate_replies

        def generate(rows: Sequence[int]) -> list[Reply]:
            texts = [self.encoder.full_text(prompt) for row in rows if (prompt := prompts[row])]
            inputs = self.encoder.inputs([images[row] for row in rows], texts).to(self.device, self.network.dtype)
            return generate_replies(self.network, self.encoder.tokenizer, inputs, decoding, self._keep_special_tokens)

        if self.network.config.is_encoder_decoder:
            self.encoder.tokenizer.padding_side = "right"
        with self._running():
            return self._batch.in_batches(generate, range(len(images)))

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Run in inference mode, and raise what the user can put right as a `UserError`."""
        import torch

        _ = self.network  # loaded outside inference mode, whose tensors could not be used elsewhere
        try:
            with torch.inference_mode(), quiet_transformers():
                yield
        except (ValueError, IndexError) as error:  # how transformers refuses a prompt, a length or an image's shape
            raise UserError(f"{self.name} cannot answer with {self.decoding}: {error}") from error

    def _refuse_overflow(self, head: Any, inputs: Any, logits: Any) -> None:
        """Stop a model that exceeds float16's range, as one trained in bfloat16 can. It would write nonsense."""
        if logits[:, -1].isnan().any():
            raise UserError(f"{self.name} overflows in float16: pass `precision='float32'`")
