"""Finds boxes with a trained grounder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tie_models.checkpoints import load_model
from tie_models.grounding.mdetr import Mdetr
from tie_models.perception.tokens import pad_objects
from tie_models.words import encode, load_tokenizer


class Grounding(NamedTuple):
    box: torch.Tensor
    """Centre x, centre y, width and height, as shares of the image."""
    confidence: float


class Grounder:
    def __init__(self, model: Mdetr, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer

    @classmethod
    def from_pretrained(cls, folder: Path) -> "Grounder":
        return cls(load_model(Mdetr, folder), load_tokenizer(folder))

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str], scenes: Sequence[torch.Tensor]) -> list[Grounding]:
        """Ground one batch. `scenes` holds each text's object tokens."""
        objects = pad_objects(scenes).to(self.model.device, self.model.dtype)
        output = self.model(encode(self.tokenizer, texts).to(self.model.device), objects)
        return [Grounding(*pair) for pair in zip(output["box"].cpu(), output["confidence"].tolist(), strict=True)]
