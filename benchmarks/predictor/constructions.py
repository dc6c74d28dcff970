"""Fills the wordings of constructions.txt for a scene, and works out each one's true answer from the scene graph.

It shares no code with the predictor. A sentence is left out where a side is a close call, or where the picture and the
ground disagree on it.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from pathlib import Path

from cases import SIDES, Case

from clevr_implicit_builder.expressions.annotation import scene_objects
from clevr_implicit_builder.expressions.comparisons import clearly_beyond
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES, VALUES
from tie_models.predictor.result import OK

# For each side: its name, its superlative, its direction, the relation, and that relation from the landmark's view.
WORDS = {
    "left": ("left", "leftmost", "left", "to the left of", "to its right"),
    "right": ("right", "rightmost", "right", "to the right of", "to its left"),
    "front": ("front", "frontmost", "forward", "in front of", "behind it"),
    "behind": ("back", "rearmost", "back", "behind", "in front of it"),
}
ANSWERABLE, UNANSWERABLE, TRIES = 8, 3, 600
"""For each wording: the most sentences with one referent and with none or several, and the scenes that are tried."""


class CloseCall(Exception):
    """The scene does not settle a side or a distance."""


class Draw:
    """A scene, with a random choice for each slot of a wording. Its methods take and give lists of objects' indices."""

    def __init__(self, row: DatasetRow, draw: random.Random, two_directions: bool) -> None:
        self.row, self.things, self.all = row, row["objects"], list(range(len(row["objects"])))
        self.attribute, self.second_attribute = draw.sample(ATTRIBUTES, 2)
        self.side = draw.choice(["left", "right"] if two_directions else list(WORDS))
        self.second_side = draw.choice(["front", "behind"] if two_directions else list(WORDS))
        self.value = {name: draw.choice(self.things)[name] for name in VALUES}
        self.landmark, self.rank = draw.choice(self.all), draw.choice([2, 2, 3])
        self.name = f"the {self.things[self.landmark]['color']} {self.things[self.landmark]['shape']}"
        self.slots = {
            **self.value,
            **dict(zip(("side", "most", "way", "rel", "inverse"), WORDS[self.side], strict=True)),
            **dict(zip(("side2", "most2"), WORDS[self.second_side], strict=False)),
            **dict(zip(("adj", "place"), map(draw.choice, SIDES[self.side]), strict=True)),
            **dict(zip(("adj2", "place2"), map(draw.choice, SIDES[self.second_side]), strict=True)),
            "A": self.attribute,
            "B": self.second_attribute,
            "it": self.name,
            "nth": {2: "second", 3: "third"}[self.rank],
            "sizer": {"small": "smaller", "large": "larger"}[self.value["size"]],
        }

    def having(self, name: str, among: Sequence[int] | None = None, wanted: bool = True) -> list[int]:
        indices = self.all if among is None else among
        return [k for k in indices if (self.things[k][name] == self.value[name]) == wanted]

    def agree(self, first: int, second: int, name: str | None = None) -> bool:
        return bool(self.things[first][name or self.attribute] == self.things[second][name or self.attribute])

    def pair(self, among: Sequence[int], either: bool = False) -> list[int]:
        names = [self.attribute, self.second_attribute][: 1 + either]
        pairs = [pair for pair in combinations(among, 2) if any(self.agree(*pair, name) for name in names)]
        return list(pairs[0]) if len(pairs) == 1 else []

    def beyond(self, first: int, second: int, side: str) -> bool:
        scene = scene_objects(self.things), [thing["bbox"] for thing in self.things]
        ahead, behind = (clearly_beyond(*scene, *pair, side, 480) for pair in ((first, second), (second, first)))
        if ahead == behind:
            raise CloseCall
        return ahead

    def ranked(self, among: Sequence[int], rank: int = 1, side: str | None = None) -> list[int]:
        return [k for k in among if sum(self.beyond(j, k, side or self.side) for j in among if j != k) == rank - 1]

    def others(self, among: Sequence[int]) -> list[int]:
        """All but the landmark, which its name must single out."""
        if sum(self.name == f"the {thing['color']} {thing['shape']}" for thing in self.things) > 1:
            raise CloseCall
        return [k for k in among if k != self.landmark]

    def related(self, among: Sequence[int], wanted: bool = True) -> list[int]:
        return [k for k in self.others(among) if self.beyond(k, self.landmark, self.side) == wanted]

    def beyond_all(self, among: Sequence[int], landmarks: Sequence[int]) -> list[int]:
        return [k for k in among if k not in landmarks and all(self.beyond(k, j, self.side) for j in landmarks)]

    def nearest(self) -> list[int]:
        place = [thing["position"][:2] for thing in self.things]
        first, second, *_ = sorted((math.dist(place[k], place[self.landmark]), k) for k in self.others(self.all))
        if second[0] < 1.15 * first[0]:
            raise CloseCall
        return [first[1]]

    def odd(self, among: Sequence[int]) -> list[int]:
        if len(among) < 3:
            raise CloseCall
        return [k for k in among if sum(self.agree(k, j) for j in among) == 1]


REFERENTS: dict[str, Callable[[Draw], list[int]]] = {
    "other of the pair": lambda d: d.ranked(d.pair(d.all), 2),
    "pair by size": lambda d: d.having("size", d.pair(d.all)),
    "pair by shape": lambda d: d.having("shape", d.pair(d.all)),
    "pair by either": lambda d: d.ranked(d.pair(d.all, either=True)),
    "pair without a shape": lambda d: d.ranked(d.pair(d.having("shape", wanted=False))),
    "side without a shape": lambda d: d.ranked(d.having("shape", wanted=False)),
    "shape without a color": lambda d: d.having("color", d.having("shape"), wanted=False),
    "relation": lambda d: d.related(d.having("shape")),
    "not in relation": lambda d: d.related(d.having("shape"), wanted=False),
    "relation to all": lambda d: d.beyond_all(d.having("color"), d.having("shape")),
    "side in relation": lambda d: d.ranked(d.related(d.all), side=d.second_side),
    "nearest": Draw.nearest,
    "same as": lambda d: [k for k in d.others(d.all) if d.agree(k, d.landmark)],
    "ordinal": lambda d: d.ranked(d.having("shape"), d.rank),
    "ordinal of all": lambda d: d.ranked(d.all, d.rank),
    "two directions": lambda d: [
        k for k in d.ranked(d.having("shape")) if k in d.ranked(d.having("shape"), 1, d.second_side)
    ],
    "odd one": lambda d: d.odd(d.all),
    "odd shape": lambda d: d.odd(d.having("shape")),
    "side of a color": lambda d: d.ranked(d.having("color")) if len(d.having("color")) == 2 else [],
    "no referent": lambda d: [],
}


def constructions(rows: Sequence[DatasetRow], draw: random.Random) -> Iterator[Case]:
    """Sentences with one referent, which must be found, and with none or several, which must not be "ok"."""
    lines = Path(__file__).with_name("constructions.txt").read_text("utf-8").splitlines()
    for kind, wording in (line.split(" | ") for line in lines if " | " in line):
        wanted = {True: ANSWERABLE, False: UNANSWERABLE}
        for row in draw.choices(rows, k=TRIES):
            drawn = Draw(row, draw, kind == "two directions")
            try:
                found = REFERENTS[kind](drawn)
            except CloseCall:
                continue
            if wanted[is_answerable := len(found) == 1]:
                wanted[is_answerable] -= 1
                answer = (row["objects"][found[0]]["bbox"], OK) if is_answerable else (None, None)
                yield Case(row["image"], wording.format(**drawn.slots), *answer)
