"""The word-level tokenizer of the small models: one mask stands for exactly one word."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer, PretrainedConfig, PreTrainedTokenizerFast

from clevr_implicit_builder.scenes.schema import CLEVR, Group, Schema
from clevr_implicit_builder.scenes.vocabulary import KINDS, MASK, NONE, VALUES
from vl_common.errors import UserError
from vl_common.models.hub import loading_model

MAX_TOKENS = 64
VALUE_WORDS = [value for values in VALUES.values() for value in values]
"""The values of all of CLEVR's attributes."""
STOP_WORDS = ("the", "one", "of", "only", "two", "objects", "with", "and", ",")
"""These words are in every expression and say nothing. Leaving them out halves each layer's text."""
_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", MASK, NONE]
_GRAMMAR = (*STOP_WORDS, *KINDS, "left", "right")


def value_ids(count: int) -> slice:
    """Return the ids that a tokenizer gives to its schema's `count` values."""
    return slice(len(_SPECIAL), len(_SPECIAL) + count)


def value_words(schema: Schema) -> list[str]:
    """List every attribute's values, in the order of an object token's probabilities."""
    return [value for values in schema.values.values() for value in values]


def as_one_word(value: str) -> str:
    return re.sub(r"\W+", "_", value)


def noun_values(group: Group) -> list[str]:
    """List the values that mean the same as a group's noun: "rook" for "rooks", and none for "vehicles"."""
    if all(len(values) == 1 for values in group.where.values()):
        return [values[0] for values in group.where.values()]
    return []


def check_words(schema: Schema) -> None:
    """Refuse a schema in which one word would mean two things."""
    meanings = dict.fromkeys(_GRAMMAR, "a word of every expression")
    meanings |= {as_one_word(name): "an attribute" for name in schema.attributes}
    meanings |= {as_one_word(group.noun): "a noun" for group in schema.groups if not noun_values(group)}
    for name, values in schema.values.items():
        for value in values:
            if (word := as_one_word(value)) in meanings:
                raise UserError(
                    f"TIE cannot learn this dataset: {value!r} is a value of {name}, and also {meanings[word]}. "
                    "Rename it in the labels, or build again with other attributes"
                )
            meanings[word] = f"a value of {name}"


def _normalizer(schema: Schema, ignored: Sequence[str]) -> normalizers.Normalizer:
    """Join a value of several words into one, and replace a noun by its values, as in its objects' tokens."""
    spellings = {value: as_one_word(value) for value in value_words(schema)}
    for group in filter(noun_values, schema.groups):
        spellings[group.noun] = " ".join(map(as_one_word, noun_values(group)))
    steps: list[normalizers.Normalizer] = [normalizers.Lowercase()]
    for phrase in sorted(spellings, key=len, reverse=True):
        if phrase != spellings[phrase]:
            steps.append(normalizers.Replace(Regex(rf"(?<!\w){re.escape(phrase)}(?!\w)"), spellings[phrase]))
    for word in ignored:
        steps.append(normalizers.Replace(Regex(rf"\b{word}\b" if word.isalpha() else word), " "))
    return normalizers.Sequence(steps)


def split_words(text: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s]+", text.lower())


def build_tokenizer(
    texts: Iterable[str] = (), ignored: Sequence[str] = (), end_of_text: bool = False, schema: Schema = CLEVR
) -> PreTrainedTokenizerFast:
    """Build a tokenizer for the attribute values and the words of `texts`. Texts start with [CLS], or end with it."""
    normalizer, values = _normalizer(schema, ignored), [as_one_word(value) for value in value_words(schema)]
    words = set[str]()
    for text in set(texts):
        words.update(split_words(normalizer.normalize_str(text.replace(MASK, ""))))
    vocabulary = {word: number for number, word in enumerate([*_SPECIAL, *values, *sorted(words - set(values))])}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    backend.normalizer = normalizer
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    template = "$A [CLS]" if end_of_text else "[CLS] $A"
    backend.post_processor = processors.TemplateProcessing(
        single=template, special_tokens=[("[CLS]", vocabulary["[CLS]"])]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="[PAD]",
        unk_token="[UNK]",
        cls_token="[CLS]",
        mask_token=MASK,
        extra_special_tokens=[NONE],
        **({"eos_token": "[CLS]"} if end_of_text else {}),
    )


def load_tokenizer(folder: Path) -> Any:
    with loading_model(folder):
        return AutoTokenizer.from_pretrained(folder, config=PretrainedConfig())  # our model types mean nothing to it


def encode(tokenizer: Any, texts: Sequence[str], limit: int = MAX_TOKENS) -> torch.Tensor:
    """Return padded ids, as (texts, tokens). Nothing is cut short, so no mask is ever lost.

    Unknown words are left out: no model here has learnt an embedding for them.
    """
    unknown, padding = tokenizer.unk_token_id, tokenizer.pad_token_id
    lines = [[token for token in line if token != unknown] for line in tokenizer(list(texts))["input_ids"]]
    length, longest = max(zip(map(len, lines), texts, strict=True))
    if length > limit:
        raise UserError(f"with its masks, a text has {length} tokens and the limit is {limit}: {longest[:60]!r}…")
    return torch.tensor([line + [padding] * (length - len(line)) for line in lines])


def trimmed(ids: torch.Tensor, tokenizer: Any) -> torch.Tensor:
    """Drop the columns that hold only padding."""
    return ids[:, : int((ids != tokenizer.pad_token_id).sum(1).max())]
