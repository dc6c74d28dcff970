"""Finds the steps and the rows on which one kind of error gathers.

A pattern is a run of steps and a group of rows, such as "from the named step on, in rows that compare color". A search
proposes the few patterns that fit the errors best, and each is kept only if a test over images confirms it. Every array
here has the shape (steps, rows), unless it says otherwise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from vl_common.bootstrap import Difference, paired_difference

_MOST_PATTERNS = 4
_BEAM = 24
"""The number of lists of patterns that the search extends further. It tries every pair of patterns in any case."""
_PATTERN_COST, _GROUP_COST, _ENDING_COST = 8.0, 3.0, 0.5
"""What a pattern must gain, in units of the errors' variance, and what more if it has a group or ends early."""
_RATES_TESTED = 3
"""The most limits against which one rate is tested. These tests share one risk of a false finding."""


class Group(NamedTuple):
    """Some of the rows, which could hold a weakness."""

    weakness: str
    """The finding's name, such as `color` or `crowding`."""
    words: str
    """What follows "in" in a sentence, such as "rows that compare color"."""
    rows: np.ndarray
    """Whether each row belongs to it: (rows,)."""
    first_step: int = 0
    """The first step whose text the group has a bearing on. A pattern in this group must reach that step."""


class View(NamedTuple):
    """One way to count an error."""

    values: np.ndarray
    """1 where an answer shows the error, and 0 where it does not. What luck would give may be subtracted."""
    counted: np.ndarray
    """The weight of each answer, which is 0 where it could not have shown the error."""

    def rate(self, answers: np.ndarray) -> float:
        """Return the mean of `values` over these answers, or 0 if none of them counts."""
        weights = self.counted * answers
        return float((weights * self.values).sum() / weights.sum()) if weights.any() else 0.0


@dataclass(frozen=True, eq=False)
class Pattern:
    """A run of steps and a group of rows."""

    steps: range
    group: Group | None
    """None stands for all rows."""
    answers: np.ndarray
    """Whether each answer lies in the pattern."""

    def lies_within(self, other: "Pattern") -> bool:
        return not (self.answers & ~other.answers).any()


def _candidates(steps: int, rows: int, groups: Sequence[Group]) -> list[Pattern]:
    """List every run of steps, for all rows and for each group. The first is the pattern that holds every answer."""
    runs = [range(start, stop) for start in range(steps) for stop in range(steps, start, -1)]
    patterns = []
    for group in (None, *groups):
        members = group.rows if group else np.ones(rows, bool)
        for run in runs:
            if group is None or run[-1] >= group.first_step:
                patterns.append(Pattern(run, group, np.outer([step in run for step in range(steps)], members)))
    return patterns


def _fit(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the sum of squares that giving some answers one rate of their own explains."""
    return sums**2 / np.maximum(counts, 1e-9)


class Search:
    """Looks for patterns among the answers to one set of rows, and tests them over the rows' images."""

    def __init__(self, steps: int, groups: Sequence[Group], clusters: Sequence[str]) -> None:
        self.everywhere, *self._candidates = _candidates(steps, len(clusters), groups)
        self._clusters = clusters
        self._members = np.array([pattern.answers.ravel() for pattern in self._candidates], float)
        costs = [
            _PATTERN_COST + _GROUP_COST * bool(pattern.group) + _ENDING_COST * (pattern.steps.stop < steps)
            for pattern in self._candidates
        ]
        # Of two patterns that fit alike, the longer one is taken, so that an error is named by where it begins.
        self._costs = np.array(costs) - 0.01 * np.array([len(pattern.steps) for pattern in self._candidates])

    def _best_fit(self, view: View) -> list[Pattern]:
        """Find the list of patterns that fits best, if an answer has the rate of the first pattern that holds it.

        This is a beam search for a decision list. Taking one pattern at a time would mistake two weak attributes, which
        cover most rows between them, for a weakness of the whole step.
        """
        values, counted = view.values.ravel(), view.counted.ravel().astype(float)
        variance = np.average((values - view.rate(self.everywhere.answers)) ** 2, weights=counted)
        best, best_score = list[int](), float(_fit(values @ counted, counted.sum()))
        lists, fits, left = [list[int]()], np.zeros(1), counted[None]  # left: (lists, answers)
        for length in range(_MOST_PATTERNS if variance > 1e-9 and self._candidates else 0):
            counts, sums = left @ self._members.T, (left * values) @ self._members.T  # (lists, candidates)
            rest_counts, rest_sums = left.sum(1)[:, None] - counts, (left @ values)[:, None] - sums
            is_higher = sums * rest_counts > np.maximum(rest_sums, 0) * counts + 1e-9
            longer_fits = fits[:, None] + _fit(sums, counts) - variance * self._costs
            scores = np.where(is_higher, longer_fits + _fit(rest_sums, rest_counts), -np.inf)
            if scores.max() <= best_score:
                break
            order = np.argsort(-scores, axis=None, kind="stable")[: _BEAM if length else None]
            parents, added = np.unravel_index(order[np.isfinite(scores.flat[order])], scores.shape)
            lists = [[*lists[parent], last] for parent, last in zip(parents.tolist(), added.tolist(), strict=True)]
            fits, left = longer_fits[parents, added], left[parents] * (1 - self._members[added])
            best, best_score = lists[0], scores.max()
        return [self._candidates[number] for number in best]

    def _test(self, terms: np.ndarray, rows: np.ndarray, searched: int) -> Difference:
        """Test the sum of `terms` against 0, over the images of `rows`, as the clearest of `searched` sums."""
        places = np.flatnonzero(rows)
        by_row = terms.sum(0)[places].round(9).tolist()
        clusters = [self._clusters[place] for place in places.tolist()]
        # Where every row agrees, the sign test is all that can be said, so an unseen image may disagree as strongly.
        bounds = -max(map(abs, by_row)), max(map(abs, by_row))
        return paired_difference(by_row, clusters, bounds=bounds).as_best_of(searched)

    def exceeds(self, view: View, answers: np.ndarray, rate: float | np.ndarray) -> bool:
        """Say whether the error is measurably more frequent than `rate` among these answers."""
        weights = view.counted * answers
        if not weights.any() or (terms := weights * (view.values - rate)).sum() <= 0:
            return False
        return self._test(terms, weights.any(0), _RATES_TESTED).beats

    def contrast(self, view: View, inside: np.ndarray, outside: np.ndarray, searched: int = 1) -> Difference | None:
        """Test whether the error is more frequent `inside` than `outside`. None says that it plainly is not."""
        weights = view.counted * (inside | outside)
        if not (weights * inside).any() or not (weights * outside).any():
            return None
        share = (weights * inside).sum() / weights.sum()
        covariance = weights * (inside - share) * (view.values - view.rate(inside | outside))
        return self._test(covariance, weights.any(0), searched) if covariance.sum() > 1e-9 else None

    def _doubt(
        self, pattern: Pattern, others: Sequence[Pattern], views: Sequence[View], unclaimed: np.ndarray, noise: float
    ) -> float:
        """Return 0 if the pattern is confirmed in every view. Otherwise, the higher the result the weaker the pattern.

        A pattern is held against all other answers, and a group also against the other rows at its own steps. Only
        answers that the other patterns treat alike are compared.
        """
        comparable = self.everywhere.answers.copy()
        for other in others:
            comparable &= other.answers if pattern.lies_within(other) else ~other.answers
        inside, outside = comparable & pattern.answers, comparable & ~pattern.answers
        contrasts = [(inside, outside, sum(bool(each.group) == bool(pattern.group) for each in self._candidates))]
        if pattern.group:
            # The first contrast shows that something is wrong here. This one only decides whether to name the group.
            own_steps = pattern.answers.any(1, keepdims=True)
            elsewhere = outside & ~own_steps
            inside, outside = inside & unclaimed, outside & unclaimed & own_steps
            floor = min([noise, *(views[0].rate(answers) for answers in (outside, elsewhere) if answers.any())])
            if not stands_out(views[0].rate(inside), views[0].rate(outside), floor):
                return 1.0
            contrasts.append((inside, outside, 1))
        for view, contrast in product(views, contrasts):
            test = self.contrast(view, *contrast)
            if test is None or not test.beats:
                return test.p if test and test.p else 1.0
        return 0.0

    def patterns(self, views: Sequence[View], claimed: Sequence[Pattern] = (), noise: float = 0) -> list[Pattern]:
        """Return the patterns in which the error is more frequent than elsewhere, in every one of these views.

        Where a group is not confirmed, its steps are tried for all rows.

        Args:
            claimed: The patterns of other errors. An error that another crowds out of some rows is no weakness of the
                remaining rows, so a group must also stand out among the answers outside these.
            noise: The highest rate of this error that may be noise. A group need only stand out in what is beyond it.
        """
        found, unclaimed = self._best_fit(views[0]) if views[0].counted.any() else [], self.rest(claimed)
        while found:
            doubts = [
                self._doubt(each, [other for other in found if other is not each], views, unclaimed, noise)
                for each in found
            ]
            if not any(doubts):
                break
            weakest = found.pop(int(np.argmax(doubts)))
            wider = (each for each in self._candidates if each.group is None and each.steps == weakest.steps)
            found += [each for each in wider if each is not weakest and each not in found]
        return found

    def rest(self, patterns: Sequence[Pattern]) -> np.ndarray:
        """Mark the answers that lie in none of these patterns."""
        return ~np.any([pattern.answers for pattern in patterns] or [~self.everywhere.answers], axis=0)

    def shares(self, view: View, shown: np.ndarray, patterns: Sequence[Pattern]) -> dict[Pattern, np.ndarray]:
        """Share out the answers that show the error among the patterns and `everywhere`, by what each adds to the rate.

        A pattern inside a wider one gets only its excess over that. What luck explains goes to none.
        """
        rates: dict[Pattern, float] = {}
        for pattern in sorted([self.everywhere, *patterns], key=lambda each: -each.answers.sum()):
            wider = [other for other in rates if pattern.lies_within(other)]
            alone = pattern.answers & self.rest([other for other in patterns if other not in (pattern, *wider)])
            rates[pattern] = max(0.0, view.rate(alone) - sum(rates[other] for other in wider))
        signatures = np.sum([2**number * pattern.answers for number, pattern in enumerate(rates)], axis=0)
        total = np.sum([rate * pattern.answers for pattern, rate in rates.items()], axis=0)
        for signature in np.unique(signatures):
            alike = signatures == signature
            total[alike] = np.maximum(total[alike], View(shown, view.counted).rate(alike))
        return {pattern: shown * pattern.answers * rate / np.maximum(total, 1e-9) for pattern, rate in rates.items()}


def stands_out(rate: float, other_rate: float, floor: float = 0) -> bool:
    """Say whether one rate of errors is far above another: twice the errors beyond `floor`, or half the successes."""
    return rate - floor >= 2 * (other_rate - floor) or 1 - rate <= (1 - other_rate) / 2
