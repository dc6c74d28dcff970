"""Every number that the report gives for each captioner, and the paired differences between captioners."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from masking_bench.measures import steadiness
from masking_bench.measures.catalogue import Evidence, Measure, Sample
from masking_bench.measures.clevr import Invention, invention_rates
from masking_bench.measures.hidden import MaskedObject, RecallBand, masked_objects, recall_bands
from masking_bench.measures.overlap import tokenize
from masking_bench.records import Result
from masking_bench.runs import CaptionRun, Vectors, group_by
from vl_common.bootstrap import Bounds, Interval, clustered_interval, clustered_p_value, holm

UNMASKED, MASKED, RESILIENCE = "unmasked", "masked", "resilience"
Captions = str | float
"""Which captions a score is of: `UNMASKED`, `MASKED`, or those at one ratio."""

HIGHEST_FLOOR, MOST_PAIRS_ALIKE = 0.9, 0.5
_SHUFFLES, _SHUFFLES_TO_BEAT, _MOST_IMAGES_SHUFFLED = 2000, 0.99, 500
_FEWEST_REFERENCES_TO_TEST = 5


@dataclass(frozen=True)
class Score:
    interval: Interval
    count: int
    """How many captions or objects it is of."""
    influence: Mapping[str, float]
    """How far each image's values move the mean. These sum to 0, and pair one score with another."""

    @property
    def images(self) -> int:
        return len(self.influence)


Scores = Mapping[tuple[str, Captions], Score]


@dataclass(frozen=True)
class Summary:
    """One captioner's numbers."""

    captioner: str
    results: Sequence[Result] = field(repr=False)
    scores: Scores
    """By the measure's key, and by "unmasked", "masked" or a ratio."""
    floor: float | None
    why_blind: str
    """What shows that its captions are not about their images, or "". A blind captioner wins nothing."""
    why_no_resilience: str
    points: Sequence[steadiness.Point]
    effects: Sequence[steadiness.Effect]
    inventions: Sequence[Invention]
    recall: Sequence[RecallBand]
    empty_captions: int
    cut_short: int | None
    """None where it is not known of any caption."""
    failed_requests: int
    evidence: Evidence = field(repr=False, compare=False)

    @property
    def resilience(self) -> Interval | None:
        return self.score(RESILIENCE)

    def score(self, measure: str, captions: Captions = MASKED) -> Interval | None:
        found = self.scores.get((measure, captions))
        return found.interval if found else None


def summarize(run: CaptionRun) -> list[Summary]:
    """Give a summary for each captioner, in the order that they were named.

    Example:
        [(each.captioner, each.resilience) for each in summarize(load_run("runs/first"))]
    """
    evidence = Evidence(run)
    objects = masked_objects(run.results, run.originals, evidence.truths, run.grid)
    by_captioner = group_by(run.results, lambda row: row.captioner)
    return [_summary(name, rows, run, evidence, objects.get(name, ())) for name, rows in by_captioner.items()]


def _summary(
    name: str, results: Sequence[Result], run: CaptionRun, evidence: Evidence, objects: Sequence[MaskedObject]
) -> Summary:
    floor, why_blind = steadiness.floor_of(results), _why_blind(name, results, run)
    if floor is None:
        why_no_resilience = why_blind or "it needs captions of two or more different originals"
    else:
        why_no_resilience = why_blind or ("" if steadiness.masked_anywhere(results) else "its masks are all on regions")
    endings = [row.cut_short for row in results if row.cut_short is not None]
    return Summary(
        captioner=name,
        results=results,
        scores=_scores(results, evidence, None if why_no_resilience else floor, is_blind=bool(why_blind)),
        floor=floor,
        why_blind=why_blind,
        why_no_resilience=why_no_resilience,
        points=steadiness.curve_points(results),
        effects=steadiness.effects_of(results, run.grid),
        inventions=invention_rates(results, run.originals),
        recall=recall_bands(objects),
        empty_captions=sum(row.empty for row in results),
        cut_short=sum(endings) if endings else None,
        failed_requests=sum(each.captioner == name for each in run.failures),
        evidence=evidence,
    )


def _why_blind(name: str, results: Sequence[Result], run: CaptionRun) -> str:
    """Test a captioner's unmasked captions, since one that ignores the image would be perfectly steady."""
    captions = {run.originals[row.image_id].digest: row.caption for row in results if row.ratio == 0 and not row.empty}
    if not captions:
        return "all its unmasked captions are empty"
    # Counting equal captions finds what a few odd ones would hide from the floor.
    counts = Counter(frozenset(tokenize(caption)) or caption for caption in captions.values())
    pairs = len(captions) * (len(captions) - 1)
    if pairs and (alike := sum(count * (count - 1) for count in counts.values()) / pairs) > MOST_PAIRS_ALIKE:
        return f"its captions barely differ between originals ({alike:.0%} of pairs of them get the same words)"
    if (floor := steadiness.floor_of(results)) is not None and floor > HIGHEST_FLOOR:
        return f"its captions barely differ between originals (the floor is {floor:.3f}, above {HIGHEST_FLOOR})"
    if pairs and run.judge and judge_is_usable(run) and not _fit_the_runs_images(run.judged_vectors[name], run):
        is_english = 2 * sum(map(str.isascii, captions.values())) > len(captions)
        doubt = "" if is_english else ", which may not read their language"
        return f"its unmasked captions fit their own images no better than other images, by {run.judge['name']}{doubt}"
    return ""


def judge_is_usable(run: CaptionRun) -> bool:
    """Say whether the run has a judge, and one that can match the source's own references, if any, to their images."""
    references = run.source_vectors.get("references", {})
    return bool(run.judge) and (len(references) < _FEWEST_REFERENCES_TO_TEST or _fit_the_runs_images(references, run))


def _fit_the_runs_images(texts: Vectors, run: CaptionRun) -> bool:
    by_content = sorted({run.originals[image_id].digest: image_id for image_id in texts}.items())
    chosen, images = [image_id for _, image_id in by_content[:_MOST_IMAGES_SHUFFLED]], run.source_vectors["images"]
    return fit_their_own_images(*(np.stack([vectors[each] for each in chosen]) for vectors in (texts, images)))


def fit_their_own_images(texts: np.ndarray, images: np.ndarray) -> bool:
    """Say whether texts fit their own images better than in 99% of the ways to shuffle them among the images."""
    fits, own = texts.astype(float) @ images.T, np.arange(len(texts))  # (texts, images)
    shuffles = np.random.default_rng(0).permuted(np.tile(own, (_SHUFFLES, 1)), axis=1)
    leads = np.trace(fits) - fits[own, shuffles].sum(axis=1)
    leads = leads[np.abs(leads) > 1e-6]  # a shuffle that only swaps equal texts shows nothing
    return bool(len(leads) and np.mean(leads > 0) >= _SHUFFLES_TO_BEAT)


def _scores(results: Sequence[Result], evidence: Evidence, floor: float | None, is_blind: bool) -> Scores:
    """Score every measure. Without a floor there is no resilience, and a blind captioner has no similarity."""
    unmasked = {row.image_id: row for row in results if row.ratio == 0}
    measures = [each for each in evidence.measures.values() if not (is_blind and each.key == "similarity")]
    observed: dict[tuple[str, Captions], list[tuple[str, Sequence[float]]]] = defaultdict(list)
    for row in (*unmasked.values(), *steadiness.masked(results)):
        sample = Sample(row, unmasked[row.image_id], evidence)
        groups: Sequence[Captions] = (MASKED, row.ratio) if row.ratio else (UNMASKED,)
        for measure in measures:
            if values := measure.values(sample):
                for captions in groups:
                    observed[measure.key, captions].append((row.image_id, values))
    scores = {key: _measure_score(evidence.measures[key[0]], each) for key, each in observed.items()}
    if floor is not None and (by_image := steadiness.resilience_by_image(results, floor)):
        scores[RESILIENCE, MASKED] = mean_score(list(by_image.values()), list(by_image))
    return scores


def _measure_score(measure: Measure, observed: Sequence[tuple[str, Sequence[float]]]) -> Score:
    """Average a measure's values, which come as an image id and the values of one of its captions."""
    if measure.pool:
        pooled = measure.pool([values for _, values in observed])
        return Score(Interval(pooled, math.nan, math.nan), len(observed), {image: 0.0 for image, _ in observed})
    images = [image_id for image_id, values in observed for _ in values]
    flat = [float(value) for _, values in observed for value in values]
    return mean_score(flat, images, steadiness.SHARE if measure.is_share else None)


def mean_score(values: Sequence[float], images: Sequence[str], bounds: Bounds | None = None) -> Score:
    interval, influence = clustered_interval(values, images, bounds=bounds), defaultdict[str, float](float)
    for value, image_id in zip(values, images, strict=True):
        influence[image_id] += (value - interval.mean) / len(values)
    return Score(interval, len(values), dict(influence))


@dataclass(frozen=True)
class Comparison:
    """Captioner `a` less captioner `b`, on the same images under the same masks."""

    a: str
    b: str
    measure: str
    captions: Captions
    a_mean: float
    b_mean: float
    difference: Interval
    p: float | None
    images: int
    fewest_images: int
    """How many images the score with fewer of them rests on."""
    p_holm: float | None = None
    """`p`, allowing for the number of pairs of captioners."""
    better: str | None = None
    """The one that is clearly ahead, unless it is blind or the measure has no direction."""


def compare(summaries: Sequence[Summary]) -> list[Comparison]:
    """Give the paired difference on every measure, unmasked and masked, for each pair of captioners.

    Example:
        for each in compare(summarize(load_run("runs/two"))):
            print(each.measure, each.captions, each.difference, each.better)
    """
    found = [each for a, b in combinations(summaries, 2) for each in _compare_pair(a, b)]
    families, blind = defaultdict(list), {summary.captioner for summary in summaries if summary.why_blind}
    for place, each in enumerate(found):
        families[each.measure, each.captions].append(place)
    for (key, _), places in families.items():
        direction = "higher" if key == RESILIENCE else summaries[0].evidence.measures[key].better
        for place, p in zip(places, holm([found[place].p for place in places]), strict=True):
            each = found[place]
            is_clear = (each.difference.low > 0 or each.difference.high < 0) and p is not None and p < 0.05
            ahead = each.a if (each.difference.mean > 0) == (direction == "higher") else each.b
            better = ahead if is_clear and direction and ahead not in blind else None
            found[place] = replace(each, p_holm=p, better=better)
    return found


def _compare_pair(a: Summary, b: Summary) -> Iterator[Comparison]:
    of_a, of_b, measures = _shared_scores(a, b), _shared_scores(b, a), a.evidence.measures
    for key in (RESILIENCE, *measures):
        for captions in (UNMASKED, MASKED):
            if (one := of_a.get((key, captions))) and (other := of_b.get((key, captions))):
                difference, p = paired_difference(one, other, key in measures and measures[key].is_share)
                means = one.interval.mean, other.interval.mean
                images = len(one.influence.keys() | other.influence.keys()), min(one.images, other.images)
                yield Comparison(a.captioner, b.captioner, key, captions, *means, difference, p, *images)


def _shared_scores(summary: Summary, rival: Summary) -> Scores:
    """Score a captioner on only those images that its rival captioned too, so that failed requests favour neither."""
    if not rival.failed_requests:
        return summary.scores
    captioned = {(row.image_id, row.mask_id) for row in rival.results}
    shared = [row for row in summary.results if (row.image_id, row.mask_id) in captioned]
    return _scores(shared, summary.evidence, summary.floor if summary.resilience else None, bool(summary.why_blind))


def paired_difference(one: Score, other: Score, is_share: bool) -> tuple[Interval, float | None]:
    """Give the interval and the p-value of one score less another, paired by image.

    Where the two have different numbers of values on an image, as when one names more objects, the image counts by
    its first-order effect on the difference.
    """
    gap = one.interval.mean - other.interval.mean
    if not (one.interval.has_ends and other.interval.has_ends):
        return Interval(gap, math.nan, math.nan), None
    images = sorted(one.influence.keys() | other.influence.keys())
    moves = (one.influence.get(each, 0) - other.influence.get(each, 0) for each in images)
    gaps = [round(gap + len(images) * move, 12) for move in moves]
    bounds = (-1, 1) if is_share or min(gaps) == max(gaps) else None
    interval = clustered_interval(gaps, images, bounds=bounds)
    if is_share:
        interval = interval._replace(low=max(interval.low, -1), high=min(interval.high, 1))
    return interval, clustered_p_value(gaps, images, bounds=bounds)
