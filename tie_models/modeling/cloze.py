"""The cloze procedure (§3.2.3): ViLT's masked language model fills the masks of a prompt from the image.

`PatchVilt` reads patches, as in the paper. `ObjectVilt` is small, and reads object tokens.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional
from transformers import PreTrainedTokenizerBase, ViltConfig, ViltForMaskedLM

from .strategies import ABSENT, MASKED, STRATEGIES, multi_step_ahead
from .tokens import PairHead, appearance, is_object, pad_objects
from .words import MASK, NONE, InputError, as_one_word, encode


class PatchVilt(ViltForMaskedLM):
    """The full-size cloze model, which reads the patches of an image."""

    def forward(self, input_ids: torch.Tensor, scenes: torch.Tensor, labels: torch.Tensor | None = None) -> Any:
        """Predict the masked words. `scenes` are pixels from 0 to 1, and are squeezed into ViLT's square."""
        pixels = functional.interpolate(scenes, (self.config.image_size,) * 2, mode="bicubic", antialias=True)
        # ViLT's own embedding shuffles patches with the global generator, even in evaluation. These stay in order.
        embeddings = self.vilt.embeddings
        patches = embeddings.patch_embeddings(2 * pixels - 1).flatten(2).transpose(1, 2)
        tokens = torch.cat([embeddings.cls_token.expand(len(patches), -1, -1), patches], 1)
        return super().forward(
            input_ids=input_ids,
            attention_mask=(input_ids > 0).long(),
            image_embeds=embeddings.dropout(tokens + embeddings.position_embeddings),
            pixel_mask=input_ids.new_ones(tokens.shape[:2]),
            labels=labels,
        )


class ObjectVilt(ViltForMaskedLM):
    """The small cloze model. It reads each object's attributes and not its box, since no mask depends on a place."""

    def __init__(self, config: ViltConfig) -> None:
        super().__init__(config)
        self.object_norm = nn.LayerNorm(config.hidden_size)
        self.pair_head = PairHead(config.hidden_size)
        self.post_init()

    def forward(
        self,
        input_ids: torch.Tensor,
        scenes: torch.Tensor,
        labels: torch.Tensor | None = None,
        in_pair: torch.Tensor | None = None,
    ) -> Any:
        """Predict the masked words.

        In training, `in_pair`, (batch, objects), marks the compared objects for a second loss. Masked words alone are
        too sparse a signal for a model this small to learn to compare within minutes.
        """
        words, present = self.get_input_embeddings().weight, is_object(scenes)
        output = super().forward(
            input_ids=input_ids,
            attention_mask=(input_ids > 0).long(),
            image_embeds=self.object_norm(appearance(scenes, words)),
            pixel_mask=present.long(),
            labels=labels,
            output_hidden_states=in_pair is not None,
        )
        if in_pair is not None:
            # Read before the last layer, which is then free to copy the pair's values into the masks.
            objects = output.hidden_states[-2][:, input_ids.shape[1] :]
            output["loss"] = output.loss + self.pair_head.loss(objects, in_pair, present)
        return output


class Filling(NamedTuple):
    """A prompt's masks, filled."""

    values: list[str]
    """The word for each mask, in order."""
    explicit: str
    """The prompt with those words in place."""
    probability: float


def _filled(prompt: str, values: Sequence[str]) -> str:
    for value in values:
        prompt = prompt.replace(MASK, value, 1)
    return prompt


def _answer_ids(tokenizer: PreTrainedTokenizerBase, answers: Sequence[str]) -> torch.Tensor:
    """Choose one token for each answer. BERT's vocabulary splits "cyan" and `[NONE]`, so they take its unused slots."""
    vocabulary, spare = tokenizer.get_vocab(), (f"[unused{number}]" for number in range(len(answers)))
    words = [answer if answer == NONE else as_one_word(answer) for answer in answers]
    try:
        return torch.tensor([vocabulary[word if word in vocabulary else next(spare)] for word in words])
    except KeyError as error:
        raise InputError(f"the cloze model needs BERT's vocabulary, and its own lacks {error.args[0]}") from None


class Filler:
    """A cloze model with its tokenizer. Its config lists the `answers`, which are the words that may fill a mask."""

    def __init__(self, model: ObjectVilt | PatchVilt, tokenizer: PreTrainedTokenizerBase) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.answers: list[str] = model.config.answers
        self.answer_ids = _answer_ids(tokenizer, self.answers)

    def encode(self, prompts: Sequence[str]) -> torch.Tensor:
        return encode(self.tokenizer, prompts, self.model.config.max_position_embeddings)

    def written(self, ids: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
        """Return the prompts' `ids`, with each filled slot's word in place of its mask."""
        masks = ids == self.tokenizer.mask_token_id
        words = slots.gather(1, (masks.cumsum(1) - 1).clamp(min=0))
        return torch.where(masks & (words >= 0), self.answer_ids[words.clamp(min=0)], ids)

    @torch.inference_mode()
    def __call__(
        self, prompts: Sequence[str], scenes: Sequence[torch.Tensor], strategy: str = "multi-step"
    ) -> list[Filling]:
        """Fill one batch. `scenes` holds each prompt's object tokens, or its pixels."""
        if strategy not in STRATEGIES:
            raise InputError(f"the strategy must be one of {', '.join(STRATEGIES)}, not {strategy!r}")
        device = self.model.device
        ids, batch = self.encode(prompts), pad_objects(scenes).to(device, self.model.dtype)
        masks = ids == self.tokenizer.mask_token_id
        counts = masks.sum(1, keepdim=True)
        empty = torch.where(torch.arange(max(1, int(counts.max()))) < counts, MASKED, ABSENT)
        places = (~masks).int().argsort(dim=1, stable=True)[:, : empty.shape[1]]

        def score(slots: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
            logits = self.model(self.written(ids[rows], slots).to(device), batch[rows]).logits
            return logits[..., self.answer_ids].cpu().double()[torch.arange(len(rows))[:, None], places[rows]]

        is_lone_and_small = len(prompts) == 1 and isinstance(self.model, ObjectVilt)
        run = multi_step_ahead if strategy == "multi-step" and is_lone_and_small else STRATEGIES[strategy]
        filled, totals = run(score, empty)
        fillings = []
        for prompt, words, total in zip(prompts, filled.tolist(), totals.tolist(), strict=True):
            values = [self.answers[word] for word in words if word >= 0]
            fillings.append(Filling(values, _filled(prompt, values), math.exp(total)))
        return fillings
