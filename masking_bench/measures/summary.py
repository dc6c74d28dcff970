"""Every number that the report gives for each captioner, and the paired differences between captioners."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from masking_bench.measures import steadiness
from masking_bench.measures.catalogue import Evidence, Measure, Sample
from masking_bench.measures.clevr import Invention, invention_rates
from masking_bench.measures.hidden import MaskedObject, RecallBand, masked_objects, recall_bands
from masking_bench.measures.overlap import tokenize
from masking_bench.records import Result
from masking_bench.runs import CaptionRun, Vectors, group_by
from vl_common.bootstrap import Bounds, Difference, Interval, as_one_family, clustered_interval, paired_difference

UNMASKED, MASKED, RESILIENCE = "unmasked", "masked", "resilience"
Captions = str | float
"""Which captions a score is of: `UNMASKED`, `MASKED`, or those at one ratio."""

HIGHEST_FLOOR = 0.9
"""The highest floor of a captioner that is taken to look at its images."""
MOST_PAIRS_ALIKE = 0.5
"""The largest share of the pairs of originals to which such a captioner may give the same words."""
_SHUFFLES, _SHUFFLES_TO_BEAT, _MOST_IMAGES_SHUFFLED = 2000, 0.99, 500
_FEWEST_REFERENCES_TO_TEST = 5


@dataclass(frozen=True)
class Score:
    """One captioner's mean on one measure."""

    interval: Interval
    count: int
    """The number of captions or objects that the mean is of."""
    influence: Mapping[str, float]
    """How far each image's values move the mean, by image id. These sum to 0, and serve to pair two scores."""

    @property
    def images(self) -> int:
        """The number of images that the mean rests on."""
        return len(self.influence)


Scores = Mapping[tuple[str, Captions], Score]


@dataclass(frozen=True)
class Summary:
    """All the numbers that the report gives for one captioner."""

    captioner: str
    results: Sequence[Result] = field(repr=False)
    scores: Scores
    """Its scores, by the measure's key and by "unmasked", "masked" or a ratio. `score` looks one up."""
    floor: float | None
    """The mean similarity between its captions of different originals, or None with fewer than two."""
    why_blind: str
    """What shows that its captions are not about their images, or "". Such a blind captioner wins nothing."""
    why_no_resilience: str
    """Why it has no resilience, or "" if it has one."""
    points: Sequence[steadiness.Point]
    """The points of its curves of similarity against the ratio."""
    effects: Sequence[steadiness.Effect]
    """How its similarity depends on the fill, the block size and the region."""
    inventions: Sequence[Invention]
    """How often it names a colour or shape that a CLEVR scene lacks."""
    recall: Sequence[RecallBand]
    """How often it names an object, by the share of the object that is hidden."""
    empty_captions: int
    """The number of its replies that hold no caption."""
    cut_short: int | None
    """The number of its captions that the token limit ended, or None where that is not known of any."""
    failed_requests: int
    """The number of images for which it gave no reply. Each is scored as the worst of captions."""
    evidence: Evidence = field(repr=False, compare=False)

    @property
    def resilience(self) -> Interval | None:
        """How far its similarity stays above the floor, from 0 to 1, or None for `why_no_resilience`."""
        return self.score(RESILIENCE)

    def score(self, measure: str, captions: Captions = MASKED) -> Interval | None:
        """Look up a mean with its interval, or give None where the measure does not apply.

        Args:
            measure: A measure's key, such as "image_match" or "chair_mention", or the name of the user's own.
            captions: "masked", "unmasked", or one of the grid's ratios.
        """
        found = self.scores.get((measure, captions))
        return found.interval if found else None


def summarize(run: CaptionRun) -> list[Summary]:
    """Work out each captioner's scores, with their intervals.

    Args:
        run: What `load_run` returned.

    Returns:
        A `Summary` for each captioner, in the order in which they were named.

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
    why_no_resilience = why_blind
    if not why_blind and floor is None:
        why_no_resilience = "it needs captions of two or more different originals"
    elif not why_blind and not steadiness.masked_anywhere(results):
        why_no_resilience = "its masks are all on regions"
    endings = [row.cut_short for row in results if row.cut_short is not None]
    return Summary(
        captioner=name,
        results=results,
        scores=_scores(results, evidence, None if why_no_resilience else floor, is_blind=bool(why_blind)),
        floor=floor,
        why_blind=why_blind,
        why_no_resilience=why_no_resilience,
        points=steadiness.curve_points(results),
        effects=steadiness.effects_of(steadiness.answered(results), run.grid),
        inventions=invention_rates(results, run.originals),
        recall=recall_bands(objects),
        empty_captions=sum(row.empty and not row.failure for row in results),
        cut_short=sum(endings) if endings else None,
        failed_requests=sum(bool(row.failure) for row in results),
        evidence=evidence,
    )


def _why_blind(name: str, results: Sequence[Result], run: CaptionRun) -> str:
    """Say what shows that a captioner ignores its images, or give "". Such a captioner would be perfectly steady."""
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
    """Apply `fit_their_own_images` to one text for each of a run's distinct pictures."""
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
    """Average some values, each of which comes with the id of its image."""
    interval, influence = clustered_interval(values, images, bounds=bounds), defaultdict[str, float](float)
    for value, image_id in zip(values, images, strict=True):
        influence[image_id] += (value - interval.mean) / len(values)
    return Score(interval, len(values), dict(influence))


@dataclass(frozen=True)
class Comparison:
    """The score of captioner `a` minus that of captioner `b`, on the same images under the same masks."""

    a: str
    b: str
    measure: str
    """The measure's key."""
    captions: Captions
    """Whether the scores are of the "masked" or the "unmasked" captions."""
    a_mean: float
    b_mean: float
    difference: Interval
    p: float | None
    """The p-value against no difference, or None with too few images."""
    p_holm: float | None
    """The p-value that allows for the number of pairs of captioners."""
    images: int
    """The number of images that either score rests on."""
    fewest_images: int
    """The number of images of the score that rests on fewer."""
    better: str | None
    """The captioner that beats the other, unless it is blind or the measure has no direction."""


def compare(summaries: Sequence[Summary]) -> list[Comparison]:
    """Test each pair of captioners against each other on every measure, unmasked and masked.

    Args:
        summaries: What `summarize` returned.

    Returns:
        A `Comparison` for each pair, measure and kind of caption. With one captioner the list is empty.

    Example:
        for each in compare(summarize(load_run("runs/two"))):
            print(each.measure, each.captions, each.difference, each.better)
    """
    pairs = list(combinations(summaries, 2))
    by_pair: list[list[Comparison]] = [[] for _ in pairs]
    for key in (RESILIENCE, *summaries[0].evidence.measures) if pairs else ():
        for captions in (UNMASKED, MASKED):
            for number, comparison in _compare_family(pairs, key, captions):
                by_pair[number].append(comparison)
    return [comparison for of_pair in by_pair for comparison in of_pair]


def _compare_family(
    pairs: Sequence[tuple[Summary, Summary]], key: str, captions: Captions
) -> Iterator[tuple[int, Comparison]]:
    """Compare every pair that has one score, as one family of tests. Each comparison comes with its pair's number."""
    measure = pairs[0][0].evidence.measures.get(key)
    is_share, direction = (measure.is_share, measure.better) if measure else (False, "higher")
    scores = {
        number: (a.scores[key, captions], b.scores[key, captions])
        for number, (a, b) in enumerate(pairs)
        if (key, captions) in a.scores and (key, captions) in b.scores
    }
    gaps = as_one_family([score_difference(one, other, is_share) for one, other in scores.values()])
    for (number, (one, other)), gap in zip(scores.items(), gaps, strict=True):
        a, b = pairs[number]
        higher, lower = (a, b) if gap.beats else (b, a)
        ahead = lower if direction == "lower" else higher
        yield (
            number,
            Comparison(
                a=a.captioner,
                b=b.captioner,
                measure=key,
                captions=captions,
                a_mean=one.interval.mean,
                b_mean=other.interval.mean,
                difference=gap.interval,
                p=gap.p,
                p_holm=gap.p_holm,
                images=len(one.influence.keys() | other.influence.keys()),
                fewest_images=min(one.images, other.images),
                better=ahead.captioner if gap.is_clear and direction and not ahead.why_blind else None,
            ),
        )


def score_difference(one: Score, other: Score, is_share: bool) -> Difference:
    """Test one score against another, paired by image.

    The two may have different numbers of values on an image, as when one captioner names more objects. So each image
    counts by its first-order effect on the difference.
    """
    gap = one.interval.mean - other.interval.mean
    if not (one.interval.has_ends and other.interval.has_ends):
        return Difference(Interval(gap, math.nan, math.nan), None, None)
    images = sorted(one.influence.keys() | other.influence.keys())
    moves = (one.influence.get(each, 0) - other.influence.get(each, 0) for each in images)
    gaps = [round(gap + len(images) * move, 12) for move in moves]
    tested = paired_difference(gaps, images, bounds=(-1, 1) if is_share or min(gaps) == max(gaps) else None)
    if not is_share:
        return tested
    mean, low, high = tested.interval
    return tested._replace(interval=Interval(mean, max(low, -1), min(high, 1)))
