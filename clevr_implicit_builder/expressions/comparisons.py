"""The comparisons that single out one pair of objects (§3.1.2 and Appendix A of the paper)."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

from clevr_implicit_builder.expressions.kinds import PAPER_KINDS, comparison_kind
from clevr_implicit_builder.scenes.scene import lead
from clevr_implicit_builder.scenes.schema import EVERYTHING, Group, Schema, Thing
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES
from vl_common.boxes import centre

Cell = tuple[str, int]
"""A cell of the paper's Table 2: the kind of comparison and its number of attributes."""

TABLE_2: dict[Cell, int] = {
    ("same", 1): 3000,
    ("same", 2): 3000,
    ("same", 3): 3000,
    ("same", 4): 2905,
    ("different", 2): 1553,
    ("different", 3): 3000,
    ("different", 4): 3000,
}
PAPER_IMAGES = 10_000
MIN_OBJECTS = 3

WORLD_MARGIN = 0.2  # CLEVR's own threshold for a spatial relation
PICTURE_MARGIN = 0.01  # of the image's width
PHOTOGRAPH_MARGIN = 0.02  # wider, as people's boxes are looser than a renderer's
MIN_REFERENT_SHARE = 0.015  # of a photograph's width: the side of a square with the referent's area
MIN_REFERENT_PIXELS = 4


def cell_name(kind: str, count: int) -> str:
    """Name a cell of the paper's Table 2, as in "same-2"."""
    return f"{kind}-{count}"


@dataclass(frozen=True)
class Comparison:
    """Two objects, by index, that alone in their group pass a kind's test on all of these attributes."""

    kind: str
    pair: tuple[int, int]
    attributes: tuple[str, ...]
    noun: str = EVERYTHING

    @property
    def cell(self) -> Cell:
        return self.kind, len(self.attributes)


Look = tuple[str, ...]
"""An object's value of each attribute."""


@lru_cache(maxsize=2**15)  # CLEVR has 96 looks, and so 9,216 pairs of them
def _tests_passed(kinds: tuple[str, ...], attributes: tuple[str, ...], first: Look, second: Look) -> tuple[int, ...]:
    """Test a pair with each kind. Each result has one bit for each attribute, which is set where the test holds."""
    return tuple(
        sum(holds << place for place, holds in enumerate(map(comparison_kind(kind).holds, attributes, first, second)))
        for kind in kinds
    )


def unique_comparisons(
    objects: Sequence[Thing], attributes: tuple[str, ...] = ATTRIBUTES, kinds: tuple[str, ...] = PAPER_KINDS
) -> Iterator[Comparison]:
    """Yield, for each pair and kind, all attributes on which the pair passes the test, if no other pair does too."""
    if len(objects) < MIN_OBJECTS:
        return
    looks = [tuple(map(thing.__getitem__, attributes)) for thing in objects]
    passed = {(i, j): _tests_passed(kinds, attributes, a, b) for (i, a), (j, b) in combinations(enumerate(looks), 2)}
    counts = Counter(passed.values())
    for pair, results in passed.items():
        if counts[results] > 1:
            continue
        for place, bits in enumerate(results):
            if not bits:
                continue
            for other in counts:
                if other[place] & bits == bits and other != results:
                    break
            else:
                names = tuple(name for k, name in enumerate(attributes) if bits >> k & 1)
                yield Comparison(kinds[place], pair, names)


def whole_groups(
    objects: Sequence[Thing], schema: Schema, ruled_out: Collection[str] = ()
) -> Iterator[tuple[Group, list[int]]]:
    """Yield the groups that have three members or more and no unknown value, each with its members' indices."""
    for group in schema.groups:
        members = None if group.noun in ruled_out else group.members(objects)
        if members and len(members) >= MIN_OBJECTS:
            yield group, members


def group_comparisons(
    objects: Sequence[Thing], schema: Schema, ruled_out: Collection[str] = (), kinds: tuple[str, ...] = PAPER_KINDS
) -> Iterator[Comparison]:
    """Yield the unique comparisons within each of the schema's groups, less those whose noun is `ruled_out`."""
    for group, members in whole_groups(objects, schema, ruled_out):
        for found in unique_comparisons([objects[index] for index in members], tuple(group.attributes), kinds):
            first, second = found.pair
            yield Comparison(found.kind, (members[first], members[second]), found.attributes, group.noun)


def clearly_beside(first: Sequence[float], second: Sequence[float], side: str, width: int) -> bool:
    """Say whether a photograph's box `first` is large enough to be a referent, and is on `side` of `second`."""
    if min(first[2:]) < MIN_REFERENT_PIXELS or first[2] * first[3] < (MIN_REFERENT_SHARE * width) ** 2:
        return False
    sign = 1 if side == "right" else -1
    return sign * (centre(first)[0] - centre(second)[0]) >= PHOTOGRAPH_MARGIN * width


def clearly_beyond(
    objects: Sequence[Thing], boxes: Sequence[Sequence[float]], first: int, second: int, side: str, width: int
) -> bool:
    """Say whether `first` is on `side` of `second` both in the world and in the picture."""
    if lead(objects[first], objects[second], side) < WORLD_MARGIN:
        return False
    axis = 0 if side in ("left", "right") else 1
    sign = 1 if side in ("right", "front") else -1
    if sign * (centre(boxes[first])[axis] - centre(boxes[second])[axis]) < PICTURE_MARGIN * width:
        return False
    # People judge depth by where things meet the ground, so the lower edges must agree as well.
    return axis == 0 or sign * (boxes[first][1] + boxes[first][3] - boxes[second][1] - boxes[second][3]) > 0
