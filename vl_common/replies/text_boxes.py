"""Finds the boxes or points in a piece of text, and ranks them by which one the writer means.

Each way of writing one has a finder. Every repetition in the patterns is bounded, so time is linear in the length.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from .names import COORDINATE_NAMES, NamedNumbers, four_named, plain_name

KOSMOS_GRID = 32

_DECIMAL = r"[-+]?(?:\d{1,20}(?:\.\d{0,30})?|\.\d{1,30})(?:e[-+]?\d{1,3})?"
_UNIT = r"(?: ?(?:px|pixels|%))?"
_NUMBER = rf"(?<![\w.])({_DECIMAL}){_UNIT}(?!\w|\.\d)"  # the digits in "bbox_2d" and "x1" are no numbers
_RUN_OF_FOUR = "(?: ?[,;] ?| )".join([_NUMBER] * 4) + r"(?! ?[,;]? ?[-.]?\d)"

_PAIR = rf"[\[(] ?{_NUMBER}(?: ?, ?| ){_NUMBER} ?[\])]"
_LOCATION_TOKEN = r"<(?:loc_?|bin_|[xy]_)?(\d{1,4})> ?"

_DECORATION = re.compile(r"\\(?:left|right|[,;! ]|(?=[\[\](){}\"_]))|[*`$]")
_PRINTED_SCALAR = re.compile(rf"\b(?:np\.[a-z]{{3,5}}\d{{0,2}}|tensor)\(({_DECIMAL})\)")
_POINT_TAG = re.compile(r"<points? [^<>]{0,2000}>|<(?:point|\|point_start\|)>[^<>]{0,2000}")
_NAMED_POINT = re.compile(rf"[{{(] ?[\"']?x[\"']? ?[:=] ?({_DECIMAL}), ?[\"']?y[\"']? ?[:=] ?({_DECIMAL}) ?[}})]")
_OUTLINE = re.compile(rf"(?:{_PAIR} ?, ?){{2,2000}}{_PAIR}")
# What stands before numbers that are something else. "The same color: [...]" is a box, and "its color is (...)" is not.
_OTHER = r"(?:score|label|logit|mask|polygon|segmentation|outline|contour|colou?r|(?:image_)?size|shape)s?"
_BEFORE_OTHER_NUMBERS = (
    rf"(?:[\"']{_OTHER}[\"']: ?|\b{_OTHER} ?= ?|(?:^|[.;,:{{(-] ?|\b(?:its|image|with|rgba) ){_OTHER}(?::| is| of)? ?"
    r"|\b(?:rgba|cmyk|hsla|torch\.size):? ?)"
)
_BEFORE_POINTS = r"(?:[\"']points?(?:_2d)?[\"']: ?|points? ?= ?|(?<!corner )points:)"
_NO_POINT = re.compile(rf"{_BEFORE_OTHER_NUMBERS}(?:tensor|array)?[\[( ]{{0,6}}$")
_NO_BOX = re.compile(rf"(?:{_BEFORE_OTHER_NUMBERS}|{_BEFORE_POINTS})(?:tensor|array)?[\[( ]{{0,6}}$")

_OPENS_BOX_TOKEN = re.compile(r"<(?:b?box|\|box_start\||\|det\|)>[\[ ]{0,4}$")
_LABEL_OR_TAG = re.compile(
    r"<(?:ref|p|phrase|\|ref\||\|object_ref_start\|)>[^<>]{0,500}|<points? [^<>]{0,2000}>[^<>]{0,500}|</?[^<>]{1,40}>"
    r"|\"[^\"]{0,500}\"|(?<!\w)'[^']{0,500}'|(?<=[{,] )\w{1,30}(?=: ?[\"'\d])|(?<=\{) ?\w{1,30}:"
    r"|\b(?:json|tensor|array)\b"
)


class _Mention(NamedTuple):
    """One box or point, and where the text has it."""

    start: int
    end: int
    numbers: list[float]


_Found = Iterator[_Mention]


def _tidied(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).lower().replace("−", "-").replace("\\n", " ")
    return _PRINTED_SCALAR.sub(r"\1", " ".join(_DECORATION.sub("", text).split()))


def _floats(numbers: Sequence[str]) -> list[float]:
    return [float(number) for number in numbers]


def _lead(text: str, position: int) -> str:
    return text[max(0, position - 80) : position]


def _location_tokens(text: str) -> _Found:
    """Find four location tokens: PaliGemma's `<loc0512>`, Florence-2's `<loc_100>`, OFA's `<bin_10>` or `<10>`."""
    for found in re.finditer(_LOCATION_TOKEN * 4, text):
        yield _Mention(*found.span(), _floats(found.groups()))


def _grid_cells(text: str) -> _Found:
    """Find Kosmos-2's two cells. The box, in fractions, joins their centres, or covers both if they are in line."""
    for found in re.finditer(r"<patch_index_(\d{1,4})> ?" * 2, text):
        (top, left), (bottom, right) = (divmod(int(cell), KOSMOS_GRID) for cell in found.groups())
        inset = 0 if top == bottom or left == right else 0.5
        edges = left + inset, top + inset, right + 1 - inset, bottom + 1 - inset
        yield _Mention(*found.span(), [edge / KOSMOS_GRID for edge in edges])


def _numbers_of(pieces: Sequence[str]) -> list[float] | None:
    """Return the four numbers among a list's items. A label may stand beside them, but "3 cubes" is no coordinate."""
    numeric = [piece.strip("\"' ") for piece in pieces if re.search(r"\d", piece)]
    found = [re.fullmatch(_NUMBER, piece) for piece in numeric]
    return [float(number[1]) for number in found if number] if len(found) == 4 and all(found) else None


def _list_of_four(content: str) -> list[float] | None:
    first_box = content.partition(";")[0]  # CogVLM and Shikra put a semicolon between boxes
    words = first_box.split()
    without_grouping = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", content)  # 1,200, 300, 1,400, 500
    with_decimal_points = re.sub(r"(?<=\d),(?!\d{3}(?!\d))", ".", content)  # 48,5; 160; 168,5; 240
    return (
        _numbers_of(first_box.split(","))
        or (_numbers_of(words) if len(words) == 4 else None)
        or _numbers_of(with_decimal_points.split(";"))
        or _numbers_of(without_grouping.split(", "))
    )


def _bracketed(text: str) -> _Found:
    for found in re.finditer(r"[\[({<]([^\[\](){}<>]{7,600})[\])}>]", text):
        if (numbers := _list_of_four(found[1])) and not _NO_BOX.search(_lead(text, found.start())):
            yield _Mention(*found.span(), numbers)


def _two_corners(text: str) -> _Found:
    """Find Qwen2-VL's `(100,500),(350,750)`, and two points that the words around them call corners."""
    for first, second in pairwise(re.finditer(_PAIR, text)):
        lead, between = _lead(text, first.start()), text[first.end() : second.start()]
        if len(between) > 100 or _NO_BOX.search(lead):
            continue
        side_by_side = re.fullmatch(r"[ ,;–-]{0,4}(?:to|>|→)? ?", between)
        called_corners = re.search(r"corner|(?:bottom|lower).?right|(?:top|upper).?left|x_?(?:2|max)|右下", between)
        called_a_box = between.strip(", ") == "and" and re.search(r"box|corner", lead)
        numbers = _floats(first.groups() + second.groups())
        left, top, right, bottom = numbers
        explains_the_axes = left == top == 0 and right == bottom
        encloses_something = left < right and top < bottom and not explains_the_axes
        if side_by_side or (encloses_something and (called_corners or called_a_box)):
            yield _Mention(first.start(), second.end(), numbers)


def _named(text: str) -> _Found:
    """Find named coordinates such as `x1=48, x2=168, …`, in any order, as prose, JSON or XML."""
    word = r"(?:[xy] (?:min|max)|cent(?:er|re) [xy]|[a-z][a-z0-9_]{0,15}(?:-min|-max)?)"
    pattern = rf"(?<!\w)({word})(?: \([a-z -]{{1,30}}\))?[\"']?(?: ?[:=>] ?| )[\"']?{_NUMBER}"
    named = [found for found in re.finditer(pattern, text) if plain_name(found[1]) in COORDINATE_NAMES]
    fours = [named[start : start + 4] for start in range(len(named) - 3)]
    taken: set[int] = set()
    # A width and a height that come before the position may be the image's own, so those are the last resort.
    for four in sorted(fours, key=lambda four: plain_name(four[0][1]) in ("width", "height")):
        box = four_named({plain_name(found[1]): float(found[2]) for found in four})
        if box and taken.isdisjoint(starts := [found.start() for found in four]):
            taken.update(starts)
            yield _Mention(four[0].start(), four[-1].end(), NamedNumbers(*box))


def _after_the_word_box(text: str) -> _Found:
    """Find MiniCPM-V's `<box>100 500 350 750</box>`, and "bounding box: 48, 160, 168, 240"."""
    tagged = rf"(?:(?<=box>)|(?<=box_start\|>)) ?{_RUN_OF_FOUR}(?= ?<)"
    announced = rf"(?:box|box_2d|coordinates)[\"']?(?: is| are)?(?: at)? ?[:=]? ?{_RUN_OF_FOUR}"
    for found in re.finditer(f"{tagged}|{announced}", text):
        yield _Mention(*found.span(), _floats([number for number in found.groups() if number]))


def _pairs(text: str) -> _Found:
    """Find points such as `(40, 64)`, `[40, 64]` and `<point>40 64</point>`."""
    for found in re.finditer(rf"{_PAIR}|(?<=point>) ?{_NUMBER},? ?{_NUMBER}(?= ?<)", text):
        if not _NO_POINT.search(_lead(text, found.start())):
            yield _Mention(*found.span(), _floats([number for number in found.groups() if number]))


def _named_points(text: str) -> _Found:
    """Find Molmo's `<point x="17.0" y="66.5">`, and `x=40, y=64` in either order."""
    axis = rf"(?<!\w)([xy])(\d{{0,2}})[\"']? ?[:=] ?[\"']?{_NUMBER}[\"']?"
    for found in re.finditer(rf"{axis}(?:,| and)? ?[\"']?{axis}", text):
        if found[1] != found[4] and found[2] == found[5]:
            values = {found[1]: float(found[3]), found[4]: float(found[6])}
            yield _Mention(*found.span(), NamedNumbers([values["x"], values["y"]], ("xy",)))


def _numbered_points(text: str) -> _Found:
    """Find Molmo2's `<points coords="1 1 250 600 2 900 800">`: the image's number, then an id, x and y for each."""
    for tag in re.finditer(r"<points? [^<>]{0,200}?coords=[\"'][\d.]{1,6}((?: \d{1,4}){3,3000})", text):
        for found in re.finditer(r" \d+ (\d+) (\d+)", tag[1]):
            yield _Mention(tag.start(1) + found.start(), tag.start(1) + found.end(), _floats(found.groups()))


def _two_location_tokens(text: str) -> _Found:
    """Find a point such as `<loc_500><loc_850>`. A longer run of tokens is a box or an outline."""
    for run in re.finditer(rf"(?:{_LOCATION_TOKEN}){{2,2000}}", text):
        if len(numbers := re.findall(_LOCATION_TOKEN, run[0])) == 2:
            yield _Mention(*run.span(), _floats(numbers))


def _after_a_name(text: str, count: int) -> _Found:
    """Find our own short form: a name, then `count` whole numbers with no spaces, as in `gray cube=28,38`."""
    numbers = ",".join([r"(\d{1,4})"] * count)
    for found in re.finditer(rf"(?<=[^\W\d_]{{2}}=){numbers}(?![,.]?\d)", text):
        if not _NO_POINT.search(_lead(text, found.start())):
            yield _Mention(*found.span(), _floats(found.groups()))


def _alone(text: str, count: int) -> list[list[float]]:
    """Find `count` numbers in a row, in a text that has no others. After an unclosed bracket, the last may be cut."""
    found = re.search("(?: ?[,;] ?| )".join([_NUMBER] * count), text)
    if not found or len(re.findall(_NUMBER, text)) != count:
        return []
    return [] if re.search(r"(?:[\[(]|(?:box|point)>) ?$", _lead(text, found.start())) else [_floats(found.groups())]


def _in_order(mentions: Iterable[_Mention]) -> list[_Mention]:
    """Sort mentions into the text's order. Where two overlap, the one that starts first stays."""
    kept: list[_Mention] = []
    for mention in sorted(mentions, key=lambda mention: mention.start):
        if not kept or mention.start >= kept[-1].end:
            kept.append(mention)
    return kept


def has_words(text: str) -> bool:
    """Say whether the text holds anything but punctuation, tags, keys and the labels that detections come with."""
    return bool(re.search(r"[^\W\d_]", _LABEL_OR_TAG.sub("", text)))


def _is_bare_list(text: str, mentions: Sequence[_Mention]) -> bool:
    if all(text.startswith("<", mention.start) for mention in mentions):  # location tokens, whose labels are unmarked
        return True
    # Once its special tokens are dropped, Qwen2-VL's label touches its box: `cube(40,64),(140,96)ball(300,10),…`.
    touching = re.compile(r"\w(?:[\w ,'-]{0,300}\w)?(?=\(\0)")
    edges = [0, *(edge for mention in mentions for edge in mention[:2]), len(text)]
    gaps = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    rest = "\0".join("" if gap == " and " or touching.match(f"{gap}(\0") else gap for gap in gaps[:-1])
    return not has_words(f"{rest}\0{gaps[-1]}")


def _lists(text: str, mentions: Sequence[_Mention]) -> list[list[_Mention]]:
    """Group the mentions that stand in one list, or in one tag, with no words between them."""
    lists: list[list[_Mention]] = []
    depth = position = 0
    for mention in mentions:
        gap = text[position : mention.start]
        enclosed = depth > 0
        for bracket in re.findall(r"[\[\]{}]|<points |\">", gap):
            depth = max(0, depth + (1 if bracket[0] in "[{<" else -1))
            enclosed = enclosed and depth > 0
        if lists and enclosed and not has_words(gap):
            lists[-1].append(mention)
        else:
            lists.append([mention])
        position = mention.end
    return lists


def _ranked(text: str, found: Iterable[_Mention], first: bool) -> list[list[float]]:
    """Rank mentions by which is meant. A bare list stands as it is, and in prose the last comes first."""
    mentions = _in_order(found)
    if not first and not _is_bare_list(text, mentions):
        lists = _lists(text, mentions)[::-1]
        lists.sort(key=lambda each: not _OPENS_BOX_TOKEN.search(_lead(text, each[0].start)))
        mentions = [mention for each in lists for mention in each]
    return [mention.numbers for mention in mentions]


def boxes_in(text: str, first: bool = False) -> list[list[float]]:
    """Return the four numbers of each box, starting with the one that is meant; with `first`, in the text's order.

    Numbers that are merely near each other are never a box, and nor are points, an outline, a colour or a size.
    """
    if not re.search(r"\d", text):
        return []
    text = _NAMED_POINT.sub(r"(\1, \2)", _POINT_TAG.sub("<point>", _tidied(text)))
    text = _OUTLINE.sub("<outline>", text)
    finders = (_location_tokens, _grid_cells, _bracketed, _two_corners, _named, _after_the_word_box)
    mentions = [mention for finder in finders for mention in finder(text)]
    return _ranked(text, [*mentions, *_after_a_name(text, 4)], first) or _alone(text, 4)


def points_in(text: str, first: bool = False) -> list[list[float]]:
    """Return the two numbers of each point, in the order that `boxes_in` gives boxes."""
    text = _tidied(text)
    finders = (_pairs, _named_points, _numbered_points, _two_location_tokens)
    mentions = [mention for finder in finders for mention in finder(text)]
    return _ranked(text, [*mentions, *_after_a_name(text, 2)], first) or _alone(text, 2)
