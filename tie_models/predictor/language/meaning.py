"""What a sentence asks for, and the dataset's wording for it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from inflection import ordinalize, singularize

from clevr_implicit_builder.expressions.wording import listed
from clevr_implicit_builder.scenes.schema import EVERYTHING
from clevr_implicit_builder.scenes.vocabulary import SIDE_WORDS

NOUN = "noun"
"""The attribute whose value, in a photograph, is an object's noun in the plural."""
DISTANCES = ("nearest", "farthest", "beside")
"""The relations that pick an object by its distance from a landmark. "Beside" is the nearest one, if it is near."""
OPPOSITES = {"left": "right", "right": "left", "front": "behind", "behind": "front", "large": "small", "small": "large"}

_WORD_ORDER = {"size": -2, "color": -1, "shape": 1, NOUN: 2}
_NUMBERS, _RANKS = {2: "two", 3: "three", 4: "four"}, {2: "second", 3: "third", 4: "fourth"}
_ONE_OF_TWO = {**SIDE_WORDS, "large": "larger", "small": "smaller", "middle": "middle"}
_OUTERMOST = {side: f"{word}most" for side, word in SIDE_WORDS.items()} | {"large": "largest", "small": "smallest"}
_RELATIONS = {"left": "left of", "right": "right of", "front": "in front of", "behind": "behind"}
_RELATIONS |= {"nearest": "nearest to", "farthest": "farthest from", "beside": "next to"}


class PairQuestion(NamedTuple):
    """What a dataset's expression asks for: the object on one side of the only pair that meets a comparison."""

    kind: str
    side: str
    attributes: tuple[str, ...]
    noun: str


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
    """A side, one of DISTANCES, or a comparison with the landmark."""
    landmark: Meaning
    negated: bool = False

    def __str__(self) -> str:
        if isinstance(self.kind, str):
            relation = f"{_RELATIONS[self.kind]} {self.landmark}"
            return f"not {relation}" if self.negated else relation
        return f"with {self.kind} {'from' if self.kind.different else 'as'} {self.landmark}"


@dataclass(frozen=True)
class Meaning:
    """A description of objects. Each field narrows down what the fields before it leave.

    "The left one of the only two objects with the same color" is

        Meaning(sides=("left",), among=Meaning("all", comparison=Comparison(same=("color",))))
    """

    quantifier: Literal["the", "all", "any"] = "the"
    """How many objects are meant. With "the", exactly one must fit. A relation holds for "all" landmarks or "any"."""
    among: Meaning | None = None
    members: tuple[Meaning, ...] = ()
    """Descriptions of which an object must fit one, as in "the cube and the sphere"."""
    values: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Attributes, each with the values that it may have."""
    relations: tuple[Relation, ...] = ()
    without: tuple[Meaning, ...] = ()
    odd_in: tuple[str, ...] | None = None
    """The attributes in which the object is like no other. An empty tuple asks for the odd one out in any."""
    comparison: Comparison | None = None
    """A comparison that leaves the only two objects that meet it."""
    sides: tuple[str, ...] = ()
    """The sides towards which the object is the outermost, or "middle"."""
    rank: int | None = None
    """The object's number when counting from that side, if it is not the first."""
    count: int | None = None
    """How many objects the text says that there are."""
    places: tuple[str, ...] = field(default=(), compare=False)
    """Those of `sides` that say where the object is ("on the left"), and do not merely rank it ("leftmost").

    Among several objects the two mean the same. Where only one object fits the rest, its place must still be true.
    """

    def parts(self) -> Iterator[Meaning]:
        """Yield this description and all those inside it."""
        yield self
        landmarks = (relation.landmark for relation in self.relations)
        for part in (self.among, *self.members, *landmarks, *self.without):
            yield from part.parts() if part else ()

    def attributes(self) -> list[str]:
        """Return the attributes that must be known of each object to answer."""
        names: list[str] = []
        for part in self.parts():
            names += [*(name for name, _ in part.values if name != NOUN), *(part.odd_in or ())]
            for kind in (part.comparison, *(relation.kind for relation in part.relations)):
                names += [*kind.same, *kind.different] if isinstance(kind, Comparison) else []
        return list(dict.fromkeys(names))

    def nouns(self) -> list[str]:
        """Return the plural nouns that the description uses."""
        return list(dict.fromkeys(noun for part in self.parts() for noun in dict(part.values).get(NOUN, ())))

    def as_row(self) -> PairQuestion | None:
        """Return what a dataset's row with this meaning asks for, or None if no row can have it."""
        pair = self.among
        if not pair or not pair.comparison or len(self.sides) != 1 or self != Meaning(among=pair, sides=self.sides):
            return None
        nouns, same, different = self.nouns(), pair.comparison.same, pair.comparison.different
        bare = Meaning("all", values=((NOUN, tuple(nouns)),) if nouns else (), comparison=Comparison(same, different))
        if pair != bare or len(nouns) > 1 or (same and different) or self.sides[0] not in SIDE_WORDS:
            return None
        kind, attributes = ("same", same) if same else ("different", different)
        return PairQuestion(kind, self.sides[0], attributes, nouns[0] if nouns else EVERYTHING)

    def wording(self) -> str:
        """Return the meaning as a sentence, in the dataset's words where it has them."""
        text = str(self)
        return text[0].upper() + text[1:]

    def _name(self) -> str:
        """Return the object's values and noun, such as "large red cube" or "objects"."""
        is_plural, values = self.quantifier == "all", dict(self.values)
        if NOUN in values:
            values[NOUN] = tuple(noun if is_plural else singularize(noun) for noun in values[NOUN])
        else:
            heads = values.get("shape", ("one" if self.among else "object",))
            values["shape"] = tuple(f"{head}s" if is_plural else head for head in heads)
        return " ".join(" or ".join(values[name]) for name in sorted(values, key=lambda name: _WORD_ORDER.get(name, 0)))

    def __str__(self) -> str:
        if self.members:
            return " and ".join(map(str, self.members))
        if self.among and self == Meaning(among=self.among):
            return f"one of {self.among}"
        of_two = self.among and (self.among.comparison or self.among.count == 2)
        words = ["any" if self.quantifier == "any" else "the"]
        if self.comparison:
            words.append("only two")
        elif self.count:
            words.append(_NUMBERS.get(self.count, str(self.count)))
        if self.rank:
            words.append(_RANKS.get(self.rank, ordinalize(self.rank)))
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
        """Return the description of the objects from which a side or a count then picks."""
        return replace(self, quantifier="all", comparison=None, sides=(), rank=None, count=None)


@dataclass(frozen=True)
class Reading:
    """What the parser made of a text."""

    meaning: Meaning | None
    """What the text asks for, or None if it was not understood."""
    certainty: float = 1.0
    """The chance that the text was read rightly. It falls below 1 with each guess that the parser had to make."""
    warnings: tuple[str, ...] = ()
    """The guesses, or the words that were not understood."""
