"""Turns texts into token ids, and says where the small models' vocabulary keeps its special words and its values."""

import re
from collections.abc import Sequence

import torch
from transformers import PreTrainedTokenizerBase

MASK, NONE = "[MASK]", "[NONE]"
MAX_TOKENS = 64
SPECIAL_WORDS = ("[PAD]", "[UNK]", "[CLS]", MASK, NONE)
"""The first words of a small model's vocabulary. The attributes' values follow them."""


class InputError(ValueError):
    """A text or an option that the models cannot take. Our own commands show it as a `UserError`."""


def value_ids(count: int) -> slice:
    """Return the ids that a small model's tokenizer gives to the `count` values of its attributes."""
    return slice(len(SPECIAL_WORDS), len(SPECIAL_WORDS) + count)


def as_one_word(value: str) -> str:
    """Join a value of several words, such as "dark red", so that one mask can stand for it."""
    return re.sub(r"\W+", "_", value)


def encode(tokenizer: PreTrainedTokenizerBase, texts: Sequence[str], limit: int = MAX_TOKENS) -> torch.Tensor:
    """Return padded ids, as (texts, tokens). A text above the `limit` is refused, since cutting it could lose a mask.

    Unknown words are left out, because no model here has learnt an embedding for them.
    """
    unknown, padding = tokenizer.unk_token_id, tokenizer.pad_token_id
    lines = [[token for token in line if token != unknown] for line in tokenizer(list(texts))["input_ids"]]
    length, longest = max(zip(map(len, lines), texts, strict=True))
    if length > limit:
        raise InputError(f"with its masks, a text has {length} tokens and the limit is {limit}: {longest[:60]!r}…")
    return torch.tensor([line + [padding] * (length - len(line)) for line in lines])


def trimmed(ids: torch.Tensor, tokenizer: PreTrainedTokenizerBase) -> torch.Tensor:
    """Drop the columns that hold only padding."""
    return ids[:, : int((ids != tokenizer.pad_token_id).sum(1).max())]
