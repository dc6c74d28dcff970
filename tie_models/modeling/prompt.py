"""Prompt design (§3.2.2): T5, or a rule, adds masks before the attributes that an expression compares."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from string import punctuation
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedTokenizerBase, T5ForConditionalGeneration

from .words import MASK


def _any_of(words: Iterable[str]) -> str:
    """Make a pattern that matches any of these words, the longest first."""
    return f"(?:{'|'.join(map(re.escape, sorted(words, key=len, reverse=True)))})"


class RuleDesigner:
    """Adds masks before the attributes that directly follow a cue such as "same". Other text stays as it is."""

    name = "rules"

    def __init__(self, attributes: Iterable[str], cues: Mapping[str, int]) -> None:
        """Take the names of the `attributes`, and for each cue the number of masks that an attribute then gets."""
        self.attributes, self.cues = list(attributes), dict(cues)
        self._attribute = _any_of(self.attributes)
        listed = f"{self._attribute}(?:(?:, and |, | and ){self._attribute})*"
        self._comparison = re.compile(rf"\b({_any_of(cues)}) ({listed})(?!\w)")

    def __call__(self, texts: Sequence[str]) -> list[str]:
        def masked(match: re.Match[str]) -> str:
            masks = f"{MASK} " * self.cues[match[1]]
            return f"{match[1]} " + re.sub(self._attribute, lambda name: masks + name[0], match[2])

        return [self._comparison.sub(masked, text) for text in texts]


# T5 spells "[MASK]" in four pieces. One of its own sentinels in that place halves the output's length.
SENTINEL = "<extra_id_0>"
BATCH_SIZE = 64
MAX_MASKS = 12


class _Insertion:
    """One text's decoding. T5 may copy the next token or, between words, write a mask, so no word can change."""

    def __init__(self, words: list[str], ids: list[int], owners: list[int | None], values: Collection[str]) -> None:
        """Take the text's words, its token ids, the word that owns each token, and the values of the attributes."""
        self.words, self.ids, self.owners = words, ids, owners
        stated = [number for number, word in enumerate(words) if word.lower().strip(punctuation) in values]
        self.closed = {*stated, *(number + 1 for number in stated)}
        """The words before which no mask may go. A mask stands for a value that is unsaid, so never beside one."""
        self.place, self.masks = 0, [0] * len(words)

    def options(self, mask_id: int) -> list[int]:
        owner = self.owners[self.place]
        starts_word = owner is not None and (self.place == 0 or self.owners[self.place - 1] != owner)
        if starts_word and owner not in self.closed and sum(self.masks) < MAX_MASKS:
            return [self.ids[self.place], mask_id]
        return [self.ids[self.place]]

    def advance(self, token: int) -> None:
        if (owner := self.owners[self.place]) is None:  # the end of the text
            return
        if token == self.ids[self.place]:
            self.place += 1
        else:
            self.masks[owner] += 1

    def prompt(self) -> str:
        return " ".join(f"{MASK} " * count + word for word, count in zip(self.words, self.masks, strict=True))


class T5Designer:
    """Adds masks to texts with a fine-tuned T5. Given the attributes' `values`, it leaves those that a text states."""

    def __init__(
        self, model: T5ForConditionalGeneration, tokenizer: PreTrainedTokenizerBase, values: Collection[str] = ()
    ) -> None:
        self.model, self.tokenizer, self.values = model, tokenizer, values
        self._mask_id = tokenizer.convert_tokens_to_ids(MASK if tokenizer.mask_token == MASK else SENTINEL)

    @property
    def name(self) -> str:
        """The model that it was fine-tuned from, by which results name it."""
        return getattr(self.model.config, "fine_tuned_from", "T5")

    def _inputs(self, texts: Sequence[str]) -> Any:
        words = [text.split() for text in texts]
        options = {"padding": True, "return_tensors": "pt", "return_token_type_ids": False}
        return self.tokenizer(words, is_split_into_words=True, **options)

    def _target(self, prompt: str) -> torch.Tensor:
        ids: list[int] = []
        for word in prompt.split():
            ids += [self._mask_id] if word == MASK else self.tokenizer.encode(word, add_special_tokens=False)
        return torch.tensor([*ids, self.tokenizer.eos_token_id])

    def training_batch(self, texts: Sequence[str], prompts: Sequence[str]) -> dict[str, torch.Tensor]:
        """Return the model's arguments for learning to turn `texts` into `prompts`."""
        labels = pad_sequence(list(map(self._target, prompts)), batch_first=True, padding_value=-100)
        return {**self._inputs(texts), "labels": labels}

    def _decode(self, texts: Sequence[str]) -> list[str]:
        inputs = self._inputs(texts)
        rows = [
            _Insertion(text.split(), ids, inputs.word_ids(number), self.values)
            for number, (text, ids) in enumerate(zip(texts, inputs["input_ids"].tolist(), strict=True))
        ]

        def restrict(written: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            allowed = torch.full_like(scores, -math.inf)
            for number, row in enumerate(rows):
                options = row.options(self._mask_id)
                choice = options[int(scores[number, options].argmax())]
                allowed[number, choice] = 0
                row.advance(choice)
            return allowed

        limit = inputs["input_ids"].shape[1] + MAX_MASKS
        self.model.generate(
            **inputs.to(self.model.device),
            logits_processor=[restrict],
            max_new_tokens=limit,
            do_sample=False,
            num_beams=1,
        )
        return [row.prompt() for row in rows]

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> list[str]:
        """Return each text's prompt, decoded greedily. Each distinct text is decoded once."""
        distinct = sorted(set(texts), key=lambda text: (len(text), text))
        prompts: dict[str, str] = {}
        for start in range(0, len(distinct), BATCH_SIZE):
            batch = distinct[start : start + BATCH_SIZE]
            prompts.update(zip(batch, self._decode(batch), strict=True))
        return [prompts[text] for text in texts]
