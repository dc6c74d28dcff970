"""What a sentence mentions, and how that joins into one meaning: an object that is picked from a group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from tie_models.predictor.language.comparisons import read_comparison
from tie_models.predictor.language.meaning import DISTANCES, NOUN, OPPOSITES, Meaning, Relation
from tie_models.predictor.language.words import NotUnderstood, Token

T = TypeVar("T")

NOTHING = Meaning()
NO_LANDMARK = "which needs one object to go by"
SECOND_OBJECT = "which seems to be a second object"
UNCLEAR_DENIAL = "since it is not clear what it denies"


def said_by(token: Token) -> Meaning:
    """Return what a single word, such as "red", "left" or "second", says of an object."""
    match token.tag:
        case "value" | "noun" | "nouns":
            return Meaning(values=(token.value,))
        case "side" | "place" if not token.only_ranks:
            return Meaning(sides=(token.value,), places=(token.value,))
        case "side" | "place" | "end":
            return Meaning(sides=(token.value,))
        case "rank":
            return Meaning(rank=token.value)
        case "number" | "pair":
            return Meaning(count=token.value or 2)
    return NOTHING


def negation(meaning: Meaning) -> Meaning:
    """Return a meaning's denial. "Not the left one" leaves out one object, and "not the red one" all red ones."""
    return Meaning(without=(replace(meaning, quantifier="the" if meaning.sides and not meaning.count else "all"),))


def _is_only_a_side(meaning: Meaning) -> bool:
    return len(meaning.sides) == 1 and meaning.sides[0] in OPPOSITES and meaning == Meaning(sides=meaning.sides)


@dataclass(eq=False)
class Mention:
    """A noun phrase, and all that the sentence says of it. One with no tokens is implied, as in "…, on the left"."""

    tokens: list[Token] = field(default_factory=list)
    meaning: Meaning = NOTHING
    compared_from: int = 0
    """How many of the sentence's words of comparison came before it."""

    @classmethod
    def of(cls, tokens: list[Token]) -> Mention:
        """Return the mention that a noun phrase, or a run of adjectives, makes."""
        mention = cls(tokens)
        for before, token in zip([None, *tokens], tokens, strict=False):
            mention.add(negation(said_by(token)) if before and before.tag == "non" else said_by(token))
        is_another = mention.has("other") and not mention.has("the", "all", "them", "things")
        if (mention.has("a") and not mention.has("pair")) or is_another or [token.tag for token in tokens] == ["one"]:
            mention.change(quantifier="any")
        elif mention.is_plural:
            mention.change(quantifier="all")
        return mention

    @classmethod
    def joining(cls, mentions: Sequence[Mention]) -> Mention:
        joined = cls([token for mention in mentions for token in mention.tokens])
        for mention in mentions:
            joined.add(mention.meaning)
        return joined

    def has(self, *tags: str) -> bool:
        return any(token.tag in tags for token in self.tokens)

    @property
    def is_plural(self) -> bool:
        return bool(self.meaning.members) or self.has("them", "things", "nouns", "pair", "number", "all")

    @property
    def is_pronoun(self) -> bool:
        """Whether it names no kind of thing, as "the left one" and "the others" do not."""
        return not self.has("thing", "things", "noun", "nouns")

    @property
    def is_bare(self) -> bool:
        """Whether it says nothing about its objects, apart from how many they are."""
        return replace(self.meaning, quantifier="the", count=None) == NOTHING

    def change(self, **changes: Any) -> None:
        self.meaning = replace(self.meaning, **changes)

    def add(self, more: Meaning) -> None:
        """Add another description of the same objects."""
        for name in (each.name for each in fields(Meaning) if each.name != "quantifier"):
            old, new = getattr(self.meaning, name), getattr(more, name)
            if isinstance(old, tuple) and new:
                self.change(**{name: tuple(dict.fromkeys(old + new))})
            elif old is None and new is not None:
                self.change(**{name: new})
            elif new and old != new:
                raise NotUnderstood(self.tokens, "which the text counts in two ways")


def checked(meaning: Meaning, tokens: Sequence[Token]) -> Meaning:
    """Return the meaning that `tokens` gave, with its rank counted from its side. Refuse it if its parts clash."""
    placing = [token for token in tokens if token.tag in ("side", "place", "end", "rank")]
    names = [name for name, _ in meaning.values]
    if len(set(names)) < len(names):
        clashing = [token for token in tokens if token.value in meaning.values and names.count(token.value[0]) > 1]
        raise NotUnderstood(clashing, "which no one object can be")
    if any(OPPOSITES.get(side) in meaning.sides for side in meaning.sides):
        raise NotUnderstood(placing, "which names opposite sides")
    if meaning.sides and meaning.quantifier == "all" and (not meaning.count or "middle" in meaning.sides):
        raise NotUnderstood(placing, "which does not say which objects are meant")
    if any(relation.kind in DISTANCES for relation in meaning.relations):
        if meaning.quantifier == "all" and not meaning.count:
            raise NotUnderstood(tokens, "which does not say how many objects are meant")
        if meaning.rank and meaning.rank > 0 and not meaning.sides:  # "the second closest to the cube"
            return meaning
    beyond = [each.kind for each in meaning.relations if each.kind in OPPOSITES and not each.negated]
    if meaning.rank and meaning.rank > 0 and not meaning.sides and len(beyond) == 1:  # "the first left of the cube"
        meaning = replace(meaning, sides=(OPPOSITES[str(beyond[0])],))
    counts_from_an_end = any(token.tag == "end" and token.value in meaning.sides for token in tokens)
    if meaning.rank is None and not counts_from_an_end:
        return meaning
    if meaning.rank is None or len(meaning.sides) != 1 or meaning.sides[0] not in OPPOSITES:
        raise NotUnderstood(placing, 'which needs a number and a side, as in "second from the left"')
    side = OPPOSITES[meaning.sides[0]] if meaning.rank < 0 and counts_from_an_end else meaning.sides[0]
    return replace(meaning, sides=(side,), places=(), rank=abs(meaning.rank) if abs(meaning.rank) > 1 else None)


@dataclass
class Statements:
    """All that has been said in one reference: a whole sentence or, if `is_inner`, a landmark or an exclusion."""

    attributes: Sequence[str]
    """The attributes that "identical" covers."""
    is_inner: bool = False
    mentions: list[Mention] = field(default_factory=list)
    compared: list[Token] = field(default_factory=list)
    """The words of comparison that no landmark has claimed. They describe a pair, or the odd one out."""
    excluded: list[Mention] = field(default_factory=list)

    def compare(self, subject: Mention, landmark: Mention) -> None:
        """Let a landmark claim the words of comparison that came since its subject."""
        start, is_other = subject.compared_from, landmark.has("other")
        tags = {token.tag for token in self.compared[start:]}
        if is_other and tags & {"odd", "unique"}:  # "stands out from the other cubes"
            return subject.add(Meaning(values=landmark.meaning.values))
        if landmark.is_bare and not is_other:
            raise NotUnderstood(landmark.tokens, NO_LANDMARK)
        comparison = read_comparison(self.compared[start:], self.attributes)
        # "Does not share its color with another" is about all the others, and "with just one other" about one.
        is_just_one = any(token.words in ("one other", "a single other") for token in landmark.tokens)
        denies_any = landmark.meaning.quantifier == "any" and "not" in tags and not is_just_one and "every" not in tags
        only_differs = not comparison.same and not comparison.either
        if is_other and only_differs and (landmark.is_plural or denies_any):  # "differs from the other cubes"
            subject.add(Meaning(values=landmark.meaning.values))
            is_among_its_kind = landmark.meaning.values or (landmark.is_pronoun and landmark.has("them"))
            names = [Token("attribute", name, name) for name in comparison.different]
            self.compared[start:] = [Token("odd" if is_among_its_kind else "unique"), *names]
        elif not landmark.is_bare or subject.meaning.values:  # otherwise, as in "matches another", it describes a pair
            if denies_any or is_other:
                landmark.change(quantifier="all" if denies_any else "any")
            subject.add(Meaning(relations=(Relation(comparison, landmark.meaning),)))
            del self.compared[start:]

    def joined(self, tokens: Sequence[Token]) -> Mention:
        """Join all the mentions into one. The singular ones describe the object, and the plural ones its group."""
        self._exclude_what_precedes_the_other()
        singles, plurals = ([each for each in self.mentions if each.is_plural == kind] for kind in (False, True))
        named = [each for each in singles if not each.is_bare and each.tokens and not each.has("which")]
        if len(named) > 1:
            raise NotUnderstood(named[1].tokens, SECOND_OBJECT)
        pick, group = Mention.joining(singles), Mention.joining(plurals)
        if singles and pick.is_bare:  # in "the one of the two on the left", the side is the one's
            sided = tuple(filter(_is_only_a_side, group.meaning.without))
            said = group.meaning
            pick.add(Meaning(sides=said.sides, places=said.places, rank=said.rank, without=sided))
            group.change(sides=(), rank=None, without=_minus(group.meaning.without, sided))
        self._place_comparison(pick, group)
        pick.change(values=_minus(pick.meaning.values, group.meaning.values))
        for excluded in self.excluded:
            _place_exclusion(excluded, pick, group)
        is_counted = group.meaning.comparison or group.meaning.count
        if group.meaning.comparison or group.meaning.count == 2:  # of two, "not the left one" is the right one
            denied = tuple(filter(_is_only_a_side, pick.meaning.without))
            pick.change(without=_minus(pick.meaning.without, denied))
            pick.add(Meaning(sides=tuple(OPPOSITES[each.sides[0]] for each in denied)))
        elif pick.has("partner"):
            raise NotUnderstood(pick.tokens, "since the text names no pair")

        among = None if group.meaning == NOTHING else checked(replace(group.meaning, quantifier="all"), tokens)
        is_any = self.is_inner and [each.meaning.quantifier for each in (singles or plurals)[:1]] == ["any"]
        if singles or not pick.is_bare or (group.meaning.comparison and not self.is_inner):
            asks_for_one = singles or is_counted  # "not the cube", with nothing else, is about all the rest
            quantifier = "the" if asks_for_one else "all"
            pick.change(quantifier="any" if is_any else quantifier, among=among)
            return Mention(pick.tokens, checked(pick.meaning, tokens))
        return Mention(group.tokens, replace(among or NOTHING, quantifier="any" if is_any else "all"))

    def _exclude_what_precedes_the_other(self) -> None:
        """Exclude an object that is named only to be left out, as in "One is on the left. I want the other"."""
        other = next((each for each in self.mentions if each.has("other")), None)
        if other is None:
            return
        before = [each for each in self.mentions[: self.mentions.index(other)] if not (each.is_plural or each.is_bare)]
        if before and not (other.is_bare or set(other.meaning.values) <= set(before[-1].meaning.values)):
            raise NotUnderstood(other.tokens, SECOND_OBJECT)
        self.mentions = [each for each in self.mentions if each not in before]
        self.excluded += before
        if not (self.excluded or other.meaning.relations or other.meaning.without or self.is_inner):
            raise NotUnderstood(other.tokens, "since no first object is named")

    def _place_comparison(self, pick: Mention, group: Mention) -> None:
        """Give the unclaimed words of comparison to the group, as a pair, or to the object, as the odd one out."""
        tags = {token.tag for token in self.compared}
        if not tags & {"same", "different", "odd", "unique", "attribute"}:
            if "not" in tags:
                raise NotUnderstood(self.compared, UNCLEAR_DENIAL)
            return
        is_odd = bool(tags & {"odd", "unique"})
        if self.is_inner and group.meaning.count != 2 and not is_odd:
            return  # in "two things behind the cube with the same color", the comparison is the outer reference's
        compared, self.compared = self.compared, []
        if is_odd:
            names = read_comparison(compared, ()).different if "attribute" in tags else ()
            if tags & {"same", "not", "or"} or not (names or self.attributes):
                raise NotUnderstood(compared, "which does not say in what it stands out")
            # "The odd cube" differs from the other cubes, and "the cube with a unique color" from every object.
            (pick if "odd" in tags or pick.is_bare else group).add(Meaning(odd_in=names))
            return
        if group.meaning.count not in (None, 2) or group.meaning.sides:
            raise NotUnderstood(group.tokens, "since a comparison picks out two objects, wherever they are")
        if not group.tokens:  # "the left same-colored cube"
            group.add(Meaning(values=pick.meaning.values))
        free = [name for name in self.attributes if name not in dict(group.meaning.values)]
        group.change(comparison=read_comparison(compared, free), count=None)


def _minus(items: tuple[T, ...], others: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(item for item in items if item not in others)


def _place_exclusion(excluded: Mention, pick: Mention, group: Mention) -> None:
    """Apply an exclusion. It picks from a pair if nothing else does, and otherwise holds before a pair is sought."""
    meaning = replace(excluded.meaning, values=_minus(excluded.meaning.values, group.meaning.values))
    if meaning.among and group.meaning == NOTHING:  # "not the left one of the two cubes"
        group.meaning, meaning = meaning.among, replace(meaning, among=None)
    if Mention(meaning=meaning).is_bare:
        raise NotUnderstood(excluded.tokens, "which does not say what to leave out")
    kind = Meaning(values=tuple(value for value in meaning.values if value[0] in ("shape", NOUN)))
    names_one_of_a_kind = meaning != kind and not excluded.is_plural
    points_back = pick.is_pronoun and (pick.has("other") or (pick.has("one") and not pick.has("which")))
    if names_one_of_a_kind and points_back and group.meaning == NOTHING:
        pick.add(kind)  # "not the red cube, the other one"
    is_counted = group.meaning.comparison or group.meaning.count
    is_a_member = not excluded.is_plural and (pick.is_bare or (excluded.is_pronoun and _is_only_a_side(meaning)))
    (group if is_counted and not is_a_member else pick).add(negation(meaning))


def side_among(link: Token, subject: Mention, landmark: Mention, follows_a_subject: bool) -> str | None:
    """Return the side, if a relation's words pick the subject from among the landmark's objects.

    "The one on the left of the two cubes" is one of them, and "the ball on the left of the two cubes" is not.
    """
    is_pair, preposition = landmark.meaning.comparison is not None, link.words.partition(" ")[0]
    if link.value == "farthest" and is_pair and subject.is_pronoun:  # "the one farther away from the matching pair"
        return "behind"
    if landmark.has("other"):  # "left of the others"
        is_member = landmark.is_bare or landmark.is_plural
    elif preposition in ("on", "at"):
        is_any_thing = not subject.meaning.values and (is_pair or landmark.is_bare or preposition == "at")
        is_member = landmark.is_plural and (subject.is_pronoun or is_any_thing)
    else:
        is_member = is_pair and subject.is_pronoun and (preposition == "in" or not follows_a_subject)
    return link.value if is_member and link.value in OPPOSITES else None
