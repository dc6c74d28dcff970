"""Every number that the report gives for each captioner."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from masking_bench.measures import analysis
from masking_bench.measures.catalogue import MEASURES, SIMILARITY, Evidence
from masking_bench.measures.objects.hidden import RecallBand, Sighting, recall_bands, sightings
from masking_bench.measures.scores import (
    MASKED,
    UNMASKED,
    Captions,
    Comparison,
    Score,
    compare_scores,
    mean_score,
    score_measures,
)
from masking_bench.measures.words import Invention, invention_rates, words_of
from masking_bench.records import Original, Result
from masking_bench.runs import CaptionRun
from vl_common.bootstrap import MIN_IMAGES, Interval

MOST_PAIRS_ALIKE = 0.5
TOO_FEW_IMAGES = f"no interval with fewer than {MIN_IMAGES} images"


@dataclass(frozen=True)
class Summary:
    captioner: str
    results: Sequence[Result]
    floor: float | None
    resilience: Interval | None
    points: Sequence[analysis.Point]
    effects: Sequence[analysis.Effect]
    inventions: Sequence[Invention]
    unmasked_reference_similarity: float | None
    masked_reference_similarity: float | None
    empty_captions: int
    why_no_resilience: str = ""
    scores: Mapping[tuple[str, Captions], Score] = field(default_factory=dict)
    """By the measure's key, and by "unmasked", "masked" or a ratio."""
    recall: Sequence[RecallBand] = ()
    cut_short: int | None = None
    """None where it is not known of any caption."""

    def score(self, measure: str, captions: Captions = MASKED) -> Interval | None:
        found = self.scores.get((measure, captions))
        return found.interval if found else None


def summarize(run: CaptionRun) -> list[Summary]:
    """One summary for each captioner, in the order that they were named."""
    evidence = Evidence(run)
    seen = sightings(run.results, run.originals, evidence.truths, run.grid)
    by_captioner = analysis.group_by(run.results, lambda result: result.captioner)
    return [_summary(name, results, run, evidence, seen.get(name, ())) for name, results in by_captioner.items()]


def _summary(
    name: str, results: Sequence[Result], run: CaptionRun, evidence: Evidence, seen: Sequence[Sighting]
) -> Summary:
    scores, refusal = score_measures(results, evidence), _why_no_resilience(results, run.originals)
    if _ignores_the_image(results, run.originals):  # its similarity would be the best of all
        scores = {key: score for key, score in scores.items() if key[0] != SIMILARITY.key}
    if not refusal:
        by_image = analysis.resilience_by_image(results)
        scores["resilience", MASKED] = mean_score(list(by_image.values()), list(by_image))
    endings = [result.cut_short for result in results if result.cut_short is not None]
    return Summary(
        captioner=name,
        results=results,
        floor=analysis.floor_of(results),
        resilience=None if refusal else scores["resilience", MASKED].interval,
        points=analysis.curve_points(results),
        effects=analysis.paired_effects(results, run.grid),
        inventions=invention_rates(results, run.originals),
        unmasked_reference_similarity=analysis.reference_mean(result for result in results if result.ratio == 0),
        masked_reference_similarity=analysis.reference_mean(analysis.masked_anywhere(results)),
        empty_captions=sum(result.empty for result in results),
        why_no_resilience=refusal,
        scores=scores,
        recall=recall_bands(seen),
        cut_short=sum(endings) if endings else None,
    )


def _why_no_resilience(results: Sequence[Result], originals: Mapping[str, Original]) -> str:
    if analysis.floor_of(results) is None:
        return "it needs two or more different originals"
    if not analysis.masked_anywhere(results):
        return "it needs masks with --regions anywhere"
    if sign := _ignores_the_image(results, originals):
        return f"its captions barely differ between originals ({sign}), so they would be steady without the image"
    return ""


def _ignores_the_image(results: Sequence[Result], originals: Mapping[str, Original]) -> str:
    """The sign that it does, or "". Counting equal captions finds what a few odd ones would hide from the floor."""
    by_content = {originals[row.image_id].digest: row.caption for row in results if row.ratio == 0}
    counts = Counter(frozenset(words_of(caption)) or caption for caption in by_content.values())
    pairs = len(by_content) * (len(by_content) - 1)
    if pairs and (alike := sum(count * (count - 1) for count in counts.values()) / pairs) > MOST_PAIRS_ALIKE:
        return f"{alike:.0%} of pairs of them get the same words"
    if (floor := analysis.floor_of(results)) is not None and floor > analysis.HIGHEST_FLOOR:
        return f"the floor is {floor:.3f}, above {analysis.HIGHEST_FLOOR}"
    return ""


def compare(summaries: Sequence[Summary]) -> list[Comparison]:
    """The paired difference on every measure, for each pair of captioners."""
    pairs = combinations(summaries, 2)
    return [each for a, b in pairs for each in compare_scores(a.captioner, b.captioner, a.scores, b.scores)]


def score_rows(summaries: Sequence[Summary], run: CaptionRun) -> Iterator[dict[str, Any]]:
    for summary in summaries:
        row = {
            "captioner": summary.captioner,
            "embedder": run.embedder["name"],
            "grid": run.grid.flags().removeprefix("--").replace(" --", "; "),
            "images": len(run.originals),
            **interval_columns("resilience", summary.resilience),
            "floor": summary.floor,
            "empty_captions": summary.empty_captions,
            "cut_short": summary.cut_short,
            "placement": run.grid.placement,
            "note": note_on(summary.resilience)
            or (summary.why_no_resilience and f"no resilience: {summary.why_no_resilience}"),
        }
        for key in MEASURES:
            for captions in (UNMASKED, MASKED):
                score = summary.score(key, captions)
                row[f"{key}_{captions}"] = score.mean if score else None
        yield row


def curve_rows(summaries: Sequence[Summary]) -> Iterator[dict[str, Any]]:
    for summary in summaries:
        for point in summary.points:
            similarity = interval_columns("similarity", point.similarity)
            yield {"captioner": summary.captioner, **vars(point), **similarity, "note": note_on(point.similarity)}


def interval_columns(name: str, interval: Interval | None) -> dict[str, float | None]:
    values = interval.stored().values() if interval else (None, None, None)
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


def note_on(interval: Interval | None, measure: str = "") -> str:
    """Why a table's cells for the interval are empty."""
    if interval is None or interval.has_ends:
        return ""
    return "no interval for a corpus score" if measure in MEASURES and MEASURES[measure].pool else TOO_FEW_IMAGES
