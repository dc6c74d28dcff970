"""Builds the word-level tokenizer of the small models, in which one mask stands for exactly one word."""

import re
from collections.abc import Iterable, Sequence

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS
from clevr_implicit_builder.scenes.schema import CLEVR, Group, Schema
from tie_models.modeling.words import MASK, NONE, SPECIAL_WORDS, as_one_word
from vl_common.errors import UserError

STOP_WORDS = ("the", "one", "of", "only", "two", "objects", "with", "and", ",")
"""The words that are in every expression and so say nothing. Leaving them out halves each layer's text."""
_GRAMMAR = (*STOP_WORDS, *COMPARISON_KINDS, "left", "right")


def value_words(schema: Schema) -> list[str]:
    """List every attribute's values, in the order of an object token's probabilities."""
    return [value for values in schema.values.values() for value in values]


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
    """Build a tokenizer that knows the schema's values and the words of `texts`.

    Args:
        ignored: Words that it leaves out of every text.
        end_of_text: Whether [CLS] ends each text, as T5 needs. Otherwise it starts each text.
    """
    normalizer, values = _normalizer(schema, ignored), [as_one_word(value) for value in value_words(schema)]
    words = set[str]()
    for text in set(texts):
        words.update(split_words(normalizer.normalize_str(text.replace(MASK, ""))))
    vocabulary = {word: number for number, word in enumerate([*SPECIAL_WORDS, *values, *sorted(words - set(values))])}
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
