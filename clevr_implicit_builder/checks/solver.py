"""Solves an expression from its words and a scene graph.

This module checks the generator, so it shares no code and no constant with it. A `schema` here is the plain JSON of
a manifest, and the default is CLEVR's.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import combinations, product
from typing import Any, NamedTuple, TypedDict

from inflection import pluralize, singularize

Thing = Mapping[str, Any]
"""An entry of a row's `objects`."""


class _Group(TypedDict):
    noun: str
    attributes: Sequence[str]
    where: Mapping[str, Sequence[str]]


class StoredSchema(TypedDict):
    """What the solver reads of a manifest's `schema`."""

    values: Mapping[str, Collection[str]]
    groups: Sequence[_Group]


WORDS = {
    "color": {"blue", "brown", "cyan", "gray", "green", "purple", "red", "yellow"},
    "material": {"metal", "rubber"},
    "shape": {"cube", "cylinder", "sphere"},
    "size": {"large", "small"},
}
_CLEVR: StoredSchema = {"values": WORDS, "groups": [{"noun": "objects", "attributes": list(WORDS), "where": {}}]}


class _Kind(NamedTuple):
    """The solver's own knowledge of one kind of comparison."""

    cues: set[str]
    """The words that mark it in an expression, in any of its wordings."""
    masks: int
    holds: Callable[[str, str, str], bool]
    """The test, which takes an attribute's name and two objects' values of it."""


_KINDS = {
    "same": _Kind({"same", "share", "matching", "identical"}, 1, lambda _, a, b: len({a, b}) == 1),
    "different": _Kind({"different", "differ", "unlike", "dissimilar"}, 2, lambda _, a, b: len({a, b}) == 2),
}
_SIDES = {"left": "left", "right": "right", "front": "front", "rear": "behind"}
_IRREGULAR = {"cow": "cows", "leaf": "leaves", "die": "dice", "tooth": "teeth", "cactus": "cacti", "lens": "lenses"}


class Unsolvable(Exception):
    """The expression has no referent, or more than one."""


class Solution(NamedTuple):
    """What the solver makes of an expression that has a referent. The fields are named as a row's columns are."""

    kind: str
    attributes: list[str]
    side: str
    target: int
    partner: int
    values: list[str]
    """The words that fill the prompt's masks."""


class Reading(NamedTuple):
    """What an expression says, and what the scene makes of it."""

    noun: str
    kind: str
    attributes: list[str]
    side: str
    prompt: str
    candidates: list[int]
    pairs: list[tuple[int, int]]
    """Every pair of candidates that fits."""


def _extent(thing: Thing, side: str) -> list[float]:
    """Measure how far towards `side` an object is: in the picture and, given a position, on CLEVR's ground."""
    left, top, width, height = thing["bbox"]
    sideways = side in ("left", "right")
    extents = [left + width / 2 if sideways else top + height / 2]
    if "position" in thing:
        x, y, _ = thing["position"]
        extents.append(6.5076 * x + 7.4811 * y if sideways else 7.4811 * x - 6.5076 * y)
    return extents if side in ("right", "front") else [-extent for extent in extents]


def _beyond(first: Thing, second: Thing, side: str) -> list[bool]:
    return [a > b for a, b in zip(_extent(first, side), _extent(second, side), strict=True)]


def _only(candidates: Sequence[Any], what: str) -> Any:
    if len(candidates) != 1:
        raise Unsolvable(f"expected one {what}, found {len(candidates)}")
    return candidates[0]


def _any_of(phrases: Iterable[str]) -> re.Pattern[str]:
    """Make a pattern that matches whole phrases, and the longest where one begins another."""
    options = "|".join(map(re.escape, sorted(phrases, key=len, reverse=True)))
    return re.compile(rf"(?<!\w)(?:{options})(?!\w)", re.IGNORECASE)


def _named_group(text: str, schema: StoredSchema) -> tuple[_Group, str, str]:
    """Find the group that follows "two", and the text before and after its noun."""
    groups = {f"two {group['noun']}": group for group in schema["groups"]}
    if match := _any_of(groups).search(text):
        return groups[match[0].lower()], text[: match.end()], text[match.end() :]
    if list(groups) == ["two objects"]:  # CLEVR's one group needs no name
        return groups["two objects"], "", text
    raise Unsolvable("the text names no group of the schema")


def _candidates(group: _Group, things: Sequence[Thing]) -> list[int]:
    found = []
    for index, thing in enumerate(things):
        if any(thing[name] not in (None, *values) for name, values in group["where"].items()):
            continue
        if any(thing[name] is None for name in (*group["where"], *group["attributes"])):
            raise Unsolvable(f"object {index} may be one of the {group['noun']}, and has an unknown value")
        found.append(index)
    return found


def _holds(kind: str, first: Thing, second: Thing, name: str) -> bool:
    return _KINDS[kind].holds(name, first[name], second[name])


def read_expression(text: str, things: Sequence[Thing], schema: StoredSchema | None = None) -> Reading:
    """Read an implicit expression, however many pairs fit it."""
    group, head, tail = _named_group(text, schema or _CLEVR)
    names = _any_of(group["attributes"])
    named = [name.lower() for name in names.findall(tail)]
    # A noun or an attribute may hold a word such as "front", so those are taken out first.
    rest = head.lower().removesuffix(group["noun"]) + names.sub("", tail).lower()
    words = re.findall(r"[a-z]+", rest)
    kind = _only([kind for kind, known in _KINDS.items() if known.cues & set(words)], "kind of comparison")
    side = _only([_SIDES[word] for word in words if word in _SIDES], "side")
    masks = "[MASK] " * _KINDS[kind].masks
    prompt = head + names.sub(lambda match: masks + match[0], tail)
    candidates = _candidates(group, things)
    pairs = [
        (i, j) for i, j in combinations(candidates, 2) if all(_holds(kind, things[i], things[j], n) for n in named)
    ]
    return Reading(group["noun"], kind, named, side, prompt, candidates, pairs)


def solve_implicit(text: str, things: Sequence[Thing], schema: StoredSchema | None = None) -> Solution:
    """Find the referent of an implicit expression, or raise `Unsolvable`."""
    reading = read_expression(text, things, schema)
    kind, side = reading.kind, reading.side
    first, second = _only(reading.pairs, "pair that fits")
    group, _, _ = _named_group(text, schema or _CLEVR)
    held = [name for name in group["attributes"] if _holds(kind, things[first], things[second], name)]
    if sorted(reading.attributes) != sorted(held):
        raise Unsolvable("the text does not name each attribute that the pair's comparison holds for, once")
    values = [things[index][name] for name in reading.attributes for index in (first, second)[: _KINDS[kind].masks]]
    return Solution(kind, reading.attributes, side, *_ordered([first, second], things, side), values)


def _ordered(pair: Sequence[int], things: Sequence[Thing], side: str) -> tuple[int, int]:
    """Put first the one of two objects that is towards `side`."""
    if len(set(pair)) != 2:
        raise Unsolvable(f"expected two objects to choose a side from, found {len(set(pair))}")
    for target, partner in (pair, pair[::-1]):
        if all(_beyond(things[target], things[partner], side)):
            return target, partner
    raise Unsolvable(f"the scene and the picture disagree on which object is {side}")


@cache
def _noun_forms(noun: str, many: bool) -> set[str]:
    first, space, last = noun.rpartition(" ")
    if many:
        forms = [pluralize(last), f"{last} items", _IRREGULAR.get(last, last)]
    else:
        forms = [singularize(last), *(one for one, several in _IRREGULAR.items() if several == last)]
    return {first + space + form for form in forms}


def _fitting(phrase: str, things: Sequence[Thing], schema: StoredSchema, many: bool = False) -> list[int]:
    """Find the objects that a phrase such as "red cubes" or "white car with 4 doors" may mean."""
    meanings: dict[str, Mapping[str, Sequence[str]]] = {"with": {}, "and": {}}
    for group in schema["groups"]:
        meanings |= dict.fromkeys([group["noun"]] if many else _noun_forms(group["noun"], False), group["where"])
    for name, value in {(name, thing[name]) for thing in things for name in schema["values"] if thing[name]}:
        words = {f"{value} {name}"}
        owners = [other for other, values in schema["values"].items() if value in values]
        if owners == [name]:
            words |= {value, *(_noun_forms(value, True) if many else ())}
        meanings |= {word: {name: [value]} for word in words}
        # Where a value is a group's noun, as "car" is of "cars", it means that group.
        for group in schema["groups"]:
            if value in group["where"].get(name, ()) and group["noun"] in _noun_forms(value, True):
                meanings[group["noun"] if many else value] = group["where"]
    unread, demands = phrase.split(), list[tuple[str, Sequence[str]]]()
    while unread:
        starts = [" ".join(unread[:count]).removesuffix(",") for count in range(len(unread), 0, -1)]
        if not (longest := next(filter(meanings.__contains__, starts), None)):
            raise Unsolvable(f"no object is {starts[0]!r}")
        demands += meanings[longest].items()
        del unread[: len(longest.split())]
    return [i for i, thing in enumerate(things) if all(thing[name] in (None, *values) for name, values in demands)]


def solve_described(text: str, things: Sequence[Thing], schema: StoredSchema | None = None) -> int:
    """Find the referent of a plain or a named text, among all the objects of the scene."""
    schema, sides = schema or _CLEVR, "|".join(_SIDES)
    if match := re.fullmatch(rf"The ({sides}) one of the two (.+)", text):
        pair = _fitting(match[2], things, schema, many=True)
    elif match := re.fullmatch(rf"The ({sides}) one of the (.+?) and the (.+)", text):
        pair = [_only(_fitting(phrase, things, schema), repr(phrase)) for phrase in match.groups()[1:]]
    else:
        phrase = text.removeprefix("The ")
        try:
            return int(_only(_fitting(phrase, things, schema), repr(phrase)))
        except Unsolvable:  # A first word such as "left" is a side only where it is no part of a description.
            if not (match := re.fullmatch(rf"({sides}) (.+)", phrase)):
                raise
            pair = _fitting(match[2], things, schema)
    return _ordered(pair, things, _SIDES[match[1]])[0]


def one_change_suffices(text: str, things: Sequence[Thing]) -> bool:
    """Say whether changing one value of one CLEVR object can give an implicit expression another referent."""
    solution = solve_implicit(text, things)
    # A change to any other object, or of any other attribute, leaves the pair standing.
    for index, name in product((solution.target, solution.partner), solution.attributes):
        for value in WORDS[name]:
            changed = [{**thing, name: value} if place == index else thing for place, thing in enumerate(things)]
            pairs = read_expression(text, changed).pairs
            if len(pairs) == 1 and max(pairs[0], key=lambda i: _extent(things[i], solution.side)) != solution.target:
                return True
    return False


def _described(phrase: str, things: Sequence[Thing]) -> list[int]:
    words = set(phrase.split()) - {"object"}
    return [index for index, thing in enumerate(things) if words <= {thing[name] for name in WORDS}]


def solve_explicit(text: str, things: Sequence[Thing]) -> int:
    """Find the referent of "The red cube", "The cube left of the red object" or "… with the same size as the …"."""
    link = r"(left) of|(right) of|in (front) of|(behind)|with the same (color|material|shape|size) as"
    match = re.fullmatch(rf"the (.+?)(?: (?:{link}) the (.+))?", text.lower())
    if not match:
        raise Unsolvable("the wording is unknown")
    subject, *sides, shared, landmark = match.groups()
    candidates = _described(subject, things)
    if landmark:
        anchor = _only(_described(landmark, things), "landmark")
        candidates = [index for index in candidates if index != anchor]
        if shared:
            candidates = [index for index in candidates if things[index][shared] == things[anchor][shared]]
        else:
            side = next(filter(None, sides))
            candidates = [index for index in candidates if any(_beyond(things[index], things[anchor], side))]
            if not all(_beyond(things[_only(candidates, "referent")], things[anchor], side)):
                raise Unsolvable(f"the scene and the picture disagree on which object is {side}")
    return int(_only(candidates, "referent"))


def is_dead_end(kind: str, attributes: Sequence[str], values: Sequence[str], things: Sequence[Thing]) -> bool:
    """Say whether some pair has the values before the first `[NONE]`, and no such pair meets the next attribute."""
    step = _KINDS[kind].masks
    known = [value for value in values if value != "[NONE]"]
    met = len(known) // step
    if not 0 < met < len(attributes) or list(values) != known + ["[NONE]"] * (step * (len(attributes) - met)):
        return False
    pairs = [
        (first, second)
        for index, first in enumerate(things)
        for second in things[:index]
        if all(
            {first[name], second[name]} == set(known[k * step : (k + 1) * step])
            for k, name in enumerate(attributes[:met])
        )
    ]
    following = attributes[met]
    return bool(pairs) and not any(_holds(kind, a, b, following) for a, b in pairs)
