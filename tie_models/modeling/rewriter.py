"""Prompt design for the published model: a small network reads a sentence in any wording, and restates it.

The network starts from pretrained word vectors, so it also reads words that its training never showed it. Its
restatement has the dataset's wording, masks included, which is the one that the cloze model and the grounder know.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PretrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from .words import MASK

VECTOR_SCALE = 32
"""A word vector has numbers of about unit size, and is stored in bytes as this multiple of them."""
BLURRED_SHARE = 0.4
IGNORED = -100
"""The label that cross-entropy passes over."""


@dataclass(frozen=True)
class Meaning:
    """What a sentence asks for."""

    side: str | None = None
    kind: str | None = None
    """The kind of comparison, if the sentence makes one."""
    compared: Sequence[str] = ()
    """The attributes that it compares. A comparison that names none is about all of them."""
    first: Mapping[str, str] = field(default_factory=dict)
    """The values that it states, by attribute."""
    second: Mapping[str, str] = field(default_factory=dict)
    """The values of a second object, where it asks for one of two."""


class WordTaggerConfig(PretrainedConfig):
    """The settings of a `WordTagger`, and the wording in which its reading is restated."""

    model_type = "tie-word-tagger"

    vocab_size: int = 2
    vector_size: int = 192
    width: int = 128
    layers: int = 2
    blur: float = 1.5
    """In training, up to this multiple of a random word's vector is added to some words'. They then resemble their own
    vectors only as much as a synonym would, which teaches the model to read words that it has not seen."""
    attribute_values: list[list[str]] | None = None
    """Each attribute's name and then its values. A description lists the attributes in this order, with a noun last."""
    sides: list[str] | None = None
    kinds: list[str] | None = None
    """The kinds of comparison: first the one with a mask for each attribute, and then the one with two."""
    templates: list[str] | None = None
    """Each kind's sentence, with the fields `side` and `attributes`."""

    @property
    def senses(self) -> list[str]:
        """What a word can mean: nothing, an attribute, or a value."""
        return ["", *(word for words in self.attribute_values or () for word in words)]


class WordTagger(PreTrainedModel):
    """A bidirectional LSTM over frozen word vectors. It gives each word a sense, and the sentence a kind and a side."""

    config_class = WordTaggerConfig
    vectors: Tensor

    def __init__(self, config: WordTaggerConfig) -> None:
        super().__init__(config)
        width = config.width
        self.register_buffer("vectors", torch.zeros(config.vocab_size, config.vector_size, dtype=torch.int8))
        self.projection = nn.Linear(config.vector_size, width)
        self.context = nn.LSTM(width, width // 2, config.layers, batch_first=True, bidirectional=True)
        self.mix = nn.Linear(2 * width, width)
        self.sense_head, self.owner_head = nn.Linear(width, len(config.senses)), nn.Linear(width, 2)
        self.kind_head = nn.Linear(width, 1 + len(config.kinds or ()))
        self.side_head = nn.Linear(width, 1 + len(config.sides or ()))
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """Keep PyTorch's own starting weights."""

    def _embedded(self, input_ids: Tensor) -> Tensor:
        vectors = self.vectors[input_ids].to(self.dtype) / VECTOR_SCALE
        if not self.training:
            return vectors
        strength, chance = torch.rand(2, *input_ids.shape, 1, device=self.device)
        strength = self.config.blur * strength * (chance < BLURRED_SHARE) * (input_ids > 0)[..., None]
        others = self.vectors[torch.randint_like(input_ids, len(self.vectors))].to(self.dtype) / VECTOR_SCALE
        return (vectors + strength * others) / (1 + strength**2).sqrt()

    def forward(self, input_ids: Tensor, **labels: Tensor) -> dict[str, Tensor]:
        """Return the logits of each word's `sense` and `owner`, and of the sentence's `kind` and `side`.

        Given `labels` under those four names, it returns the `loss`. The first class of a kind or a side is "none".
        """
        words = self.projection(self._embedded(input_ids))
        states = self.mix(torch.cat([words, self.context(words)[0]], -1)).relu()  # (batch, words, width)
        sentence = (states * (input_ids > 0)[..., None]).amax(1)
        logits = {
            "sense": self.sense_head(states),
            "owner": self.owner_head(states),
            "kind": self.kind_head(sentence),
            "side": self.side_head(sentence),
        }
        if not labels:
            return logits
        losses = [
            functional.cross_entropy(logits[name].flatten(0, -2), label.flatten(), reduction="sum")
            for name, label in labels.items()
        ]
        return {"loss": torch.stack(losses).sum() / len(input_ids)}


def restated(meaning: Meaning, config: WordTaggerConfig) -> str:
    """Put a meaning into the dataset's wording. A compared attribute whose value is not stated gets its masks.

    Example:
        "The left one of the only two objects with the same [MASK] color", or "The small red cube".
    """
    assert config.attribute_values and config.kinds and config.sides and config.templates
    attributes, first, second = [words[0] for words in config.attribute_values], meaning.first, meaning.second
    in_both = [name for name in first if name in second]
    compared = (meaning.compared or attributes) if meaning.kind else ()
    if meaning.kind == config.kinds[0]:  # stated values come first, since masks are filled from left to right
        phrases = [f"{first.get(name, MASK)} {name}" for name in dict.fromkeys([*first, *compared])]
    elif meaning.kind or in_both:
        phrases = [f"{first[name]} {second[name]} {name}" for name in in_both]
        phrases += [f"{MASK} {MASK} {name}" for name in compared if name not in in_both]
    else:
        words = [meaning.side, *map(first.get, attributes[:-1]), first.get(attributes[-1], "object")]
        return " ".join(["The", *filter(None, words)])
    listed = " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))
    template = config.templates[0 if meaning.kind == config.kinds[0] else 1]
    return template.format(side=meaning.side or config.sides[0], attributes=listed)


class Rewriter:
    """A `WordTagger` with its tokenizer. Like the other designers, it turns texts into prompts."""

    name = "word tagger"

    def __init__(self, model: WordTagger, tokenizer: PreTrainedTokenizerBase) -> None:
        self.model, self.tokenizer = model, tokenizer
        self._attribute_of = {value: name for name, *values in model.config.attribute_values for value in values}

    @torch.inference_mode()
    def read(self, text: str) -> Meaning:
        """Read one text. It goes through the model alone, so that no padding can change the result."""
        config, ids = self.model.config, torch.tensor([self.tokenizer.encode(text)], device=self.model.device)
        best = {name: logits[0].argmax(-1).tolist() for name, logits in self.model(ids).items()}
        senses = config.senses
        compared: dict[str, None] = {}
        stated: tuple[dict[str, str], dict[str, str]] = ({}, {})
        for number, owner in zip(best["sense"], best["owner"], strict=True):
            if senses[number] in self._attribute_of:
                stated[owner].setdefault(self._attribute_of[senses[number]], senses[number])
            elif senses[number]:
                compared[senses[number]] = None
        side, kind = [None, *config.sides][best["side"]], [None, *config.kinds][best["kind"]]
        return Meaning(side, kind, tuple(compared), *stated)

    def __call__(self, texts: Sequence[str]) -> list[str]:
        """Return each text's prompt. Each distinct text is read once."""
        prompts = {text: restated(self.read(text), self.model.config) for text in set(texts)}
        return [prompts[text] for text in texts]
