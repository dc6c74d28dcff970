"""Finds boxes with a trained grounder."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from .mdetr import Mdetr
from .tokens import pad_objects
from .vltvg import Vltvg
from .words import encode

GROUNDERS: dict[str, type[PreTrainedModel]] = {"mdetr": Mdetr, "vltvg": Vltvg}


class Grounding(NamedTuple):
    """A grounder's answer to one text."""

    box: torch.Tensor
    """Centre x, centre y, width and height, as shares of the image."""
    confidence: float


class Grounder:
    """A grounding model with its tokenizer. The model is one of GROUNDERS, or a researcher's own."""

    def __init__(self, model: Any, tokenizer: PreTrainedTokenizerBase) -> None:
        self.model, self.tokenizer = model, tokenizer

    def encode(self, texts: Sequence[str]) -> torch.Tensor:
        return encode(self.tokenizer, texts)

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str], scenes: Sequence[torch.Tensor]) -> list[Grounding]:
        """Ground one batch. `scenes` holds each text's object tokens, or its pixels."""
        batch = pad_objects(scenes).to(self.model.device, self.model.dtype)
        output = self.model(self.encode(texts).to(self.model.device), batch)
        return [Grounding(*pair) for pair in zip(output["box"].cpu(), output["confidence"].tolist(), strict=True)]
