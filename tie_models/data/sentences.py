"""Draws labelled sentences from `grammar.py`, on which the published model's word tagger trains."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from clevr_implicit_builder.expressions.descriptions import WORD_ORDER
from clevr_implicit_builder.expressions.kinds import PAPER_KINDS, comparison_kind
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES, SIDE_WORDS, VALUES
from tie_models.data.grammar import ATTRIBUTE_WORDS, PARTICIPLES, RULES, SHAPE_ADJECTIVES, VALUE_WORDS
from tie_models.modeling.rewriter import Meaning
from vl_common.seeds import Stream

ANY = "ANY"
"""In a sentence, the place of a random word that means nothing to the task."""
WORD = r"[^\W_]+|[,.;:?]"
"""What counts as a word, here and in the tagger's tokenizer."""
SECOND = "2"
"""The end of the label of a value that belongs to a second object."""
TEMPLATE_SHARE, EXPLICIT_SHARE, NOISY_SHARE = 0.06, 0.15, 0.4
"""The shares of comparisons in the dataset's wording, of those that state values, and of texts with stray words."""

_FAR_SIDES = {"left": "right", "right": "left", "front": "rear", "rear": "front"}
_RULE, _CHOICE = re.compile(r"<(\w+)>"), re.compile(r"\[([^\[\]]*)\]")
_LABELLED_WORD = re.compile(rf"({WORD})(?:=(\w+))?")


class Sentence(NamedTuple):
    """A training text, word by word."""

    words: list[str]
    labels: list[str]
    """For each word, the attribute or the value that it names, or nothing."""
    side: str | None
    kind: str | None

    @property
    def meaning(self) -> Meaning:
        """What a tagger that gets every label right reads in it."""
        first, second = (
            {name: value for label in self.labels for name in VALUES for value in VALUES[name] if label == value + end}
            for end in ("", SECOND)
        )
        compared = dict.fromkeys(label for label in self.labels if label in ATTRIBUTES)
        return Meaning(self.side, self.kind, tuple(compared), first, second)


@cache
def _options(rule: str) -> tuple[list[str], list[str]]:
    """Split a rule into its options for training, and those that are kept for validation."""
    options = [" ".join(option.split()) for option in rule.split("|")]
    return [each for each in options if each[:1] != "*"], [each[1:] for each in options if each[:1] == "*"]


class _Writer:
    """Writes one sentence. It first draws a meaning, by which it then expands the rules that depend on one."""

    def __init__(self, draws: Stream, for_validation: bool) -> None:
        self.draws, self.for_validation = draws, for_validation
        self.side = draws.choice(list(SIDE_WORDS.values()))
        self.kind, self.opposite = draws.shuffled(PAPER_KINDS)
        self.attributes = self._some_attributes()
        self.is_explicit = draws.random() < EXPLICIT_SHARE
        self._computed: Mapping[str, Callable[[], str]] = {
            "attributes": lambda: self._listed([self._attribute(name) for name in self.attributes]),
            "compared": self._compared,
            "prenominal": self._prenominal,
            "group": self._group,
            "described": lambda: self._description(self.attributes, ""),
            "several": lambda: self._description(self.attributes, "", is_plural=True),
            "second": lambda: self._description(self.attributes, SECOND),
            "landmark": lambda: re.sub(r"=\w+", "", self._description(self._some_attributes(), "")),
        }

    def _some_attributes(self) -> list[str]:
        return self.draws.shuffled(ATTRIBUTES)[: 1 + self.draws.below(len(ATTRIBUTES))]

    def _option(self, rule: str) -> str:
        usual, kept = _options(rule)
        return self.draws.choice(kept if kept and self.for_validation and self.draws.random() < 0.3 else usual)

    def _word(self, name: str, others: Mapping[str, str]) -> str:
        return name if self.draws.random() < 0.5 else self._option(others[name])

    def _value(self, attribute: str, owner: str = "", is_plural: bool = False) -> str:
        value = self.draws.choice(VALUES[attribute])
        word = self._word(value, VALUE_WORDS)
        if self.draws.random() < 0.1 and not is_plural:
            word = {"cyan": "[light/pale/sky] blue", "blue": "dark blue", "rubber": "non-[shiny/metal/reflective]"}.get(
                value, word
            )
        if is_plural:
            word += "es" if word.endswith("x") else "s"
        return f"{word} ={value}{owner}"

    def _attribute(self, name: str) -> str:
        """Name a compared attribute. In an explicit sentence, its values stand beside it."""
        noun = f"{self._word(name, ATTRIBUTE_WORDS)}={name}"
        if not self.is_explicit:
            return noun
        values = [self._value(name, owner) for owner in ("", SECOND)[: comparison_kind(self.kind).masks]]
        return self.draws.choice([f"{' '.join(values)} {noun}"] * 3 + [f"{noun} ( {' and '.join(values)} )"])

    def _listed(self, phrases: Sequence[str]) -> str:
        if len(phrases) == 1:
            return phrases[0]
        comma = self.draws.choice([",", ",", ",", ",", "and", ""])
        last = "[and/and/and/and/, and/,/as well as/and also/plus/or/&]"
        return f"{f' {comma} '.join(phrases[:-1])} {last} {phrases[-1]}"

    def _compared(self) -> str:
        if self.draws.random() < 0.15:
            return self._listed([f"<kind_adjective> {self._attribute(name)}" for name in self.attributes])
        if self.kind == "different" and len(self.attributes) > 1 and self.draws.random() < 0.05:
            return "neither " + " nor ".join(f"the same {self._attribute(name)}" for name in self.attributes)
        return "<kind_adjective> <attributes>"

    def _prenominal(self) -> str:
        """Compare by adjectives, as in "the two same-colored, equally sized objects"."""
        words = (self._option(PARTICIPLES.get(name, name) + f" | {name}") + f"={name}" for name in self.attributes)
        return self._listed([f"<kind_adverb> {word}" for word in words])

    def _group(self) -> str:
        """Name the objects that are compared, now and then by a value that both have."""
        others = [name for name in ATTRIBUTES if name not in self.attributes]
        if others and not self.is_explicit and self.draws.random() < 0.08:
            return self._description([self.draws.choice(others)], "", is_plural=True)
        return "<things>"

    def _description(self, attributes: Sequence[str], owner: str, is_plural: bool = False) -> str:
        """Describe an object by random values of these attributes, before its noun or after it."""
        order = WORD_ORDER if self.draws.random() < 0.7 else self.draws.shuffled(WORD_ORDER)
        before, after, noun = [], [], "<things>" if is_plural else "<thing>"
        for name in (name for name in order if name in attributes):
            chance = self.draws.random()
            if name == "shape" and chance < 0.8:
                noun = self._value(name, owner, is_plural)
            elif name == "shape" and chance < 0.9:
                shape = self.draws.choice(VALUES[name])
                before.append(f"{self._option(SHAPE_ADJECTIVES[shape])}={shape}{owner}")
            elif name != "shape" and chance < 0.85:
                ending = f"[//////{self._option(PARTICIPLES[name])}]" if name in PARTICIPLES else ""
                before.append(f"{self._value(name, owner)} {ending} [/////,]")
            else:
                value, word = self._value(name, owner), self._word(name, ATTRIBUTE_WORDS)
                ways = [f"<that> is {value} [/in {word}]", f"whose {word} is {value}", f"[with/of] [/a] {value} {word}"]
                special = {"material": f"made [of/from/out of] {value}", "shape": f"shaped like a {value}"}
                after.append(self.draws.choice([*ways, special.get(name, f"in {value}")]))
        return " ".join([*before, noun, " [and/,/] ".join(after)])

    def _rule(self, name: str) -> str:
        if name in self._computed:
            return self._computed[name]()
        start, _, rest = name.partition("_")
        chosen = {"side": self.side, "far": _FAR_SIDES[self.side], "kind": self.kind, "opposite": self.opposite}
        return self._option(RULES[f"{chosen[start]}_{rest}" if start in chosen else name])

    def _expanded(self, text: str) -> str:
        while "<" in text or "[" in text:
            while "[" in text:
                text = _CHOICE.sub(lambda match: self.draws.choice(match[1].split("/")), text)
            text = _RULE.sub(lambda match: self._rule(match[1]), text)
        return text.replace(" =", "=")

    def sentence(self) -> Sentence:
        frames = (
            ["comparison"] * 20 + ["bare_comparison", "choice", "choice"] + ["description", "placed_description"] * 4
        )
        frame = self.draws.choice(frames)
        text = f"<opening> <{frame}> <closing>"
        if frame == "comparison" and self.draws.random() < TEMPLATE_SHARE:
            text = comparison_kind(self.kind).template.format(side=self.side, attributes="<attributes>")
        pairs = _LABELLED_WORD.findall(self._expanded(text))
        while self.draws.random() < NOISY_SHARE:
            pairs.insert(self.draws.below(len(pairs) + 1), (ANY, ""))
        words, labels = [word if word == ANY else word.lower() for word, _ in pairs], [label for _, label in pairs]
        side = None if frame == "description" else self.side
        return Sentence(words, labels, side, self.kind if frame.endswith("comparison") else None)


def sentences(split: str, count: int, seed: int = 0) -> list[Sentence]:
    """Draw sentences for "train" or "validation". Only validation has the grammar's starred words and frames."""
    draws = Stream("sentences", split, seed)
    return [_Writer(draws, split == "validation").sentence() for _ in range(count)]
