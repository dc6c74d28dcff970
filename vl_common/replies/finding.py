"""Finds the box, point or choice that a reply means. A reply may be text, JSON, or what a library returns.

1. Only what follows the thinking counts. Where the reply marks its answer, the first one after the mark counts.
2. A bare list of detections is ranked, so its first counts.
3. Prose works towards its answer, so its last counts.
4. An outline, a colour or a size is no box.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .echoes import without_echoed_prompt
from .names import NamedNumbers, four_named, plain_name
from .text_boxes import boxes_in, has_words, points_in
from .thinking import answer_of, marked_answer, without_thinking

LONGEST_REPLY = 1_000_000
"""The most characters that a reply may have, thinking included. A longer reply is unreadable."""
MAX_REPLY_CHARACTERS = 20_000
"""The most characters of a reply that stored results keep."""
DEEPEST_NESTING = 12
"""The most levels of lists and objects that are searched for an answer."""

_ANSWER_KEY = re.compile(r"(?:final)?answer")
_KEY_OF_OTHER_THINGS = (
    r"think|thought|reason|analysis|explanation|score|logit|confidence|label|class|ids$"
    r"|mask|polygon|segment|outline|contour|^(?:colou?rs?|rgba?|shape|(?:image|original|target)?sizes?)$"
)

_Numbers = Iterator[list[float]]
"""The numbers of each box or point, starting with the one that is meant."""


def plain(reply: Any) -> Any:
    """Return a reply in plain types: an array as a list, a result object as a dictionary, and JSON text parsed.

    Text loses a prompt that it echoes.
    """
    if hasattr(reply, "tolist"):
        reply = reply.tolist()
    if hasattr(reply, "bbox") and not isinstance(reply, Mapping):
        return {"bbox": reply.bbox, "status": getattr(reply, "status", None)}
    if not isinstance(reply, str):
        return reply
    if len(reply) > LONGEST_REPLY:
        return ""
    reply = without_echoed_prompt(reply)
    return reply if (whole := _parsed(reply)) is None else whole


def plain_answer(reply: Any) -> Any:
    """Return a reply in plain types, as `plain` does, with text narrowed to what it calls its answer."""
    reply = plain(reply)
    return plain(answer_of(reply)) if isinstance(reply, str) else reply


def _parsed(text: str) -> Any:
    """Return the JSON list or object that the text spells, in a code fence or not, or else None."""
    text = text.strip().strip("`").removeprefix("json").strip()
    try:
        return json.loads(text, strict=False) if text.startswith(("[", "{")) and '"' in text else None
    except (ValueError, RecursionError):
        return None


def json_and_text(text: str) -> Iterator[Any]:
    """Yield the text's pieces in order: each JSON object that it holds, parsed, and the strings between them."""
    depth = opened = position = 0
    for bracket in re.finditer(r"[\[\]{}]|```", text):
        if bracket[0] in "[{":
            opened = opened if depth else bracket.start()
            depth += 1
        elif bracket[0] == "```":
            depth = 0
        elif depth != 1:
            depth = max(0, depth - 1)
        else:
            depth = 0
            if "{" in (inside := text[opened : bracket.end()]) and (parsed := _parsed(inside)) is not None:
                yield from (text[position:opened], parsed)
                position = bracket.end()
    yield text[position:]


def _numbers(values: Iterable[Any]) -> list[float] | None:
    """Return all of `values` as numbers, or None if one is anything else."""
    numbers = []
    for value in values:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, bool):
            return None
        try:
            numbers.append(float(value.strip().removesuffix("px") if isinstance(value, str) else value))
        except (TypeError, ValueError, OverflowError):
            return None
    return numbers


def _point(value: Any) -> list[float] | None:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return _numbers([value.get("x"), value.get("y")])
    return _numbers(value) if isinstance(value, list | tuple) and len(value) == 2 else None


def _corners(first: Any, second: Any) -> list[float] | None:
    near, far = _point(first), _point(second)
    return near + far if near and far else None


def _box_of_list(items: Sequence[Any]) -> list[float] | None:
    if len(items) == 5:  # a label, and a box
        for label, rest in ((items[0], items[1:]), (items[4], items[:4])):
            if isinstance(label, str) and (numbers := _numbers(rest)):
                return numbers
    return _corners(*items) if len(items) == 2 and not isinstance(items[0], Mapping) else None


def _box_of_fields(fields: Mapping[str, object]) -> list[float] | None:
    if (named := four_named(fields)) and (numbers := _numbers(named[0])):
        return NamedNumbers(numbers, named[1])
    corners = _corners(fields.get("topleft"), fields.get("bottomright"))
    return NamedNumbers(corners, ("xyxy",)) if corners and isinstance(fields["topleft"], Mapping) else corners


def _point_of_fields(fields: Mapping[str, object]) -> list[float] | None:
    numbers = None if "width" in fields else _point(fields)
    return NamedNumbers(numbers, ("xy",)) if numbers else None


def _is_thought_or_prompt(fields: Mapping[str, object]) -> bool:
    """Say whether an object is a part of a conversation that holds no answer: thinking, or a turn by the user."""
    is_thought = fields.get("type") in ("thinking", "reasoning") or fields.get("thought") is True
    return is_thought or fields.get("role", fields.get("from")) in ("user", "system", "human")


@dataclass(frozen=True)
class _Search:
    """A walk through a reply for one kind of figure: boxes, or points."""

    count: int
    """The number of coordinates in one figure."""
    own_key: re.Pattern[str]
    """Matches the JSON keys under which such figures stand."""
    other_key: re.Pattern[str]
    """Matches the JSON keys whose numbers are something else."""
    in_text: Callable[[str, bool], list[list[float]]]
    of_fields: Callable[[Mapping[str, object]], list[float] | None]
    of_list: Callable[[Sequence[Any]], list[float] | None] = lambda items: None

    def distinct(self, reply: Any) -> list[list[float]]:
        """Return each figure once. One that is repeated with names, such as `x_min`, keeps the form of its list."""
        found: dict[tuple[float, ...], list[float]] = {}
        for numbers in self._anywhere(reply, 0):
            key = tuple(sorted(numbers))
            if key not in found or (isinstance(found[key], NamedNumbers) and not isinstance(numbers, NamedNumbers)):
                found[key] = numbers
        return list(found.values())

    def _anywhere(self, reply: Any, depth: int) -> _Numbers:
        reply = plain(reply) if depth <= DEEPEST_NESTING else None
        if isinstance(reply, str):
            yield from self._in_reply(without_thinking(reply), depth)
        elif isinstance(reply, Mapping):
            yield from self._in_fields({plain_name(name): value for name, value in reply.items()}, depth)
        elif isinstance(reply, list | tuple):
            yield from self._in_list(reply, depth)

    def _in_list(self, items: Sequence[Any], depth: int) -> _Numbers:
        if (numbers := _numbers(items)) is not None:
            if len(numbers) == self.count:
                yield numbers
        elif figure := self.of_list(items):
            yield figure
        else:
            yield from self._in_each(items, depth)

    def _in_each(self, values: Iterable[Any], depth: int) -> _Numbers:
        for value in values:
            yield from self._anywhere(value, depth + 1)

    def _in_fields(self, fields: Mapping[str, object], depth: int) -> _Numbers:
        yield from self._in_each((value for name, value in fields.items() if _ANSWER_KEY.fullmatch(name)), depth)
        if own := [value for name, value in fields.items() if self.own_key.fullmatch(name)]:
            yield from self._in_each(own, depth)
        elif numbers := self.of_fields(fields):
            yield numbers
        elif not _is_thought_or_prompt(fields):
            others = (name for name in fields if not (self.other_key.search(name) or _ANSWER_KEY.fullmatch(name)))
            yield from self._in_each((fields[name] for name in others), depth)

    def _in_reply(self, text: str, depth: int) -> _Numbers:
        if (marked := marked_answer(text)) is not None:
            if not (answers := list(self._in_pieces(marked, depth, first=True))):
                return
            yield from answers
        yield from self._in_pieces(text, depth, first=False)

    def _in_pieces(self, text: str, depth: int, first: bool) -> _Numbers:
        pieces = list(json_and_text(text))
        if not first and any(has_words(piece) for piece in pieces if isinstance(piece, str)):
            pieces.reverse()
        for piece in pieces:
            yield from self.in_text(piece, first) if isinstance(piece, str) else self._anywhere(piece, depth + 1)


_BOXES = _Search(
    count=4,
    own_key=re.compile(r"\w*box(?:es)?(?:2d)?|coordinates|coords|xyxy|xywh"),
    other_key=re.compile(f"{_KEY_OF_OTHER_THINGS}|point"),
    in_text=boxes_in,
    of_fields=_box_of_fields,
    of_list=_box_of_list,
)
_POINTS = _Search(
    count=2,
    own_key=re.compile(r"\w*points?(?:2d)?|coordinates?|coords|xy"),
    other_key=re.compile(f"{_KEY_OF_OTHER_THINGS}|box"),
    in_text=points_in,
    of_fields=_point_of_fields,
)


def find_boxes(reply: Any) -> list[list[float]]:
    """Return the numbers of each different box in a reply. The one that the reply means comes first.

    >>> find_boxes("The pair is [1, 1, 2, 2] and [5, 5, 6, 6]. The right one is [5, 5, 6, 6].")
    [[5.0, 5.0, 6.0, 6.0], [1.0, 1.0, 2.0, 2.0]]
    """
    return _BOXES.distinct(reply)


def find_points(reply: Any) -> list[list[float]]:
    """Return the numbers of each different point in a reply. The one that the reply means comes first."""
    return _POINTS.distinct(reply)


def is_still_working(broken_off: str) -> bool:
    """Say whether a reply that was cut short is prose on its way to an answer, so that any box in it is a draft.

    It is not, once it has marked its answer or when it opens with it.
    """
    text = without_thinking(broken_off)
    return marked_answer(text) is None and has_words(re.split(r"[\[{(<]|\d,? \d", text, maxsplit=1)[0])


def four_numbers(reply: Any) -> list[float] | None:
    """Return the numbers of the box that a reply means, or None if it holds no box."""
    return next(iter(find_boxes(reply)), None)


def _centre(box: list[float]) -> list[float] | None:
    """Return the middle of a box, in the box's own units. Numbers without names are taken for its two corners."""
    layout = box.layouts[0] if isinstance(box, NamedNumbers) else "xyxy"
    x, y, third, fourth = box
    width, height = (third - x, fourth - y) if layout == "xyxy" else (third, fourth)
    if min(width, height) < 0:
        return None
    middle = [x, y] if layout == "cxcywh" else [x + width / 2, y + height / 2]
    return NamedNumbers(middle, ("xy",)) if isinstance(box, NamedNumbers) else middle


def two_numbers(reply: Any) -> list[float] | None:
    """Return the numbers of the point that a reply means, or else of its box's centre, or None if it holds neither.

    The corners of a box are not points of their own.

    >>> two_numbers("<|box_start|>(390,392),(510,470)<|box_end|>")
    [450.0, 431.0]
    """
    boxes = [box for box in find_boxes(reply) if _centre(box)]
    corners = {tuple(corner) for box in boxes for corner in (box[:2], box[2:])}
    if points := [point for point in find_points(reply) if tuple(point) not in corners]:
        return points[0]
    return _centre(boxes[0]) if boxes else None


# A whole number that names a candidate: no part of a decimal or of coordinates, and no count, as in "the 2 cubes".
_CHOICE = re.compile(r"(?<![\w.])(?<!the )(?<!only )(?<!are )\d{1,4}(?!\w|\.\d|%)|(?<=the )\d{1,4}(?!\w|\.\d| \w)")
_COORDINATES = re.compile(r"[\[(][\d. ]{1,30}(?:,[\d. ]{1,30}){1,3}[\])]")
_OPENS_WITH_CHOICE = re.compile(
    r"\W{0,9}(?:(?:number|object|box|option) #?)?(\d{1,4})[*_\])]{0,3}(?:[.:,]\s|\n| -| \()"
)


def read_choice(reply: Any) -> int | None:
    """Return the number that a reply chooses, or None. A number that opens the reply on its own is the choice.

    >>> read_choice("Objects 2 and 5 are both red. The left one is 5.")
    5
    """
    reply = plain(reply)
    if isinstance(reply, Mapping):
        fields = {plain_name(name): value for name, value in reply.items()}
        named = [fields[name] for name in ("finalanswer", "answer", "choice", "number", "index") if name in fields]
        reply = named[0] if named else None
    if not isinstance(reply, str):
        numbers = _numbers(reply if isinstance(reply, list | tuple) else [reply]) or []
        return int(numbers[0]) if len(numbers) == 1 and numbers[0].is_integer() else None
    text = without_thinking(reply)
    marked = marked_answer(text)
    text = _COORDINATES.sub("", text if marked is None else marked).lower().strip()
    opening = _OPENS_WITH_CHOICE.match(text)
    goes_through_them_all = re.search(r"\n\W{0,9}(?:\w{1,9} #?)?\d{1,4}[*_]{0,3}[.:)]|\. (?:\w{1,9} )?2[.:] ", text)
    if opening and not goes_through_them_all:
        return int(opening[1])
    choices = _CHOICE.findall(text)
    return int(choices[-1 if marked is None else 0]) if choices else None
