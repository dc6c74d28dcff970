"""Says in words what a run shows: which captioner is ahead on each question, and how sure that is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from masking_bench.measures.catalogue import MEASURES
from masking_bench.measures.summary import MASKED, RESILIENCE, UNMASKED, Comparison, Summary, judge_is_usable
from masking_bench.records import are_whole
from masking_bench.runs import CaptionRun
from vl_common.bootstrap import MIN_IMAGES, Difference, Interval
from vl_common.outputs.text import counted, interval_text, p_value_text

QUALITY = ("image_match", "reference_similarity", "cider", "chair_mention", "recall")
"""The measures of the unmasked captions that stand beside every resilience."""
TOO_FEW_IMAGES = f"no interval with fewer than {MIN_IMAGES} images"
PLACEMENT_RULES = {
    "uniform": "squares fall at random and wrap around the edges, so that no pixel is favoured",
    "squares": "squares fall at random, wholly inside the image, which favours its centre",
    "grid": "whole cells of a grid are hidden in a random order",
}
"""How squares fall under each placement, in the words of the page and the cards."""
FAILURE_RULE = "Each failed request is scored as the worst of captions, so that failing never raises a rank."


class _Question(NamedTuple):
    """What the page asks about one measure, and the sentence that says what was measured."""

    text: str
    basis: str


_QUESTIONS = {
    RESILIENCE: _Question("Which is steadier?", "The measure is resilience, and higher is steadier."),
    "chair_mention": _Question(
        "Which is more truthful?",
        "The measure is the percentage of the objects named under masks that the image lacks, and lower is better. "
        "It checks no colours, counts or actions.",
    ),
    "reference_similarity": _Question(
        "Which is closer to the references?",
        "The measure is the masked captions' closeness to the references. A false caption in their words scores high.",
    ),
    "image_match": _Question(
        "Which fits the images better?", "The measure is the judge's match of masked captions to the unmasked image."
    ),
}


def _is_share(measure: str) -> bool:
    return measure in MEASURES and MEASURES[measure].is_share


def label_of(measure: str) -> str:
    """Give a measure's name as a table's heading, with its unit."""
    if measure not in MEASURES:
        return "Resilience" if measure == RESILIENCE else measure
    label = MEASURES[measure].label
    return f"{label}, %" if _is_share(measure) else label


def score_text(score: Interval | None, measure: str = "", *, signed: bool = False) -> str:
    """Write a score with its interval. A share is in percent."""
    if _is_share(measure):
        return interval_text(score, scale=100, signed=signed)
    return interval_text(score, 3, signed=signed)


def _mean_text(summary: Summary, measure: str, captions: str) -> str:
    mean = summary.scores[measure, captions].interval.mean
    return f"{MEASURES[measure].label} {mean:{'.1%' if _is_share(measure) else 'z.3f'}}"


def quality_of(summary: Summary) -> str:
    """List a captioner's scores on the unmasked images, in words."""
    found = [_mean_text(summary, key, UNMASKED) for key in QUALITY if summary.score(key, UNMASKED)]
    return ", ".join(found) or "not measured, as there is no judge and the source has no references or categories"


def companion_score(summary: Summary, measure: str) -> str:
    """Write the second score that a reader needs beside a measure, or "" if it needs none.

    A captioner that ignores the image is steady, so resilience comes with the quality of the unmasked captions. One
    that names nothing is never false, so CHAIR comes with recall.
    """
    if measure == RESILIENCE and (key := next((key for key in QUALITY if summary.score(key, UNMASKED)), None)):
        return f"Unmasked: {_mean_text(summary, key, UNMASKED)}"
    if measure == "chair_mention" and summary.score("recall"):
        return _mean_text(summary, "recall", MASKED)
    return ""


def failures_of(summary: Summary) -> str:
    """Say how many of a captioner's requests failed, or give "" if none did."""
    if not summary.failed_requests:
        return ""
    return f"{summary.captioner}: {counted(summary.failed_requests, 'request')} failed, of {len(summary.results):,}."


def headline(summary: Summary, run: CaptionRun) -> str:
    """Sum up one captioner in a line."""
    if summary.resilience is None:
        score = f"no resilience: {summary.why_no_resilience}"
    else:
        score = f"resilience {score_text(summary.resilience)}, floor {summary.floor:.3f}, by {run.embedder['name']}"
        score += "" if summary.resilience.has_ends else f" ({TOO_FEW_IMAGES})"
    line = f"{summary.captioner}: {score}. Quality of its unmasked captions: {quality_of(summary)}."
    return f"{line} {counted(summary.failed_requests, 'request')} failed." if summary.failed_requests else line


def cautions(run: CaptionRun, summaries: Sequence[Summary]) -> list[str]:
    """List what a reader must know before trusting the scores."""
    found = []
    if not are_whole(run.shards):
        found.append(f"This is only a part of its source: shard {', '.join(map(str, run.shards))}.")
    if run.skipped:
        found.append(f"{counted(len(run.skipped), 'unreadable file')} had to be skipped.")
    if len(run.originals) < MIN_IMAGES:
        found.append(f"There is {TOO_FEW_IMAGES}, so these figures are a rough guide at best.")
    if not run.judge:
        found.append(
            "No judge checked that the captions are about their images, so a captioner that ignores the image could "
            "look steady. The command masking-bench report DIR --judge MODEL checks the saved captions."
        )
    elif not judge_is_usable(run):
        found.append(
            f"{run.judge['name']} cannot match even the source's own references to their images, so it decides nothing."
        )
    for each in summaries:
        if each.failed_requests:
            reason = next(row.failure for row in each.results if row.failure)
            found.append(
                f"{failures_of(each)} {FAILURE_RULE} If the cause has passed, run the same command again. "
                f"The first failure: {reason}"
            )
        if each.empty_captions:
            found.append(f"{each.captioner} gave {counted(each.empty_captions, 'empty caption')}, earning nothing.")
        if each.cut_short:
            cut = f"{each.cut_short:,} of {len(each.results):,} captions"
            found.append(f"{each.captioner}: the token limit cut short {cut}, which are scored as they are.")
    return found


@dataclass(frozen=True)
class Finding:
    """The answer to one question about two captioners or more."""

    question: str
    measure: str
    basis: str
    """A sentence that says what was measured."""
    ranking: Sequence[Summary]
    """The captioners, with the best first and the blind ones last."""
    answer: str
    has_winner: bool
    reason: str

    def __str__(self) -> str:
        return " ".join(filter(None, [self.question, f"{self.answer}.", self.reason, self.basis]))


def findings(run: CaptionRun, summaries: Sequence[Summary], comparisons: Sequence[Comparison]) -> list[Finding]:
    """Answer each question that the run's evidence allows. One captioner alone has no findings."""
    if len(summaries) < 2:
        return []
    measures = [key for key in _QUESTIONS if key == RESILIENCE or any(summary.score(key) for summary in summaries)]
    if not judge_is_usable(run) and "image_match" in measures:
        measures.remove("image_match")
    failures, found = [failures_of(summary) for summary in summaries if summary.failed_requests], []
    for measure in measures:
        ranking, (question, basis) = _ranked(summaries, measure), _QUESTIONS[measure]
        answer, has_winner, reason = _answer(measure, ranking, comparisons, run)
        found.append(Finding(question, measure, basis, ranking, answer, has_winner, " ".join([reason, *failures])))
    if measures == [RESILIENCE]:
        reason = "No judge, references or named categories can check a caption."
        found.append(Finding(_QUESTIONS["chair_mention"].text, "", "", [], "No comparison", False, reason))
    return found


def _badness(summary: Summary, measure: str) -> float:
    """Give a number by which captioners sort with the best first, and those without a score last."""
    if (score := summary.score(measure)) is None:
        return float("inf")
    return score.mean if measure in MEASURES and MEASURES[measure].better == "lower" else -score.mean


def _ranked(summaries: Sequence[Summary], measure: str) -> list[Summary]:
    return sorted(summaries, key=lambda summary: (bool(summary.why_blind), _badness(summary, measure)))


def _answer(
    measure: str, ranking: Sequence[Summary], comparisons: Sequence[Comparison], run: CaptionRun
) -> tuple[str, bool, str]:
    """Give the answer, whether it names a winner, and the reason. A winner beats every rival."""
    best, *others = ranking
    left_out = " ".join(filter(None, (_why_left_out(summary, measure) for summary in ranking)))
    if _why_left_out(best, measure):
        return "No comparison", False, left_out
    rivals = [other.captioner for other in others if not _why_left_out(other, measure)]
    if not rivals:
        is_ahead = all(other.why_blind and _badness(best, measure) < _badness(other, measure) for other in others)
        return best.captioner if is_ahead else "No comparison", is_ahead, left_out
    against = {
        each.b if each.a == best.captioner else each.a: each
        for each in comparisons
        if (each.measure, each.captions) == (measure, MASKED) and best.captioner in (each.a, each.b)
    }
    for rival in rivals:
        if rival not in against or not against[rival].difference.has_ends:
            images = against[rival].fewest_images if rival in against else 0
            why = _why_no_interval(measure, f"{best.captioner} and {rival}", images, run)
            return "Too few images to tell", False, f"{why} {left_out}".strip()
    rival = next((name for name in rivals if against[name].better != best.captioner), rivals[0])
    closest = against[rival]
    lead = Difference(closest.difference, closest.p, closest.p_holm)
    gap = score_text((lead if closest.b == rival else lead.swapped()).interval, measure, signed=True)
    p = p_value_text(closest.p_holm)
    reason = (
        f"The difference{f' between {best.captioner} and {rival}' if len(others) > 1 else ''} is {gap}"
        f"{' points' if _is_share(measure) else ''}, paired over {closest.images:,} images; "
        f"p {p if '<' in p else '= ' + p}. {left_out}"
    )
    has_winner = closest.better == best.captioner
    return best.captioner if has_winner else "Too close to call", has_winner, reason.strip()


def _why_left_out(summary: Summary, measure: str) -> str:
    """Say why a captioner cannot compete on a measure, or give "" if it can."""
    if measure == RESILIENCE and summary.why_no_resilience:
        return f"{summary.captioner} has no resilience: {summary.why_no_resilience}."
    if summary.why_blind:
        return f"{summary.captioner} wins nothing: {summary.why_blind}."
    if summary.score(measure):
        return ""
    if measure == "chair_mention":
        return f"{summary.captioner} names none of the source's categories under masks."
    return f"{summary.captioner} has no masked caption of an image with references."


def _why_no_interval(measure: str, names: str, images: int, run: CaptionRun) -> str:
    if len(run.originals) < MIN_IMAGES:
        return f"There is {TOO_FEW_IMAGES}."
    some = f"only {images} of the {len(run.originals):,} images"
    if measure == "chair_mention":
        cause = f"One of {names} names an object of the source's categories on {some}"
    elif measure == "reference_similarity":
        cause = f"There are references and masked captions for {some}"
    else:
        cause = f"{names} both have masked captions of {some}"
    return f"{cause}, and an interval needs {MIN_IMAGES}."
