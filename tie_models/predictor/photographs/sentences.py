"""Reads a comparison whose noun and attributes may be any words."""

import re
from dataclasses import dataclass

EXAMPLE = "The left one of the only two people with the same shirt color"
MAX_ATTRIBUTES = 4

_SIDES = {
    "left": r"left|leftmost|left-most|left-hand",
    "right": r"right|rightmost|right-most|right-hand",
    "front": r"front|frontmost|nearer|nearest|closer|closest",
    "behind": r"rear|rearmost|back|farther|farthest|further|furthest",
}
_SIDE = rf"(?:{'|'.join(_SIDES.values())})"
_CUES = {
    "different": r"(?:not|n't) (?:(?:have |share )?the same|share (?:an?|their))|differ(?:ing)? in"
    r"|(?:different|dissimilar|unlike|distinct|contrasting|differing)(?: in)?",
    "same": r"shar(?:e|ing) (?:the same|an?|their|one)|(?:match|matching|identical|equal|alike|agree|same) in"
    r"|same|matching|identical|equal",
}
_NOUN = re.compile(
    r"\b(?:two|2|(?:pair|couple) of) (.+?)"
    r"(?=,| (?:with|that|which|who|whose|having|have|has|are|do|does|don't"
    r"|wearing|wear|holding|share|sharing|match|differ\w*|here)\b"
    r"| (?:of|in) (?:the same|an? |different|identical|matching|equal)| in (?:the|this) )"
)
_END_OF_ATTRIBUTES = re.compile(
    rf"[.;:?!(]|,? (?:and )?(?:the|which|pick|find|take|choose|select|show|locate|mark|give|point|i|please)\b"
    rf"(?<! of the)| (?:as|from|than|near|next|beside|behind|on|at|in|that|who|is|are)\b|, {_SIDE} one"
)
_FILLER = """the a an one ones only just exactly two 2 pair couple of on at in to with that which who whose is are there
    have has having do does don wearing wear holding here this its it them their other another each both side member
    picture image photo photograph pick find take choose select show locate mark give point me i want please can you
    where what and among from between out camera"""


class NotAComparison(ValueError):
    """The message says what the sentence lacks."""


@dataclass(frozen=True)
class Sentence:
    noun: str
    """Plural, as it was written."""
    kind: str
    attributes: tuple[str, ...]
    side: str
    left_out: tuple[str, ...] = ()
    """Words that play no part in the answer, although they may have been meant to."""


def read_sentence(text: str) -> Sentence:
    """Raises `NotAComparison` unless the text names a noun, a comparison of its attributes, and one side."""
    text = " ".join(text.lower().replace("\u2019", "'").split())
    noun = _NOUN.search(text)
    if not noun:
        raise NotAComparison('it names no two things, as "two people with" does')
    kind, cue = _comparison(text, noun.end())
    end = _END_OF_ATTRIBUTES.search(text, cue.end())
    stop = end.start() if end else len(text)
    rest = " ".join([text[: noun.start()], text[noun.end() : cue.start()], text[stop:]])
    left_out = [
        word for word in re.findall(r"[\w-]+", re.sub(rf"\b{_SIDE}\b", "", rest)) if word not in _FILLER.split()
    ]
    return Sentence(noun[1], kind, _attributes(text[cue.end() : stop]), _side(rest), tuple(left_out))


def _comparison(text: str, start: int) -> tuple[str, re.Match[str]]:
    """The one kind of comparison after the noun, and the words that say so."""
    cues = re.compile("|".join(rf"(?P<{kind}>(?:\b|(?=n't))(?:{words})\b)" for kind, words in _CUES.items()))
    found = list(cues.finditer(text, start))
    if not found:
        raise NotAComparison('it compares nothing, as "the same color" or "different color" does')
    if len({cue.lastgroup for cue in found}) > 1:
        raise NotAComparison("it asks for some attributes to be the same and others to differ")
    return str(found[0].lastgroup), found[0]


def _attributes(listed: str) -> tuple[str, ...]:
    names = []
    for part in re.split(r",|\band\b|&", re.sub(r"\b(?:same|different|the)\b", "", listed)):
        name = re.sub(r"colou?r(?:ed|s)?\b", "color", " ".join(part.split()))
        if name:
            names.append(re.sub(r"^color (?:of )?(.+)", r"\1 color", name))  # "the same color shirt"
    if not 1 <= len(names) <= MAX_ATTRIBUTES:
        raise NotAComparison(f"it must name from 1 to {MAX_ATTRIBUTES} attributes after the comparison")
    return tuple(dict.fromkeys(names))


def _side(words: str) -> str:
    sides = [side for side, names in _SIDES.items() if re.search(rf"\b(?:{names})\b", words)]
    if len(sides) != 1:
        raise NotAComparison("it must name one side: left, right, front or rear")
    return sides[0]
