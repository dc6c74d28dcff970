"""Puts a diagnosis into words. Every rate in a sentence can be counted again from the stored answers."""

from collections.abc import Collection, Mapping

import numpy as np

from tie_models.scoreboard.diagnosis.findings import (
    AXES,
    CHANCE,
    LEAST_POINTS,
    MOST_NOISE,
    POSITION,
    Analysis,
    Error,
    Weakness,
)
from tie_models.scoreboard.diagnosis.outcomes import Outcome
from tie_models.scoreboard.diagnosis.records import IMPLICIT, PLAIN, Finding, StepScore
from vl_common.bootstrap import MIN_IMAGES
from vl_common.outputs.text import joined

CROPS = (
    "The model sees one crop at a time, so it can neither compare two objects nor pick a side. Wherever a text names a "
    "side, which every text beyond plain does, our code takes the two crops that fit best and picks the side itself. "
    "Any such model loses points there, so those scores support no finding."
)
"""What the protocol does for a contrastive model."""

_FAULTS = {
    "no answer": "fails to answer",
    "declining": "declines too readily",
    "loose boxes": "finds the referent but marks it loosely",
    **{axis: f"confuses {axis}" for axis in AXES},
    "finding objects": "fails to find described objects",
    "finding the pair": "fails to find a named pair",
    "wording": "stumbles on the wording of a comparison",
    "comparing": "fails when it must compare",
    "many attributes": "is weak on many attributes",
    "crowding": "is weak in crowded scenes",
    POSITION: "answers by position",
    CHANCE: "does no better than chance",
}
"""What follows "It", for each weakness that is not an attribute or a kind of comparison."""
_ERRORS = {
    Error.NO_ANSWER: "gives no readable answer",
    Error.DECLINING: "says that nothing fits",
    Error.LOOSE: "is on the referent without hitting it",
    Error.WRONG_SIDE: "picks the wrong one of the right pair",
    Error.OUTERMOST: "wrongly picks the outermost object",
    Error.SAME_IN_TWINS: "picks the same object in both twins",
    Error.LOOK_ALIKE: "picks a look-alike",
    Error.STRAY: "picks a wrong object",
}
"""The words for each error, which follow "it"."""


def _error_in_words(weakness: Weakness) -> str:
    """Say what the model does wrong. A stray answer may be on a wrong object, or on none."""
    if weakness.evidence.error is Error.STRAY and Outcome.NO_OBJECT in weakness.outcomes:
        return "marks no object" if len(weakness.outcomes) == 1 else "marks a wrong object or none"
    return _ERRORS[weakness.evidence.error]


def _rows_in_words(weakness: Weakness) -> str | None:
    """Say on which rows a weakness shows, or return None if that is all of them."""
    evidence = weakness.evidence
    group = evidence.pattern.group
    if evidence.error is Error.WRONG_SIDE:
        return f"{group.words if group else 'rows'} that ask for {evidence.about.replace(' and ', ' or ')}"
    if evidence.error is Error.LOOK_ALIKE:
        return (
            f"{group.words if group else 'scenes'} where an object differs from the referent only in {evidence.about}"
        )
    return group.words if group else None


def _clause(weakness: Weakness, analysis: Analysis) -> str:
    """Word a weakness as the rest of a sentence that starts with "It"."""
    evidence, step = weakness.evidence, weakness.step
    possible = analysis.usable if evidence.rows is None else analysis.usable & evidence.rows
    rows = evidence.pattern.answers.any(0)

    def rate(at: int, among: np.ndarray | np.bool_) -> str:
        return f"{evidence.shown[at, possible[at] & among].sum() / max(1, (possible[at] & among).sum()):.0%}"

    fault = _FAULTS.get(weakness.name, f"is weak on '{weakness.name}'")
    where = _rows_in_words(weakness)
    texts = f"{analysis.steps[step]} texts in {where}" if where else f"{analysis.steps[step]} texts"
    clause = f"{fault}: it {_error_in_words(weakness)} for {rate(step, rows)} of the {texts}"
    if evidence.pattern.group:
        return f"{clause}, against {rate(step, ~rows)} in the others"
    if where:
        return clause

    def among_texts(at: int) -> str:
        return f"{rate(at, rows)} of the {analysis.steps[at]} texts"

    own = evidence.pattern.steps
    if own.start < step:
        clause += f" and {among_texts(own.start)}"
    around = [among_texts(at) for at in (own.start - 1, own.stop) if 0 <= at < len(analysis.steps)]
    return f"{clause}, against {joined(around)}" if around else clause


def finding_of(weakness: Weakness, analysis: Analysis) -> Finding:
    """Describe a weakness by its outcome, its step, its rows and its cost."""
    points = {step: float(own) for step, own in zip(analysis.steps, weakness.points, strict=True) if own}
    step = analysis.steps[weakness.step]
    elsewhere = [f"{own:.0f} on {other}" for other, own in points.items() if other != step and round(own)]
    costs = joined([f"{points[step]:.0f} points on {step} text", *elsewhere])
    return Finding(
        weakness=weakness.name,
        sentence=f"It {_clause(weakness, analysis)}. That explains {costs}.",
        outcome=str(weakness.outcomes.most_common(1)[0][0]),
        step=step,
        rows=_rows_in_words(weakness) or "all rows",
        points=points[step],
        points_by_step=points,
    )


def _scattered_errors(analysis: Analysis) -> str:
    """Give the rate of the stray answers that no finding explains."""
    stray = f"{analysis.noise:.0f}% of its answers go astray"
    if analysis.steps == [IMPLICIT]:
        return f"{stray}, for a reason that one text cannot show"
    is_noise = len(analysis.steps) > 1 and analysis.noise <= 100 * MOST_NOISE
    return f"{stray} with no pattern, which is noise" if is_noise else f"{stray} with no clear pattern"


def opening_sentence(
    steps: Mapping[str, StepScore], analysis: Analysis, judged_by_crops: bool = False, new_texts: Collection[str] = ()
) -> str:
    """Give the model's scores and the finding that explains the most, or else the rate of its noise.

    Args:
        new_texts: The texts whose wording the model is known never to have been trained on.
    """
    texts = [PLAIN] if judged_by_crops else [text for text in (PLAIN, IMPLICIT) if text in steps]
    scores = "It gets " + joined([f"{steps[text]['mean']:.0f}% on {text} text" for text in texts])
    if steps[IMPLICIT]["low"] is None:
        return f"{scores}, but fewer than {MIN_IMAGES} images or pairs of twins support no finding."
    if analysis.weaknesses:
        leading = analysis.weaknesses[0]
        sentences = [f"{scores}, and it {_clause(leading, analysis)}."]
        elsewhere = [
            points for text, points in zip(analysis.steps, leading.points, strict=True) if text not in new_texts
        ]
        if max(elsewhere, default=0) < leading.points[leading.step] / 2:
            sentences.append(f"It was never trained on the wording of {analysis.steps[leading.step]} text.")
        if analysis.noise > leading.points[leading.step]:
            sentences.append(f"Apart from that, {_scattered_errors(analysis)}.")
    elif round(analysis.noise):
        sentences = [f"{scores}, and no weakness shows: {_scattered_errors(analysis)}."]
    else:
        sentences = [f"{scores}, and no weakness shows."]
    if (failed := 100 * analysis.failed) >= LEAST_POINTS:
        sentences.append(f"{failed:.0f}% of its requests failed, and count as misses.")
    if judged_by_crops:
        sentences.append("It sees one crop at a time, so only plain text can test it.")
    return " ".join(sentences)
