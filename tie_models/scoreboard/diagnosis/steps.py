"""Scores each step of a diagnosis, and tests its drop from the step before. Scores are in percent."""

from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from tie_models.scoreboard.diagnosis.records import IMPLICIT, STEPS, TIE, Answers, Drop, StepScore, TwinCheck
from tie_models.scoreboard.measures.records import ScoredRow
from tie_models.scoreboard.measures.scoring import TWINS, mean_score
from vl_common.bootstrap import Difference, as_one_family, paired_difference


def twin_places(rows: Sequence[ScoredRow]) -> list[int] | None:
    """Give the index of each row's twin, or None unless every row's twin is among the rows."""
    places = {row.id: place for place, row in enumerate(rows)}
    if not all(row.label.twin in places for row in rows):
        return None
    return [places[row.label.twin or ""] for row in rows]


def step_hits(answers: Answers) -> dict[str, np.ndarray]:
    """Give each row 100 or 0 at each step. At the step `twins`, a row counts only if its twin is right too."""
    hits = {text: np.array([100.0 * bool(row.hit) for row in rows]) for text, rows in answers.items()}
    if twins := twin_places(answers[IMPLICIT]):
        hits[TWINS] = np.minimum(hits[IMPLICIT], hits[IMPLICIT][twins])
    return {step: hits[step] for step in STEPS if step in hits}


def points_gap(points: np.ndarray, rows: Sequence[ScoredRow]) -> Difference:
    """Test a difference between two scores on these rows, given each row's difference in points."""
    return paired_difference(points.tolist(), [row.cluster for row in rows], bounds=(-100, 100))


def twin_check(rows: Sequence[ScoredRow]) -> TwinCheck | None:
    """Hold the score on twins against the square of the accuracy, which independent errors alone would give."""
    hits = step_hits({IMPLICIT: rows})
    if TWINS not in hits:
        return None
    accuracy = float(hits[IMPLICIT].mean()) / 100
    expected = 100 * accuracy**2
    by_row = expected + 2 * accuracy * (hits[IMPLICIT] - 100 * accuracy)  # each row's effect on the square
    return TwinCheck(expected=expected, shortfall=points_gap(by_row - hits[TWINS], rows).stored())


def step_scores(answers: Answers, blameless: Collection[str] = ()) -> dict[str, StepScore]:
    """Give each step's accuracy, what a random choice of object would get, and the paired drop from the step before.

    Args:
        blameless: The steps at which a drop says nothing about the model, and so is never called clear.
    """
    hits, rows = step_hits(answers), answers[IMPLICIT]
    guess = np.array([100 / len(row.label.candidate_boxes) for row in rows])
    chance = {step: guess**2 / 100 if step == TWINS else guess for step in hits}
    leads = as_one_family([points_gap(hits[step] - chance[step], rows) for step in hits])
    before = {step: IMPLICIT if step == TIE else earlier for earlier, step in pairwise(hits)}
    tests = as_one_family([points_gap(hits[earlier] - hits[step], rows) for step, earlier in before.items()])
    drops: dict[str, Drop] = {
        step: {**test.stored(), "is_clear": test.beats and step not in blameless}
        for step, test in zip(before, tests, strict=True)
    }
    return {
        step: {
            **mean_score(hits[step].tolist(), [row.cluster for row in rows]),
            "chance": float(chance[step].mean()),
            "above_chance": lead.beats,
            "drop": drops.get(step),
        }
        for step, lead in zip(hits, leads, strict=True)
    }
