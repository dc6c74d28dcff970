"""Reads a model's weaknesses from the outcomes of its answers. Each rests on a test over images.

Each kind of error is searched for the patterns in which it gathers. The stray answers, which are on a wrong object or
on none, are explained in turn: by the wrong side, the outermost object, look-alikes, and at last as any stray answer. A
later error sees only the misses that are left, so no miss is explained twice. Arrays have the shape (steps, rows).
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.schema import PLACE_FIELDS
from tie_models.scoreboard.diagnosis.outcomes import Outcome, read_outcome
from tie_models.scoreboard.diagnosis.patterns import Group, Pattern, Search, View, stands_out
from tie_models.scoreboard.diagnosis.records import PLAIN, STEPS, Answers
from tie_models.scoreboard.diagnosis.steps import twin_places
from tie_models.scoreboard.measures.records import Box, ScoredRow

POSITION, CHANCE = "position", "chance"
AXES = {"left and right": ("left", "right"), "front and rear": ("front", "behind")}
"""The weaknesses of picking a side, each with its values of a row's `side`."""
LEAST_POINTS = 5
"""The fewest points at one step that a finding must explain."""
MOST_NOISE = 1 / 3
"""The highest rate of scattered stray answers that is called noise. Above it, the model does not find objects."""
MOST_RECURRING_NOISE = 1 / 5
"""The same limit for errors that recur on the same rows at every step."""
_NEGLIGIBLE = 0.01
"""The rate that any other error must measurably exceed."""
_OUTERMOST_LUCK = 3
"""A model that takes the named side of any two objects picks the outermost up to this many times as often as others."""
_MOST_OF_ITS_WORST = 0.75
"""A finding is told at the first step where it costs this part of what it costs at its worst step."""

Look = Mapping[str, object]
"""An object's value of each attribute."""


def looks_of(row: DatasetRow) -> list[Look]:
    """List the attributes of each of a row's objects."""
    return [{name: value for name, value in thing.items() if name not in PLACE_FIELDS} for thing in row["objects"]]


class Error(Enum):
    """What a model does wrong."""

    NO_ANSWER = auto()
    DECLINING = auto()
    LOOSE = auto()
    WRONG_SIDE = auto()
    OUTERMOST = auto()
    SAME_IN_TWINS = auto()
    LOOK_ALIKE = auto()
    STRAY = auto()


@dataclass(frozen=True)
class Evidence:
    """One error in one pattern, with the misses that it explains."""

    weakness: str
    error: Error
    pattern: Pattern
    shown: np.ndarray
    """Whether each answer shows the error, inside the pattern or not."""
    explained: np.ndarray
    """The part of each answer's miss that is put down to this pattern, from 0 to 1."""
    about: str = ""
    """The axis of a wrong side, or the attribute in which a look-alike differs."""
    rows: np.ndarray | None = None
    """The rows on which the error can happen at all, if not on all: (rows,)."""


class Weakness(NamedTuple):
    """All the evidence that bears one name."""

    name: str
    evidence: Evidence
    """The piece that explains the most at `step`."""
    step: int
    """The index of the step at which it is told."""
    points: np.ndarray
    """The points that it explains at each step: (steps,)."""
    outcomes: Counter[Outcome]
    """The outcomes of the misses that `evidence` explains at `step`."""


class Analysis(NamedTuple):
    """What the answers show."""

    steps: list[str]
    weaknesses: list[Weakness]
    """The one that explains the most points is first."""
    noise: float
    """The percentage of all answers that are on a wrong object or on none, and that no weakness explains."""
    usable: np.ndarray
    """Whether each answer could support a finding."""
    failed: float
    """The share of the requests that failed."""


def _groups(rows: Sequence[ScoredRow], steps: Sequence[str]) -> list[Group]:
    """List the groups of rows that could hold a weakness. Only crowding bears on plain text, which compares nothing."""
    compared = [row.label.attributes or [] for row in rows]
    counts, kinds = np.array(list(map(len, compared))), np.array([row.label.kind for row in rows])
    objects = np.array([len(row.label.candidate_boxes) for row in rows])
    groups = [
        Group(name, f"rows that compare {name}", np.array([name in names for names in compared]))
        for name in sorted({name for names in compared for name in names})
    ]
    groups += [Group(kind, f"rows of the kind '{kind}'", kinds == kind) for kind in COMPARISON_KINDS]
    groups += [
        Group("many attributes", f"rows that compare {least} attributes or more", counts >= least)
        for least in np.unique(counts)[1:]
    ]
    groups = [group._replace(first_step=int(steps[0] == PLAIN)) for group in groups]
    # At most eight limits are tried, since a photograph may hold any number of objects.
    limits = np.unique(objects) if np.ptp(objects) < 9 else np.quantile(objects, np.arange(1, 10) / 9, method="lower")
    groups += [Group("crowding", f"scenes of more than {most} objects", objects > most) for most in np.unique(limits)]
    return [group for group in groups if 0 < group.rows.sum() < len(rows)]


def _place(box: Box | None, row: ScoredRow) -> int:
    """Give the index of one of a row's objects, or -1."""
    boxes = row.label.boxes or []
    return boxes.index(box) if box in boxes else -1


class _Inquiry:
    """Goes through the errors in turn, and keeps track of the misses that are still unexplained."""

    def __init__(self, answers: Answers, looks: Sequence[Sequence[Look]], usable: np.ndarray) -> None:
        self.steps, self.rows, self.looks = list(answers), next(iter(answers.values())), looks
        readings = [list(map(read_outcome, rows)) for rows in answers.values()]
        self.outcomes = np.array([[str(reading.outcome) for reading in step] for step in readings])
        self.places = np.array([[-1 if each.place is None else each.place for each in step] for step in readings])
        self.usable = usable & (self.outcomes != Outcome.FAILED)
        self.on_referent = self._are(Outcome.HIT, Outcome.LOOSE)
        self.stray = self._are(Outcome.PARTNER, Outcome.ANOTHER_OBJECT, Outcome.NO_OBJECT)
        self.unexplained = self.stray.astype(float)
        """The part of each stray answer that no weakness has explained so far."""
        self.wrong_objects = np.array([len(row.label.candidate_boxes) - 1 for row in self.rows])
        self.partners = [_place(row.label.partner, row) for row in self.rows]
        self.claimed: list[Pattern] = []
        """The groups in which the model picks wrong objects, once they are known."""
        self.search = Search(len(self.steps), _groups(self.rows, self.steps), [row.cluster for row in self.rows])

    def _are(self, *outcomes: Outcome) -> np.ndarray:
        return np.isin(self.outcomes, list(map(str, outcomes))) & self.usable

    def _name_of_step(self, pattern: Pattern) -> str:
        """Name an error after the step where it begins. With one text that is not known, and the name is empty."""
        return STEPS[self.steps[pattern.steps.start]].weakness if self.steps[0] == PLAIN else ""

    def _evidence(self, error: Error, name: str, shown: np.ndarray, views: Sequence[View]) -> list[Evidence]:
        """Find an error's patterns. Each is named after its group, or else `name`, or else its first step."""
        patterns = self.search.patterns(views, self.claimed, MOST_RECURRING_NOISE if error is Error.STRAY else 0)
        shares, rest = self.search.shares(views[0], shown, patterns), self.search.rest(patterns)
        if self._is_more_than_noise(error, views, rest):
            patterns.append(self.search.everywhere)
        return [
            Evidence(
                pattern.group.weakness if pattern.group else name or self._name_of_step(pattern),
                error,
                pattern,
                shown > 0,
                shares[pattern],
            )
            for pattern in patterns
        ]

    def _is_more_than_noise(self, error: Error, views: Sequence[View], rest: np.ndarray) -> bool:
        """Say whether the errors outside every pattern are themselves a weakness."""
        if error is not Error.STRAY:
            return self.search.exceeds(views[0], rest, _NEGLIGIBLE)
        view = views[0]
        if not all(self.search.exceeds(each, rest, MOST_RECURRING_NOISE) for each in views):
            return False
        later = rest & rest[0] & (np.arange(len(self.steps)) > 0)[:, None]
        after_a_miss, after_a_hit = later & self.stray[0], later & self.on_referent[0]
        recurs = self.search.contrast(view, after_a_miss, after_a_hit)
        if recurs and recurs.beats and stands_out(view.rate(after_a_miss), view.rate(after_a_hit)):
            return True
        return self.search.exceeds(view, rest, MOST_NOISE)

    def _outcome(self, error: Error, name: str, outcome: Outcome, counted: np.ndarray) -> list[Evidence]:
        """Find the patterns of an outcome. They must show both among the answers `counted`, and among all answers."""
        shown = self._are(outcome).astype(float)
        return self._evidence(error, name, shown, [View(shown, counted), View(shown, self.usable)])

    def _open_answers(self) -> np.ndarray:
        """Weigh each answer that marks a place by the part of it that no weakness has explained."""
        return self.on_referent + self.unexplained

    def _lure(
        self, error: Error, name: str, lures: Sequence[set[int]], at: np.ndarray, favour: float = 1
    ) -> list[Evidence]:
        """Find where the model picks certain wrong objects, the lures, more often than it picks any other wrong one.

        Args:
            lures: For each row, the indices of its lures.
            at: The answers to look at.
            favour: How many times as often as another object a lure may be picked without being a weakness.
        """
        sizes = np.array(list(map(len, lures)))
        is_lured = np.array([list(map(set.__contains__, lures, step)) for step in self.places.tolist()])
        shown = self.unexplained * is_lured * at
        # Luck is measured on the wrong objects that are neither lures nor the partner, which many models seek or shun.
        others = self.wrong_objects - [len(own | {partner}) for own, partner in zip(lures, self.partners, strict=True)]
        on_others = self.unexplained * ~is_lured * self._are(Outcome.ANOTHER_OBJECT)
        is_pair = self.wrong_objects == 1  # of two objects, a lure can only be held against the referent
        luck = sizes * np.where(is_pair, self.on_referent, favour * on_others / np.maximum(others, 1))
        possible = at & (sizes > 0) & ((others > 0) | is_pair)
        views = [View(shown - luck, possible & (self._open_answers() > 0)), View(shown - luck, possible & self.usable)]
        found = self._evidence(error, name, shown, views)
        return [each for each in found if self.search.exceeds(views[0], each.pattern.answers, 0)]

    def _explain(self, found: Sequence[Evidence]) -> Sequence[Evidence]:
        for evidence in found:
            self.unexplained = np.maximum(0, self.unexplained - evidence.explained)
        return found

    def _wrong_sides(self) -> Iterator[Evidence]:
        partners = [{place} for place in self.partners]
        for axis, sides in AXES.items():
            rows = np.array([row.label.side in sides for row in self.rows])
            found = self._lure(Error.WRONG_SIDE, axis, partners, self.usable & rows)
            with_a_side = [each for each in found if self.steps[each.pattern.steps[-1]] != PLAIN]
            yield from self._explain([replace(each, about=axis, rows=rows) for each in with_a_side])

    def _is_positional(self, evidence: Evidence) -> bool:
        """Say whether a habit of position is the weakness itself, and no fallback for texts that are too hard."""
        return evidence.pattern.group is None and evidence.pattern.steps.start <= 1

    def _outermost(self) -> Sequence[Evidence]:
        lures = [{_place(row.label.outermost, row)} - {_place(row.label.bbox, row), -1} for row in self.rows]
        found = self._lure(Error.OUTERMOST, "", lures, self.usable, _OUTERMOST_LUCK)
        with_a_side = [each for each in found if self.steps[each.pattern.steps[-1]] != PLAIN]
        return self._explain(
            [replace(each, weakness=POSITION) if self._is_positional(each) else each for each in with_a_side]
        )

    def _look_alikes(self) -> Iterator[Evidence]:
        """Find the attributes that the model overlooks in plain text, which names every attribute of the referent."""
        if self.steps[0] != PLAIN or not self.looks:
            return
        lures: dict[str, list[set[int]]] = defaultdict(lambda: [set() for _ in self.rows])
        for number, (row, looks) in enumerate(zip(self.rows, self.looks, strict=True)):
            referent = looks[_place(row.label.bbox, row)]
            for place in row.label.candidates or range(len(looks)):
                differing = [name for name, value in referent.items() if looks[place].get(name) != value]
                if len(differing) == 1:
                    lures[differing[0]][number].add(place)
        on_plain_text = self.usable & (np.arange(len(self.steps)) == 0)[:, None]
        for name in sorted(lures):
            found = self._lure(Error.LOOK_ALIKE, name, lures[name], on_plain_text)
            rows = np.array(list(map(bool, lures[name])))
            yield from self._explain([replace(each, weakness=name, about=name, rows=rows) for each in found])

    def _same_in_twins(self) -> np.ndarray | None:
        """Mark the answers that are on the same object in both twins, which list their objects in the same order."""
        twins = twin_places(self.rows)
        return (self.places >= 0) & (self.places == self.places[:, twins]) if twins else None

    def _is_habit(self, same_in_twins: View, answers: np.ndarray) -> bool:
        """Say whether most of these misses are on the same object in both twins. A guess is so in a third at most."""
        return same_in_twins.rate(answers) > 1 / 2 and self.search.exceeds(same_in_twins, answers, 1 / 3)

    def _stray_answers(self) -> Iterator[Evidence]:
        """Explain the stray answers that are left. A guess is wrong more often in a crowd, which is no weakness."""
        counted, wrong_guesses = self._open_answers(), self.wrong_objects / (self.wrong_objects + 1)
        view = View(self.unexplained / np.maximum(counted, 1e-9), counted)
        guessed = View(view.values / wrong_guesses, counted)
        views = [view, View(self.unexplained, self.usable), guessed]
        found = self._evidence(Error.STRAY, "", self.unexplained, views)
        rest = self.search.rest([each.pattern for each in found if each.pattern is not self.search.everywhere])
        for evidence in self._explain(found):
            answers = rest if evidence.pattern is self.search.everywhere else evidence.pattern.answers
            yield from self._told_apart(replace(evidence, shown=self.stray), view, answers)

    def _told_apart(self, evidence: Evidence, view: View, answers: np.ndarray) -> Iterator[Evidence]:
        """Tell a habit of position, and guessing, from other stray answers. `answers` are the pattern's own."""
        chance, same_in_twins = 1 / (self.wrong_objects + 1), self._same_in_twins()
        # A rule that ignores the attributes is right about as often as a guess is, and not far less often.
        if not self._is_positional(evidence) or self.search.exceeds(view, answers, 1 - chance / 2):
            yield evidence
        elif same_in_twins is not None and self._is_habit(View(same_in_twins, view.values), answers):
            habit = evidence.explained * same_in_twins
            yield replace(evidence, weakness=POSITION, error=Error.SAME_IN_TWINS, shown=same_in_twins, explained=habit)
            if self.search.exceeds(View(view.values * ~same_in_twins, view.counted), answers, MOST_NOISE):
                yield replace(evidence, explained=evidence.explained - habit)
        else:
            beats_chance = self.search.exceeds(View(1 - view.values, view.counted), answers, chance)
            picks_objects = View(self.places >= 0, view.values).rate(answers) > 0.5
            is_guessing = evidence.pattern is self.search.everywhere and picks_objects and not beats_chance
            yield replace(evidence, weakness=CHANCE) if is_guessing else evidence

    def evidence(self) -> Iterator[Evidence]:
        """Yield all the evidence, one error after another."""
        wrong_objects = [*self._wrong_sides(), *self._outermost(), *self._look_alikes(), *self._stray_answers()]
        yield from wrong_objects
        self.claimed = [each.pattern for each in wrong_objects if each.pattern.group]
        answered = self.usable & ~self._are(Outcome.NO_ANSWER)
        yield from self._outcome(Error.NO_ANSWER, "no answer", Outcome.NO_ANSWER, self.usable)
        yield from self._outcome(Error.DECLINING, "declining", Outcome.DECLINED, answered)
        yield from self._outcome(Error.LOOSE, "loose boxes", Outcome.LOOSE, self.on_referent)


def _weakness(name: str, pieces: Sequence[Evidence], outcomes: np.ndarray) -> Weakness:
    """Add up the pieces of evidence that bear one name, and choose the step at which to tell them."""
    points = 100 * np.sum([piece.explained.sum(1) for piece in pieces], axis=0) / outcomes.shape[1]
    costly = np.flatnonzero(points >= _MOST_OF_ITS_WORST * points.max())
    step = int(costly[-1 if name == POSITION else 0])  # twins share their sentence only at the last step
    main = max(pieces, key=lambda piece: piece.explained[step].sum())
    return Weakness(name, main, step, points, Counter(map(Outcome, outcomes[step, main.explained[step] > 0])))


def analyse(answers: Answers, looks: Sequence[Sequence[Look]] = (), usable: np.ndarray | None = None) -> Analysis:
    """Find what is wrong with a model. A perfect model has no weakness, and nor has one that only slips at random.

    Args:
        answers: By text, from the plainest on, the model's judged answers to the same rows in the same order.
        looks: For each row, the attributes of each of its objects. Without them, look-alikes are not looked for.
        usable: Whether each answer is the model's own, as (steps, rows). By default all are.
    """
    shape = len(answers), len(next(iter(answers.values())))
    inquiry = _Inquiry(answers, looks, np.ones(shape, bool) if usable is None else usable)
    by_name = defaultdict(list)
    for evidence in inquiry.evidence():
        by_name[evidence.weakness].append(evidence)
    found = [_weakness(name, pieces, inquiry.outcomes) for name, pieces in by_name.items() if name]
    kept = [weakness for weakness in found if weakness.points[weakness.step] >= LEAST_POINTS]
    explained = sum((piece.explained for each in kept for piece in by_name[each.name]), np.zeros(shape))
    noise = 100 * float((inquiry.stray * (1 - explained)).mean())
    kept.sort(key=lambda each: -each.points[each.step])
    return Analysis(inquiry.steps, kept, noise, inquiry.usable, float((inquiry.outcomes == Outcome.FAILED).mean()))
