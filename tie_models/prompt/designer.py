"""T5 as the prompt designer."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer, T5Config, T5ForConditionalGeneration

from clevr_implicit_builder.vocabulary import MASK
from tie_models.checkpoints import load_model
from tie_models.words import build_tokenizer
from vl_common.hub import loading_model

# T5 spells "[MASK]" in four pieces. One of its own sentinels in that place halves the output's length.
SENTINEL = "<extra_id_0>"
BATCH_SIZE = 64
MAX_ADDED_TOKENS = 12


class T5Designer:
    def __init__(self, model: T5ForConditionalGeneration, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer
        self._mask = MASK if tokenizer.mask_token == MASK else SENTINEL

    @property
    def name(self) -> str:
        return getattr(self.model.config, "fine_tuned_from", "T5")

    @classmethod
    def from_pretrained(cls, name: str | Path) -> "T5Designer":
        model = load_model(T5ForConditionalGeneration, name)
        with loading_model(name):
            return cls(model, AutoTokenizer.from_pretrained(name))

    @classmethod
    def tiny(cls, texts: Iterable[str]) -> "T5Designer":
        """A random one for tests, which needs no download."""
        tokenizer = build_tokenizer(texts, end_of_text=True)
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
        ids = {"pad_token_id": 0, "decoder_start_token_id": 0, "eos_token_id": tokenizer.eos_token_id}
        return cls(T5ForConditionalGeneration(T5Config(vocab_size=len(tokenizer), **sizes, **ids)), tokenizer)

    def _inputs(self, texts: Sequence[str]) -> dict[str, torch.Tensor]:
        return dict(self.tokenizer(list(texts), padding=True, return_tensors="pt", return_token_type_ids=False))

    def training_batch(self, texts: Sequence[str], prompts: Sequence[str]) -> dict[str, torch.Tensor]:
        targets = self._inputs([prompt.replace(MASK, self._mask) for prompt in prompts])
        return {**self._inputs(texts), "labels": targets["input_ids"].masked_fill(targets["attention_mask"] == 0, -100)}

    def _decode(self, ids: list[int]) -> str:
        ignored = self.tokenizer.pad_token_id, self.tokenizer.eos_token_id
        text = self.tokenizer.decode([token for token in ids if token not in ignored])
        return " ".join(text.replace(self._mask, f" {MASK} ").split())

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> list[str]:
        """Greedy prompts. Each distinct text is decoded once."""
        distinct, prompts = sorted(set(texts), key=lambda text: (len(text), text)), {}
        for start in range(0, len(distinct), BATCH_SIZE):
            batch = distinct[start : start + BATCH_SIZE]
            inputs = {name: value.to(self.model.device) for name, value in self._inputs(batch).items()}
            limits = (inputs["attention_mask"].sum(1) + MAX_ADDED_TOKENS).tolist()
            outputs = self.model.generate(**inputs, max_new_tokens=max(limits), do_sample=False, num_beams=1)
            for text, ids, limit in zip(batch, outputs.tolist(), limits, strict=True):
                prompts[text] = self._decode(ids[1 : limit + 1])
        return [prompts[text] for text in texts]
