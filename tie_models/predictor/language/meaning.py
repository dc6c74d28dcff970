"""What a sentence asks for, and the dataset's wording for it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from inflection import ordinalize, singularize

from clevr_implicit_builder.expressions.wording import listed
from clevr_implicit_builder.scenes.schema import EVERYTHING
from clevr_implicit_builder.scenes.vocabulary import SIDE_WORDS

NOUN = "noun"
"""In photographs an object's noun, in the plural, counts as its value for this attribute."""
DISTANCES = ("nearest", "farthest")
OPPOSITES = {"left": "right", "right": "left", "front": "behind", "behind": "front", "large": "small", "small": "large"}

_WORD_ORDER = {"size": -2, "color": -1, "shape": 1, NOUN: 2}
_NUMBERS, _RANKS = {2: "two", 3: "three", 4: "four"}, {2: "second", 3: "third", 4: "fourth"}
_ONE_OF_TWO = {**SIDE_WORDS, "large": "larger", "small": "smaller", "middle": "middle"}
_OUTERMOST = {side: f"{word}most" for side, word in SIDE_WORDS.items()} | {"large": "largest", "small": "smallest"}
_RELATIONS = {"left": "left of", "right": "right of", "front": "in front of", "behind": "behind"}
_RELATIONS |= {"nearest": "nearest to", "farthest": "farthest from"}


@dataclass(frozen=True)
class Comparison:
    """The attributes on which two objects agree, and those on which they differ."""

    same: tuple[str, ...] = ()
    different: tuple[str, ...] = ()
    either: bool = False
    """Whether one of the attributes is enough, as in "the same color or shape"."""

    def __str__(self) -> str:
        join = " or ".join if self.either else listed
        kinds = ("the same", self.same), ("different", self.different)
        return (" or " if self.either else " but ").join(f"{words} {join(names)}" for words, names in kinds if names)


@dataclass(frozen=True)
class Relation:
    """How an object stands to a landmark, which is another object or several."""

    kind: str | Comparison
    """A side, "nearest", "farthest", or a comparison with the landmark."""
    landmark: Meaning
    negated: bool = False

    def __str__(self) -> str:
        if isinstance(self.kind, str):
            return f"{'not ' * self.negated}{_RELATIONS[self.kind]} {self.landmark}"
        return f"with {self.kind} {'from' if self.kind.different else 'as'} {self.landmark}"


@dataclass(frozen=True)
class Meaning:
    """A description of objects. Each field narrows down what the fields before it leave.

    "The left one of the only two objects with the same color" is

        Meaning(sides=("left",), among=Meaning("all", comparison=Comparison(same=("color",))))
    """

    quantifier: Literal["the", "all", "any"] = "the"
    """With "the", exactly one object must fit. A relation holds for "all" of its landmarks, or for "any"."""
    among: Meaning | None = None
    members: tuple[Meaning, ...] = ()
    """An object must fit one of these, as in "the cube and the sphere"."""
    values: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Attributes, each with the values that it may have."""
    relations: tuple[Relation, ...] = ()
    without: tuple[Meaning, ...] = ()
    odd_in: tuple[str, ...] | None = None
    """The attributes in which the object is like no other. An empty tuple asks for the odd one out in any."""
    comparison: Comparison | None = None
    """It leaves the only two objects that meet it."""
    sides: tuple[str, ...] = ()
    """The object is the outermost towards each, or the one in the "middle"."""
    rank: int | None = None
    """Its place when counting from that side, if it is not the first."""
    count: int | None = None

    def parts(self) -> Iterator[Meaning]:
        """This description and all those inside it."""
        yield self
        landmarks = (relation.landmark for relation in self.relations)
        for part in (self.among, *self.members, *landmarks, *self.without):
            yield from part.parts() if part else ()

    def attributes(self) -> list[str]:
        """The attributes that must be known of each object to answer."""
        names: list[str] = []
        for part in self.parts():
            names += [*(name for name, _ in part.values if name != NOUN), *(part.odd_in or ())]
            for kind in (part.comparison, *(relation.kind for relation in part.relations)):
                names += [*kind.same, *kind.different] if isinstance(kind, Comparison) else []
        return list(dict.fromkeys(names))

    def nouns(self) -> list[str]:
        return list(dict.fromkeys(noun for part in self.parts() for noun in dict(part.values).get(NOUN, ())))

    def as_row(self) -> tuple[str, str, tuple[str, ...], str] | None:
        """The kind, side, attributes and noun of a dataset's row with this meaning, or None if no row can have it."""
        pair = self.among
        if not pair or not pair.comparison or len(self.sides) != 1 or self != Meaning(among=pair, sides=self.sides):
            return None
        nouns, same, different = self.nouns(), pair.comparison.same, pair.comparison.different
        bare = Meaning("all", values=((NOUN, tuple(nouns)),) if nouns else (), comparison=Comparison(same, different))
        if pair != bare or len(nouns) > 1 or (same and different) or self.sides[0] not in SIDE_WORDS:
            return None
        return "same" if same else "different", self.sides[0], same or different, nouns[0] if nouns else EVERYTHING

    def wording(self) -> str:
        """The meaning as a sentence, in the dataset's words where it has them."""
        text = str(self)
        return text[0].upper() + text[1:]

    def _name(self) -> str:
        """Such as "large red cube" or "objects"."""
        is_plural, values = self.quantifier == "all", dict(self.values)
        if NOUN in values:
            values[NOUN] = tuple(noun if is_plural else singularize(noun) for noun in values[NOUN])
        else:
            heads = values.get("shape", ("one" if self.among else "object",))
            values["shape"] = tuple(head + "s" * is_plural for head in heads)
        return " ".join(" or ".join(values[name]) for name in sorted(values, key=lambda name: _WORD_ORDER.get(name, 0)))

    def __str__(self) -> str:
        if self.members:
            return " and ".join(map(str, self.members))
        if self.among and self == Meaning(among=self.among):
            return f"one of {self.among}"
        of_two = self.among and (self.among.comparison or self.among.count == 2)
        words = ["any" if self.quantifier == "any" else "the"]
        words += ["only two"] if self.comparison else [_NUMBERS.get(self.count, str(self.count))] if self.count else []
        words += [_RANKS.get(self.rank) or ordinalize(self.rank)] if self.rank else []
        words += [" and ".join((_ONE_OF_TWO if of_two else _OUTERMOST).get(side, side) for side in self.sides)]
        denied = [each for each in self.without if each.values and each == Meaning("all", values=each.values[:1])]
        words += [f"non-{value}" for each in denied for value in each.values[0][1]]
        words += [self._name(), *(f"(other than {each})" for each in self.without if each not in denied)]
        words += [" and ".join(map(str, self.relations))]
        if self.odd_in is not None:
            words += [f"with a unique {listed(self.odd_in)}" if self.odd_in else "that is the odd one out"]
        words += [f"with {self.comparison}"] if self.comparison else []
        words += [f"of {self.among}"] if self.among else []
        return " ".join(filter(None, words))

    def unpicked(self) -> Meaning:
        """The objects from which a side or a count then picks."""
        return replace(self, quantifier="all", comparison=None, sides=(), rank=None, count=None)


@dataclass(frozen=True)
class Reading:
    """What the sentence reader made of a text."""

    meaning: Meaning | None
    """None if the text was not understood."""
    certainty: float = 1.0
    """It falls below 1 with each guess that the reader had to make."""
    warnings: tuple[str, ...] = ()
    """The guesses, or the words that were not understood."""
