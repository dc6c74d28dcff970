"""Cuts a sentence into the phrases of lexicon.txt, and gives each a tag that says what it can do."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from inflection import singularize
from rapidfuzz import process
from rapidfuzz.distance import OSA

from clevr_implicit_builder.expressions.descriptions import plural
from clevr_implicit_builder.scenes.schema import Schema
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES
from tie_models.predictor.language.meaning import NOUN

TAGS = (
    *("the", "a", "all", "which", "other", "only", "number"),  # determiners
    *("one", "thing", "noun", "it", "them", "things", "nouns", "pair"),  # heads: four singular, then four plural
    *("value", "attribute", "shape"),  # "red"; "color"; and "shape", which can also mean a thing
    *("same", "different", "every", "odd", "unique"),  # comparisons; `every` stands for all the attributes
    *("side", "place", "end", "rank"),  # "left"; "on the left"; "from the left"; "second"
    *("relation", "beside", "partner"),  # "left of"; "next to"; "the partner of"
    *("not", "non", "except", "aside"),  # "not red"; "non-red"; "except the cubes"; "cubes aside"
    *("and", "but", "or", "comma", "stop", "'s", "is", "has", "that", "with", "of", "between", "to", "as"),
    *("scene", "ask", "filler", "unknown"),  # "the picture"; "show me"; "please"; any other word
)
_LETTERS = {tag: chr(0x100 + number) for number, tag in enumerate(TAGS)}
_LONGEST_PHRASE = 9
_SHORTEST_MENDED, _SHORTEST_WITH_A_STRAY, _SHORTEST_WITH_TWO_SLIPS = 3, 6, 9
"""The fewest letters in a word that is mended. A shorter word is that close to too many others."""


class Token(NamedTuple):
    """A word or phrase of a sentence, with one of TAGS."""

    tag: str
    value: Any = None
    """A side, an attribute or a number. That of a value or a noun is its attribute, with the values that it allows."""
    words: str = ""

    @property
    def only_ranks(self) -> bool:
        """Whether it is a superlative, such as "leftmost", and so is true of an object that has no rival."""
        return bool(re.search(r"(most|est|least)\b", self.words))

    @property
    def is_plain_side(self) -> bool:
        """Whether it is one word such as "right" or "back". Unlike "nearer", such a word has other everyday senses."""
        is_direction = self.tag == "side" and self.value not in ("large", "small")
        return is_direction and not re.search(r" |(most|est|(?<!cent)er)$", self.words)


class NotUnderstood(Exception):
    """The error for known words that make no sense together. `reason` follows them, as "which offers a choice"."""

    def __init__(self, tokens: Sequence[Token], reason: str = "which fits nowhere in the sentence") -> None:
        super().__init__(reason)
        self.words = re.sub(r" (?='s|[,.?])", "", words_of(tokens)).strip(" ,.?")


def words_of(tokens: Sequence[Token]) -> str:
    return " ".join(token.words for token in tokens if token.words)


@cache
def pattern(tags: str) -> re.Pattern[str]:
    """Compile a regular expression over tags, such as "the value* noun", to match against what `spelled` gives."""
    return re.compile(re.sub(r"[a-z']+", lambda tag: _LETTERS[tag[0]], tags).replace(" ", ""))


def spelled(tokens: Sequence[Token]) -> str:
    """Return the tokens' tags, with a letter for each."""
    return "".join(_LETTERS[token.tag] for token in tokens)


def rewritten(tokens: list[Token], tags: str, rewrite: Callable[[list[Token]], list[Token]]) -> list[Token]:
    """Return the tokens, with `rewrite` applied to each run that matches the pattern `tags`."""
    for found in reversed(list(pattern(tags).finditer(spelled(tokens)))):
        start, end = found.span()
        tokens = [*tokens[:start], *rewrite(tokens[start:end]), *tokens[end:]]
    return tokens


def plain_words(text: str) -> list[str]:
    """Cut a text into lower-case words and punctuation, without accents, and with contractions taken apart."""
    text = "".join(mark for mark in unicodedata.normalize("NFKD", text.lower()) if not unicodedata.combining(mark))
    for written, plain in (
        (r"[\u2018\u2019`]", "'"),
        (r"(?<=\w) ?\(e?s\)", ""),  # CLEVR-Ref+ writes "the cube(s)", and an answer is one object
        (r"\bw/o\b", " without "),
        (r"\bw/", " with "),
        (r"!=|=\u0338|<>", " different "),
        (r"[&+]", " and "),
        (r"/", " or "),
        (r"\bcan't\b", "can not"),
        (r"n't\b", " not"),
        (r"\blet's\b", "let us"),
        (r"\b(it|that|there|here|what|where|who|which)'s\b", r"\1 is"),
        (r"(?<=s)'(?!\w)", "'s"),
        (r"[;!\n]", "."),
        (r"[:=()\[\]\u2013\u2014]|(?<!\w)-+>?|->", ","),
    ):
        text = re.sub(written, plain, text)
    return re.findall(r"(?<=\w)'s\b|[^\W_]+|[^\w\s'\"\u201c\u201d*-]", text)


def _choices(parts: Iterator[str]) -> list[str]:
    """Return every phrase that a line of the lexicon allows, up to its end or the next closing brace."""
    finished, growing = list[str](), [""]
    for part in parts:
        if part == "}":
            break
        if part == "|":
            finished, growing = finished + growing, [""]
        else:
            endings = _choices(parts) if part == "{" else [part]
            growing = [start + ending for start in growing for ending in endings]
    return finished + growing


@cache
def _lexicon() -> list[tuple[list[str], list[str]]]:
    """Return the heading and the phrases of each section of lexicon.txt."""
    lists: dict[str, str] = {}
    sections: list[tuple[list[str], list[str]]] = []
    for line in re.findall(r"(?m)^[^#\n].*", Path(__file__).with_name("lexicon.txt").read_text("utf-8")):
        line = re.sub(r"<(\w+)>", lambda used: lists[used[1]], line)
        if line.startswith("["):
            sections.append((line.strip("[]").split(), []))
        elif " = " in line:
            name, _, choices = line.partition(" = ")
            lists[name] = choices
        else:
            sections[-1][1].extend(" ".join(each.split()) for each in _choices(iter(re.split("([{|}])", line))))
    return sections


@cache
def _english() -> frozenset[str]:
    return frozenset(Path(__file__).with_name("english.txt").read_text("utf-8").splitlines())


class Vocabulary:
    """The phrases that can be read about one kind of picture: the lexicon's, and a schema's own.

    Args:
        values: Each attribute's values.
        nouns: Plural nouns that name objects.
        is_open: Whether any other word may be a noun or an attribute, as in a photograph of anything.
    """

    def __init__(self, values: Mapping[str, Sequence[str]], nouns: Sequence[str] = (), is_open: bool = False) -> None:
        self.values, self.attributes, self.is_open = values, tuple(values), is_open
        self._attribute_of = {value: name for name in reversed(self.attributes) for value in values[name]}
        self.phrases: dict[str, Sequence[Token]] = {}
        for noun in nouns:
            self._add(singularize(noun), Token("noun", (NOUN, (noun,))))
            self._add(noun, Token("nouns", (NOUN, (noun,))))
            self._add(noun.removesuffix("s"), Token("noun", (NOUN, (noun,))))  # the library makes "ty" of "ties"
        self._attribute_of |= {noun: NOUN for noun in nouns if noun not in self._attribute_of}
        own = set(self.attributes) - set(ATTRIBUTES)  # where "type" is an attribute, "same type" is not "same shape"
        for heading, phrases in _lexicon():
            tokens = [token for part in heading if (token := self._token(*part.split(":")))]
            for phrase in phrases if len(tokens) == len(heading) else ():
                if own.isdisjoint(phrase.split()):
                    self.phrases.setdefault(phrase, tokens)
        for name in self.attributes:
            self._add(name, Token("attribute", name))
            self._add(plural(name), Token("attribute", name))
        for value, name in self._attribute_of.items():  # the lexicon has only their synonyms
            self._add(value, Token("value", (name, (value,))))
            self._add(plural(value), Token("nouns", (name, (value,))))
        self._words = sorted({word for phrase in self.phrases for word in phrase.split()})

    @staticmethod
    @cache
    def of(schema: Schema) -> "Vocabulary":
        """Return the vocabulary of a dataset, which knows no other nouns or attributes."""
        return Vocabulary(schema.values, [group.noun for group in schema.groups] if schema.photographs else ())

    def _add(self, phrase: str, token: Token) -> None:
        self.phrases.setdefault(" ".join(plain_words(phrase)), [token])

    def _token(self, tag: str, value: str | None = None) -> Token | None:
        """Return the token for a part of a heading, or None if these pictures lack its value or attribute."""
        if tag in ("attribute", "shape"):
            return Token(tag, value) if value in self.attributes else None
        if tag in ("value", "noun", "nouns", "filler") and value:
            return Token(tag, (self._attribute_of[value], (value,))) if value in self._attribute_of else None
        return Token(tag, int(value) if tag in ("number", "rank") and value else value)

    def value_of(self, name: str, words: str) -> str | None:
        """Return the value of an attribute that some words name, as "silver" names the color "gray"."""
        meant = [token.value for token in self.phrases.get(words, ()) if token.tag in ("value", "noun")]
        known = dict(meant).get(name, (words,))[0]
        return known if self._attribute_of.get(known) == name else None

    def mended(self, word: str) -> str:
        """Return the one known word that `word` is a slip of the keyboard for, or else the word itself."""
        if self.is_open or word in self.phrases or len(word) < _SHORTEST_MENDED or not word.isalpha():
            return word
        if {word, word.removesuffix("s")} & _english():  # "cute" is no slip for "cube"
            return word
        slips = 2 if len(word) >= _SHORTEST_WITH_TWO_SLIPS else 1
        near = process.extract(word, self._words, scorer=OSA.distance, score_cutoff=slips, limit=None)
        # People swap, drop and double letters more often than they hit a stray one. "un" at the start is no slip.
        ranked = sorted(
            ((distance, not set(word) <= set(other), set(word) != set(other)), other)
            for other, distance, _ in near
            if (distance < 2 or other[0] == word[0])
            and (set(word) <= set(other) or len(word) >= _SHORTEST_WITH_A_STRAY)
        )
        best = {other.removesuffix("s").replace("our", "or") for rank, other in ranked if rank == ranked[0][0]}
        return ranked[0][1] if len(best) == 1 else word

    def tokens(self, words: Sequence[str]) -> list[Token]:
        """Return a token or several for each phrase, longest phrases first. A phrase's first token holds its words."""
        tokens, start = [], 0
        while start < len(words):
            ends = range(min(len(words), start + _LONGEST_PHRASE), start, -1)
            end = next((end for end in ends if " ".join(words[start:end]) in self.phrases), start + 1)
            phrase = " ".join(words[start:end])
            first, *rest = self.phrases.get(phrase, [Token("unknown")])
            tokens += [first._replace(words=phrase), *rest]
            start = end
        return tokens


@dataclass
class Cursor:
    """The place in a sentence that its readers have reached, and the guesses that they have made."""

    tokens: list[Token]
    vocabulary: Vocabulary
    guesses: list[str]
    place: int = 0

    def __post_init__(self) -> None:
        self._tags = spelled(self.tokens)

    def sees(self, tags: str) -> list[Token]:
        """Return the next tokens that match the pattern `tags`, or an empty list. `take` also moves past them."""
        found = pattern(tags).match(self._tags, self.place)
        return self.tokens[self.place : found.end()] if found else []

    def take(self, tags: str) -> list[Token]:
        tokens = self.sees(tags)
        self.place += len(tokens)
        return tokens

    def follows(self, *tags: str) -> bool:
        return self.place > 0 and self.tokens[self.place - 1].tag in tags
