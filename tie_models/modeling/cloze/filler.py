"""Fills prompts with a trained cloze model."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from clevr_implicit_builder.expressions.wording import fill
from clevr_implicit_builder.scenes.vocabulary import NONE
from tie_models.modeling.checkpoints import load_saved
from tie_models.modeling.cloze.model import ObjectVilt, PatchVilt
from tie_models.modeling.cloze.strategies import ABSENT, MASKED, STRATEGIES, multi_step_ahead
from tie_models.modeling.perception.tokens import pad_objects
from tie_models.modeling.words import VALUE_WORDS, as_one_word, encode, load_tokenizer
from vl_common.errors import UserError

ANSWERS = [*VALUE_WORDS, NONE]
"""CLEVR's, for a model whose config names no `answers`."""


class Filling(NamedTuple):
    values: list[str]
    explicit: str
    probability: float


def _answer_ids(tokenizer: Any, answers: Sequence[str]) -> torch.Tensor:
    """One token for each answer. BERT's vocabulary splits "cyan" and `[NONE]`, so they take its unused slots."""
    vocabulary, spare = tokenizer.get_vocab(), (f"[unused{number}]" for number in range(len(answers)))
    words = [answer if answer == NONE else as_one_word(answer) for answer in answers]
    try:
        return torch.tensor([vocabulary[word if word in vocabulary else next(spare)] for word in words])
    except KeyError as error:
        raise UserError(f"the cloze model needs BERT's vocabulary, and its own lacks {error.args[0]}") from None


class Filler:
    def __init__(self, model: ObjectVilt | PatchVilt, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.answers: list[str] = getattr(model.config, "answers", ANSWERS)
        self.answer_ids = _answer_ids(tokenizer, self.answers)

    @classmethod
    def from_pretrained(cls, folder: Path) -> "Filler":
        return cls(load_saved([ObjectVilt, PatchVilt], folder), load_tokenizer(folder))

    def encode(self, prompts: Sequence[str]) -> torch.Tensor:
        return encode(self.tokenizer, prompts, self.model.config.max_position_embeddings)

    def written(self, ids: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
        """The prompts' `ids`, with each filled slot's word in place of its mask."""
        masks = ids == self.tokenizer.mask_token_id
        words = slots.gather(1, (masks.cumsum(1) - 1).clamp(min=0))
        return torch.where(masks & (words >= 0), self.answer_ids[words.clamp(min=0)], ids)

    @torch.inference_mode()
    def __call__(
        self, prompts: Sequence[str], scenes: Sequence[torch.Tensor], strategy: str = "multi-step"
    ) -> list[Filling]:
        """Fill one batch. `scenes` holds each prompt's object tokens, or its pixels."""
        if strategy not in STRATEGIES:
            raise UserError(f"the strategy must be one of {', '.join(STRATEGIES)}, not {strategy!r}")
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
            fillings.append(Filling(values, fill(prompt, values), math.exp(total)))
        return fillings
