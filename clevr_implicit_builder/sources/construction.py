"""Constructs scenes to order: the diagnostic config's twins, and the scenes of a recipe.

Random scenes hardly ever offer some comparisons, such as the only two of ten objects that differ in colour and size.
Here the comparison comes first, and the objects are chosen to fit it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

from clevr_implicit_builder.expressions.annotation import Annotated, expression_row, object_records, referents
from clevr_implicit_builder.expressions.comparisons import Comparison
from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS, PAPER_KINDS, comparison_kind
from clevr_implicit_builder.expressions.recipe import Recipe
from clevr_implicit_builder.expressions.wording import listed
from clevr_implicit_builder.render import Rendering
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.scene import DIRECTIONS, HALF_EXTENT, WIDTH, SceneObject, Vector
from clevr_implicit_builder.scenes.schema import CLEVR
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES, SIDES, VALUES
from clevr_implicit_builder.sources import sampling
from clevr_implicit_builder.sources.sampling import CLEVR_SIZES, EVERY_OBJECT, MIN_PIXELS, Drawn
from vl_common.boxes import iou
from vl_common.console import warn
from vl_common.errors import UserError
from vl_common.seeds import Stream

ATTRIBUTE_SETS = [names for count in range(len(ATTRIBUTES)) for names in combinations(ATTRIBUTES, count + 1)]
HARD_SIZE_COUNT = 3
"""How many of a recipe's numbers of objects the `hard` config takes, from the top."""
SEARCH_TRIES = 100
"""The tries at constructing a case whose kind has no proof of what is impossible."""


class Case(NamedTuple):
    """What a scene is constructed for."""

    kind: str
    attributes: tuple[str, ...]
    objects: int

    def why_impossible(self) -> str | None:
        """Say why no scene of this many objects has exactly one pair that fits. None if there is such a scene."""
        prove, names = comparison_kind(self.kind).why_impossible, listed(self.attributes)
        if prove:
            return prove({name: VALUES[name] for name in self.attributes}, names, self.objects)
        if not _has_twins(self):
            return f"{SEARCH_TRIES} tries found no twins of {self.objects} objects with one {self.kind} pair in {names}"
        return None

    def fits(self, first: SceneObject, second: SceneObject) -> bool:
        """Say whether the expression is true of these two."""
        return comparison_kind(self.kind).fits(first, second, self.attributes)

    def partners(self, thing: SceneObject) -> list[SceneObject]:
        """List what `thing` may be paired with: an expression names every attribute for which it is true."""
        holds = comparison_kind(self.kind).holds
        options = (
            [value for value in VALUES[name] if holds(name, thing[name], value) == (name in self.attributes)]
            for name in ATTRIBUTES
        )
        return [SceneObject(color, shape, material, size) for color, shape, material, size in product(*options)]


def allowed_cases(recipe: Recipe) -> list[Case]:
    """List the cases within a recipe's limits, whether or not they can exist."""
    cases = (Case(*parts) for parts in product(recipe.kinds or PAPER_KINDS, ATTRIBUTE_SETS, CLEVR_SIZES))
    return [case for case in cases if recipe.allows(case.attributes, case.objects)]


def possible_cases(recipe: Recipe, part: str) -> list[Case]:
    """List the cases that a split, or a rendered config, is made of. Refuse a recipe that leaves it none."""
    if recipe.objects and recipe.objects[-1] > CLEVR_SIZES[-1]:
        raise UserError(f"`objects` must be {CLEVR_SIZES[-1]} or fewer: CLEVR's spacing rules leave no room for more")
    allowed = allowed_cases(recipe.in_split(part))
    if not allowed:
        raise UserError("`hold_out` leaves nothing to train on: it holds out every attribute that may be compared")
    cases = [case for case in allowed if not case.why_impossible()]
    if not cases:
        reasons = "; ".join(dict.fromkeys(filter(None, map(Case.why_impossible, allowed))))
        raise UserError(f"no scene can meet `objects` with the attributes that the {part} rows may compare: {reasons}")
    if part == "hard":
        return [case for case in cases if case.objects > max(case.objects for case in cases) - HARD_SIZE_COUNT]
    return cases


def check_recipe(recipe: Recipe, parts: Sequence[str]) -> None:
    """Refuse a recipe that rendered scenes cannot meet in one of these parts of a build."""
    recipe.check_attributes(CLEVR)
    sizes = {part: {case.objects for case in possible_cases(recipe, part)} for part in parts}
    if recipe.objects and "train" in sizes and (most := max(sizes["train"])) < recipe.objects[-1]:
        warn(f"no training scene has more than {most} objects: among more, these attributes single out no pair")
    for combination in recipe.hold_out:
        cases = [case for case in allowed_cases(recipe.in_split("test")) if set(combination) <= set(case.attributes)]
        if all(map(Case.why_impossible, cases)):
            raise UserError(f"no scene can meet `objects` and `hold_out`: {cases[0].why_impossible()}")


class Schedule:
    """Gives each number a case and a side, so that any stretch of numbers is balanced.

    A round holds each kind once with each number of objects, so the kind says nothing about the scene's size. From
    round to round the sets of attributes take turns, and each set goes through the four sides.
    """

    def __init__(self, cases: Sequence[Case], recipe: Recipe, seed: int) -> None:
        groups = defaultdict(list)
        # A held-out combination itself comes before the larger sets that contain it, so a small test split has it.
        shuffled = Stream("cases", seed).shuffled(cases)
        for case in sorted(shuffled, key=lambda case: tuple(sorted(case.attributes)) not in recipe.hold_out):
            groups[case.kind, case.objects].append(case)
        self._groups, self._seed = list(groups.values()), seed

    def __getitem__(self, number: int) -> tuple[Case, str]:
        rounds, place = divmod(number, len(self._groups))
        cases = Stream("round", self._seed, rounds).shuffled(self._groups)[place]
        cycles, turn = divmod(rounds, len(cases))
        case = cases[turn]
        return case, SIDES[(cycles + turn + case.objects + 2 * list(COMPARISON_KINDS).index(case.kind)) % len(SIDES)]


class Variant(NamedTuple):
    """One scene's objects, and the indices of its referent and of that one's partner."""

    objects: list[SceneObject]
    target: int
    partner: int


class _DeadEnd(Exception):
    """The objects that were chosen so far leave no choice for the next one."""


def _choose(options: Sequence[SceneObject], stream: Stream) -> SceneObject:
    if not options:
        raise _DeadEnd
    return stream.choice(options)


@cache
def _unpaired(kind: str, attributes: tuple[str, ...], thing: SceneObject) -> int:
    """Mark the objects that make no pair with `thing`, with one bit for each entry of `EVERY_OBJECT`."""
    fits = comparison_kind(kind).fits
    return sum(1 << place for place, other in enumerate(EVERY_OBJECT) if not fits(thing, other, attributes))


def _completed(case: Case, variants: Sequence[Variant], stream: Stream) -> list[Variant]:
    """Add the same further objects to each variant, such that none of them makes a second pair in any."""
    allowed = -1  # every bit is set
    for thing in {thing for variant in variants for thing in variant.objects}:
        allowed &= _unpaired(case.kind, case.attributes, thing)
    added: list[SceneObject] = []
    for _ in range(case.objects - len(variants[0].objects)):
        added.append(_choose([thing for place, thing in enumerate(EVERY_OBJECT) if allowed >> place & 1], stream))
        allowed &= _unpaired(case.kind, case.attributes, added[-1])
    return [variant._replace(objects=variant.objects + added) for variant in variants]


def _try_single(case: Case, stream: Stream) -> list[Variant]:
    target = stream.choice(EVERY_OBJECT)
    return _completed(case, [Variant([target, _choose(case.partners(target), stream)], 0, 1)], stream)


def _try_twins(case: Case, stream: Stream) -> list[Variant]:
    name, before = stream.choice(case.attributes), stream.choice(EVERY_OBJECT)
    after = before.changed(name, stream.choice([value for value in VALUES[name] if value != before[name]]))
    first = _choose([thing for thing in case.partners(before) if not case.fits(thing, after)], stream)
    if case.kind == "different" and len(case.attributes) == 2 and case.objects > 3:
        # Every object outside the pair must be like `after` on both attributes, and one change cannot move the pair.
        return _completed(case, [Variant([before, first, after], 0, 1), Variant([after, first, before], 1, 2)], stream)
    # Only the partner changes. Both referents look the same in both scenes, so no rule that judges objects one at a
    # time can choose each in turn.
    second = _choose([t for t in case.partners(after) if not (case.fits(t, before) or case.fits(t, first))], stream)
    return _completed(case, [Variant([first, second, before], 0, 2), Variant([first, second, after], 1, 2)], stream)


@cache
def _has_twins(case: Case) -> bool:
    """Find out by seeded tries whether twins can be constructed for a case."""
    for attempt in range(SEARCH_TRIES):
        with suppress(_DeadEnd):
            return bool(_try_twins(case, Stream("search", *case, attempt)))
    return False


def single_objects(case: Case, stream: Stream) -> list[Variant]:
    """Choose the objects of one scene, in which exactly one pair fits a possible case."""
    while True:
        with suppress(_DeadEnd):
            return _try_single(case, stream)


def twin_objects(case: Case, stream: Stream) -> list[Variant]:
    """Choose two lists of objects that have different referents, and differ in as few values as that takes."""
    while True:
        with suppress(_DeadEnd):
            return _try_twins(case, stream)


def _ranked_positions(
    objects: Sequence[SceneObject], ranks: Sequence[int], side: str, stream: Stream
) -> list[Vector] | None:
    """Place objects by CLEVR's rules, with the first few at these ranks from `side`. None if this try fails."""
    positions = sampling.draw_positions(objects, stream)
    if positions is None:
        return None
    spots, (right, away) = [position[:2] for position in positions], DIRECTIONS[side]
    from_side = sorted(spots, key=lambda spot: -(spot[0] * right + spot[1] * away))
    for index, rank in enumerate(ranks):
        other = spots.index(from_side[rank])
        spots[index], spots[other] = spots[other], spots[index]
    moved = [(x, y, position[2]) for (x, y), position in zip(spots, positions, strict=True)]
    return moved if all(sampling.is_free(*each, moved[:count]) for count, each in enumerate(moved)) else None


def _arranged(variants: Sequence[Variant], side: str, order: Sequence[int], stream: Stream) -> list[Rendering]:
    """Give all variants one layout, camera and set of lamps, in which each one's referent is clearly on `side`.

    The renderings list the objects in `order`.
    """
    versions = list(zip(*(variant.objects for variant in variants), strict=True))
    largest = [max(things, key=lambda thing: HALF_EXTENT[thing.size]) for things in versions]
    # A referent is as likely to have one rank as another, bar the last, so choosing the outermost gains little.
    ranks = sorted(stream.shuffled(range(len(versions) - 1))[: len(variants)])
    ranks.append(stream.choice(range(ranks[-1] + 1, len(versions))))
    while True:
        if not (positions := _ranked_positions(largest, ranks, side, stream)):
            continue
        scene, pictures = sampling.staged(largest, positions, stream), list[Rendering]()
        for objects, target, partner in variants:
            placed = [
                replace(thing, position=(*spot.position[:2], HALF_EXTENT[thing.size]), rotation=spot.rotation)
                for thing, spot in zip(objects, scene.objects, strict=True)
            ]
            picture = Rendering(replace(scene, objects=tuple(placed[index] for index in order)))
            pair = order.index(target), order.index(partner)
            sides = referents(picture.scene.objects, picture.boxes, pair, WIDTH)
            if min(picture.areas) < MIN_PIXELS or sides.get(side) != pair:
                break
            pictures.append(picture)
        else:
            boxes = [picture.boxes[order.index(each.target)] for picture, each in zip(pictures, variants, strict=True)]
            if not any(iou(*both) for both in combinations(boxes, 2)):  # so that no one box can hit both
                return pictures


def annotated_scenes(
    image_ids: Sequence[str], case: Case, side: str, variants: Sequence[Variant], stream: Stream
) -> Iterator[Drawn]:
    """Arrange and annotate each variant. Neither the order of the objects nor that of the images marks a referent."""
    order, attributes = stream.shuffled(range(case.objects)), stream.shuffled(case.attributes)
    arranged = stream.shuffled(zip(variants, _arranged(variants, side, order, stream), strict=True))
    for image_id, (variant, picture) in zip(image_ids, arranged, strict=True):
        objects, boxes = picture.scene.objects, picture.boxes
        comparison = Comparison(
            case.kind, (order.index(variant.target), order.index(variant.partner)), tuple(attributes)
        )
        row: DatasetRow = {"id": f"{image_id}-0", **expression_row(objects, boxes, comparison, side)}
        for twin in set(image_ids) - {image_id}:
            row["twin"] = f"{twin}-0"
        yield Drawn(Annotated(image_id, object_records(objects, boxes), [row]), picture)


def twin_scenes(seed: int, rows: range, recipe: Recipe, purpose: str = "diagnostic") -> Iterator[Drawn]:
    """Yield the diagnostic config's images with these numbers. Images 2k and 2k+1 are twins."""
    schedule = Schedule(possible_cases(recipe, "diagnostic"), recipe, seed)
    for number in range(rows.start // 2, rows.stop // 2):
        (case, side), stream = schedule[number], Stream(purpose, seed, number)
        image_ids = [f"clevr_implicit_{seed}_{purpose}_{number:06d}{letter}" for letter in "ab"]
        yield from annotated_scenes(image_ids, case, side, twin_objects(case, stream), stream)


def recipe_scenes(seed: int, numbers: range, recipe: Recipe, part: str, purpose: str | None = None) -> Iterator[Drawn]:
    """Yield these images of a split, or of `hard`, with one row each. Every second test row is a held-out one."""
    cases, purpose = possible_cases(recipe, part), purpose or part
    held_out = [case for case in cases if part == "test" and recipe.holds_out(case.attributes)]
    others = [case for case in cases if case not in held_out]
    schedules = [Schedule(some, recipe, seed) for some in (held_out, others) if some]
    for number in numbers:
        turn, which = divmod(number, len(schedules))
        (case, side), stream = schedules[which][turn], Stream("recipe", purpose, seed, number)
        yield from annotated_scenes(
            [f"clevr_implicit_{seed}_{purpose}_{number:06d}"], case, side, single_objects(case, stream), stream
        )
