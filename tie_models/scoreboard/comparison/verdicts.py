"""Says in words who beats whom. A model that wins the headline but loses a step does not simply beat another."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tie_models.scoreboard.comparison.records import Comparison, Standing
from tie_models.scoreboard.measures.scoring import TWINS
from vl_common.bootstrap import MIN_IMAGES, Difference
from vl_common.outputs.text import counted, joined

_MOST_NAMED = 4


class Contest(NamedTuple):
    """How one model fares against another."""

    headline: Difference
    ahead: list[str]
    """The steps at which it beats the other, if both are diagnoses."""
    behind: list[str]
    """The steps at which the other beats it."""

    @classmethod
    def between(cls, first: Standing, second: Standing, comparison: Comparison) -> "Contest":
        headline, steps = comparison.pair(first, second).gaps(first.name)
        ahead = [step for step, gap in steps.items() if gap.beats]
        return cls(headline, ahead, [step for step, gap in steps.items() if gap.is_beaten])

    @property
    def wins(self) -> bool:
        """Whether it wins the headline, and loses no step."""
        return self.headline.beats and not self.behind

    @property
    def is_level(self) -> bool:
        """Whether neither model beats the other anywhere."""
        return not (self.headline.is_clear or self.ahead or self.behind)


def _listed(models: Sequence[Standing]) -> str:
    names = [model.label for model in models]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} others"]
    return joined(names)


def _at_steps(steps: Sequence[str], first: Standing, second: Standing) -> str:
    """List steps with both models' scores, as in "plain text (0% against 95%)"."""
    parts = []
    for step in steps:
        scores = f"{first.steps[step]['mean']:.0f}% against {second.steps[step]['mean']:.0f}%"
        parts.append(f"{'both twins' if step == TWINS else f'{step} text'} ({scores})")
    return joined(parts)


def _by_steps(subject: str, first: Standing, second: Standing, contest: Contest) -> str:
    """Word a contest that the headline alone would misreport."""
    ahead, behind = _at_steps(contest.ahead, first, second), _at_steps(contest.behind, first, second)
    if ahead and behind:
        return f"{subject} is better than {second.label} on {ahead}, but worse on {behind}."
    difference = f"better on {ahead}" if ahead else f"worse on {behind}"
    return f"{subject} is too close to call against {second.label} on the score that ranks them, but {difference}."


def _leader_sentences(comparison: Comparison, leader: Standing, others: Sequence[Standing]) -> Iterator[str]:
    contests = [(model, Contest.between(leader, model, comparison)) for model in others]
    claims = []
    if beaten := [model for model, contest in contests if contest.wins]:
        claims.append(f"beats {_listed(beaten)}")
    if close := [model for model, contest in contests if contest.is_level]:
        claims.append(f"is too close to call against {_listed(close)}")
    if claims:
        yield f"It {', and '.join(claims)}."
    for model, contest in contests:
        if not (contest.wins or contest.is_level):
            yield _by_steps("It", leader, model, contest)


def _pair_sentence(comparison: Comparison, first: Standing, second: Standing) -> str:
    contest = Contest.between(first, second, comparison)
    if contest.wins:
        return f"{first.label} beats {second.label}."
    if contest.is_level:
        return f"{first.label} and {second.label} are too close to call."
    return _by_steps(first.label, first, second, contest)


def _baseline_sentence(comparison: Comparison, ranked: Sequence[Standing]) -> str:
    leads = [(model, Difference.of(model.over_best_baseline)) for model in ranked if model.over_best_baseline]
    behind = [model for model, lead in leads if not lead.beats]
    if len(ranked) == 1:
        who = "It does not clearly beat" if behind else "It beats"
    elif behind:
        who = f"{_listed(behind)} {'does' if len(behind) == 1 else 'do'} not clearly beat"
    else:
        who = "Every model beats"
    best = max(score["mean"] for score in comparison.headline_baselines.values())
    return f"{who} the best baseline, which scores {best:.1f}%."


def verdict(comparison: Comparison, ranked: Sequence[Standing]) -> list[str]:
    """Say who leads a ranking and whom it beats, whose requests failed, and who does not beat the best baseline.

    Returns:
        The text on the leader first, and then further sentences.
    """
    leader, *others = ranked
    score = comparison.headline(leader)
    start = f"{leader.label} scores {score['mean']:.1f}%{' on both twins' if comparison.ranked_by == TWINS else ''}."
    failures = [
        f"The requests of {model.label} failed on {counted(model.failed_requests, 'row')}, which count as its misses."
        for model in ranked
        if model.failed_requests
    ]
    if score["low"] is None:
        return [start, f"Fewer than {MIN_IMAGES} images give no interval, so no difference can be called.", *failures]
    sentences = [" ".join([start, *_leader_sentences(comparison, leader, others), *failures])]
    sentences += [_pair_sentence(comparison, *two) for two in pairwise(others[:_MOST_NAMED])]
    return [*sentences, _baseline_sentence(comparison, ranked)] if leader.over_best_baseline else sentences
