"""Fills prompts with a trained cloze model."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from clevr_implicit_builder.wording import fill
from tie_models.checkpoints import load_model
from tie_models.cloze.model import ObjectVilt
from tie_models.cloze.strategies import STRATEGIES
from tie_models.perception.tokens import pad_objects
from tie_models.words import VALUE_IDS, encode, load_tokenizer
from vl_common.errors import UserError


class Filling(NamedTuple):
    values: list[str]
    explicit: str
    probability: float


class Filler:
    def __init__(self, model: ObjectVilt, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer

    @classmethod
    def from_pretrained(cls, folder: Path) -> "Filler":
        return cls(load_model(ObjectVilt, folder), load_tokenizer(folder))

    @torch.inference_mode()
    def __call__(
        self, prompts: Sequence[str], scenes: Sequence[torch.Tensor], strategy: str = "multi-step"
    ) -> list[Filling]:
        """Fill one batch. `scenes` holds each prompt's object tokens."""
        if strategy not in STRATEGIES:
            raise UserError(f"the strategy must be {' or '.join(STRATEGIES)}, not {strategy!r}")
        ids, objects = encode(self.tokenizer, prompts), pad_objects(scenes).to(self.model.device, self.model.dtype)
        barred = torch.ones(len(self.tokenizer), dtype=torch.bool)
        barred[VALUE_IDS] = False

        def score(some_ids: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
            logits = self.model(some_ids.to(self.model.device), objects[rows]).logits.cpu()
            return logits.masked_fill(barred, -math.inf).log_softmax(-1)

        filled, totals = STRATEGIES[strategy](score, ids, self.tokenizer.mask_token_id)
        fillings = []
        for prompt, before, after, total in zip(prompts, ids, filled, totals.tolist(), strict=True):
            values = self.tokenizer.convert_ids_to_tokens(after[before == self.tokenizer.mask_token_id].tolist())
            fillings.append(Filling(values, fill(prompt, values), math.exp(total)))
        return fillings
