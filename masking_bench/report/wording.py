"""What a run shows, in words: which captioner is steadier, which is more truthful, and how sure that is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from masking_bench.measures.catalogue import MEASURES
from masking_bench.measures.scores import MASKED, UNMASKED, Comparison
from masking_bench.measures.summary import TOO_FEW_IMAGES, Summary
from masking_bench.runs import CaptionRun
from vl_common.bootstrap import Interval

QUALITY = ("reference_similarity", "cider", "chair_mention", "recall")
"""The measures of the unmasked captions that stand beside every resilience."""
SHARE = "share"
"""In a measure's place, for a share that is none of them."""
PLACEMENTS = {
    "squares": "squares fall at random, wholly inside the image, which favours its centre",
    "uniform": "squares fall at random and wrap around the edges, so that no pixel is favoured",
    "grid": "whole cells of a grid are hidden in a random order",
}


def label_of(measure: str) -> str:
    return MEASURES[measure].label if measure in MEASURES else measure.capitalize()


def _is_share(measure: str) -> bool:
    return measure == SHARE or (measure in MEASURES and MEASURES[measure].is_share)


def shown(value: float | None, measure: str = "", *, difference: bool = False) -> str:
    """A share is a percentage, and a difference of shares is in points."""
    if value is None:
        return "–"
    sign = "+" if difference else ""
    if _is_share(measure):
        return f"{100 * value:{sign}z.1f}" + ("" if difference else "%")
    return f"{value:{sign}z.3f}"


def ends(interval: Interval | None, measure: str = "", *, difference: bool = False) -> str:
    if interval is None or not interval.has_ends:
        return ""
    return " to ".join(shown(end, measure, difference=difference) for end in (interval.low, interval.high))


def with_ends(interval: Interval | None, measure: str = "", *, difference: bool = False) -> str:
    if interval is None:
        return "–"
    text = shown(interval.mean, measure, difference=difference)
    if difference and _is_share(measure):
        text += " points"
    return f"{text} ({ends(interval, measure, difference=difference)})" if interval.has_ends else text


def p_value(p: float | None) -> str:
    return "–" if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}"


def quality_of(summary: Summary) -> str:
    found = [f"{label_of(key)} {_mean_of(summary, key, UNMASKED)}" for key in QUALITY if summary.score(key, UNMASKED)]
    return ", ".join(found) or "not measured, as the source has no references or categories"


def beside(summary: Summary, measure: str) -> str:
    """What keeps a score from being won cheaply: a blind captioner is steady, and a silent one is never false."""
    if measure == "resilience":
        key = next((key for key in QUALITY if summary.score(key, UNMASKED)), None)
        return f"{label_of(key)}, unmasked: {_mean_of(summary, key, UNMASKED)}" if key else ""
    if measure == "chair_mention" and summary.score("recall"):
        return f"Object recall, masked: {_mean_of(summary, 'recall', MASKED)}"
    return ""


def _mean_of(summary: Summary, measure: str, captions: str) -> str:
    return shown(summary.scores[measure, captions].interval.mean, measure)


def headline(summary: Summary, run: CaptionRun) -> str:
    if summary.resilience is None:
        score = f"no resilience score: {summary.why_no_resilience}"
    else:
        sure = f"95% interval {ends(summary.resilience)}" if summary.resilience.has_ends else TOO_FEW_IMAGES
        score = (
            f"resilience {summary.resilience.mean:.3f} ({sure}), floor {summary.floor:.3f}, by {run.embedder['name']}"
        )
    return f"{summary.captioner}: {score}. Quality of its unmasked captions: {quality_of(summary)}."


@dataclass(frozen=True)
class Verdict:
    question: str
    measure: str
    basis: str
    answer: str
    is_clear: bool
    """Whether `answer` is a captioner that beats every other beyond the interval."""
    sureness: str
    ranking: Sequence[Summary]
    """Best first."""

    def __str__(self) -> str:
        return f"{self.question} {self.answer}. {self.sureness}".strip()


def verdicts(summaries: Sequence[Summary], comparisons: Sequence[Comparison]) -> list[Verdict]:
    """For two captioners or more."""
    if len(summaries) < 2:
        return []
    questions = [("Which is steadier?", "resilience", "Resilience; higher is steadier.")]
    has_categories = any(summary.score("chair_caption") for summary in summaries)
    has_references = any(summary.score("reference_similarity") for summary in summaries)
    if has_categories or not has_references:
        basis = "Of the objects named under masks, the share that the image lacks; lower is truer."
        questions.append(("Which is more truthful?", "chair_mention", basis))
    if has_references:
        question = "Which is closer to the references?" if has_categories else "Which is more truthful?"
        questions.append((question, "reference_similarity", "Masked captions' similarity to the reference captions."))
    return [_verdict(*each, summaries, comparisons) for each in questions]


def _verdict(
    question: str, measure: str, basis: str, summaries: Sequence[Summary], comparisons: Sequence[Comparison]
) -> Verdict:
    sign = 1 if measure in MEASURES and MEASURES[measure].lower_is_better else -1
    scored = {summary.captioner: score for summary in summaries if (score := summary.score(measure))}
    ranked = sorted(scored, key=lambda name: sign * scored[name].mean)
    unscored = [summary for summary in summaries if summary.captioner not in scored]
    by_name = {summary.captioner: summary for summary in summaries}
    ranking = [*(by_name[name] for name in ranked), *unscored]
    left_out = " ".join(dict.fromkeys(_why_unscored(summary, measure) for summary in unscored))
    if len(ranked) < 2:
        return Verdict(question, measure, basis, "No comparison", False, left_out, ranking)
    best = ranked[0]
    rivals = {
        each.b if each.a == best else each.a: each
        for each in comparisons
        if (each.measure, each.captions) == (measure, MASKED) and best in (each.a, each.b)
    }
    if not all(each.difference.has_ends for each in rivals.values()):
        return Verdict(
            question, measure, basis, "Too few images to tell", False, f"There is {TOO_FEW_IMAGES}.", ranking
        )
    rival = next((name for name in ranked[1:] if not rivals[name].is_clear), ranked[1])
    closest = rivals[rival]
    mean, low, high = closest.difference
    gap = with_ends(closest.difference if closest.a == best else Interval(-mean, -high, -low), measure, difference=True)
    p = p_value(closest.p)
    evidence = f"paired over {closest.images:,} images; p {p if '<' in p else '= ' + p}"
    between = "" if len(ranked) == 2 else f" between {best} and {rival}"
    sureness = f"The difference{between} is {gap}, {evidence}. {left_out}"
    answer = best if closest.is_clear else "Too close to call"
    return Verdict(question, measure, basis, answer, closest.is_clear, sureness.strip(), ranking)


def _why_unscored(summary: Summary, measure: str) -> str:
    if measure == "resilience":
        return f"{summary.captioner} has no resilience: {summary.why_no_resilience}."
    if summary.score("chair_caption"):
        return f"{summary.captioner} names none of the source's categories under masks."
    return "The source has no categories or references to check a caption against."
