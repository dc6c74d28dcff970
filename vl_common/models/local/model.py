"""Any `transformers` image-to-text model, asked a batch at a time. Importing this imports no torch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from PIL import Image

from vl_common.errors import UserError
from vl_common.models.families import family_of
from vl_common.models.hub import public_name
from vl_common.models.local.weights import choose_precision, load_checkpoint, load_part
from vl_common.models.options import TOWER_PRECISIONS, ModelOptions
from vl_common.models.processes import checked_device, process_group
from vl_common.models.protocol import Reply
from vl_common.models.revisions import find_model
from vl_common.replies.thinking import without_thinking

if TYPE_CHECKING:
    from vl_common.models.local.encoding import Encoder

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
        self.family = family = family_of(self.version.config)
        self.batch_size = options.batch_size or (CAPTION_BATCH_SIZE if for_captions else BATCH_SIZE)
        self.limit_is_default = options.max_new_tokens is None
        limit, beams = (family.caption_tokens, family.caption_beams) if for_captions else (family.reply_tokens, 1)
        self.decoding = {"do_sample": False, "num_beams": beams, "max_new_tokens": options.max_new_tokens or limit}
        self.device = checked_device(options.device or process_group().own_device())
        self.dtype = choose_precision(options.precision, self.device, self.version.config, for_captions)
        self._location, self._keep_special_tokens = name, keep_special_tokens

    @property
    def settings(self) -> dict[str, Any]:
        where_set = {
            "keep_special_tokens": self._keep_special_tokens,
            "max_side": self.options.max_side,
            "square": self.encoder.square,
        }
        return {
            "revision": self.version.revision,
            "decoding": dict(self.decoding),
            "image_options": dict(self.family.image_options),
            "dtype": self.dtype,
            **{key: value for key, value in where_set.items() if value},
        }

    @cached_property
    def encoder(self) -> Encoder:
        from vl_common.models.local.encoding import Encoder

        return Encoder(self._location, self.family, self.options)

    @cached_property
    def network(self) -> Any:
        """The `transformers` model, which is loaded at the first use."""
        from transformers import AutoModelForImageTextToText

        from vl_common.models.local.cpu_kernels import lower_vision_tower, speed_up

        dtype = "float32" if self.dtype in TOWER_PRECISIONS else self.dtype
        options = {"dtype": dtype, "trust_remote_code": self.options.trust_remote_code}
        network = load_checkpoint(AutoModelForImageTextToText, self._location, **options).to(self.device)
        if self.dtype in TOWER_PRECISIONS:
            lower_vision_tower(network, self.dtype)
        speed_up(network)
        if self.dtype == "float16" and (head := network.get_output_embeddings()) is not None:
            head.register_forward_hook(self._refuse_overflow)
        return network

    def unload(self) -> None:
        """Free the weights, so that the next model has the memory."""
        vars(self).pop("network", None)

    def pixel_limits(self) -> tuple[int, int] | None:
        """Return the fewest and the most pixels that a Qwen processor resizes an image to."""
        if not self.family.has_pixel_limits:
            return None
        from transformers import AutoImageProcessor

        size = load_part(AutoImageProcessor, self._location).size
        return size["shortest_edge"], size["longest_edge"]

    def replies(self, images: Sequence[Image.Image], prompts: Sequence[str | None]) -> list[Reply]:
        """Answer `prompts[i]` about `images[i]`. A prompt of None suits a model that captions unprompted."""
        if len(set(prompts)) > 1 and not (self.family.pads_prompts and all(prompts)):
            return [self.replies([image], [prompt])[0] for image, prompt in zip(images, prompts, strict=True)]
        replies = self._generate(images, prompts, self.decoding)
        if self.limit_is_default and self.decoding["max_new_tokens"] < self.family.reply_tokens:
            # A caption's short limit leaves no room for thinking, so a model that began to think is asked again.
            longer = {**self.decoding, "max_new_tokens": self.family.reply_tokens}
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
        with self._running():
            chances = choice_probabilities(
                self.network,
                encoder.tokenizer,
                lambda text: encoder.inputs([image], [text]).to(self.device, self.network.dtype),
                texts,
                self.batch_size if can_share else 0,
            )
        return [Reply(choices[each.index(max(each))]) for (_, choices), each in zip(questions, chances, strict=True)]

    def _generate(
        self, images: Sequence[Image.Image], prompts: Sequence[str | None], decoding: Mapping[str, Any]
    ) -> list[Reply]:
        from vl_common.models.local.generation import generate_replies

        texts = [self.encoder.full_text(prompt) for prompt in prompts if prompt]
        if self.network.config.is_encoder_decoder:
            self.encoder.tokenizer.padding_side = "right"
        with self._running():
            inputs = self.encoder.inputs(images, texts).to(self.device, self.network.dtype)
            return generate_replies(self.network, self.encoder.tokenizer, inputs, decoding, self._keep_special_tokens)

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Run in inference mode, and raise what the user can put right as a `UserError`."""
        import torch

        _ = self.network  # loaded outside inference mode, whose tensors could not be used elsewhere
        try:
            with torch.inference_mode():
                yield
        except torch.OutOfMemoryError:
            raise UserError(f"{self.name} ran out of memory: lower `batch_size` or `max_side`") from None
        except (ValueError, IndexError) as error:  # how transformers refuses a prompt, a length or an image's shape
            raise UserError(f"{self.name} cannot answer with {self.decoding}: {error}") from error

    def _refuse_overflow(self, head: Any, inputs: Any, logits: Any) -> None:
        """Stop a model that exceeds float16's range, as one trained in bfloat16 can. It would write nonsense."""
        if logits[:, -1].isnan().any():
            raise UserError(f"{self.name} overflows in float16: pass `precision='float32'`")
