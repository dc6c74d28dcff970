"""Finds what fits a meaning among detected objects, allowing for the doubts of the models that detected them.

Each step turns every object's chance of fitting so far into its chance of fitting one more part of the meaning. Where
the text says how many fit ("the cube", "the two cubes", "the only two with…"), the step settles on the likeliest ones.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import expit

from clevr_implicit_builder.scenes.schema import CLEVR, Schema
from tie_models.modeling.tokens import BOX, SCORE, by_attribute
from tie_models.predictor.language.meaning import DISTANCES, NOUN, Comparison, Meaning, Relation
from tie_models.predictor.language.reader import read_sentence
from tie_models.predictor.language.words import Vocabulary
from tie_models.predictor.pictures.perspective import Array, ground_points
from tie_models.predictor.result import AMBIGUOUS, NO_MATCH, OK

TEMPERATURE = 1.3
"""The softening of the trained detector's attribute probabilities, which are surer than they should be."""
BENEFIT_OF_DOUBT = 20.0
"""How many times likelier "none" or "several" must be than the text's count. People mostly ask for what is there."""
CLEAR_LEAD = 0.01
"""The share of the picture by which one object must be beyond another for their order to be certain."""
LEAST_PLACE = 0.45
"""The lowest `DetectedObjects.position` at which an object is still on a side. The middle is 0.5."""
MIDDLE_RADIUS = 0.2
"""How far an object's position may be from the centre, for it to be in the middle."""
NEAR_ON_GROUND, NEIGHBOUR_ON_GROUND = 0.11, 0.15
"""The greatest distance of an object that is next to a landmark, and of one that is its nearest neighbour too.

They are in the unit of `ground_points`, and come to about 2.5 and 3.5 of CLEVR's units.
"""
WIDEST_GAP = 0.2
"""The share of a photograph that may lie between two objects that are next to each other."""
SURE = 0.999
"""The highest chance that a detection is an object."""
_PLACES = {"left": "on the left", "right": "on the right", "front": "in front", "behind": "at the back"}
_PLACES |= {"middle": "in the middle"}
_SAY_MORE = "Say more about the object, such as its color."
_NEARLY_ONE = 1 - 1e-6


@dataclass(frozen=True)
class DetectedObjects:
    """What is known of the objects in one picture. Each array has a row for each object."""

    boxes: Array
    """Centre x, centre y, width and height, as shares of the picture."""
    presence: Array
    """The chance that a detection is an object."""
    values: Mapping[str, Mapping[str, Array]]
    """By attribute and value, the chance that an object has it. They add up to 0 where the value is unknown."""
    on_clevr_ground: bool = False

    @classmethod
    def from_tokens(cls, tokens: torch.Tensor, schema: Schema) -> DetectedObjects:
        """Read the objects from the output of a run's own detector."""
        values: dict[str, Mapping[str, Array]] = {}
        for name, probabilities in by_attribute(tokens, schema).items():
            softened = probabilities.numpy().astype(float) ** (1 / TEMPERATURE)
            values[name] = dict(zip(schema.values[name], (softened / softened.sum(1, keepdims=True)).T, strict=True))
        table = tokens.numpy().astype(float)
        objects = cls(table[:, BOX], np.clip((table[:, SCORE] - 0.2) / 0.35, 0, SURE), values, not schema.photographs)
        values[NOUN] = {group.noun: objects.having(group.where) for group in schema.groups}
        return objects

    def having(self, values: Mapping[str, tuple[str, ...]]) -> Array:
        """Return the chance that an object has one of the given values for each attribute."""
        chances = np.ones(len(self.boxes))
        for name, allowed in values.items():
            chances = chances * sum(self.values[name].get(value, 0.0) for value in allowed)
        return chances

    def table(self, name: str) -> Array:
        """Return one attribute's chances, as (objects, values)."""
        return np.reshape(list(self.values[name].values()), (-1, len(self.boxes))).T

    def meeting(self, comparison: Comparison) -> Array:
        """Return the chance that two objects meet a comparison, as (objects, objects)."""
        parts = []
        for name in (*comparison.same, *comparison.different):
            table = self.table(name)
            agreement, known = table @ table.T, table.sum(1)
            parts.append(agreement if name in comparison.same else np.outer(known, known) - agreement)
        return 1 - np.prod(1 - np.array(parts), 0) if comparison.either else np.prod(parts, 0)

    def towards(self, side: str) -> Array:
        """Return how far each object is towards `side`. Depth goes by a point low in its box, near where it stands."""
        x, y, width, height = self.boxes.T
        depth, size = y + height / 4, np.sqrt(width * height)
        return {"left": -x, "right": x, "front": depth, "behind": -depth, "large": size, "small": -size}[side]

    def distances(self, index: int) -> Array:
        """Return one object's distance to each: on the ground if the camera is known, and otherwise in the picture."""
        points = ground_points(self.boxes) if self.on_clevr_ground else self.boxes[:, :2]
        return np.linalg.norm(points - points[index], axis=1)

    def position(self, index: int, side: str) -> float:
        """Return how far an object is towards `side`, from 0 to 1.

        "On the right" can mean the right of the picture or of the other objects, so this is the mean of the two.
        """
        towards = self.towards(side)
        in_picture = towards[index] + (1 if side in ("left", "behind") else 0)
        others = np.append(towards[self.presence >= 0.5], towards[index])
        if np.ptp(others) < 2 * CLEAR_LEAD:
            return float(in_picture)
        return float(in_picture + (towards[index] - others.min()) / np.ptp(others)) / 2

    def is_at(self, index: int, place: str) -> bool:
        """Say whether an object is on a side, or in the "middle"."""
        if place == "middle":
            return math.hypot(*(self.position(index, side) - 0.5 for side in ("right", "front"))) <= MIDDLE_RADIUS
        return self.position(index, place) >= LEAST_PLACE

    def are_near(self, index: int, landmark: int) -> bool:
        """Say whether an object is near enough to a landmark to be next to it."""
        if self.on_clevr_ground:
            distances = self.distances(landmark)
            nearer = np.count_nonzero((distances < distances[index]) & (self.presence >= 0.5))
            is_neighbour = nearer <= 1  # only the landmark itself
            return bool(distances[index] <= (NEIGHBOUR_ON_GROUND if is_neighbour else NEAR_ON_GROUND))
        # A photograph has no known ground, so the gap is measured against the objects' own size.
        one, other = self.boxes[[index, landmark]]
        mean_size = (one[2:] + other[2:]) / 2
        gaps = np.abs(one[:2] - other[:2]) - mean_size
        return bool((gaps <= np.minimum(mean_size, WIDEST_GAP)).all())


@dataclass
class Match:
    """The outcome of a search for the object that a meaning singles out."""

    status: str = OK
    reason: str = ""
    """Why the status is not "ok"."""
    referent: int = 0
    """The index of the likeliest object, whatever the status."""
    pair: tuple[int, ...] = ()
    """The two compared objects, the referent first. It is empty unless just one pair fits."""
    chance: float = 1.0
    """The chance that the referent fits, and nothing else does."""
    lead: float = 1.0
    """How far the referent is beyond its nearest rival on the named side, as a share of the picture."""


def match(meaning: Meaning, objects: DetectedObjects) -> Match:
    """Find the one object that a meaning singles out. There must be at least one object."""
    search = _Search(objects)
    chances, found = search.fitting(meaning, objects.presence), search.found
    if meaning.quantifier != "the":
        search.require_some(chances, meaning)
        search.rule_out(AMBIGUOUS, f'The text asks for "{meaning}", and does not say which one.')
    found.referent = int(chances.argmax())
    found.pair = tuple(sorted(found.pair, key=lambda index: index != found.referent))
    return found if found.referent in found.pair else replace(found, pair=())


def solve(expression: str, tokens: torch.Tensor, schema: Schema = CLEVR) -> torch.Tensor:
    """Return the box that the detections alone give for an expression. It shows the detector's limit, not TIE's."""
    meaning = read_sentence(expression, Vocabulary.of(schema)).meaning
    return tokens[match(meaning, DetectedObjects.from_tokens(tokens, schema)).referent if meaning else 0, BOX].double()


def _exactly(chances: Array, count: int) -> tuple[str, list[int], float]:
    """Judge whether exactly `count` options fit, from each one's independent chance of fitting.

    Returns:
        A status, the `count` likeliest options, and the chance that just those fit.
    """
    chances = np.minimum(chances, _NEARLY_ONE)
    none, odds = (1 - chances).prod(), chances / (1 - chances)
    totals, products = [none], np.ones(len(odds))  # `totals` holds the chance that 0, 1, …, `count` options fit
    for _ in range(count):
        sums = (products * odds).cumsum()  # over the sets of that size which end at each option or before it
        totals, products = [*totals, none * sums[-1]], np.append(0, sums[:-1])
    weights = {OK: BENEFIT_OF_DOUBT * totals[-1], NO_MATCH: sum(totals[:-1]), AMBIGUOUS: 1 - sum(totals)}
    best = np.argsort(-chances, kind="stable")[:count]
    return max(weights, key=weights.__getitem__), best.tolist(), float(none * odds[best].prod())


def _how_many(chances: Array, status: str, what: str) -> str:
    """Return the start of a reason, such as "No pair fits", "Only 1 object fits" or "3 objects fit"."""
    count = int(np.count_nonzero(chances >= 0.5))
    if status == AMBIGUOUS:
        return f"{count if count > 1 else 'Several'} {what}s fit"
    if count > 1:
        return f"Only {count} {what}s fit"
    return f"Only 1 {what} fits" if count else f"No {what} fits"


class _Search:
    """One search for a referent. It goes on after a failure, so that there is a best guess, and keeps the first."""

    def __init__(self, objects: DetectedObjects) -> None:
        self.objects, self.found = objects, Match()
        self.others = 1 - np.eye(len(objects.boxes))

    def fail(self, status: str, reason: str) -> None:
        if self.found.status == OK and status != OK:
            self.found.status, self.found.reason = status, reason

    def rule_out(self, status: str, reason: str) -> None:
        """Record a failure that no doubt about the objects could undo."""
        self.fail(status, reason)
        self.found.chance = 0.0

    def _only(self, indices: list[int]) -> Array:
        return np.isin(np.arange(len(self.others)), indices).astype(float)

    def fitting(self, meaning: Meaning, chances: Array) -> Array:
        """Return each object's chance of being meant, given its chance of being in question at all."""
        if meaning.among:
            chances = self.fitting(meaning.among, chances)
        group = chances
        if meaning.members:
            chances = np.max([self.fitting(member, chances) for member in meaning.members], 0)
        chances = chances * self.objects.having(dict(meaning.values))
        for relation in (each for each in meaning.relations if each.kind not in DISTANCES):
            chances = chances * self._related(relation)
        chances = np.clip(chances - sum(self.fitting(excluded, chances) for excluded in meaning.without), 0, 1)
        if meaning.odd_in is not None:
            chances = chances * self._odd(meaning.odd_in, chances)
        if meaning.comparison:
            return self._pair(meaning, meaning.comparison, chances)
        for relation in (each for each in meaning.relations if each.kind in DISTANCES):
            chances = self._by_distance(meaning, relation, chances)
        if meaning.sides:
            chances = self._towards_each_side(meaning, chances, group)
        if meaning.among and meaning.among.comparison and meaning == Meaning(among=meaning.among):
            self.rule_out(AMBIGUOUS, "One pair fits, but the text does not say which of the two.")
        count = 1 if meaning.quantifier == "the" else meaning.count
        return self._counted(meaning, chances, count) if count else chances

    def _counted(self, meaning: Meaning, chances: Array, count: int) -> Array:
        status, best, chance = _exactly(chances, count)
        self.fail(status, f'{_how_many(chances, status, "object")} "{meaning}".')
        self.found.chance *= chance
        return self._only(best)

    def require_some(self, chances: Array, meaning: Meaning) -> None:
        if _exactly(chances, 1)[0] == NO_MATCH:
            self.rule_out(NO_MATCH, f'No object fits "{meaning}".')

    def _pair(self, meaning: Meaning, comparison: Comparison, chances: Array) -> Array:
        each_pair = np.triu(np.outer(chances, chances) * self.objects.meeting(comparison), 1).ravel()
        status, (best,), chance = _exactly(each_pair, 1)
        self.fail(status, f'{_how_many(each_pair, status, "pair")} "{meaning}".')
        pair = list(divmod(best, len(chances))) if each_pair[best] else np.flatnonzero(chances).tolist()
        self.found.chance *= chance
        self.found.pair = tuple(pair) if status == OK else ()
        return self._only(pair)

    def _related(self, relation: Relation) -> Array:
        landmarks = self.fitting(relation.landmark, self.objects.presence)
        self.require_some(landmarks, relation.landmark)
        if isinstance(relation.kind, Comparison):
            holds = self.objects.meeting(relation.kind) * self.others  # (objects, landmarks)
        else:
            towards = self.objects.towards(relation.kind)
            holds = expit((towards[:, None] - towards) / (CLEAR_LEAD / 3)) * self.others
        if relation.landmark.quantifier == "any":
            with_none = (1 - landmarks * holds).prod(1)
            return with_none if relation.negated else 1 - with_none
        return (1 - landmarks * (1 - (self.others - holds if relation.negated else holds))).prod(1)

    def _odd(self, names: tuple[str, ...], chances: Array) -> Array:
        """Return the chance that an object differs from all others: in each of `names`, or in one that those share."""
        rivals = chances * self.others
        if names:
            return (1 - rivals * (1 - self.objects.meeting(Comparison(different=names)))).prod(1)
        tables = np.hstack([self.objects.table(name) for name in self.objects.values if name != NOUN])
        others_have = (1 - rivals[..., None] * (1 - tables)).prod(1)  # (objects, values)
        return 1 - (1 - others_have * (1 - tables)).prod(1)

    def _by_distance(self, meaning: Meaning, relation: Relation, chances: Array) -> Array:
        """Pick the object nearest to a landmark, or farthest from it. To be next to it, an object must also be near."""
        landmark = int(self.fitting(relation.landmark, self.objects.presence).argmax())
        distances = self.objects.distances(landmark)
        towards = distances if relation.kind == "farthest" else -distances
        chances = self._outermost(meaning, chances * self.others[landmark], towards)
        picked = {int(chances.argmax()), *np.flatnonzero(chances >= 0.5).tolist()}
        if relation.kind == "beside" and not all(self.objects.are_near(index, landmark) for index in picked):
            self.rule_out(NO_MATCH, f'No object fits "{meaning}": none of that kind is near enough.')
        return chances

    def _only_one_in_place(self, meaning: Meaning, chances: Array, group: Array) -> Array:
        """Check the places of an object that has no rival. With nothing to choose from, they must be true of it.

        Where the text names a `group`, as in "of the cubes, the blue one on the left", a side of that group will do.
        """
        index = int(chances.argmax())

        def holds(side: str) -> bool:
            if self.objects.is_at(index, side):
                return True
            if not meaning.among or side == "middle":
                return False
            towards = self.objects.towards(side)
            return not (towards[group >= 0.5] > towards[index]).any()

        stated = [side for side in _PLACES if side in meaning.sides and side in meaning.places]
        untrue = [_PLACES[side] for side in stated if not holds(side)]
        if untrue and _exactly(chances, 1)[0] == OK:
            described = replace(meaning, sides=())
            self.rule_out(NO_MATCH, f'Only 1 object fits "{described}", and it is not {" or ".join(untrue)}.')
        return chances

    def _towards_each_side(self, meaning: Meaning, chances: Array, group: Array) -> Array:
        """Pick the object that is the outermost towards each of the meaning's sides, or the middle one of three."""
        has_rivals = meaning.count or np.count_nonzero(chances >= 0.5) > 1
        if meaning.places and not has_rivals:
            return self._only_one_in_place(meaning, chances, group)
        if "middle" in meaning.sides:
            status, three, chance = _exactly(chances, 3)
            fitting = f'{_how_many(chances, status, "object")} "{replace(meaning, sides=(), rank=None)}"'
            self.fail(status, f'{fitting}, and "middle" can pick only from three. {_SAY_MORE}')
            self.found.chance *= chance
            if status != OK:  # the best guess is the one nearest to the picture's centre
                return self._only([int((chances * (1 - np.abs(self.objects.boxes[:, :2] - 0.5).sum(1))).argmax())])
            chances = self._only(three)
            meaning = replace(meaning, rank=2)
        sides = ("left" if side == "middle" else side for side in meaning.sides)
        first, *others = (self._outermost(meaning, chances, self.objects.towards(side)) for side in sides)
        if any(not np.array_equal(first, other) for other in others):
            self.rule_out(AMBIGUOUS, f'No one object is "{meaning}": the sides lead to different ones.')
        return first

    def _outermost(self, meaning: Meaning, chances: Array, towards: Array) -> Array:
        """Pick the object that is furthest by `towards`, or that has the meaning's rank, or as many as its count."""
        likely = sorted(np.flatnonzero(chances >= 0.5).tolist(), key=lambda index: -towards[index])
        start = (meaning.rank or 1) - 1
        end = start + (meaning.count or 1)
        if start and len(likely) < end:
            self.rule_out(NO_MATCH, f'{_how_many(chances, NO_MATCH, "object")} "{meaning.unpicked()}".')
        if len(likely) < max(end, 2):
            return chances
        ahead = towards >= towards[likely[end - 1]]
        self.found.chance *= float(np.maximum(chances, 1 - chances)[ahead].prod())
        lead = float(-np.diff(towards[likely[max(start - 1, 0) : end + 1]]).max(initial=-1))
        self.found.lead = min(self.found.lead, lead)
        if lead < CLEAR_LEAD / 2 and not (meaning.among and meaning.among.comparison):
            self.rule_out(AMBIGUOUS, f'Two objects are nearly level, so it is unclear which is "{meaning}".')
        return self._only(likely[start:end])
