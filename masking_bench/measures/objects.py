"""Finds the objects that a caption names, and holds them against the image's, as CHAIR does (Rohrbach et al. 2018)."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import inflection
import regex

from masking_bench.measures import word_lists
from masking_bench.measures.overlap import LETTER, UNSPACED_LETTER
from masking_bench.records import Original

_FUNCTION_WORDS = frozenset(word_lists.FUNCTION_WORDS)
# A word, an ending after an apostrophe, or a mark that parts two phrases. Hyphens and underscores part only words.
_TOKEN = regex.compile(
    rf"{UNSPACED_LETTER}|{LETTER}+(?=n't\b)|n't\b|'s\b|[{LETTER}--_]+|[.,;:!?()\[\]/&\n]", regex.V1 | regex.I
)


def token_matches(text: str) -> list[regex.Match[str]]:
    """Find a caption's tokens, with their places in it."""
    return list(_TOKEN.finditer(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")))


def tokens_of(text: str) -> list[str]:
    """List a caption's tokens in lower case."""
    return [match[0].casefold() for match in token_matches(text)]


def key_of(words: Sequence[str]) -> str:
    """Join a name's words, so that "hot dog" equals "hotdog". Function words stay apart: "a corn" is no "acorn"."""
    return ("" if _FUNCTION_WORDS.isdisjoint(words) else " ").join(words)


def plurals_of(word: str) -> list[str]:
    """List the plurals that a word might take, such as "people" and "persons". Those that are no word do no harm."""
    return [word + "s", inflection.pluralize(word), word_lists.OTHER_PLURALS.get(word, word)]


def _singulars_of(word: str) -> list[str]:
    """List the singulars of a category that is named in the plural, such as "skis" or "cookies"."""
    if word in word_lists.ALWAYS_PLURAL or word.endswith(("ss", "us")) or len(word) < 4:
        return []
    return [word.removesuffix("s"), inflection.singularize(word)]


@lru_cache(maxsize=4096)
def _keys_of(name: str) -> list[str]:
    """List the name's own key, and then those of its plurals and singulars."""
    *first, last = tokens_of(name)
    return [key_of([*first, form]) for form in (last, *plurals_of(last), *_singulars_of(last))]


def _spellings(category: str) -> Iterator[str]:
    """Give a category's names: `Monitor/TV` has two, `bow_(weapon)` has one, and a bare number or "a" has none."""
    for part in re.split(r"[/,]", re.sub(r"\(.*?\)", " ", category)):
        words = [token for token in tokens_of(part) if token[-1].isalnum()]
        if any(map(str.isalpha, part)) and not _FUNCTION_WORDS.issuperset(words):
            yield " ".join(words)


class Names:
    """An index from every name for a thing, singular or plural, to the categories of a source that it may mean."""

    def __init__(self, categories: Iterable[str]) -> None:
        self._thing_of: dict[str, str] = {}  # from each key to the first of its thing's synonyms
        self._parents: dict[str, list[str]] = defaultdict(list)
        self._categories: dict[str, list[str]] = defaultdict(list)
        self.longest = 1
        """The most words that a name has."""
        for first, *others in word_lists.SYNONYMS:
            thing = self._add(first)
            for name in others:
                self._add(name, thing)
        for name, narrower_names in word_lists.NARROWER_NAMES.items():
            for narrower in narrower_names:
                self._parents[self._add(narrower)].append(self._add(name))
        for name in (*word_lists.LOOSE_WORDS, *word_lists.OTHER_THINGS):
            self._add(name)
        self._thing_of |= {key_of(name.split()): name for name in word_lists.OTHER_THINGS_IF_SINGULAR}
        for category in categories:
            for name in _spellings(category):
                self._categories[self._add(name)].append(category)

    def _add(self, name: str, thing: str | None = None) -> str:
        keys = _keys_of(name)
        thing = thing or next((self._thing_of[key] for key in keys if key in self._thing_of), name)
        for key in keys:
            self._thing_of.setdefault(key, thing)
        self.longest = max(self.longest, len(tokens_of(name)))
        return thing

    def thing(self, words: Sequence[str]) -> str | None:
        """Give the usual name of the thing that these words name, or None if they name none."""
        return self._thing_of.get(key_of(words))

    def nearest_categories(self, thing: str) -> tuple[str, ...]:
        """Find the thing's own category, or else the narrowest that it is a kind of, or else those it may stand for."""
        for level in (*self._ancestry(thing), word_lists.LOOSE_WORDS.get(thing, ())):
            if found := [category for each in level for category in self._categories.get(each, ())]:
                return tuple(dict.fromkeys(found))
        return ()

    def with_wider(self, category: str) -> set[str]:
        """Give the category and those that it is a kind of: an image with a dog has an animal."""
        things = (self.thing(tokens_of(name)) for name in _spellings(category))
        levels = (level for thing in things if thing for level in self._ancestry(thing))
        return {category, *(wider for level in levels for each in level for wider in self._categories.get(each, ()))}

    def _ancestry(self, thing: str) -> Iterator[list[str]]:
        level, seen = [thing], {thing}
        while level:
            yield level
            level = [parent for each in level for parent in self._parents.get(each, ()) if parent not in seen]
            seen.update(level)


class Mention(NamedTuple):
    """A phrase that names a category, and where it stands among the caption's characters."""

    categories: tuple[str, ...]
    """What it may mean, likeliest first: "a bike" is a bicycle or a motorcycle."""
    start: int
    end: int


_COMPOUND_ENDS = {form for word in word_lists.COMPOUND_ENDS for form in (word, *plurals_of(word))}
_AGES_AND_ROLES = {form for word in word_lists.AGES_AND_ROLES for form in (word, *plurals_of(word))}
_DETERMINERS = {*word_lists.ARTICLES, *word_lists.POSSESSIVES}
_JOINERS = ("and", "or", ",", "&", "/")
_REACH = 4
"""How many tokens on either side of a name can change what it means."""

# A denial is read from a string with a letter for each token: one of these, or else "g" for a word in -ing,
# "s" for a word in -s, "w" for any other word, and "." for whatever ends a phrase.
_KINDS_OF_WORD = {
    word: kind
    for kind, words in {
        "N": word_lists.NEGATIONS,
        "n": ("not", "n't"),
        "a": ("a", "an", "any"),
        "d": ("the", "other", "visible", "single", *word_lists.POSSESSIVES),
        "x": word_lists.TRACES,
        "f": ("of",),
        "o": ("or", "nor", "/"),
        ",": (",",),
    }.items()
    for word in words
}
_ENDS_OF_A_PHRASE = {*_FUNCTION_WORDS, *word_lists.AFTER_A_DENIAL}
_PHRASE = "(?:[ad]{0,3}xf)?[ad]{0,3}g?w{0,2}[wsgx]"
_DENIAL = re.compile(rf"(?:Nf?|n[wg]?(?=a)){_PHRASE}(?:(?:,{_PHRASE}){{0,20}},?o{_PHRASE})*")
"""The pattern of a denial: a negation, and then one noun phrase or a list of them that "or" closes."""


def mentions_in(caption: str, names: Names) -> list[Mention]:
    """List the phrases that name a category and do not deny it. The longest name wins, so a hot dog is no dog."""
    matches, mentions = token_matches(caption), []
    tokens = ["."] * _REACH + [match[0].casefold() for match in matches] + ["."] * _REACH
    denied = _denied(tokens)
    for start, end, thing in _things(tokens, names):
        before, after = tokens[start - _REACH : start][::-1], tokens[end : end + _REACH]  # both nearest first
        if start in denied or " ".join(after).startswith(word_lists.DENIALS_THAT_FOLLOW):
            continue
        if _starts_a_compound(tokens[end - 1], after):
            continue
        if end - start == 1 and _is_no_noun(tokens[start], before, after, names):
            continue
        if categories := names.nearest_categories(thing):
            mentions.append(Mention(categories, matches[start - _REACH].start(), matches[end - 1 - _REACH].end()))
    return mentions


def _things(tokens: Sequence[str], names: Names) -> Iterator[tuple[int, int, str]]:
    """Give the start, the end and the usual name of each stretch of tokens that names a thing."""
    start = 0
    while start < len(tokens):
        ends = range(min(start + names.longest, len(tokens)), start, -1)
        end, thing = next(((end, thing) for end in ends if (thing := names.thing(tokens[start:end]))), (start + 1, ""))
        if thing:
            yield start, end, thing
        start = end


def affirmed_words(caption: str) -> list[str]:
    """List a caption's tokens, less those that it denies."""
    tokens = tokens_of(caption)
    denied = _denied(tokens)
    return [token for position, token in enumerate(tokens) if position not in denied]


def _denied(tokens: Sequence[str]) -> set[int]:
    """Give the positions of the tokens that a denial covers, as in "no cars, buses or people"."""
    kinds = "".join(map(_kind_of, tokens))
    return {position for denial in _DENIAL.finditer(kinds) for position in range(*denial.span())}


def _kind_of(token: str) -> str:
    """Give the letter that stands for a token in `_DENIAL`."""
    if kind := _KINDS_OF_WORD.get(token):
        return kind
    if token in _ENDS_OF_A_PHRASE or not token.isalnum():
        return "."
    return "g" if token.endswith("ing") else "s" if token.endswith("s") and not token.endswith("ss") else "w"


def _starts_a_compound(last: str, after: Sequence[str]) -> bool:
    """Spot a compound such as "train tracks". After a plural, as in "dogs track a scent", the next word is a verb."""
    is_plural = inflection.pluralize(last) == last
    return after[0] in _COMPOUND_ENDS and not is_plural and after[1] not in _DETERMINERS


def _is_no_noun(word: str, before: Sequence[str], after: Sequence[str], names: Names) -> bool:
    """Say whether a thing's word stands here as an adjective or a verb, judging by the tokens on either side."""
    if word in _AGES_AND_ROLES:
        # The owner in "a giraffe and her baby" is named by itself, whether it is a person or not.
        return before[0] in word_lists.POSSESSIVES or _describes_a_thing(word, after, names)
    if word in word_lists.ALSO_ADJECTIVES:
        return _is_an_adjective(before, after)
    is_verb_form = (word in word_lists.ALSO_VERBS and before[0] == "to") or word[:-1] in word_lists.ALSO_VERBS
    return is_verb_form and after[0] in _DETERMINERS


def _describes_a_thing(word: str, after: Sequence[str], names: Names) -> bool:
    """Spot an age or role that is not a person's: both of those in "a mother and her baby elephant"."""
    if word not in word_lists.AGES_AND_ROLES:
        return False
    previous = word
    for position, following in enumerate(after):
        if following not in (*_AGES_AND_ROLES, *_DETERMINERS, "and"):
            is_thing = names.thing([following]) or names.thing(after[position : position + 2])
            return previous in word_lists.AGES_AND_ROLES and bool(is_thing)
        previous = following
    return False


def _is_an_adjective(before: Sequence[str], after: Sequence[str]) -> bool:
    """Spot the adjective in "an orange cat", "it is orange" and "black and orange", but not "apple and orange"."""
    if before[0] in word_lists.BEFORE_AN_ADJECTIVE:
        return True
    for side in (before, after):
        if side[0] in _JOINERS and next((word for word in side if word not in _JOINERS), "") in word_lists.PLAIN_COLORS:
            return True
    return after[0].isalnum() and after[0] not in word_lists.AFTER_A_NOUN


class ImageTruth:
    """What one image holds: its labelled objects and, since labels miss some, those that its references name."""

    def __init__(self, original: Original, names: Names) -> None:
        self._names, self._checked = names, original.source_categories
        self.labelled = sorted(set(original.categories) - {""})
        self.present = {wider for category in self.labelled for wider in names.with_wider(category)}
        for reference in original.references:
            for mention in mentions_in(reference, names):
                self.present |= names.with_wider(self._meaning(mention))

    def mentions(self, caption: str) -> list[tuple[str, Mention]]:
        """List the mentions that can be judged, each with its category. One that the source did not check cannot."""
        meant = ((self._meaning(mention), mention) for mention in mentions_in(caption, self._names))
        return [
            (category, mention)
            for category, mention in meant
            if category in self.present or all(each in self._checked for each in mention.categories)
        ]

    def named(self, caption: str) -> list[str]:
        """List a category for each mention, so one that is named twice is there twice."""
        return [category for category, _ in self.mentions(caption)]

    def hallucinated(self, caption: str) -> list[str]:
        """List the categories that a caption names and the image lacks."""
        return sorted(set(self.named(caption)) - self.present)

    def _meaning(self, mention: Mention) -> str:
        return next((category for category in mention.categories if category in self.present), mention.categories[0])


def image_truths(originals: Mapping[str, Original]) -> dict[str, ImageTruth]:
    """Give the truth of each original that has categories, by image id. A source's images share one set of names."""
    categories: dict[str, dict[str, None]] = defaultdict(dict)
    for original in originals.values():
        categories[original.source] |= dict.fromkeys(original.source_categories)
    names = {each: Names(each) for each in set(map(tuple, categories.values())) if each}
    by_source = {source: names[tuple(found)] for source, found in categories.items() if found}
    checked = (original for original in originals.values() if original.source_categories)
    return {original.image_id: ImageTruth(original, by_source[original.source]) for original in checked}
