"""Finds boxes with a trained grounder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tie_models.loading.checkpoints import load_saved
from tie_models.loading.custom_grounder import CustomGrounder
from tie_models.modeling.mdetr import Mdetr
from tie_models.modeling.tokens import pad_objects
from tie_models.modeling.vltvg import Vltvg
from tie_models.modeling.words import encode, load_tokenizer

GROUNDERS: dict[str, Any] = {"mdetr": Mdetr, "vltvg": Vltvg}


class Grounding(NamedTuple):
    box: torch.Tensor
    """Centre x, centre y, width and height, as shares of the image."""
    confidence: float


class Grounder:
    def __init__(self, model: Mdetr | Vltvg | CustomGrounder, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer

    @classmethod
    def from_pretrained(cls, folder: Path, custom: str | None = None) -> "Grounder":
        """Load a trained stage. For a researcher's own grounder, `custom` is its `file.py:Class`."""
        model = CustomGrounder.from_pretrained(folder, custom) if custom else load_saved([Mdetr, Vltvg], folder)
        return cls(model, load_tokenizer(folder))

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str], scenes: Sequence[torch.Tensor]) -> list[Grounding]:
        """Ground one batch. `scenes` holds each text's object tokens, or its pixels."""
        batch = pad_objects(scenes).to(self.model.device, self.model.dtype)
        output = self.model(encode(self.tokenizer, texts).to(self.model.device), batch)
        return [Grounding(*pair) for pair in zip(output["box"].cpu(), output["confidence"].tolist(), strict=True)]
