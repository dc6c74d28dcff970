"""Trains the word tagger, which lets the published model read sentences in any wording."""

import re
from collections.abc import Collection, Sequence

import torch
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer, PreTrainedTokenizerFast

from clevr_implicit_builder.expressions.descriptions import WORD_ORDER
from clevr_implicit_builder.expressions.kinds import PAPER_KINDS, comparison_kind
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES, SIDE_WORDS, VALUES
from tie_models.data.batches import in_batches
from tie_models.data.grammar import RULES
from tie_models.data.sentences import ANY, SECOND, WORD, Sentence, sentences
from tie_models.loading.checkpoints import load_model
from tie_models.modeling.rewriter import IGNORED, VECTOR_SCALE, Rewriter, WordTagger, WordTaggerConfig, restated
from tie_models.presets import GeneralModels
from tie_models.scoreboard.measures.metrics import percent
from tie_models.training.loop import Task
from vl_common.models.local.weights import load_part

MAX_SENTENCES, VALIDATION_SENTENCES = 60_000, 1000
SPECIAL_WORDS = ("[PAD]", "[UNK]", "[CLS]")
AFFIXES = ("{}s", "{}ed", "{}ing", "{}ly", "{}most", "un{}", "dis{}", "non{}", "mis{}")
"""The forms of the training words that get a vector too, since BERT's vocabulary lacks most of them."""
COMMON_WORDS = 8000
"""The number of words, from the start of the vocabulary, among which a sentence's random words are drawn."""
RELATED = 0.4
"""The cosine with a word that matters, from which a word is too near in meaning to be drawn as a random one."""
_MEANINGFUL_RULES = ("left_", "right_", "front_", "rear_", "same_", "different_", "negated")


def tagger_config(vocab_size: int = 2) -> WordTaggerConfig:
    """Make the settings of a tagger for CLEVR's attributes and the paper's two kinds of comparison."""
    return WordTaggerConfig(
        vocab_size=vocab_size,
        attribute_values=[[name, *VALUES[name]] for name in WORD_ORDER],
        sides=list(SIDE_WORDS.values()),
        kinds=list(PAPER_KINDS),
        templates=[comparison_kind(kind).template for kind in PAPER_KINDS],
    )


def _tokenizer(words: Sequence[str]) -> PreTrainedTokenizerFast:
    vocabulary = {word: number for number, word in enumerate([*SPECIAL_WORDS, *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    negation = normalizers.Replace(Regex("n['\u2019]t\\b"), " not")
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase(), negation])
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(WORD), "removed", invert=True)
    start = [("[CLS]", vocabulary["[CLS]"])]
    tokenizer.post_processor = processors.TemplateProcessing(single="[CLS] $A", special_tokens=start)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]", unk_token="[UNK]")


@torch.no_grad()
def word_vectors(encoder: str | None, own_words: Collection[str], size: int) -> tuple[list[str], torch.Tensor]:
    """Choose the tagger's words, and give each a vector of `size` numbers whose mean square is about 1.

    A word's vector is what the sentence `encoder` makes of "WORD objects", reduced by PCA. The words are the
    encoder's own, commonest first, and then `own_words` with their other forms. With no encoder, vectors are random.
    """
    if encoder is None:
        return sorted(own_words), torch.randn(len(own_words), size)
    model, tokenizer = load_model(AutoModel, encoder).float(), load_part(AutoTokenizer, encoder)
    pieces = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    forms = [affix.format(word) for word in sorted(own_words) if len(word) > 3 for affix in AFFIXES]
    words = list(dict.fromkeys([*filter(re.compile("[a-z]+").fullmatch, pieces), *sorted(own_words), *forms]))

    def encoded(some: Sequence[str]) -> list[torch.Tensor]:
        inputs = tokenizer([f"{word} objects" for word in some], padding=True, return_tensors="pt")
        return list((model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1))

    vectors = functional.normalize(torch.stack(in_batches(encoded, words, 256)))
    vectors -= vectors.mean(0)
    axes = torch.linalg.eigh(vectors.T @ vectors).eigenvectors.flip(1)[:, :size]
    return words, functional.normalize(vectors @ axes) * size**0.5


def _unrelated_words(words: Sequence[str], vectors: torch.Tensor, train: Sequence[Sentence]) -> torch.Tensor:
    """List the ids of the words that may stand for `ANY`: common ones that are like no word that matters, and [UNK]."""
    rules = " ".join(rule for name, rule in RULES.items() if name.startswith(_MEANINGFUL_RULES))
    labelled = {word for each in train for word, label in zip(each.words, each.labels, strict=True) if label}
    meaningful = {*re.findall(WORD, rules), *labelled}
    directions = functional.normalize(vectors)
    nearness = directions[:COMMON_WORDS] @ directions[[word in meaningful for word in words]].T
    unrelated = (nearness.amax(1) < RELATED).nonzero()[:, 0] + len(SPECIAL_WORDS)
    return torch.cat([unrelated, torch.full((1 + len(unrelated) // 10,), SPECIAL_WORDS.index("[UNK]"))])


def tagger_task(general: GeneralModels, seed: int) -> Task:
    """Prepare the word tagger's training. It reads only generated sentences, and nothing of a dataset."""
    schedule, config = general.prompt, tagger_config()
    count = min(MAX_SENTENCES, schedule.over(MAX_SENTENCES).steps * schedule.batch_size)
    train, validation = sentences("train", count, seed), sentences("validation", min(count, VALIDATION_SENTENCES))
    own_words = {word for each in train for word in each.words} - {ANY}
    words, vectors = word_vectors(general.word_vectors, own_words, config.vector_size)
    tokenizer, random_ids = _tokenizer(words), _unrelated_words(words, vectors, train)
    config.vocab_size = len(tokenizer)
    model = WordTagger(config)
    model.vectors[len(SPECIAL_WORDS) :] = (VECTOR_SCALE * vectors).round().clamp(-127, 127)
    numbers, any_id = tokenizer.get_vocab(), -1
    senses = {sense + end: number for number, sense in enumerate(config.senses) for end in ("", SECOND)}

    def columns(sentence: Sentence) -> torch.Tensor:
        """Give each word's id, sense and owner, as (1 + words, 3)."""
        lines = [(numbers["[CLS]"], 0, IGNORED)]
        for word, label in zip(sentence.words, sentence.labels, strict=True):
            owner = IGNORED if label in ("", *ATTRIBUTES) else int(label.endswith(SECOND))
            lines.append((numbers.get(word, any_id), senses[label], owner))
        return torch.tensor(lines)

    def batch(chosen: torch.Tensor) -> dict[str, torch.Tensor]:
        some = [train[number] for number in chosen.tolist()]
        ids, sense, owner = pad_sequence(list(map(columns, some)), True, IGNORED).unbind(2)
        drawn = random_ids[torch.randint(len(random_ids), ids.shape)]
        return {
            "input_ids": torch.where(ids == any_id, drawn, ids.clamp(min=0)),
            "sense": sense,
            "owner": owner,
            "kind": torch.tensor([[None, *PAPER_KINDS].index(each.kind) for each in some]),
            "side": torch.tensor([[None, *SIDE_WORDS.values()].index(each.side) for each in some]),
        }

    def validate() -> dict[str, float]:
        prompts = Rewriter(model, tokenizer)([" ".join(each.words) for each in validation])
        right = [prompt == restated(each.meaning, config) for prompt, each in zip(prompts, validation, strict=True)]
        return {"held-out": percent(right)}

    lengths = [len(each.words) for each in train]
    return Task(model, schedule, len(train), batch, validate, tokenizer, 3, lengths, lambda batch: len(batch["kind"]))
